"""The LMDB environments of this process: one per file, opened at first use, a bounded number at once."""

from __future__ import annotations

import errno
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import cast

import lmdb

from lmdbvid.errors import DamagedPackError, PackError
from lmdbvid.io.causes import exceeded_limit, is_system_error
from lmdbvid.io.folder import why_unreadable
from lmdbvid.io.local import Descriptor

from .btree import check_not_truncated

MAX_OPEN = 32  # at two descriptors each

# Held for every use of an environment: a view into a closed one would be a segfault.
_lock = threading.RLock()

_open: OrderedDict[tuple[int, int], tuple[weakref.ref[Environment], lmdb.Environment]] = OrderedDict()


class Environment:
    """One sealed file, mapped for its catalogue and open for positioned reads of its payload."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = Descriptor(path)
        status = os.fstat(self.descriptor.number)
        self._stamp = (status.st_size, status.st_mtime_ns)
        try:
            self.handle = lmdb.open(
                path, subdir=False, readonly=True, lock=False, readahead=False, create=False, lib_version=0
            )
        except lmdb.Error as error:
            raise _why_not_opened(path, error) from None
        try:
            self._txn = self._begin(status.st_size)
        except BaseException:
            self.handle.close()
            raise
        self.closed = False
        weakref.finalize(self, _close_handle, self.handle).atexit = False

    def _begin(self, size: int) -> lmdb.Transaction[memoryview]:
        # Touching a mapped page past the end of the file is a SIGBUS, so this comes before any lookup.
        needed = (self.handle.info()["last_pgno"] + 1) * self.handle.stat()["psize"]
        check_not_truncated(self.path, size, needed)
        return self.handle.begin(buffers=True)

    def usable(self) -> bool:
        """False once closed, or once the file was written over in place, as `cp` does."""
        if self.closed:
            return False
        status = os.fstat(self.descriptor.number)
        return (status.st_size, status.st_mtime_ns) == self._stamp

    def get(self, key: bytes, start: int = 0, stop: int | None = None) -> bytes | None:
        """A copy of a value, or of a part of it. The caller holds `_lock`."""
        try:
            view = self._txn.get(key)
        except lmdb.Error as error:
            raise DamagedPackError(f"{self.path} is damaged ({error}). Copy it again.") from None
        return None if view is None else bytes(view[start:stop])

    def close(self) -> None:
        with _lock:
            self.closed = True
            self.handle.close()
            # Not closed outright: another thread may be in the middle of a read on it.
            self.__dict__.pop("descriptor", None)


def _why_not_opened(path: str, error: lmdb.Error) -> PackError:
    if "already open" in str(error):
        return PackError(f"{path} is open elsewhere in this process; close that lmdb handle.")
    if limit := exceeded_limit(error):
        return PackError(f"{path} cannot be opened: {limit}.")
    if is_system_error(error, errno.ENODEV):
        return PackError(f"{path} is on a file system that cannot map files. Copy the pack to another disk.")
    if is_system_error(error, errno.EACCES, errno.EPERM, errno.ENFILE, errno.EIO, errno.ESTALE, errno.ENOENT):
        return PackError(f"{path} cannot be opened ({error}).")
    return DamagedPackError(f"{path} is not a valid LMDB file ({error}). Copy it again.")


class LazyEnvironment:
    """A file that opens at first use, and again whenever its environment has had to make room.

    `check` sees each newly opened environment, and raises if it is no longer the same file.
    """

    def __init__(self, path: str, check: Callable[[Environment], None]) -> None:
        self.path, self._check = path, check
        self._environment: Environment | None = None

    def get(self, key: bytes, start: int = 0, stop: int | None = None) -> bytes | None:
        """A copy of a value, or of a part of it."""
        with _lock:
            return self._current().get(key, start, stop)

    def descriptor(self) -> Descriptor:
        """If the file was written over, what is read through it fails its checksum, and `get` says why."""
        if descriptor := getattr(self._environment, "descriptor", None):
            return cast(Descriptor, descriptor)
        with _lock:
            return self._current().descriptor

    def _current(self) -> Environment:
        if self._environment and self._environment.usable():
            return self._environment
        try:
            environment = _acquire(self.path)
        except OSError as error:
            raise why_unreadable(self.path, error) from None
        self._check(environment)
        self._environment = environment
        return environment


def _acquire(path: str) -> Environment:
    """The environment of a file. It closes with its last reference, or to make room for others."""
    with _lock:
        status = os.stat(path)
        identity = (status.st_dev, status.st_ino)
        known = _open.pop(identity, None)
        environment = known[0]() if known else None
        if known and not (environment and environment.usable()):
            _close(*known)  # even if it is on its way out in another thread: LMDB refuses a second open
            environment = None
        while len(_open) >= MAX_OPEN:
            _close(*_open.popitem(last=False)[1])
        environment = environment or Environment(path)
        _open[identity] = (weakref.ref(environment), environment.handle)
        return environment


def close_environment(path: str) -> None:
    """LMDB refuses to open a file for writing while this process reads it."""
    with _lock:
        status = os.stat(path)
        if known := _open.pop((status.st_dev, status.st_ino), None):
            _close(*known)


def _close(reference: weakref.ref[Environment], handle: lmdb.Environment) -> None:
    if environment := reference():
        environment.close()
    _close_handle(handle)


def _close_handle(handle: lmdb.Environment) -> None:
    with _lock:
        handle.close()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    while _open:
        _close(*_open.popitem()[1])


os.register_at_fork(
    before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_after_fork
)
