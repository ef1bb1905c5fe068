"""File operations that survive a crash."""

from __future__ import annotations

import os
from pathlib import Path


def write_durably(path: Path, data: bytes, *, scratch: Path) -> None:
    """After a crash, `path` has all of its old bytes or all of the new. `scratch` is a folder on its disk."""
    temporary = scratch / f"{path.name}.new"
    with open(temporary, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    rename_durably(temporary, path)


def rename_durably(source: Path, target: Path) -> None:
    os.replace(source, target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
