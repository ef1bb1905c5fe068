"""Still images and animations, through Pillow."""

from __future__ import annotations

import contextlib
import functools
import io
import re
import struct
import warnings
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Bytes
from lmdbvid.media.pixels import colors, orientation, tone_map

from . import image_repair

SNIFF_BYTES = 32
# What Pillow and its plug-ins raise for a bad file.
PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, RuntimeError, struct.error)

_FORMATS_BY_MAGIC = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG\r\n\x1a\n": "PNG",
    b"GIF8": "GIF",
    b"BM": "BMP",
    b"II*\0": "TIFF",
    b"MM\0*": "TIFF",
    b"II+\0": "TIFF",
    b"\0\0\0\x0cjP  ": "JPEG2000",
    b"\xffO\xffQ": "JPEG2000",
    b"\0\0\0\x0cJXL ": "JXL",
    b"\xff\x0a": "JXL",
}
_NETPBM_MAGIC = re.compile(rb"P[1-6][\n \r]")
# These share the container of MP4, whose first box names a main brand and then compatible ones.
_FORMATS_BY_BRAND = {b"avif": "AVIF", b"avis": "AVIF", b"heic": "HEIF", b"heix": "HEIF", b"mif1": "HEIF"}
_HEAD_BYTES = 16 << 10
_COLOR_BOX = re.compile(b"colrnclx\0(.)\0(.)", re.DOTALL)  # the primaries, and the transfer
_NAMED_COLORS = {
    "AVIF": _COLOR_BOX,
    "HEIF": _COLOR_BOX,
    "PNG": re.compile(b"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_EXIF_ORIENTATION_TAG = 0x0112
_DEFAULT_FRAME_MS = 100  # how long browsers show a frame that has no duration


def sniff(head: Bytes) -> str | None:
    """Pillow's name for the format of a file that begins so, if it is an image."""
    head = bytes(head[:SNIFF_BYTES])
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP":
        return "WEBP"
    if head[4:8] == b"ftyp":
        main_brand, all_brands = head[8:12], head[8:]
        return "AVIF" if b"avif" in all_brands else _FORMATS_BY_BRAND.get(main_brand)
    for magic, name in _FORMATS_BY_MAGIC.items():
        if head.startswith(magic):
            return name
    return "PPM" if _NETPBM_MAGIC.match(head) else None


@contextlib.contextmanager
def opened(data: Bytes, *, ignore_bad_metadata: bool = True) -> Iterator[Image.Image]:
    """An image, not yet decoded. Whatever Pillow raises inside the block becomes a MediaError."""
    name = sniff(data)
    if name is None:
        raise MediaError("it is not an image")
    if name == "HEIF":
        _register_heif()
    elif name == "JXL":
        _register_jxl()
    try:
        try:
            image = Image.open(io.BytesIO(data), formats=[name])
        except PILLOW_ERRORS:
            if not ignore_bad_metadata:
                raise
            image = Image.open(io.BytesIO(image_repair.without_metadata(bytes(data))), formats=[name])
        yield image
    except Image.DecompressionBombError as error:
        raise MediaError(f"{error} Scale it down first") from None
    except UnidentifiedImageError:
        cause = "its header is damaged"
        if name == "TIFF":
            cause = "it is damaged, or has several channels of floats"
        raise MediaError(f"it begins like a {name} image, but {cause}") from None
    except PILLOW_ERRORS as error:
        raise MediaError(f"it is a damaged {name} image ({error})") from None


@functools.cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise MediaError("it is a HEIC image, which needs the extra: pip install 'lmdbvid[heic]'") from None
    pillow_heif.register_heif_opener()


def _register_jxl() -> None:
    try:
        import pillow_jxl  # noqa: F401
    except ImportError:
        raise MediaError("it is a JPEG XL image, which needs the extra: pip install 'lmdbvid[jxl]'") from None


def exif_orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 0  # Pillow turns these itself
    if image.format == "JXL" and not getattr(image, "jpeg", False):
        return 0  # its decoder does, unless the file is a recompressed JPEG
    with warnings.catch_warnings(action="ignore"):  # about other, malformed tags
        try:
            return orientation.from_exif(image.getexif().get(_EXIF_ORIENTATION_TAG))
        except (SyntaxError, struct.error):
            return 0  # viewers ignore a broken EXIF block, too


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits: Pillow's modes of integers and of floats."""
    return image.mode.startswith(("I", "F"))


def pixels(image: Image.Image) -> NDArray[np.uint8]:
    """8-bit RGB, as stored: with the file's own numbers, and not yet upright."""
    if is_deep(image):
        image = _scale_to_8_bits(image)
    elif "transparency" in image.info and image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def shown_pixels(image: Image.Image, data: Bytes) -> NDArray[np.uint8]:
    """As `pixels`, in the colours that a viewer shows. `data` is the image's file."""
    profile = image.info.get("icc_profile")
    profile = profile if isinstance(profile, bytes) else b""
    if image.mode == "CMYK" and (transform := colors.to_srgb(profile, "CMYK")):
        return np.asarray(transform.apply(image))
    is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    rgb = pixels(image)
    recolor = _tone_map_of(data) or colors.of_profile(profile, is_grey=is_grey)
    if recolor:
        rgb = rgb.copy()
        recolor(rgb)
    if not image.has_transparency_data:
        return rgb
    if is_deep(image):  # one of its values is transparent
        return colors.over_white(rgb, (np.asarray(image) != image.info["transparency"]) * np.uint8(255))
    return colors.over_white(rgb, np.asarray(image.convert("RGBA").getchannel("A")))


def _tone_map_of(data: Bytes) -> tone_map.ToneMap | None:
    """AVIF, HEIC and PNG can name their colours as video does. Pillow does not pass that on."""
    head = bytes(data[:_HEAD_BYTES])
    pattern = _NAMED_COLORS.get(sniff(head) or "")
    found = pattern.search(head) if pattern else None
    if found and tone_map.is_needed(found[1][0], found[2][0]):
        return tone_map.of_tags(found[1][0], found[2][0])
    return None


def _scale_to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip the values at 255."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise MediaError(
            f"its values lie outside 0..{white}, so their scale is unknown; save it as 8 or 16 bits"
        )
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def decode(data: Bytes) -> NDArray[np.uint8]:
    with opened(data) as image:
        return pixels(image)


def decode_box(
    data: Bytes, box: orientation.Box, shape: tuple[int, int], *, shows: bool
) -> NDArray[np.uint8]:
    """If the image has this shape, only `box` is filled, and a PNG stops there."""
    top, left, height, width = box
    shorter = _png_up_to(bytes(data), shape, top + height)
    with opened(shorter or data) as image:
        is_whole = not shorter and ((image.height, image.width) != shape or (height, width) == shape)
        part = image if is_whole else image.crop((left, top, left + width, top + height))
        rgb = shown_pixels(part, data) if shows else pixels(part)
    if is_whole:
        return rgb
    whole = np.empty((*shape, 3), np.uint8)
    whole[top : top + height, left : left + width] = rgb
    return whole


def _png_up_to(file: bytes, shape: tuple[int, int], stop_row: int) -> bytes | None:
    """With a header that says that it has no more rows. None unless it is a plain PNG of this shape."""
    header = file[12:29]  # its name, the width, the height, and five bytes that end with its interlacing
    is_plain = header[:12] == b"IHDR" + struct.pack(">II", shape[1], shape[0]) and header[-1] == 0
    if not is_plain or stop_row == shape[0] or file.find(b"acTL", 0, file.find(b"IDAT")) >= 0:
        return None
    header = header[:8] + stop_row.to_bytes(4) + header[12:]
    return b"".join([file[:12], header, zlib.crc32(header).to_bytes(4), memoryview(file)[33:]])


def animation(
    data: Bytes, stop: int | None = None, *, shows: bool
) -> Iterator[tuple[NDArray[np.uint8], int]]:
    """Each frame up to `stop`, and how many milliseconds it is shown."""
    with opened(data) as image:
        if stop is None:
            stop = getattr(image, "n_frames", 1)
        for index in range(stop):
            image.seek(index)
            rgb = shown_pixels(image, data) if shows else pixels(image)
            yield rgb, round(image.info.get("duration") or _DEFAULT_FRAME_MS)
