"""Shared memory for batches, recycled: fresh pages cost more than filling them.

A slot is one anonymous file. Its first page holds a byte for each holder, in any process, and the slot is
reused only when all are zero. A holder is a `Lease`, which lives as long as any array that was made from it.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

CELLS = 4096  # the bytes of the header
_CLOEXEC = 1

# Python's own mmap keeps a descriptor open per map, and users may keep thousands of batches.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class _Span:
    """Memory at an address, for numpy, which then keeps `owners` alive."""

    def __init__(self, address: int, size: int, *owners: object) -> None:
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }
        self._owners = owners


class Mapping:
    def __init__(self, descriptor: int) -> None:
        self.size = os.fstat(descriptor).st_size
        self.address = _libc.mmap(
            None, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0
        )
        if self.address == -1:
            raise OSError(ctypes.get_errno(), f"cannot map a batch of {self.size:,} bytes")
        weakref.finalize(self, _libc.munmap, self.address, self.size).atexit = False
        self.cells: NDArray[np.uint8] = np.asarray(_Span(self.address, CELLS))


class Slot:
    def __init__(self, number: int, descriptor: int | None = None) -> None:
        """A new slot, or one that another process made."""
        if descriptor is None:
            descriptor = _anonymous_file()
            os.ftruncate(descriptor, CELLS)
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.number, self.descriptor = number, descriptor
        self.mapping = Mapping(descriptor)
        self.announced = 0  # the size at which the consumer last got the descriptor

    def map(self, size: int) -> Mapping:
        """A mapping of at least `size` bytes. Earlier ones stay valid."""
        if self.mapping.size < size:
            if os.fstat(self.descriptor).st_size < size:
                os.ftruncate(self.descriptor, size)
            self.mapping = Mapping(self.descriptor)
        return self.mapping


def _anonymous_file() -> int:
    # Not limited by the size of /dev/shm. Through libc, since conda's Pythons lack `os.memfd_create`.
    if hasattr(_libc, "memfd_create") and (descriptor := _libc.memfd_create(b"lmdbvid-batch", _CLOEXEC)) >= 0:
        return int(descriptor)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Lease:
    """Answers for one byte of a slot's header, which the producer has set, and clears it at the end."""

    def __init__(self, mapping: Mapping, cell: int, released: Callable[[], None] | None = None) -> None:
        weakref.finalize(self, _release, mapping, cell, os.getpid(), released).atexit = False

    def array(self, mapping: Mapping, offset: int, size: int) -> NDArray[np.uint8]:
        # The lease hangs on the array, not on a tensor, which `.detach()` and `.numpy()` outlive.
        return np.asarray(_Span(mapping.address + offset, size, mapping, self))


def _release(mapping: Mapping, cell: int, owner: int, released: Callable[[], None] | None) -> None:
    if os.getpid() == owner:  # a forked child's copy is not the lease
        mapping.cells[cell] = 0
        if released:
            released()


class Pool:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._slots: list[Slot] = []  # least recently taken first

    def __len__(self) -> int:
        return len(self._slots)

    def take(self, *, grow: bool = True) -> Slot | None:
        """A free slot, with byte 0 set for its producer; with `grow`, a new one if there is none."""
        slot = next((slot for slot in self._slots if not slot.mapping.cells.any()), None)
        if slot:
            self._slots.remove(slot)
        elif not grow:
            return None
        else:
            # At the limit the oldest slot is left to whoever keeps it, and goes when they let go.
            slot = Slot(len(self) if len(self) < self._limit else self._slots.pop(0).number)
        slot.mapping.cells[0] = 1
        self._slots.append(slot)
        return slot
