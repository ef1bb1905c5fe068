"""The numbers in a decoded frame, with no conversion of range, depth or colour."""

from __future__ import annotations

import re
from typing import Any, cast

import numpy as np
from av import VideoFrame
from av.video.plane import VideoPlane
from numpy.typing import NDArray

from lmdbvid.errors import MediaError

Values = NDArray[Any]  # (height, width, channels)

# A plane for each channel. Samples of 9 to 14 bits lie in the low bits of 16.
_PLANAR = re.compile(r"(?:gray|gbra?p)(?:(?P<float>f32)|(?P<deep>9|1[0246]))?(?P<order>le|be)?")
# One plane, whose pixels hold these letters in turn: y is grey, and 0 is padding.
_PACKED = re.compile(r"(?P<letters>[rgbay0]{2,4})(?:8|24|16|48|64)?(?P<order>le|be)?")
_BYTE_ORDERS = {"le": "<", "be": ">"}
_FEWER_THAN_8_BITS = ("rgb8", "bgr8")


def frame_values(frame: VideoFrame) -> Values:
    """Palette ids, grey, or RGB in that order; then alpha, if there is any."""
    name = frame.format.name
    if name == "pal8":
        return plane_samples(frame.planes[0], np.dtype("u1"), 1)
    if planar := _PLANAR.fullmatch(name):
        dtype = _dtype("f4" if planar["float"] else "u2", planar["order"])
        planes = [plane_samples(plane, dtype, 1) for plane in frame.planes]
        if len(planes) > 1:
            green, blue, red, *alpha = planes
            planes = [red, green, blue, *alpha]
        return np.concatenate(planes, axis=2, dtype=dtype.newbyteorder("="))
    if (packed := _PACKED.fullmatch(name)) and name not in _FEWER_THAN_8_BITS:
        letters, dtype = packed["letters"], _dtype("u2", packed["order"])
        channels = [letters.index(letter) for letter in "yrgba" if letter in letters]
        samples = plane_samples(frame.planes[0], dtype, len(letters))
        return samples[..., channels].astype(dtype.newbyteorder("="))
    raise MediaError(
        f"its pixels are {name}, which have no exact values as a raw stream. Pack it as a picture, or make "
        "it again as grey or RGB video (ffmpeg -c:v ffv1 -pix_fmt gray16le) or as PNG frames"
    )


def frame_palette(frame: VideoFrame) -> bytes | None:
    """R, G and B for each id."""
    if not frame.format.has_palette:
        return None
    argb = np.frombuffer(cast(bytes, frame.planes[1]), np.uint32)[:256]
    return np.stack([argb >> 16, argb >> 8, argb], axis=1).astype(np.uint8).tobytes()


def _dtype(wide: str, order: str | None) -> np.dtype[Any]:
    """Only formats of more than 8 bits name a byte order."""
    return np.dtype(_BYTE_ORDERS[order] + wide if order else "u1")


def plane_samples(plane: VideoPlane, dtype: np.dtype[Any], per_pixel: int) -> Values:
    rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)
    if plane.line_size < 0:  # the last row comes first in memory
        rows = rows[::-1]
    used = rows[:, : plane.width * per_pixel * dtype.itemsize]
    return used.view(dtype).reshape(plane.height, plane.width, per_pixel)
