"""The libswscale that PyAV has loaded, called directly.

PyAV cannot scale a part of a frame at odd offsets, nor write into a buffer that exists. These few functions
take no structs, so they do not depend on FFmpeg's version.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from functools import cache, lru_cache

import av.video.reformatter

Planes = tuple["ctypes.Array[c_void_p]", "ctypes.Array[c_int]"]  # addresses and strides

FILTERS = {"bilinear": 2, "bicubic": 4, "lanczos": 0x200}

_OPTIONS = b"sws_flags srch srcw src_format dsth dstw dst_format src_v_chr_pos src_h_chr_pos".split()
_Addresses, _Strides = c_void_p * 4, c_int * 4


def _load() -> ctypes.CDLL | None:
    signatures = {
        "sws_alloc_context": (c_void_p, []),
        "sws_init_context": (c_int, [c_void_p] * 3),
        "sws_freeContext": (None, [c_void_p]),
        "sws_getCoefficients": (c_void_p, [c_int]),
        "sws_setColorspaceDetails": (c_int, [c_void_p, c_void_p, c_int, c_void_p, *[c_int] * 4]),
        "sws_scale": (c_int, [c_void_p, c_void_p, c_void_p, c_int, c_int, c_void_p, c_void_p]),
        "av_opt_set_int": (c_int, [c_void_p, c_char_p, c_int64, c_int]),
        "av_get_pix_fmt": (c_int, [c_char_p]),
    }
    try:
        # Symbols are also looked for in the libraries that a module links to.
        library = ctypes.CDLL(av.video.reformatter.__file__)
        for name, (result, arguments) in signatures.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return library


_library = _load()
AVAILABLE = _library is not None
_thread = threading.local()


def planes(addresses: Sequence[int], strides: Sequence[int]) -> Planes:
    return _Addresses(*addresses), _Strides(*strides)


@cache
def _pixel_format(name: str) -> int:
    assert _library
    return int(_library.av_get_pix_fmt(name.encode()))


class Scaler:
    """One conversion. Its SIMD code may write up to 64 bytes past a row that is not a multiple of 16 wide."""

    _context = None

    def __init__(
        self,
        source: tuple[int, int, str],
        target: tuple[int, int, str],
        flags: int,
        color: tuple[int, bool] | None = None,
        chroma_shift: tuple[int, int] | None = None,
    ) -> None:
        """
        `source` and `target` are (height, width, pixel format). `color` is the source's (matrix, full
        range), for a conversion to RGB. `chroma_shift` places the first chroma sample, in 1/256 pixel.
        """
        assert _library
        self._library, self._rows = _library, source[0]
        self._context = context = _library.sws_alloc_context()
        values = (flags, *source[:2], _pixel_format(source[2]), *target[:2], _pixel_format(target[2]))
        options = zip(_OPTIONS, (*values, *(chroma_shift or ())), strict=False)
        failed = min([_library.av_opt_set_int(context, name, value, 0) for name, value in options]) < 0
        if failed or _library.sws_init_context(context, None, None) < 0:
            raise ValueError(f"libswscale cannot convert {source} to {target}")
        if color:
            matrix = _library.sws_getCoefficients(color[0])
            _library.sws_setColorspaceDetails(context, matrix, color[1], matrix, 1, 0, 1 << 16, 1 << 16)

    def __call__(self, source: Planes, target: Planes) -> None:
        if self._library.sws_scale(self._context, *source, 0, self._rows, *target) <= 0:
            raise ValueError("libswscale failed")

    def __del__(self) -> None:
        if self._context:
            self._library.sws_freeContext(self._context)


def scaler(
    source: tuple[int, int, str],
    target: tuple[int, int, str],
    flags: int,
    color: tuple[int, bool] | None = None,
    chroma_shift: tuple[int, int] | None = None,
) -> Scaler:
    """A scaler that belongs to this thread; the last few are kept."""
    if not hasattr(_thread, "cached"):
        _thread.cached = lru_cache(maxsize=8)(Scaler)
    found: Scaler = _thread.cached(source, target, flags, color, chroma_shift)
    return found
