"""The folder inside a pack where files are written before they are published."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import lmdb

from ..errors import PackError
from ..storage import manifest
from ..storage.format import WORK_FOLDER


def is_vacant(output: Path) -> bool:
    """Whether nothing is at `output` but, perhaps, an unfinished pack."""
    if not output.is_dir():
        return not output.exists()
    return all(
        name == WORK_FOLDER or name.startswith(".") or name == "lost+found" for name in os.listdir(output)
    )


def check_replaceable(output: Path, *, overwrite: bool) -> None:
    if is_vacant(output):
        return
    try:
        manifest.load(output)
    except PackError as error:
        raise PackError(
            f"{output} exists and is not a readable pack, so it is never overwritten. Choose another path, "
            f"or remove it yourself. ({error})"
        ) from None
    if not overwrite:
        raise PackError(f"{output} already exists. Pass --overwrite to replace it, or --append to add to it.")


@contextlib.contextmanager
def workspace(output: Path) -> Iterator[Path]:
    """The work folder, ours alone. It is removed at the end unless it holds a file to carry on with."""
    work, existed = output / WORK_FOLDER, output.exists()
    try:
        if work.is_dir() and not (work / "lock").exists() and any(work.iterdir()):
            raise PackError(f"{work} was not made by lmdbvid, and is in the way. Choose another output path.")
        work.mkdir(parents=True, exist_ok=True)
        with locked(work / "lock", f"Another process is writing {output}. Wait for it, or stop it first."):
            try:
                yield work
            finally:
                if not any(work.glob("*.mdb")):
                    _clear(work)
                    if not existed and not any(output.iterdir()):
                        output.rmdir()
    except (OSError, lmdb.Error, sqlite3.Error) as error:
        if isinstance(error, OSError) and error.filename and not str(error.filename).startswith(str(output)):
            raise  # from the caller's own iterable
        raise PackError(
            f"{output} cannot be written: {error}. Check the free space and the permissions; "
            "the same command then carries on where this one stopped."
        ) from error


def _clear(work: Path) -> None:
    for path in work.iterdir():
        if path.name != "lock":  # last, so that a folder with anything in it is known to be ours
            path.unlink()
    shutil.rmtree(work, ignore_errors=True)


@contextlib.contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """A lock that the kernel releases however its holder ends."""
    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PackError(refusal) from None
        except OSError:
            pass  # a file system without locks
        if not path.exists() or not os.path.samestat(path.stat(), os.fstat(file.fileno())):
            raise PackError(refusal)  # its holder finished between our open and our lock
        yield
