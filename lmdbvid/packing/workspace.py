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

RECEIPT = ".done"  # the suffix of what a sealed shard leaves for `finish`


def is_vacant(output: Path) -> bool:
    """Whether nothing is at `output` but, perhaps, an unfinished pack."""
    if not output.is_dir():
        return not output.exists()
    names = {name for name in os.listdir(output) if not name.startswith(".")} - {"lost+found"}
    # Shards are moved in just before the manifest that publishes them.
    return all(name == WORK_FOLDER or (WORK_FOLDER in names and manifest.is_added(name)) for name in names)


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
        raise PackError(f"{output} already exists. --overwrite replaces it, and `pack --append` adds to it.")


def check_no_parts(work: Path, *, overwrite: bool) -> None:
    """Publishing anything else would discard them."""
    if not overwrite and (any(work.glob("*-of-*.mdb")) or any(work.glob(f"*{RECEIPT}"))):
        raise PackError(
            f"{work.parent} holds parts that are not published yet. Run `lmdbvid finish` first, or pass "
            "--overwrite to discard them."
        )


@contextlib.contextmanager
def workspace(output: Path, *, shared: bool = False, wait: bool = False) -> Iterator[Path]:
    """The work folder: ours alone, or `shared` among the packers of shards.

    If it is ours alone, it is removed at the end unless it holds a draft to carry on with.
    """
    work, existed = output / WORK_FOLDER, output.exists()
    try:
        if work.is_dir() and any(work.iterdir()) and not (work / "lock").exists():
            raise PackError(f"{work} was not made by lmdbvid, and is in the way. Choose another output path.")
        work.mkdir(parents=True, exist_ok=True)
        with locked(work / "lock", str(output), shared=shared, wait=wait):
            try:
                yield work
            finally:
                if not shared and not any(work.glob("*.mdb")) and not any(work.glob(f"*{RECEIPT}")):
                    drop_drafts(work)
                    shutil.rmtree(work, ignore_errors=True)
                    if not existed and not any(output.iterdir()):
                        output.rmdir()
    except (OSError, lmdb.Error, sqlite3.Error) as error:
        if isinstance(error, OSError) and error.filename and not str(error.filename).startswith(str(output)):
            raise  # from the caller's own iterable
        raise PackError(
            f"{output} cannot be written: {error}. Check the free space and the permissions; "
            "the same command then carries on where this one stopped."
        ) from error


def drop_drafts(work: Path) -> None:
    for path in work.iterdir():
        if path.name != "lock":  # it goes last, so that a folder with anything in it is known to be ours
            path.unlink()


@contextlib.contextmanager
def locked(path: Path, what: str, *, shared: bool = False, wait: bool = False) -> Iterator[None]:
    """A lock that the kernel releases however its holder ends."""
    refusal = PackError(f"Another process is writing {what}. Wait for it, or stop it first.")
    with open(path, "a+b") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise refusal from None
        except OSError:
            pass  # a file system without locks
        if not path.exists() or not os.path.samestat(path.stat(), os.fstat(file.fileno())):
            raise refusal  # its holder finished between our open and our lock
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a forked child has the file too
