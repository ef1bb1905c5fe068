"""Still images and animations, through Pillow."""

from __future__ import annotations

import contextlib
import functools
import io
import struct
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from ..blob import Bytes
from ..errors import MediaError
from . import orientation

_MAGIC = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG\r\n\x1a\n": "PNG",
    b"GIF8": "GIF",
    b"BM": "BMP",
    b"II*\0": "TIFF",
    b"MM\0*": "TIFF",
    b"II+\0": "TIFF",
    b"\0\0\0\x0cjP  ": "JPEG2000",
    b"\xffO\xffQ": "JPEG2000",
    **{b"P%d%s" % (n, space): "PPM" for n in range(1, 7) for space in (b"\n", b" ", b"\r")},
}
_BRANDS = {b"avif": "AVIF", b"avis": "AVIF", b"heic": "HEIF", b"heix": "HEIF", b"mif1": "HEIF"}
_EXIF_ORIENTATION = 0x0112


def sniff(head: Bytes) -> str | None:
    """Pillow's name for the format of a file that begins so, if it is an image."""
    head = bytes(head[:32])
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP":
        return "WEBP"
    if head[4:8] == b"ftyp":
        return "AVIF" if b"avif" in head[8:] else _BRANDS.get(head[8:12])
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


@contextlib.contextmanager
def opened(data: Bytes) -> Iterator[Image.Image]:
    """An image, not yet decoded. Whatever Pillow raises inside the block becomes a MediaError."""
    name = sniff(data)
    if name is None:
        raise MediaError("it is not an image")
    if name == "HEIF":
        _register_heif()
    try:
        yield Image.open(io.BytesIO(data), formats=[name])
    except Image.DecompressionBombError as error:
        raise MediaError(f"{error} Scale it down first") from None
    except UnidentifiedImageError:
        raise MediaError(f"it begins like a {name} image, but its header is damaged") from None
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, RuntimeError, struct.error) as error:
        raise MediaError(f"it is a damaged {name} image ({error})") from None


@functools.cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise MediaError("it is a HEIC image, which needs the extra: pip install 'lmdbvid[heic]'") from None
    pillow_heif.register_heif_opener()


def exif_orientation(image: Image.Image) -> int:
    if image.format == "TIFF":
        return 0  # Pillow turns these itself
    with warnings.catch_warnings(action="ignore"):  # about other, malformed tags
        try:
            return orientation.from_exif(image.getexif().get(_EXIF_ORIENTATION))
        except (SyntaxError, struct.error):
            return 0  # viewers ignore a broken EXIF block, too


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def pixels(image: Image.Image) -> NDArray[np.uint8]:
    """8-bit RGB, as stored: not yet upright."""
    if is_deep(image):
        # Pillow would clip these at 255.
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise MediaError(
                f"its values lie outside 0..{top}, so their scale is unknown; save it as 8 or 16 bits"
            )
        image = Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    elif "transparency" in image.info and image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decode(data: Bytes) -> NDArray[np.uint8]:
    with opened(data) as image:
        return pixels(image)


def animation(data: Bytes, stop: int | None = None) -> Iterator[tuple[NDArray[np.uint8], int]]:
    """Each frame up to `stop`, and how many milliseconds it is shown."""
    with opened(data) as image:
        for index in range(getattr(image, "n_frames", 1) if stop is None else stop):
            image.seek(index)
            # Browsers show a frame without a duration for 100 ms.
            yield pixels(image), round(image.info.get("duration") or 100)
