"""Create a virtual environment with lmdbvid and its development tools, or with the benchmarks' peers."""

import argparse
import ctypes.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEVELOPMENT = ["torch==2.13.0", "--editable", f"{ROOT}[dev,dask,heic,jxl,remote]"]
PEERS = [
    "setuptools>=77",
    "--requirement",
    str(ROOT / "benchmarks" / "requirements.txt"),
    "--editable",
    str(ROOT),
]
# Kept off the import path: PyPI's build does not import beside a CPU build of torch, and would take
# transformers down with it. tests/training/conftest.py loads its transforms.
TORCHVISION = "torchvision==0.28.0"


def install_ffmpeg(prefix: Path) -> None:
    """torchcodec needs FFmpeg's shared libraries. conda-forge has the major version that PyAV bundles."""
    if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        if not prefix.exists():
            subprocess.run(
                [conda, "create", "-qy", "-p", str(prefix), "-c", "conda-forge", "ffmpeg=8"], check=True
            )
    elif not ctypes.util.find_library("avcodec"):
        sys.exit("torchcodec needs FFmpeg's shared libraries: install micromamba, or your system's ffmpeg.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("lmdbvid needs Python 3.11 or later. Name one, as in: make test PYTHON=python3.12")
    if not (folder / "bin" / "pip").exists():
        venv.create(folder, with_pip=True, symlinks=True)
    if arguments.peers:
        install_ffmpeg(folder / "ffmpeg")
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, *(PEERS if arguments.peers else DEVELOPMENT)], check=True)
    if not arguments.peers:
        aside = ["--no-deps", "--upgrade", "--target", str(folder / "torchvision-aside")]
        subprocess.run([*pip, *aside, TORCHVISION], check=True)


if __name__ == "__main__":
    main()
