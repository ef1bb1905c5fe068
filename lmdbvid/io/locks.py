"""Keeping writers apart, also on a file system that has no locks.

`flock` is the lock wherever it works, since the kernel releases it however its holder ends. Some network
file systems refuse it. So every holder also leaves a marker, an empty file, and only then looks for the
markers of others: of two that start together, at least one sees the other.

The library filelock does not serve: it has no shared lock, fails on the ENOLCK that NFS gives, and its
fallback does not see a holder on a machine where `flock` works.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from lmdbvid.errors import PackError

_MARKER_WAIT_SECONDS = 120.0  # not for ever: the marker may be that of a process killed on another machine
_RETRY_SECONDS = 0.2


class _Marker(NamedTuple):
    """Its file name is these fields, joined by "+"."""

    lock_name: str
    mode: str  # "shared" or "sole"
    backing: str  # "flock" if its holder has that too, or else "alone"
    machine: str
    pid: str
    unique: str

    @classmethod
    def parse(cls, name: str) -> _Marker | None:
        fields = name.split("+")
        return cls(*fields) if len(fields) == len(cls._fields) and fields[-2].isdecimal() else None

    @property
    def name(self) -> str:
        return "+".join(self)

    def excludes(self, other: _Marker) -> bool:
        return other != self and other.lock_name == self.lock_name and "sole" in (self.mode, other.mode)

    def has_outlived(self, rival: _Marker) -> bool:
        """Whether the holder of a marker that excludes this one is known to have ended."""
        if self.backing == rival.backing == "flock":
            return True  # or the kernel would not have let us in
        return rival.machine == self.machine and not _is_running(int(rival.pid))


def belongs_to_lock(name: str, lock_name: str) -> bool:
    """Whether a file is that lock, or the marker of a process that holds or wants it."""
    marker = _Marker.parse(name)
    return (marker.lock_name if marker else name) == lock_name


class BusyError(PackError):
    """Another process holds the lock, or has just tidied it away. Trying again may succeed."""


def busy(what: str) -> BusyError:
    return BusyError(f"Another process is writing {what}. Wait for it, or stop it first.")


@contextlib.contextmanager
def locked(path: Path, what: str, *, shared: bool = False, wait: bool = False) -> Iterator[None]:
    """Hold the lock at `path`, or refuse unless `wait`. `what` names the thing that it guards."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        mode |= fcntl.LOCK_NB
    with contextlib.ExitStack() as held:
        try:
            file = held.enter_context(open(path, "a+b"))
            backing = "flock" if _flock(file, mode) else "alone"
            held.callback(_flock, file, fcntl.LOCK_UN)  # closing is not enough if a forked child has the file
            _check_in_place(file, path, what)
            sharing = "shared" if shared else "sole"
            own = _Marker(path.name, sharing, backing, _machine(), str(os.getpid()), uuid.uuid4().hex[:12])
            held.callback((path.parent / own.name).unlink, missing_ok=True)
            _place_marker(own, path.parent, what, wait_seconds=_MARKER_WAIT_SECONDS if wait else 0)
            _check_in_place(file, path, what)
        except (BlockingIOError, FileNotFoundError):  # it is held, or its holder has just tidied it away
            raise busy(what) from None
        yield


def _flock(file: BinaryIO, mode: int) -> bool:
    """Returns False on a file system without locks."""
    try:
        fcntl.flock(file, mode)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _check_in_place(file: BinaryIO, path: Path, what: str) -> None:
    if not os.path.samestat(path.stat(), os.fstat(file.fileno())):
        raise busy(what)  # its holder finished, and removed the file, between our open and our lock


def _place_marker(own: _Marker, folder: Path, what: str, *, wait_seconds: float) -> None:
    deadline = time.monotonic() + wait_seconds
    while True:
        (folder / own.name).touch()
        rival = _living_rival(own, folder)
        if rival is None:
            return
        (folder / own.name).unlink(missing_ok=True)
        if time.monotonic() >= deadline:
            raise PackError(
                f"{busy(what)} Its file system has no working flock, so a marker stands in, which outlasts "
                f"a process that is killed. If no machine is writing, remove {folder / rival.name}."
            )
        # Each waits for its own time, or two that met would meet again.
        time.sleep(_RETRY_SECONDS * (1 + int(own.unique[:2], 16) / 256))


def _living_rival(own: _Marker, folder: Path) -> _Marker | None:
    """Any marker that keeps ours out. Those of processes that have ended are removed."""
    for name in os.listdir(folder):
        rival = _Marker.parse(name)
        if rival and own.excludes(rival):
            if not own.has_outlived(rival):
                return rival
            (folder / name).unlink(missing_ok=True)
    return None


def _machine() -> str:
    """The same for all processes that can see each other's ids. Containers may share a host name."""
    id_space = ""
    with contextlib.suppress(OSError):  # only Linux has these
        id_space = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    host = socket.gethostname().replace("+", "").replace("/", "")
    return f"{host}-{xxhash.xxh32_hexdigest(id_space.encode())}"


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # which sends nothing
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # it is another user's
    return True
