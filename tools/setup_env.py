"""Create a virtual environment with lmdbvid and its development tools: setup_env.py FOLDER"""

import subprocess
import sys
import venv
from pathlib import Path

TORCH = "torch==2.13.0"  # the one that the tests and the figures in docs/ are run with


def main(folder: Path) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("lmdbvid needs Python 3.11 or later. Name one, as in: make test PYTHON=python3.12")
    if not (folder / "bin" / "pip").exists():
        venv.create(folder, with_pip=True, symlinks=True)
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, TORCH, "--editable", f"{Path(__file__).parent.parent}[dev,heic]"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
