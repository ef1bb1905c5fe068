"""Decoding only as much of a JPEG as a resized crop needs, to YUV planes.

The file is cut down to the rows that matter before the decoder sees it: a smaller height in the header ends
it early, and restart markers, where there are any, let it start late.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import av

from ..blob import Bytes
from .convert import Band
from .decode import make_packet

_BASELINE, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_TABLES = (0xC4, 0xDB)
_RESTART_INTERVAL, _SCAN, _ADOBE = 0xDD, 0xDA, 0xEE
_RESTART = re.compile(b"\xff[\xd0-\xd7]")
_SAMPLINGS = (0x11, 0x21, 0x22)  # of luma: 4:4:4, 4:2:2 and 4:2:0
_MARGIN = 3  # a crop's edges are rounded in the shrunk picture, which must so stay well above the output


class _Layout(NamedTuple):
    tables: list[Bytes]  # the segments that decoding needs, but for the frame header
    header: bytearray
    interval: int  # blocks between restart markers
    scan: int  # where the scan's header starts
    data: int  # and where it ends


def decode_band(data: Bytes, shape: tuple[int, int], top: int, bottom: int, reduction: float) -> Band | None:
    """Rows `top` to `bottom`, which will be made `reduction` times smaller. None if Pillow must do it."""
    layout = _parse(data)
    if not layout or (int.from_bytes(layout.header[5:7]), int.from_bytes(layout.header[7:9])) != shape:
        return None
    header, first, start, stop = layout.header, 0, layout.data, len(data)
    if header[1] in _BASELINE:
        block_width, block_height = 8 * (header[11] >> 4), 8 * (header[11] & 15)
        block_rows, partial = divmod(layout.interval, -(-shape[1] // block_width))
        if block_rows and not partial:
            step = block_rows * block_height
            starts = [start, *(marker.end() for marker in _RESTART.finditer(data, start)), stop + 2]
            if len(starts) - 1 == -(-shape[0] // step):
                first, start, stop = top // step * step, starts[top // step], starts[-(-bottom // step)] - 2
        header[5:7] = (min(shape[0], bottom + -bottom % block_height) - first).to_bytes(2)
    halvings = max(0, min(3, int(reduction / _MARGIN).bit_length() - 1))
    context = av.CodecContext.create("mjpeg", "r")
    context.thread_count = 1
    context.options = {"err_detect": "explode", "lowres": str(halvings)}
    pieces = [
        b"\xff\xd8",
        *layout.tables,
        header,
        data[layout.scan : layout.data],
        data[start:stop],
        b"\xff\xd9",
    ]
    try:
        frames = context.decode(make_packet(b"".join(pieces)))
    except av.FFmpegError:
        return None
    return Band(frames[0], first, 1 << halvings) if frames else None


def _parse(data: Bytes) -> _Layout | None:
    """None unless it is an ordinary YCbCr JPEG. Metadata is left behind, with the quirks that it triggers."""
    if data[:2] != b"\xff\xd8":
        return None
    tables: list[Bytes] = []
    header: bytearray | None = None
    interval, at = 0, 2
    while at + 4 < len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        segment = data[at:end]
        if marker == _SCAN:
            if not header or (header[1] != _PROGRESSIVE and segment[4:5] != b"\3"):  # a scan per colour
                return None
            return _Layout(tables, header, interval, at, end)
        if marker in _TABLES or marker == _RESTART_INTERVAL:
            tables.append(segment)
            interval = int.from_bytes(segment[4:6]) if marker == _RESTART_INTERVAL else interval
        elif marker in _BASELINE or marker == _PROGRESSIVE:
            header = bytearray(segment)
            ordinary = len(header) == 19 and header[4] == 8 and header[10::3] == b"\1\2\3"
            if not (ordinary and header[11] in _SAMPLINGS and header[14] == header[17] == 0x11):
                return None
        elif marker < 0xE0 or marker == 0xFF or (marker == _ADOBE and segment[15:16] != b"\1"):
            return None
        at = end
    return None
