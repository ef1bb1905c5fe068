"""Compiling the core for tests: with setup.py's flags, and with warnings as errors."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tools.support.commands import ROOT

CORE = ROOT / "lmdbvid" / "media" / "core"
WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]


def need(condition, what):
    """A developer may lack a tool. CI, which sets LMDBVID_REQUIRE_CORE, may not."""
    if not condition:
        (pytest.fail if os.environ.get("LMDBVID_REQUIRE_CORE") else pytest.skip)(f"needs {what}")


def need_programs(*names):
    need(sys.platform == "linux", "Linux")
    for name in names:
        need(shutil.which(name), name)


def run(*command, **options):
    """The output of a program that has to succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compile_c(compiler, sources, output, *flags):
    """`flags` come last, so they override those of setup.py."""
    extension = runpy.run_path(str(ROOT / "setup.py"))["core"]
    macros = [f"-D{name}={value}" for name, value in extension.define_macros]
    headers = ["-I", CORE, "-isystem", sysconfig.get_path("include")]
    libraries = [f"-l{name}" for name in extension.libraries]
    shipped = [*extension.extra_compile_args, *macros]
    run(compiler, *shipped, *WARNINGS, *headers, *flags, *sources, "-o", output, *libraries)
    return output
