"""Shortening the edit list of an MP4 or MOV file, which says what part of a track a player shows.

Such a file is a tree of boxes. Each begins with its size and its name, in 4 bytes each.
"""

from __future__ import annotations

import io
import struct
from fractions import Fraction
from typing import BinaryIO, NamedTuple

MOVIE_TICKS_PER_SECOND = 1000  # an edit list's clock; FFmpeg's default differs between versions

_PATH_TO_EDIT_LIST = (b"moov", b"trak", b"edts", b"elst")
_BOX_HEADER_BYTES = 8
_HAS_LARGE_SIZE = 1  # in place of the size, which then follows the name in 8 bytes
_RATE_BYTES = 4


class _Content(NamedTuple):
    start: int  # offsets in the file
    stop: int


def end_edit_list(file: BinaryIO, duration_seconds: Fraction) -> None:
    """Hide the first track's packets after its end, which are only there for earlier frames to refer to.

    FFmpeg's muxer lets the edit list run to the last packet, and has no option for that.
    """
    content = _Content(0, file.seek(0, io.SEEK_END))
    for name in _PATH_TO_EDIT_LIST:
        child = _find_box(file, content, name)
        if child is None:
            return
        content = child
    file.seek(content.start)
    is_version_1 = file.read(1) == b"\1"
    time_bytes = 8 if is_version_1 else 4
    # The box ends with its last entry: a duration, a start and a rate.
    file.seek(content.stop - 2 * time_bytes - _RATE_BYTES)
    duration_ticks = max(1, int(duration_seconds * MOVIE_TICKS_PER_SECOND))
    file.write(duration_ticks.to_bytes(time_bytes))


def _find_box(file: BinaryIO, parent: _Content, wanted_name: bytes) -> _Content | None:
    offset = parent.start
    while offset < parent.stop:
        file.seek(offset)
        box_bytes, name, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if box_bytes == _HAS_LARGE_SIZE:
            box_bytes = large_size
        if name == wanted_name:
            return _Content(offset + _BOX_HEADER_BYTES, offset + box_bytes)
        offset += max(box_bytes, _BOX_HEADER_BYTES)
    return None
