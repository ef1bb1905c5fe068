"""Runs the check_*.py files of this folder on a core that is built with AddressSanitizer and UBSan.

They are ordinary tests, so `pytest tests/media/core/check_painter.py` runs one on the installed core.
"""

import os
import sys
import sysconfig
from pathlib import Path

from tools.support.commands import ROOT

from .toolchain import CORE, compile_c, need, need_programs, run

SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-O1", "-g1"]

PYTEST_WITH_THIS_CORE = """
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("lmdbvid.media.core._core", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
from lmdbvid.media import core
assert core.native.__file__ == sys.argv[1]
sys.exit(pytest.main(sys.argv[2:]))
"""


def test_the_checks_pass_under_the_sanitizers(tmp_path):
    need_programs("gcc")
    need(Path(sysconfig.get_path("include"), "Python.h").exists(), "Python's headers")
    runtime = run("gcc", "-print-file-name=libasan.so").strip()
    need(os.path.isabs(runtime), "gcc's libasan")
    built = compile_c("gcc", CORE.glob("*.c"), tmp_path / "_core.abi3.so", "-shared", "-fPIC", *SANITIZERS)
    environment = {
        **os.environ,
        "LD_PRELOAD": runtime,
        "PYTHONMALLOC": "malloc",  # so that the sanitizer sees what the core allocates through Python
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",  # Python leaks at exit; a check counts bytes
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    # conftest.py would import torch, and capturing would swallow a sanitizer's report.
    options = ["--noconftest", "--capture=no", "-xq", "-pno:cacheprovider", f"--basetemp={tmp_path / 'run'}"]
    output = run(
        sys.executable, "-c", PYTEST_WITH_THIS_CORE, built, *options, *checks, env=environment, cwd=ROOT
    )
    assert "skipped" not in output
