"""The fast way from a decoded frame to RGB: the core's painter, and which frames it takes."""

from __future__ import annotations

import enum
import itertools
import re
from functools import cache
from typing import NamedTuple

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from lmdbvid.media import core

from .orientation import Box
from .reference import to_rgb

KERNELS = ("bilinear", "bicubic", "lanczos")  # in the core's order
MATRICES = (1, 2, 4, 5, 6, 7, 9)  # FFmpeg's numbers for the colour matrices that it knows; 2 is untagged
MIN_EXACT_WIDTH = 16  # FFmpeg 9 rounds narrower frames differently

_PLANAR = re.compile(r"(?:gray|yuv(?P<full_range>j)?a?(?P<sampling>\d{3})p)(?:(?P<bits>9|1[0246])le)?")
_CHROMA_SHIFTS = {"444": (0, 0), "422": (0, 1), "420": (1, 1), "440": (1, 0), "411": (0, 2), "410": (2, 2)}


class Model(enum.IntEnum):
    """What the samples mean. core/painter.h has the same."""

    YUV = 0  # in the range that each frame's tags say
    FULL_RANGE_YUV = 1
    JPEG_YUV = 2
    RGB = 3


class Layout(NamedTuple):
    """A planar pixel format. Planes 1 and 2 have a sample for every (1 << shift) pixels."""

    planes: int
    shift_y: int
    shift_x: int
    bits: int
    model: int


RGB24 = Layout(3, 0, 0, 8, Model.RGB)
UNTAGGED = (2, 0, False)  # a frame's matrix, its range, and whether it is interlaced


@cache
def layout_of(pixel_format: str) -> Layout | None:
    found = _PLANAR.fullmatch(pixel_format)
    if not found:
        return None
    bits = int(found["bits"] or 8)
    if not found["sampling"]:
        return Layout(1, 0, 0, bits, Model.FULL_RANGE_YUV)  # as FFmpeg takes grey
    model = Model.FULL_RANGE_YUV if found["full_range"] else Model.YUV
    return Layout(3, *_CHROMA_SHIFTS[found["sampling"]], bits, model)


def make_painter(
    layout: Layout, shape: tuple[int, int], box: Box, size: tuple[int, int], turn: int, interpolation: str
) -> core.native.Painter | None:
    """One that writes `box` of such frames at `size`; None if only the plain way can.

    `box` and `size` are as stored, and the orientation `turn` is applied last.
    """
    if not core.BUILT:
        return None
    resizes = size != box[2:]
    if layout.model < Model.JPEG_YUV:
        if shape[0] % (1 << layout.shift_y):
            return None  # FFmpeg then stretches the chroma to fit, so its colours lie up to a row from ours
        if not resizes and (shape[1] < MIN_EXACT_WIDTH or not rounds_as_ffmpeg()):
            return None
    return core.native.painter(shape, layout, box, size, turn, KERNELS.index(interpolation) if resizes else 0)


def paint(painter: core.native.Painter, frame: VideoFrame, out: NDArray[np.uint8]) -> bool:
    """False, with nothing written, if it does not know the frame's colours."""
    y, u, v, *_ = frame.planes * 3  # a grey frame's one plane stands in for the others
    strides = (y.line_size, u.line_size, v.line_size)
    tags = (frame.colorspace, frame.color_range, frame.interlaced_frame)
    return y.line_size > 0 and core.native.paint(painter, y, u, v, strides, *tags, out)


@cache
def rounds_as_ffmpeg() -> bool:
    """Whether the painter's unresized pixels are bit for bit those of this FFmpeg on this processor.

    It rounds as FFmpeg does on x86-64. Elsewhere, unresized frames take the plain path.
    """
    shape, box = (32, 72), (0, 0, 32, 72)
    frame, out = noisy_frame(shape), np.empty((*shape, 3), np.uint8)
    painter = core.native.painter(shape, Layout(3, 1, 1, 8, Model.YUV), box, shape, 0, 0)
    assert painter
    for frame.colorspace, frame.color_range in itertools.product(MATRICES, (1, 2)):
        if not (paint(painter, frame, out) and np.array_equal(out, to_rgb(frame, shape))):
            return False
    return True


def noisy_frame(shape: tuple[int, int]) -> VideoFrame:
    """For the core's tests of itself: 4:2:0, with nearly every value in each plane."""
    counts = np.arange(shape[0] * shape[1] * 3 // 2)
    samples = (counts**3 % 7919).astype(np.uint8)
    return VideoFrame.from_ndarray(samples.reshape(-1, shape[1]), "yuv420p")
