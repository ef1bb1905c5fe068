"""The fast way from a decoded frame to RGB: crop and scale the YUV planes, and convert what is left."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from . import swscale
from .orientation import FLIP_X, Box, copy_upright

Painter = Callable[[VideoFrame, NDArray[np.uint8]], None]

_PLANAR = re.compile(r"yuv[ja]?(420|422|444|440|411)p(|9le|10le|12le)")
_SUBSAMPLING = {"420": (1, 1), "422": (0, 1), "444": (0, 0), "440": (1, 0), "411": (0, 2)}  # log2, y and x
_MATRICES = {1, 2, 4, 5, 6, 7, 9}  # those that swscale has coefficients for; 2 is untagged
_TINY = 16  # below this, swscale cuts its filters short
_SMALL = 160 * 160  # a smaller output shows too much of the loss when its chroma is halved


def painter(
    frame: VideoFrame, box: Box, size: tuple[int, int], orientation: int, kernel: str
) -> Painter | None:
    """A function that writes `box` of frames like this one, at `size`; None if only the plain way can.

    `box` and `size` are as stored, and `orientation` is applied last.
    """
    layout = _PLANAR.fullmatch(frame.format.name)
    if not (swscale.AVAILABLE and layout and frame.colorspace in _MATRICES):
        return None
    color = (frame.colorspace, frame.color_range == 2 or "j" in layout[0])
    if size != box[2:]:
        if min(*size, *box[2:]) < _TINY:
            return None
        return _resizer(layout[1], layout[2], box, size, color, orientation, swscale.FILTERS[kernel])
    # Only here does swscale convert each pair of rows by itself, so that a band equals a slice of the whole.
    if layout.groups() == ("420", "") and frame.height % 2 == 0 and not frame.interlaced_frame:
        top, left, height, width = box
        first, rows = top & ~1, (height + top % 2 + 1) & ~1
        to_rgb = _ToRGB((rows, frame.width, "yuv420p"), color, (top % 2, left, height, width), orientation)
        corners = [(first, 0), (first // 2, 0), (first // 2, 0)]
        return lambda frame, out: to_rgb(_planes(frame, corners), out)
    return None


def _resizer(
    sampling: str,
    depth: str,
    box: Box,
    size: tuple[int, int],
    color: tuple[int, bool],
    orientation: int,
    flags: int,
) -> Painter:
    top, left, height, width = box
    y, x = _SUBSAMPLING[sampling]
    step = 2 if depth else 1
    corners = [(top, left * step), *[(top >> y, (left >> x) * step)] * 2]
    # At an odd offset the crop starts inside a chroma sample; saying so keeps colours on their edges.
    shift = ((128 << y) - 128 - 256 * (top % (1 << y)), (128 << x) - 128 - 256 * (left % (1 << x)))
    subsampled = sampling in ("420", "422") and size[0] % 2 == size[1] % 2 == 0 and math.prod(size) >= _SMALL
    # With full chroma, swscale's only fast way to RGB is through planes of it.
    middle = (*size, f"yuv{sampling}p" if subsampled else "gbrp")
    early, late = (None, color) if subsampled else (color, None)
    scale = swscale.scaler((height, width, f"yuv{sampling}p{depth}"), middle, flags, early, shift)
    scratch = _Scratch(3 * size[0], size[1])
    scaled = swscale.planes(
        [scratch.address + i * size[0] * scratch.stride for i in range(3)], [scratch.stride] * 3
    )
    to_rgb = _ToRGB(middle, late, (0, 0, *size), orientation)

    def paint(frame: VideoFrame, out: NDArray[np.uint8], _keep_alive: _Scratch = scratch) -> None:
        scale(_planes(frame, corners), scaled)
        to_rgb(scaled, out)

    return paint


def _planes(frame: VideoFrame, corners: list[tuple[int, int]]) -> swscale.Planes:
    y, u, v = frame.planes[:3]
    (y_row, y_byte), (c_row, c_byte), _ = corners
    strides = (y.line_size, u.line_size, v.line_size)
    addresses = (
        y.buffer_ptr + y_row * strides[0] + y_byte,
        u.buffer_ptr + c_row * strides[1] + c_byte,
        v.buffer_ptr + c_row * strides[2] + c_byte,
    )
    return swscale.planes(addresses, strides)


class _Scratch:
    """Aligned rows, with room for swscale to write past the end of each."""

    def __init__(self, rows: int, row_bytes: int) -> None:
        self.stride = (row_bytes + 127) & ~63
        memory = np.empty(rows * self.stride + 64, np.uint8)
        skip = -memory.ctypes.data % 64
        self.address = memory.ctypes.data + skip
        self.rows = memory[skip : skip + rows * self.stride].reshape(rows, -1)


class _ToRGB:
    """Converts planes at their own size, and writes a window of the result upright."""

    def __init__(
        self, source: tuple[int, int, str], color: tuple[int, bool] | None, window: Box, orientation: int
    ) -> None:
        rows, columns, _ = source
        top, left, height, width = window
        self._orientation = orientation
        self._direct = not orientation and (height, width) == (rows, columns) and columns % 16 == 0
        # A row of BGR with its bytes reversed is mirrored RGB, and numpy reverses 8 bytes at a time.
        self._mirror = orientation == FLIP_X and width % 8 == 0
        target = (rows, columns, "bgr24" if self._mirror else "rgb24")
        self._convert = swscale.scaler(source, target, swscale.FILTERS["bilinear"], color)
        if not self._direct:
            self._scratch = _Scratch(rows, 3 * columns)
            self._planes = swscale.planes([self._scratch.address], [self._scratch.stride])
            self._window = self._scratch.rows[top : top + height, 3 * left : 3 * (left + width)]

    def __call__(self, planes: swscale.Planes, out: NDArray[np.uint8]) -> None:
        if self._direct:
            self._convert(planes, swscale.planes([out.ctypes.data], [out.strides[0]]))
            return
        self._convert(planes, self._planes)
        if self._mirror:
            out.reshape(len(out), -1).view("<u8")[...] = self._window.view(">u8")[:, ::-1]
        else:
            copy_upright(self._window.reshape(len(self._window), -1, 3), self._orientation, out)
