"""From a decoded picture to the caller's RGB buffer. All pixels are finished here."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from lmdbvid.media import core
from lmdbvid.media.track import Track, stored_shape

from .orientation import FLIP_X, Box, box_in_frame, copy_upright, turn_shape, upright
from .painter import UNTAGGED, Layout, Model, layout_of, make_painter, paint
from .reference import to_rgb
from .spec import FrameSpec


class Part(NamedTuple):
    """The planes of some of a picture, end to end, as the core decodes them."""

    planes: bytes
    box: Box
    layout: Layout
    tags: tuple[int, int, bool] = UNTAGGED


# As stored: not yet upright. Of an array, only what its writers will look at need be filled.
Picture = VideoFrame | Part | NDArray[Any]


class Converter:
    """Carries out one FrameSpec on the pictures of one track."""

    def __init__(self, track: Track, spec: FrameSpec) -> None:
        self.spec, self._orientation = spec, track["orientation"]
        self.stored_shape, self.stored_box = stored_shape(track), box_in_frame(spec.box, track)
        self._painters: dict[tuple[Layout, bool], core.native.Painter | None] = {}

    def write(self, picture: Picture, out: NDArray[np.uint8]) -> None:
        """`out` is a C-contiguous (height, width, 3) array."""
        if not self.spec.window:
            if not self._paint(picture, self.spec.flip, out):
                self._write_plainly(picture, self.spec.flip, out)
            return
        scaled = np.empty((*self.spec.scaled, 3), np.uint8)
        if not self._paint(picture, False, scaled):
            self._write_plainly(picture, False, scaled)
        top, left, height, width = self.spec.window
        copy_upright(scaled[top : top + height, left : left + width], FLIP_X * self.spec.flip, out)

    def _write_plainly(self, picture: Picture, flip: bool, out: NDArray[np.uint8]) -> None:
        top, left, height, width = self.stored_box
        if isinstance(picture, Part):
            pixels, cutter = np.empty((height, width, 3), np.uint8), self._cutter(picture.layout)
            assert cutter  # or it would not be given a part
            core.native.paint_part(cutter, picture.planes, picture.box, picture.tags, pixels)
        else:
            pixels = to_rgb(picture, self.stored_shape)[top : top + height, left : left + width]
        if self.spec.resizes:
            copy_upright(self.spec.resize(upright(pixels, self._orientation)), FLIP_X * flip, out)
        else:
            copy_upright(pixels, self._orientation ^ FLIP_X * flip, out)

    def _paint(self, picture: Picture, flip: bool, out: NDArray[np.uint8]) -> bool:
        """False if that is not for the core to do."""
        if isinstance(picture, Part):
            painter = self._painter(picture.layout, flip)
            return painter is not None and core.native.paint_part(
                painter, picture.planes, picture.box, picture.tags, out
            )
        if isinstance(picture, VideoFrame) and (picture.height, picture.width) == self.stored_shape:
            layout = layout_of(picture.format.name)
            painter = self._painter(layout, flip) if layout else None
            return painter is not None and paint(painter, picture, out)
        return False

    def whole_painter(self, layout: Layout) -> core.native.Painter | None:
        """A painter that does all of `write` for such frames, if there is one."""
        return None if self.spec.window else self._painter(layout, self.spec.flip)

    def takes_parts(self, layout: Layout) -> bool:
        return bool(self._painter(layout, self.spec.flip and not self.spec.window) or self._cutter(layout))

    def _painter(self, layout: Layout, flip: bool) -> core.native.Painter | None:
        if (layout, flip) not in self._painters:
            spec, painter = self.spec, None
            # A grey JPEG is resized by Pillow, as it is where it has no index.
            is_grey_jpeg = layout.model == Model.JPEG_YUV and layout.planes == 1
            if not spec.resizes or (spec.may_approximate and not is_grey_jpeg):
                size, turn = turn_shape(spec.scaled, self._orientation), self._orientation ^ FLIP_X * flip
                painter = make_painter(
                    layout, self.stored_shape, self.stored_box, size, turn, spec.interpolation
                )
            self._painters[layout, flip] = painter
        return self._painters[layout, flip]

    def _cutter(self, layout: Layout) -> core.native.Painter | None:
        """It gives the box as it is stored, for `spec.resize` to go on from."""
        return make_painter(layout, self.stored_shape, self.stored_box, self.stored_box[2:], 0, "")
