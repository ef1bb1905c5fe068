"""Pictures as 16-bit RGB."""

from __future__ import annotations

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray
from PIL import Image

from lmdbvid.format.blob import Bytes
from lmdbvid.media.decode import images
from lmdbvid.media.pixels.convert import Picture
from lmdbvid.media.pixels.orientation import box_in_frame, displayed_part
from lmdbvid.media.pixels.reference import INTERPOLATIONS, reformat, to_rgb
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.tiles.planes import with_three_channels
from lmdbvid.media.track import Track, stored_shape

from .images import has_deep_channels, values

_WHITE = 65535
_FROM_8_BITS = np.uint16(257)  # 255 becomes 65535


def decode_image(data: Bytes) -> Values:
    """RGB, as stored, with as many of the file's bits as 16 can hold."""
    with images.opened(data) as image:
        return with_three_channels(all_bits(image, data))


def all_bits(image: Image.Image, data: Bytes) -> Values:
    """The same of an image that has not been loaded yet. What Pillow takes for deep grey has one channel."""
    if has_deep_channels(image, data):
        channels = values(image, data)
        return channels[..., :3] if channels.shape[2] >= 3 else channels[..., :1].repeat(3, 2)
    if not images.is_deep(image):
        return images.pixels(image)
    grey = np.asarray(image)
    if image.mode == "F":
        grey = np.rint(grey * _WHITE)
    return grey.astype(np.uint16)[..., None]


class DeepConverter:
    """Carries out one FrameSpec on the pictures of one track."""

    def __init__(self, track: Track, spec: FrameSpec) -> None:
        self._track, self._spec = track, spec
        self._stored_shape = stored_shape(track)
        self.stored_box = box_in_frame(spec.box, track)

    def write(self, picture: Picture, out: NDArray[np.uint16]) -> None:
        top, left, height, width = self._spec.box
        pixels = displayed_part(self._to_rgb48(picture), self._track)[top : top + height, left : left + width]
        pixels = resize(pixels, self._spec.scaled, self._spec.interpolation)
        top, left, height, width = self._spec.window or (0, 0, *self._spec.scaled)
        pixels = pixels[top : top + height, left : left + width]
        out[...] = pixels[:, ::-1] if self._spec.flip else pixels

    def _to_rgb48(self, picture: Picture) -> NDArray[np.uint16]:
        if not isinstance(picture, VideoFrame):
            pixels = np.asarray(picture)
            wide = pixels * _FROM_8_BITS if pixels.dtype == np.uint8 else pixels
            return resize(wide, self._stored_shape, "bicubic")
        if picture.format.components[0].bits <= 8:
            return to_rgb(picture, self._stored_shape) * _FROM_8_BITS
        # The filter also decides how chroma is enlarged, and this is the ffmpeg command's.
        frame = reformat(picture, self._stored_shape, "rgb48le", interpolation="BICUBIC")
        return np.asarray(frame.to_ndarray(), np.uint16)


def resize(pixels: NDArray[np.uint16], size: tuple[int, int], interpolation: str) -> NDArray[np.uint16]:
    """Pillow has no 16-bit colour, so each channel goes alone, as floats."""
    if pixels.shape[:2] == size:
        return pixels
    resized = np.empty((*size, pixels.shape[2]), np.uint16)
    for channel in range(pixels.shape[2]):
        image = Image.fromarray(pixels[..., channel].astype(np.float32))
        image = image.resize(size[::-1], INTERPOLATIONS[interpolation])
        resized[..., channel] = np.rint(np.asarray(image)).clip(0, _WHITE)
    return resized
