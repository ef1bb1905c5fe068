"""Shared memory for batches, recycled: fresh pages cost more than filling them.

A slot is one anonymous file. Its header has a one-byte flag for each holder, in any process, and the slot is
reused only when all are clear. A `Lease` clears its holder's flag once no array made from it is left.

A forked child inherits its parent's batches, and cannot tell when it is done with them. So a slot that is
held during a fork is never reused: its pool makes another in its place.
"""

from __future__ import annotations

import ctypes
import errno
import itertools
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

HEADER_BYTES = 4096
PRODUCER_FLAG = 0  # held by whoever fills the slot; the flags after it are for consumers
FORKED_FLAG = HEADER_BYTES - 1  # never cleared
_MFD_CLOEXEC = 1

OnRelease = Callable[[], None]

# Python's own mmap keeps a descriptor open per map, and users may keep thousands of batches.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class _RawMemory:
    """Bytes at an address, for `np.asarray`. The array keeps this alive, and with it `owners`."""

    def __init__(self, address: int, num_bytes: int, *owners: object) -> None:
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (num_bytes,),
            "typestr": "|u1",
            "version": 3,
        }
        self._owners = owners


class MemoryMap:
    """A slot's whole file, at the size that it has now."""

    def __init__(self, descriptor: int) -> None:
        self.num_bytes = os.fstat(descriptor).st_size
        self.address = _libc.mmap(
            None, self.num_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0
        )
        if self.address == -1:
            raise OSError(ctypes.get_errno(), f"cannot map a batch of {self.num_bytes:,} bytes")
        weakref.finalize(self, _libc.munmap, self.address, self.num_bytes).atexit = False
        self.flags: NDArray[np.uint8] = np.asarray(_RawMemory(self.address, HEADER_BYTES))


class Slot:
    def __init__(self, number: int, descriptor: int | None = None) -> None:
        """A new slot, or the one that another process sent a descriptor of."""
        if descriptor is None:
            descriptor = _anonymous_file()
            os.ftruncate(descriptor, HEADER_BYTES)
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.number, self.descriptor = number, descriptor
        self.memory = MemoryMap(descriptor)

    def map_at_least(self, num_bytes: int) -> MemoryMap:
        """Grows the file if need be. Earlier maps stay valid."""
        if self.memory.num_bytes < num_bytes:
            if os.fstat(self.descriptor).st_size < num_bytes:
                os.ftruncate(self.descriptor, num_bytes)
            self.memory = MemoryMap(self.descriptor)
        return self.memory


def _anonymous_file() -> int:
    # Not limited by the size of /dev/shm. Through libc, since conda's Pythons lack `os.memfd_create`.
    if hasattr(_libc, "memfd_create"):
        descriptor: int = _libc.memfd_create(b"lmdbvid-batch", _MFD_CLOEXEC)
        if descriptor >= 0:
            return descriptor
        if ctypes.get_errno() == errno.EMFILE:  # which tempfile would report as a missing folder
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


_leased: dict[int, MemoryMap] = {}  # by the number of each lease that this process holds
_lease_numbers = itertools.count()


class Lease:
    """Clears a flag that the producer has set, when the lease and all its arrays are gone."""

    def __init__(self, memory: MemoryMap, flag: int, on_release: OnRelease | None = None) -> None:
        number = next(_lease_numbers)
        _leased[number] = memory
        weakref.finalize(self, _release, number, flag, os.getpid(), on_release).atexit = False

    def array(self, memory: MemoryMap, offset: int, num_bytes: int) -> NDArray[np.uint8]:
        # The array keeps the lease alive. A tensor could not: `.detach()` and `.numpy()` outlive it.
        return np.asarray(_RawMemory(memory.address + offset, num_bytes, memory, self))


def _release(number: int, flag: int, owner_pid: int, on_release: OnRelease | None) -> None:
    memory = _leased.pop(number)
    if os.getpid() == owner_pid:  # a forked child's copy is not the lease
        memory.flags[flag] = 0
        if on_release:
            on_release()


def _retire_leased_slots() -> None:
    for memory in _leased.copy().values():  # a copy, since other threads take and release leases
        memory.flags[FORKED_FLAG] = 1


os.register_at_fork(before=_retire_leased_slots)


class Pool:
    def __init__(self, max_slots: int) -> None:
        self._max_slots = max_slots
        self._slots: list[Slot] = []  # least recently taken first

    def __len__(self) -> int:
        return len(self._slots)

    def take(self, *, grow: bool = True) -> Slot | None:
        """A free slot, with its producer's flag set; with `grow`, a new one if there is none."""
        for place, old in enumerate(self._slots):
            if old.memory.flags[FORKED_FLAG]:
                self._slots[place] = Slot(old.number)
        slot = next((slot for slot in self._slots if not slot.memory.flags.any()), None)
        if slot:
            self._slots.remove(slot)
        elif not grow:
            return None
        elif len(self) < self._max_slots:
            slot = Slot(len(self))
        else:
            # The oldest slot is left to whoever keeps it, and is freed when they let go.
            slot = Slot(self._slots.pop(0).number)
        slot.memory.flags[PRODUCER_FLAG] = 1
        self._slots.append(slot)
        return slot
