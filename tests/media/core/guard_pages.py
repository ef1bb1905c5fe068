"""Buffers beside a page that may not be touched, so that one byte too far is a crash."""

import ctypes
import mmap

import numpy as np

PROT_NONE = 0

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(size, *, at_end):
    """`size` bytes that end at a guard page, or else start at one."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    mapping = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in (0, page + inner):
        assert _mprotect(mapping.ctypes.data + guard, page, PROT_NONE) == 0
    start = page + inner - size if at_end else page
    return mapping[start : start + size]


def guarded_copy(data, *, at_end):
    source = np.frombuffer(data, np.uint8)
    buffer = guarded(len(source), at_end=at_end)
    buffer[:] = source
    return buffer
