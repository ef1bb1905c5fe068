"""From a decoded picture to the caller's RGB buffer. All pixels are finished here."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from lmdbvid.media import core
from lmdbvid.media.track import Track

from .orientation import FLIP_X, Box, copy_upright, stored_box, turn_shape, upright
from .painter import ends_within_chroma_row, make_painter, paint
from .reference import to_rgb
from .spec import FrameSpec


class Band(NamedTuple):
    """The rows of a picture from `top` on, at 1/`shrink` of their size."""

    frame: VideoFrame
    top: int
    shrink: int

    def locate(self, box: Box) -> Box:
        """Where a box of the whole picture lies: from row 16 on and halved, row 40 is row 12."""
        top, left, height, width = box
        edges = (top - self.top, left, top - self.top + height, left + width)
        top, left, bottom, right = (round(edge / self.shrink) for edge in edges)
        return top, left, bottom - top, right - left


Picture = VideoFrame | Band | NDArray[Any]  # as stored: not yet upright


class Converter:
    """Carries out one FrameSpec on the pictures of one track."""

    def __init__(self, track: Track, spec: FrameSpec) -> None:
        displayed_shape, orientation = (track["height"], track["width"]), track["orientation"]
        self.spec, self._orientation = spec, orientation
        self.stored_shape = turn_shape(displayed_shape, orientation)
        self.stored_box = stored_box(spec.box, displayed_shape, orientation)
        if crop := track.get("container_crop"):
            top, left, height, width = self.stored_box
            self.stored_shape = (crop["decoded_height"], crop["decoded_width"])
            self.stored_box = (crop["top"] + top, crop["left"] + left, height, width)
        self.stored_size = turn_shape(spec.scaled, orientation)
        self._flip = FLIP_X if spec.flip else 0
        self._is_video = track["kind"] == "video"
        self._painter: core.native.Painter | None = None
        self._painter_is_for: tuple[Any, ...] = ()

    def write(self, picture: Picture, out: NDArray[np.uint8]) -> None:
        """`out` is a C-contiguous (height, width, 3) array."""
        if not self.spec.window:
            self._write_scaled(picture, self._flip, out)
            return
        scaled = np.empty((*self.spec.scaled, 3), np.uint8)
        self._write_scaled(picture, 0, scaled)
        top, left, height, width = self.spec.window
        copy_upright(scaled[top : top + height, left : left + width], self._flip, out)

    def _write_scaled(self, picture: Picture, flip: int, out: NDArray[np.uint8]) -> None:
        box, shape = self.stored_box, self.stored_shape
        if isinstance(picture, Band):
            box, picture = picture.locate(box), picture.frame
            shape = (picture.height, picture.width)
        if isinstance(picture, VideoFrame) and (picture.height, picture.width) == shape:
            painter = self._painter_for(picture.format.name, shape, box, flip)
            if painter and paint(painter, picture, out):
                return
        top, left, height, width = box
        pixels = to_rgb(picture, shape)[top : top + height, left : left + width]
        if self.spec.resizes:
            copy_upright(self.spec.resize(upright(pixels, self._orientation)), flip, out)
        else:
            copy_upright(pixels, self._orientation ^ flip, out)

    def whole_painter(self, pixel_format: str) -> core.native.Painter | None:
        """A painter that does all of `write` for the track's frames, if there is one."""
        if self.spec.window:
            return None
        return self._painter_for(pixel_format, self.stored_shape, self.stored_box, self._flip)

    def _painter_for(
        self, pixel_format: str, shape: tuple[int, int], box: Box, flip: int
    ) -> core.native.Painter | None:
        """It is kept for as long as the frames are alike."""
        if self.spec.resizes and not self.spec.may_approximate:
            return None
        if self._is_video and ends_within_chroma_row(pixel_format, shape[0]):
            return None  # FFmpeg then stretches the chroma to fit, so its colours lie up to a row from ours
        if (pixel_format, shape, box) != self._painter_is_for:
            self._painter_is_for, turn = (pixel_format, shape, box), self._orientation ^ flip
            self._painter = make_painter(
                pixel_format, shape, box, self.stored_size, turn, self.spec.interpolation
            )
        return self._painter
