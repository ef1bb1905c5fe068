"""What a viewer shows in place of a file's own numbers: sRGB, with transparency laid over white."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from .reference import reformat, to_rgb

Pixels = NDArray[np.uint8]
Recolor = Callable[[Pixels], None]  # changes C-contiguous (height, width, 3) in place

_PROFILES_IN_MEMORY = 64
_SAME_AS_SRGB = 2  # copies of the sRGB profile differ by up to this much of 255
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by the colour space in a profile's header
# A tone map magnifies the errors of FFmpeg's quickest conversion. This is BICUBIC | FULL_CHR_H_INT.
_ACCURATELY = 0x2004


@functools.lru_cache(_PROFILES_IN_MEMORY)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is broken, or is for other channels. Viewers ignore those, too."""
    if _MODES.get(profile[16:20]) != mode:
        return None
    try:
        srgb = ImageCms.createProfile("sRGB")
        shared = ImageCms.Flags.NOCACHE  # as threads need
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=shared)
    except ImageCms.PyCMSError:
        return None


@functools.lru_cache(_PROFILES_IN_MEMORY)
def of_profile(profile: bytes, *, is_grey: bool) -> Recolor | None:
    """None if it changes nothing that could be seen."""
    transform = to_srgb(profile, "L" if is_grey else "RGB")
    if transform is None:
        return None

    def recolor(pixels: Pixels) -> None:
        pixels[...] = np.asarray(transform.apply(Image.fromarray(pixels[..., 0] if is_grey else pixels)))

    levels = np.arange(0, 256, 15, dtype=np.uint8)
    tried = np.stack([levels] * 3 if is_grey else np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    shown = tried.copy()
    recolor(shown)
    return recolor if np.abs(shown.astype(int) - tried).max() > _SAME_AS_SRGB else None


def over_white(pixels: Pixels, alpha: Pixels) -> Pixels:
    if alpha.min() == 255:
        return pixels
    white = Image.new("RGB", alpha.shape[::-1], "white")
    return np.asarray(Image.composite(Image.fromarray(pixels), white, Image.fromarray(alpha)))


@functools.cache
def has_alpha(pixel_format: str) -> bool:
    form = av.VideoFormat(pixel_format)
    return form.has_palette or len(form.components) in (2, 4)


def as_shown(
    frame: av.VideoFrame, shape: tuple[int, int], tone_map: Recolor | None, box: tuple[slice, ...] = ()
) -> Pixels:
    """As `to_rgb`, of only `box`."""
    if tone_map:
        rgb = reformat(frame, shape, "rgb24", interpolation=_ACCURATELY)
        pixels = np.array(rgb.to_ndarray()[box], np.uint8)
        tone_map(pixels)
    else:
        pixels = to_rgb(frame, shape)[box]
    if not has_alpha(frame.format.name):
        return pixels
    return over_white(pixels, np.asarray(reformat(frame, shape, "rgba").to_ndarray(), np.uint8)[box][..., 3])
