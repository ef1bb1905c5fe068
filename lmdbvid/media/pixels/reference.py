"""The plain way to RGB, through PyAV and Pillow. It takes any picture, and defines what "exact" means."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}

_thread = threading.local()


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
