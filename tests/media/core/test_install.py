"""From a checkout to a source distribution, from that to a wheel, and a read with what the wheel holds."""

import os
import shutil
import sys
import sysconfig
import zipfile

import pytest

from tools.support.commands import ROOT

from .toolchain import run

CORE_FILE = "lmdbvid/media/core/_core.abi3.so"
NO_COMPILER = {"CC": "false", "LMDBVID_REQUIRE_CORE": ""}


def build(kind, project, **environment):
    """As pip does, but with this environment's setuptools."""
    script = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    run(sys.executable, "-c", script, cwd=project, env=os.environ | environment)
    (built,) = (project / "dist").iterdir()
    return built


def package_files():
    """All that the package needs at run time, and its types."""
    files = (path for path in (ROOT / "lmdbvid").rglob("*") if path.is_file())
    wanted = (
        path for path in files if path.suffix in {".py", ".pyi", ".typed"} or path.parent.name == "page"
    )
    return {path.relative_to(ROOT).as_posix() for path in wanted}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "lmdbvid", checkout / "lmdbvid", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    return build("sdist", checkout)


@pytest.fixture
def project(sdist, tmp_path):
    """The unpacked source distribution, with what an earlier build of other sources has left behind."""
    run("tar", "xzf", sdist, "-C", tmp_path)
    (project,) = tmp_path.iterdir()
    stale = project / "build" / f"lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
    for path in (stale / "lmdbvid/deleted.py", stale / CORE_FILE, project / CORE_FILE):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("stale")
    return project


def install_and_read(wheel, folder, *options):
    """Returns the package's files in the wheel."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        names = {name for name in archive.namelist() if name.startswith("lmdbvid/")}
    # With -S, the checkout's editable install cannot stand in for a file that the wheel lacks.
    search_path = os.pathsep.join([str(folder), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    check = ROOT / "tools" / "check_install.py"
    output = run(sys.executable, "-S", check, *options, env=os.environ | {"PYTHONPATH": search_path})
    assert output.startswith(str(folder))
    return names


@pytest.mark.core
def test_the_wheel_has_one_core_for_this_python_and_later_ones(project, tmp_path):
    wheel = build("wheel", project, LMDBVID_REQUIRE_CORE="1")
    assert f"-cp3{sys.version_info.minor}-abi3-" in wheel.name
    assert install_and_read(wheel, tmp_path / "installed") == package_files() | {CORE_FILE}


def test_without_a_compiler_the_wheel_reads_by_the_plain_path(project, tmp_path):
    wheel = build("wheel", project, **NO_COMPILER)
    assert install_and_read(wheel, tmp_path / "installed", "--plain") == package_files()


def test_ci_cannot_build_without_the_core(project):
    with pytest.raises(AssertionError, match=r"error: .*false"):
        build("wheel", project, CC="false", LMDBVID_REQUIRE_CORE="1")
