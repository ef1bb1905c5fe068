"""From a decoded picture to the caller's RGB buffer. All pixels are finished here."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from lmdbvid.media import core
from lmdbvid.media.track import Track, stored_shape

from .colors import Recolor, as_shown, has_alpha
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
    recolor: Recolor | None = None  # that its own file asks for


# As stored: not yet upright. Of an array, only what its writers will look at need be filled.
Picture = VideoFrame | Part | NDArray[Any]


class Converter:
    """Carries out one FrameSpec on the pictures of one track.

    Attributes:
        shows: Whether it gives the colours that a viewer shows. Whoever decodes an image file for it then
            applies the file's profile and transparency, or leaves the profile to it with a `Part`.
        tone_map: Of the track's video frames.
    """

    def __init__(self, track: Track, spec: FrameSpec, *, shows: bool, tone_map: Recolor | None) -> None:
        self.spec = spec
        self._orientation = track["orientation"]
        self.shows = shows
        self.tone_map = tone_map
        self.stored_shape = stored_shape(track)
        self.stored_box = box_in_frame(spec.box, track)
        self._painters: dict[tuple[Layout, bool], core.native.Painter | None] = {}

    def write(self, picture: Picture, out: NDArray[np.uint8]) -> None:
        """`out` is a C-contiguous (height, width, 3) array."""
        if not self.spec.window:
            self._write(picture, self.spec.flip, out)
            return
        scaled = np.empty((*self.spec.scaled, 3), np.uint8)
        self._write(picture, False, scaled)
        top, left, height, width = self.spec.window
        copy_upright(scaled[top : top + height, left : left + width], FLIP_X * self.spec.flip, out)

    def _write(self, picture: Picture, flip: bool, out: NDArray[np.uint8]) -> None:
        """The painter's pixels are recoloured after the resize, when they are fewer, and others before it."""
        recolor = self.tone_map or (picture.recolor if isinstance(picture, Part) else None)
        if self._paint(picture, flip, out):
            if recolor:
                recolor(out)
            return
        pixels = self._box_of(picture, recolor)
        if self.spec.resizes:
            copy_upright(self.spec.resize(upright(pixels, self._orientation)), FLIP_X * flip, out)
        else:
            copy_upright(pixels, self._orientation ^ FLIP_X * flip, out)

    def _box_of(self, picture: Picture, recolor: Recolor | None) -> NDArray[np.uint8]:
        top, left, height, width = self.stored_box
        box = np.s_[top : top + height, left : left + width]
        if isinstance(picture, VideoFrame) and self.shows:
            return as_shown(picture, self.stored_shape, recolor, box)
        if isinstance(picture, Part):
            pixels = np.empty((height, width, 3), np.uint8)
            cutter = self._cutter(picture.layout)
            assert cutter  # or it would not be given a part
            core.native.paint_part(cutter, picture.planes, picture.box, picture.tags, pixels)
        else:
            pixels = to_rgb(picture, self.stored_shape)[box]
        if recolor:
            pixels = pixels.copy()
            recolor(pixels)
        return pixels

    def _paint(self, picture: Picture, flip: bool, out: NDArray[np.uint8]) -> bool:
        """False if that is not for the core to do."""
        if isinstance(picture, Part):
            painter = self._painter(picture.layout, flip)
            if painter is None:
                return False
            return core.native.paint_part(painter, picture.planes, picture.box, picture.tags, out)
        if isinstance(picture, VideoFrame) and (picture.height, picture.width) == self.stored_shape:
            layout = self._layout_of(picture.format.name)
            painter = self._painter(layout, flip) if layout else None
            return painter is not None and paint(painter, picture, out)
        return False

    def _layout_of(self, pixel_format: str) -> Layout | None:
        layout = layout_of(pixel_format)
        return None if layout and self.shows and has_alpha(pixel_format) else layout

    def whole_painter(self, pixel_format: str) -> core.native.Painter | None:
        """A painter that does all of `write` for such frames but `tone_map`, if there is one."""
        layout = self._layout_of(pixel_format)
        return self._painter(layout, self.spec.flip) if layout and not self.spec.window else None

    def takes_parts(self, layout: Layout) -> bool:
        if self._painter(layout, self.spec.flip and not self.spec.window):
            return True
        return not self.tone_map and bool(self._cutter(layout))

    def _painter(self, layout: Layout, flip: bool) -> core.native.Painter | None:
        if (layout, flip) not in self._painters:
            spec, painter = self.spec, None
            # A grey JPEG is resized by Pillow, as it is where it has no index.
            is_grey_jpeg = layout.model == Model.JPEG_YUV and layout.planes == 1
            is_exact = not spec.resizes and not self.tone_map  # for which `as_shown` rounds in another way
            if is_exact or (spec.may_approximate and not is_grey_jpeg):
                size = turn_shape(spec.scaled, self._orientation)
                turn = self._orientation ^ FLIP_X * flip
                painter = make_painter(
                    layout, self.stored_shape, self.stored_box, size, turn, spec.interpolation
                )
            self._painters[layout, flip] = painter
        return self._painters[layout, flip]

    def _cutter(self, layout: Layout) -> core.native.Painter | None:
        """It gives the box as it is stored, for `spec.resize` to go on from."""
        return make_painter(layout, self.stored_shape, self.stored_box, self.stored_box[2:], 0, "")
