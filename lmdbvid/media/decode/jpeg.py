"""Decoding only the part of a JPEG that some crops need."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, JpegImagePlugin, _imaging

from lmdbvid.format.blob import Bytes
from lmdbvid.media import core
from lmdbvid.media.pixels import colors
from lmdbvid.media.pixels.convert import Converter, Part
from lmdbvid.media.pixels.orientation import box_around
from lmdbvid.media.pixels.painter import UNTAGGED, Layout

from .image_repair import jpeg_profile

_CHROMA_MARGIN = 2  # without resizing, a pixel's chroma is interpolated from samples this far away
_NARROWEST = 5  # libjpeg does not do that for narrower pictures


def make_index(file: bytes) -> bytes:
    """Empty unless it is a whole baseline JPEG, of which the core makes the pixels that Pillow does."""
    return (core.BUILT and _matches_pillow() and core.native.index_jpeg(file)) or b""


def decode_part(file: Bytes, index: Bytes, uses: Sequence[Converter]) -> Part | None:
    """None if Pillow must do it. Without an index, that is as fast, unless all uses resize in YUV."""
    shape = uses[0].stored_shape
    if not core.BUILT or shape[1] < _NARROWEST:
        return None
    if not (index or (all(use.spec.may_approximate for use in uses) and libjpeg_works())):
        return None
    box = box_around([use.stored_box for use in uses], _CHROMA_MARGIN, shape)
    found = core.native.decode_jpeg(file, index, shape, box)
    if found is None:
        return None
    planes, box, numbers, profile_end = found
    layout, recolor = Layout(*numbers), None
    if profile_end and uses[0].shows:
        recolor = colors.of_profile(jpeg_profile(bytes(file[:profile_end])), is_grey=layout.planes == 1)
    return Part(planes, box, layout, UNTAGGED, recolor)


def _sample() -> tuple[bytes, Image.Image]:
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(noise).save(file, "JPEG")
    return file.getvalue(), JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue()))


def _pixels_of(file: bytes, index: bytes) -> bytes | None:
    shape, box, out = (16, 16), (0, 0, 16, 16), bytearray(16 * 16 * 3)
    found = core.native.decode_jpeg(file, index, shape, box)
    painter = found and core.native.painter(shape, found[2], box, shape, 0, 0)
    if found and painter and core.native.paint_part(painter, found[0], found[1], UNTAGGED, out):
        return bytes(out)
    return None


@functools.cache
def _matches_pillow() -> bool:
    """A Pillow that was built with another library than libjpeg-turbo has other pixels."""
    file, image = _sample()
    return _pixels_of(file, core.native.index_jpeg(file) or b"?") == image.tobytes()


@functools.cache
def libjpeg_works() -> bool:
    """Whether the core finds Pillow's libjpeg, and gets from it what Pillow does."""
    file, image = _sample()
    is_linked = core.native.link_libjpeg(os.fsencode(_imaging.__file__))
    return is_linked and _pixels_of(file, b"") == image.tobytes()
