"""The numbers in an image file. What Pillow changes to fit its few modes is undone, or refused."""

from __future__ import annotations

import av
import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Bytes
from lmdbvid.media.decode import images
from lmdbvid.media.packet import make_packet
from lmdbvid.media.pixels import orientation
from lmdbvid.media.pixels.values import Values, frame_values

_FORMATS = ("PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG", "MPO")
_PNG_BITS_AT = 24  # in the header
_TIFF_KINDS = {1: "u", 2: "i", 3: "f"}  # by SampleFormat
_TIFF_WHITE_IS_ZERO, _TIFF_YCBCR, _TIFF_PREMULTIPLIED = 0, 6, 1
_TIFF_ORIENTATION_TAG = 0x0112


def decode(data: Bytes) -> Values:
    with images.opened(data) as image:
        return values(image, data)


def values(image: Image.Image, data: Bytes) -> Values:
    """Of an image that has not been loaded yet, as stored: `exif_orientation` is still to be applied."""
    _refuse_inexact(image)
    if has_deep_channels(image, data):
        return _through_ffmpeg(image, data)
    array: Values = np.atleast_3d(np.asarray(image))
    if image.mode == "1":
        return np.minimum(array.view(np.uint8), 1)  # its True is the byte 255
    bits = _bits(image, data)
    if image.mode == "L" and bits < 8:  # Pillow has stretched 0..3 to 0..255
        return array // np.uint8(255 // (2**bits - 1))
    if isinstance(image, TiffImagePlugin.TiffImageFile) and bits >= 8:
        kind = _TIFF_KINDS[image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0]]
        return array.astype(f"{kind}{-(-bits // 8)}")  # Pillow has only signed 32 bits, and unsigned 8
    if image.mode.startswith("I"):
        return array.astype(np.uint16)
    return array


def has_deep_channels(image: Image.Image, data: Bytes) -> bool:
    """Whether it has several channels of 16 bits, which Pillow would cut to 8."""
    return len(image.getbands()) > 1 and _bits(image, data) > 8


def palette(image: Image.Image) -> bytes | None:
    """R, G and B for each id."""
    return bytes(image.getpalette("RGB") or []) if image.mode == "P" else None


def _bits(image: Image.Image, data: Bytes) -> int:
    """Of a channel in the file, for the formats where that may differ from Pillow's mode."""
    if image.format == "PNG":
        return data[_PNG_BITS_AT]
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return int(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0])
    return 8


def _refuse_inexact(image: Image.Image) -> None:
    assert isinstance(image, ImageFile.ImageFile)
    problem = None
    if image.format not in _FORMATS:
        problem = f"it is a {image.format} image"
    elif image.format == "PPM" and image.tile[0].codec_name != "raw":
        problem = "it is a Netpbm image in text, in 16-bit colour, or with an unusual maximum"
    elif image.format == "PPM" and image.mode == "1":
        problem = "it is a Netpbm bitmap"
    elif isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2
        if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) in (_TIFF_WHITE_IS_ZERO, _TIFF_YCBCR):
            problem = "it is a TIFF with inverted grey, or in YCbCr"
        elif _TIFF_PREMULTIPLIED in tags.get(TiffImagePlugin.EXTRASAMPLES, ()):
            problem = "it is a TIFF with premultiplied alpha"
    if problem:
        raise MediaError(f"{problem}, whose values cannot be read exactly; save it as PNG or plain TIFF")


def _through_ffmpeg(image: Image.Image, data: Bytes) -> Values:
    decoder = av.CodecContext.create(str(image.format).lower(), "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    try:
        (frame,) = [*decoder.decode(make_packet(data)), *decoder.decode(None)]
    except (av.FFmpegError, ValueError):
        raise MediaError(f"FFmpeg cannot decode this {image.format} image of 16-bit channels") from None
    array = frame_values(frame)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # which Pillow would have turned itself
        return orientation.turned(array, orientation.from_exif(image.tag_v2.get(_TIFF_ORIENTATION_TAG)))
    has_made_up_alpha = image.mode == "RGB" and array.shape[2] == 4  # from a PNG's transparent colour
    return array[..., :3] if has_made_up_alpha else array
