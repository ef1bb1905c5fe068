"""From a decoded picture to the caller's RGB buffer."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from . import yuv
from .orientation import FLIP_X, Box, copy_upright, stored_box, turn_shape, upright


class Band(NamedTuple):
    """The rows of a picture from `top` on, at 1/`shrink` of their size."""

    frame: VideoFrame
    top: int
    shrink: int


Picture = VideoFrame | Band | NDArray[np.uint8]  # as stored: not yet upright

INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}

_thread = threading.local()


class View(NamedTuple):
    """What to make of each frame. `box` is in displayed coordinates, and the flip comes last."""

    box: Box
    size: tuple[int, int]
    flip: bool = False
    interpolation: str = "bilinear"
    exact: bool = False


def reformat(frame: VideoFrame, shape: tuple[int, int], pixel_format: str, **options: Any) -> VideoFrame:
    # PyAV's shared reformatter is multithreaded, and hangs in a forked child once the parent has used it.
    if not hasattr(_thread, "reformatter"):
        _thread.reformatter = VideoReformatter()
    if frame.colorspace == 3:  # "reserved", which swscale refuses and players take as untagged
        frame.colorspace = 2
    if shape != (frame.height, frame.width):
        options.setdefault("interpolation", "BICUBIC")
    reformatter: VideoReformatter = _thread.reformatter
    return reformatter.reformat(frame, shape[1], shape[0], pixel_format, threads=1, **options)


def to_rgb(picture: VideoFrame | NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.uint8]:
    """The whole picture, scaled to `shape` if the stream has changed its size."""
    if isinstance(picture, VideoFrame):
        return np.asarray(reformat(picture, shape, "rgb24").to_ndarray(), np.uint8)
    return resize(picture, shape, "bicubic")


def resize(pixels: NDArray[np.uint8], size: tuple[int, int], interpolation: str) -> NDArray[np.uint8]:
    if pixels.shape[:2] == size:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], INTERPOLATIONS[interpolation]))


class Converter:
    """Writes one view of the pictures of one track."""

    def __init__(self, displayed: tuple[int, int], orientation: int, view: View) -> None:
        self.view, self._orientation = view, orientation
        self.shape = turn_shape(displayed, orientation)  # these three are as stored
        self.box = stored_box(view.box, displayed, orientation)
        self.size = turn_shape(view.size, orientation)
        self._flip = FLIP_X if view.flip else 0
        self._resizes = view.size != view.box[2:]
        self.approximate = self._resizes and not view.exact and view.interpolation != "nearest"
        self._kind: tuple[Any, ...] = ()
        self._painter: yuv.Painter | None = None

    def write(self, picture: Picture, out: NDArray[np.uint8]) -> None:
        """`out` is a C-contiguous (height, width, 3) array."""
        box, shape = self.box, self.shape
        if isinstance(picture, Band):
            box, picture = _box_in_band(box, picture), picture.frame
            shape = (picture.height, picture.width)
        if isinstance(picture, VideoFrame) and (paint := self._painter_for(picture, box, shape)):
            paint(picture, out)
            return
        top, left, height, width = box
        pixels = to_rgb(picture, shape)[top : top + height, left : left + width]
        if not self._resizes:
            copy_upright(pixels, self._orientation ^ self._flip, out)
            return
        pixels = resize(upright(pixels, self._orientation), self.view.size, self.view.interpolation)
        copy_upright(pixels, self._flip, out)

    def _painter_for(self, frame: VideoFrame, box: Box, shape: tuple[int, int]) -> yuv.Painter | None:
        actual = (frame.height, frame.width)
        kind = (actual, box, frame.format.name, frame.colorspace, frame.color_range, frame.interlaced_frame)
        if kind != self._kind:
            self._kind, self._painter = kind, None
            if actual == shape and (self.approximate or not self._resizes):
                turn = self._orientation ^ self._flip
                self._painter = yuv.painter(frame, box, self.size, turn, self.view.interpolation)
        return self._painter


def _box_in_band(box: Box, band: Band) -> Box:
    top, left, height, width = box
    edges = (top - band.top, left, top - band.top + height, left + width)
    top, left, bottom, right = (round(edge / band.shrink) for edge in edges)
    return top, left, bottom - top, right - left
