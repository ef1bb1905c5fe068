"""Telling that the temporary folder is full. Every command passes through here, so it loads nothing heavy."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lmdbvid.errors import PackError

_NEARLY_FULL_BYTES = 1 << 20


@contextlib.contextmanager
def explaining_full_temporary_folder(output: Path | None = None) -> Iterator[None]:
    """`output` is a folder that is being written too, and so may be the one that is full."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        folder = _suspected_temporary_folder(error)
        if folder is None or (output and _is_as_full(output, folder)):
            raise
        raise PackError(
            f"The temporary folder {folder} is full ({error}). Long lists are kept there, to save memory. "
            "Make room in it, or set TMPDIR to a folder on a larger disk."
        ) from error


def _suspected_temporary_folder(error: BaseException) -> str | None:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        # SQLite's own order. It gives space back as it fails, so the folder need not look full any more.
        choices = [os.getenv("SQLITE_TMPDIR"), os.getenv("TMPDIR"), "/var/tmp", "/usr/tmp", "/tmp"]
        return next((folder for folder in choices if folder and os.access(folder, os.W_OK)), ".")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        folder = tempfile.gettempdir()
        return folder if shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES else None
    return None


def _is_as_full(output: Path, temporary_folder: str) -> bool:
    output = next(folder for folder in [output, *output.parents] if folder.exists())
    if output.stat().st_dev == os.stat(temporary_folder).st_dev:
        return True
    return shutil.disk_usage(output).free <= shutil.disk_usage(temporary_folder).free
