"""Decoding only as much of a JPEG as a resized crop needs, to YUV planes.

The file is cut down to the rows that matter before the decoder sees it: a smaller height in the header ends
it early, and restart markers, where there are any, let it start late.

A JPEG is a series of segments: 0xFF, a marker, a length in two bytes, and content. The pixels follow the scan
header, coded in blocks of 8 or 16 pixels a side (the standard's MCUs), row by row.
"""

from __future__ import annotations

import functools
import io
import math
import os
import re
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, JpegImagePlugin, _imaging

from lmdbvid.format.blob import Bytes
from lmdbvid.media import core
from lmdbvid.media.pixels.convert import Band

from .decoder import make_packet

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
_RESTART = re.compile(b"\xff[\xd0-\xd7]")
_MARKER_BYTES = 2

# Markers, each of which follows the prefix.
_PREFIX = 0xFF
_BASELINE_FRAMES = (0xC0, 0xC1)
_PROGRESSIVE_FRAME = 0xC2
_TABLES = (0xC4, 0xDB)  # Huffman and quantisation
_FIRST_RESTART = 0xD0
_SCAN = 0xDA
_RESTART_INTERVAL = 0xDD
_METADATA = range(0xE0, 0xFF)
_ADOBE = 0xEE

# Fields of segments, counted from the prefix.
_CONTENT = 4
_ADOBE_TRANSFORM = slice(15, 16)
_SCAN_COMPONENTS = slice(4, 5)
_INTERVAL_BLOCKS = slice(4, 6)
_FRAME_BYTES = 19  # with three components
_FRAME_BITS = 4
_FRAME_HEIGHT = slice(5, 7)
_FRAME_WIDTH = slice(7, 9)
_FRAME_COMPONENT_IDS = slice(10, None, 3)
_FRAME_SAMPLINGS = slice(11, None, 3)

_ADOBE_YCBCR = b"\1"
_YCBCR_IDS = b"\1\2\3"
# A block's (height, width), by the sampling of Y, Cb and Cr: 4:4:4, 4:2:2 and 4:2:0.
_BLOCK_SHAPES = {b"\x11\x11\x11": (8, 8), b"\x21\x11\x11": (8, 16), b"\x22\x11\x11": (16, 16)}
_PIXEL_FORMATS = {b"\x11\x11\x11": "yuvj444p", b"\x21\x11\x11": "yuvj422p", b"\x22\x11\x11": "yuvj420p"}

_MAX_HALVINGS = 3  # that FFmpeg's decoder can do
# A crop's edges are rounded in the halved picture, so that must stay this many times larger than the output.
_MIN_REDUCTION_LEFT = 3


class _Jpeg(NamedTuple):
    tables: list[Bytes]  # the other segments that decoding needs
    frame_header: bytes
    scan_header: Bytes
    restart_interval_blocks: int  # 0 without restart markers
    pixels_offset: int  # in the file


class _Cut(NamedTuple):
    """The part of the coded pixels that is decoded."""

    top_row: int
    pixels: Bytes


def decode_band(data: Bytes, shape: tuple[int, int], top: int, bottom: int, reduction: float) -> Band | None:
    """Rows `top` to `bottom`, which will be made `reduction` times smaller. None if Pillow must do it."""
    jpeg = _parse(data)
    if jpeg is None:
        return None
    header = bytearray(jpeg.frame_header)
    height, width = int.from_bytes(header[_FRAME_HEIGHT]), int.from_bytes(header[_FRAME_WIDTH])
    if (height, width) != shape:
        return None
    cut = _Cut(0, data[jpeg.pixels_offset :])
    if header[1] in _BASELINE_FRAMES:  # a progressive file goes over all rows several times
        block_shape = block_height, _ = _BLOCK_SHAPES[jpeg.frame_header[_FRAME_SAMPLINGS]]
        cut = _cut_at_restarts(data, jpeg, shape, block_shape, range(top, bottom)) or cut
        bottom_row = min(height, math.ceil(bottom / block_height) * block_height)
        header[_FRAME_HEIGHT] = (bottom_row - cut.top_row).to_bytes(2)
    band_file = b"".join([_START_OF_IMAGE, *jpeg.tables, header, jpeg.scan_header, cut.pixels, _END_OF_IMAGE])

    halvings = _halvings(reduction)
    if halvings == 0 and libjpeg_works():
        pixel_format = _PIXEL_FORMATS[jpeg.frame_header[_FRAME_SAMPLINGS]]
        frame = _decode_with_libjpeg(band_file, int.from_bytes(header[_FRAME_HEIGHT]), width, pixel_format)
    else:
        frame = _decode_with_ffmpeg(band_file, halvings)
    return Band(frame, cut.top_row, 2**halvings) if frame else None


def _decode_with_libjpeg(file: bytes, height: int, width: int, pixel_format: str) -> av.VideoFrame | None:
    frame = av.VideoFrame(width, height, pixel_format)
    y, u, v = frame.planes
    return frame if core.native.decode_jpeg(file, y, u, v, (y.line_size, u.line_size, v.line_size)) else None


def _decode_with_ffmpeg(file: bytes, halvings: int) -> av.VideoFrame | None:
    context = av.CodecContext.create("mjpeg", "r")
    context.thread_count = 1
    context.options = {"err_detect": "explode", "lowres": str(halvings)}
    try:
        return next(iter(context.decode(make_packet(file))), None)
    except av.FFmpegError:
        return None


@functools.cache
def libjpeg_works() -> bool:
    """Whether the core finds Pillow's libjpeg, and gets from it the luma that Pillow does."""
    if not (core.BUILT and core.native.link_libjpeg(os.fsencode(_imaging.__file__))):
        return False
    side, file = 32, io.BytesIO()
    Image.radial_gradient("L").resize((side, side)).convert("RGB").save(file, "JPEG")
    frame = _decode_with_libjpeg(file.getvalue(), side, side, "yuvj420p")
    expected = np.asarray(JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue())))[..., 0]
    return frame is not None and np.array_equal(frame.to_ndarray()[:side], expected)


def _halvings(reduction: float) -> int:
    """How often the decoder halves the picture: once from a reduction of 6, twice from 12, and so on."""
    halvings = 0
    while halvings < _MAX_HALVINGS and reduction / 2 ** (halvings + 1) >= _MIN_REDUCTION_LEFT:
        halvings += 1
    return halvings


def _cut_at_restarts(
    data: Bytes, jpeg: _Jpeg, shape: tuple[int, int], block_shape: tuple[int, int], rows: range
) -> _Cut | None:
    """The intervals between restart markers that hold `rows`. None unless each is whole rows of blocks.

    A picture 640 wide has 40 blocks of 16x16 in a row, so an interval of 80 blocks is 32 rows of pixels.
    Rows 70 to 100 then lie in intervals 2 and 3, and the cut starts at row 64.
    """
    (height, width), (block_height, block_width) = shape, block_shape
    block_rows, leftover_blocks = divmod(jpeg.restart_interval_blocks, math.ceil(width / block_width))
    if not block_rows or leftover_blocks:
        return None
    interval_rows = block_rows * block_height
    markers = [marker.start() for marker in _RESTART.finditer(data, jpeg.pixels_offset)]
    if len(markers) + 1 != math.ceil(height / interval_rows):
        return None
    first, last = rows.start // interval_rows, (rows.stop - 1) // interval_rows
    start_offset = markers[first - 1] + _MARKER_BYTES if first > 0 else jpeg.pixels_offset
    stop_offset = markers[last] if last < len(markers) else len(data)
    pixels = bytearray(data[start_offset:stop_offset])
    for count, marker in enumerate(markers[first:last]):  # they count from 0 to 7, and libjpeg insists on it
        pixels[marker - start_offset + 1] = _FIRST_RESTART + count % 8
    return _Cut(first * interval_rows, pixels)


def _parse(data: Bytes) -> _Jpeg | None:
    """None unless it is an ordinary YCbCr JPEG. Metadata is left behind, with the quirks that it triggers."""
    if data[:_MARKER_BYTES] != _START_OF_IMAGE:
        return None
    tables: list[Bytes] = []
    frame_header = b""
    restart_interval_blocks = 0
    offset = _MARKER_BYTES
    while offset + _CONTENT < len(data) and data[offset] == _PREFIX:
        marker = data[offset + 1]
        length_bytes = int.from_bytes(data[offset + _MARKER_BYTES : offset + _CONTENT])
        end = offset + _MARKER_BYTES + length_bytes
        segment = data[offset:end]
        if marker == _SCAN:
            if not frame_header:
                return None
            if frame_header[1] != _PROGRESSIVE_FRAME and segment[_SCAN_COMPONENTS] != b"\3":
                return None  # it has a scan for each colour
            return _Jpeg(tables, frame_header, segment, restart_interval_blocks, end)
        if marker in _TABLES:
            tables.append(segment)
        elif marker == _RESTART_INTERVAL:
            tables.append(segment)
            restart_interval_blocks = int.from_bytes(segment[_INTERVAL_BLOCKS])
        elif marker in _BASELINE_FRAMES or marker == _PROGRESSIVE_FRAME:
            frame_header = bytes(segment)
            if not _is_8_bit_ycbcr(frame_header):
                return None
        elif marker not in _METADATA or (marker == _ADOBE and segment[_ADOBE_TRANSFORM] != _ADOBE_YCBCR):
            return None
        offset = end
    return None


def _is_8_bit_ycbcr(frame_header: bytes) -> bool:
    return (
        len(frame_header) == _FRAME_BYTES
        and frame_header[_FRAME_BITS] == 8
        and frame_header[_FRAME_COMPONENT_IDS] == _YCBCR_IDS
        and frame_header[_FRAME_SAMPLINGS] in _BLOCK_SHAPES
    )
