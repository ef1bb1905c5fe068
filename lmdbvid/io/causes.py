"""Finding what is behind an error of the system, of LMDB or of SQLite, which seldom say it themselves."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import lmdb

from lmdbvid.errors import PackError

from .temporary_folder import explaining_full_temporary_folder

T = TypeVar("T")

_FROM_CALLER = "This came from what was passed to lmdbvid, and not from writing the pack."
_CARRY_ON = "the same command then carries on where this one stopped."


def is_system_error(error: BaseException, *numbers: int) -> bool:
    """Whether it is any of these. LMDB gives only their text."""
    return any(str(error).endswith(os.strerror(number)) or _number_of(error) == number for number in numbers)


def is_full_disk(error: BaseException) -> bool:
    return _number_of(error) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _number_of(error: BaseException) -> int | None:
    return error.errno if isinstance(error, OSError) else None


def exceeded_limit(error: BaseException) -> str | None:
    """The limit of this process that an error comes from, if any, and how to lift it."""
    address_bytes, _ = resource.getrlimit(resource.RLIMIT_AS)
    if is_system_error(error, errno.ENOMEM) and address_bytes != resource.RLIM_INFINITY:
        return (
            f"this process is limited to {address_bytes / 1e6:,.0f} MB of address space, and a pack's files "
            "are mapped whole, though they take no memory. Raise `ulimit -v`"
        )
    if is_system_error(error, errno.EMFILE):
        return "this process has too many open files. Raise `ulimit -n`"
    return None


@contextlib.contextmanager
def callers_code() -> Iterator[None]:
    """Errors in here are not the output's fault, so `explaining_write_errors` passes them on."""
    try:
        yield
    except (OSError, lmdb.Error, sqlite3.Error) as error:
        if not is_callers(error):
            error.add_note(_FROM_CALLER)
        raise


def callers_items(items: Iterable[T]) -> Iterator[T]:
    with callers_code():
        yield from items


def is_callers(error: BaseException) -> bool:
    return _FROM_CALLER in getattr(error, "__notes__", [])


@contextlib.contextmanager
def explaining_write_errors(output: Path) -> Iterator[None]:
    try:
        with explaining_full_temporary_folder(output):
            yield
    except (OSError, lmdb.Error, sqlite3.Error) as error:
        file_name = error.filename if isinstance(error, OSError) else None
        if is_callers(error) or (file_name and not str(file_name).startswith(str(output))):
            raise
        if limit := exceeded_limit(error):
            message = f"{output} cannot be written: {limit}"
        elif isinstance(error, ConnectionError | TimeoutError) or is_system_error(error, errno.ENOMEM):
            message = f"Writing {output} was interrupted: {error}. Mend that"
        else:
            message = f"{output} cannot be written: {error}. Check the free space and the permissions"
        raise PackError(f"{message}; {_CARRY_ON}") from error
