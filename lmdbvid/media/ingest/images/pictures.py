"""Loading the image files of a picture stream, and repairing those that viewers show and Pillow refuses."""

from __future__ import annotations

import contextlib
import io
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import av
import numpy as np
from PIL import Image, ImageFile

from lmdbvid.errors import MediaError
from lmdbvid.media.decode import image_repair, images, jpeg
from lmdbvid.media.ingest.settings import Target
from lmdbvid.media.ingest.transcode import BITS_DROPPED
from lmdbvid.media.pixels.orientation import turn_shape, turned, upright
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.raw.deep import all_bits
from lmdbvid.media.raw.images import has_deep_channels
from lmdbvid.media.tiles.planes import as_8_bit_rgb
from lmdbvid.media.track import Track, add_notes, keeps_bits

from .common import PAGES_LEFT_OUT, ImageFacts, StaysAFileError, StoredFile, count_pages

_JPEG_FORMATS = ("JPEG", "MPO")  # MPO is a JPEG with more pictures appended
_JPEG_GREY = 128  # what libjpeg shows for the blocks that a file lacks
_MOST_MASK_IDS = 16  # a picture has more greys

_LOOKS_LIKE_MASK = (
    "a PNG has few greys, as a mask has, but was packed as a picture; to keep its values, use --raw NAME or "
    "Stream(..., raw=True)"
)
_LACKS_PIXELS = "an image lacks some of its pixels"

_Decoded = TypeVar("_Decoded")
_Decode = Callable[[Image.Image, bytes], _Decoded]  # of an image that has not been loaded, and its file


class _Repair(NamedTuple):
    data: bytes
    lacks_pixels: bool


class PictureLoader:
    """Takes the files of one track in turn, and counts what is left out of them."""

    def __init__(self, target: Target, *, may_be_mask: bool) -> None:
        self._target, self._may_be_mask = target, may_be_mask
        self._notes = Counter[str]()
        self._damage: str | None = None
        self._is_deep = False

    def file(self, data: bytes) -> StoredFile:
        """One that Pillow reads with its defaults."""
        return self._load(data, check)

    def values(self, data: bytes) -> Values:
        """Upright, to encode."""
        return self._load(data, self._upright)

    def describe(self, track: Track) -> None:
        track["damage"] = self._damage
        track["deep"] = self._is_deep and keeps_bits(track)
        add_notes(track, self._notes)

    def _upright(self, image: Image.Image, data: bytes) -> Values:
        shape = (image.height, image.width)
        shrinks = self._target.shrunk(shape) != shape
        if self._target.is_lossless and image.format in _JPEG_FORMATS and not shrinks:
            raise StaysAFileError  # it is smaller so, and its index makes it quick
        stored = all_bits(image, data) if self._target.is_lossless and image.mode != "F" else None
        values = images.shown_pixels(image, data)
        if stored is not None and np.array_equal(as_8_bit_rgb(stored), values):
            values = stored  # which gives its pixels of 8 bits and of 16, as shown and as stored
        elif self._target.is_lossless and not shrinks:
            raise StaysAFileError
        elif _is_deep(image, data):
            self._notes[BITS_DROPPED] += 1
        return np.ascontiguousarray(turned(values, images.exif_orientation(image)))

    def _load(self, data: bytes, decode: _Decode[_Decoded]) -> _Decoded:
        try:
            return self._decode(data, decode)
        except MediaError as error:
            repair = _repair(data)
            if repair is None:
                raise
            if repair.lacks_pixels and not self._target.keep_damaged:
                raise MediaError(f"{error}; --keep-damaged packs the pixels that it has") from None
        if repair.lacks_pixels:
            self._damage = _LACKS_PIXELS
        return self._decode(repair.data, decode)

    def _decode(self, data: bytes, decode: _Decode[_Decoded]) -> _Decoded:
        with images.opened(data, ignore_bad_metadata=False) as image:
            decoded = decode(image, data)
            is_indexed = isinstance(decoded, StoredFile) and decoded.jpeg_index  # and so known to be whole
            if image.format in _JPEG_FORMATS and not is_indexed and _was_cut_and_closed(data, image):
                self._damage = _LACKS_PIXELS
            if self._may_be_mask and _looks_like_mask(image):
                self._notes[_LOOKS_LIKE_MASK] += 1
            if image.format == "JXL" and _is_animated_jxl(data):
                raise MediaError(
                    "it is an animated JPEG XL, of which only one frame decodes; convert it to a video"
                )
            self._is_deep |= _is_deep(image, data)
            if image.format not in _JPEG_FORMATS:  # whose further pictures are previews and gain maps
                self._notes[PAGES_LEFT_OUT] += count_pages(image) - 1
        return decoded


def check(image: Image.Image, data: bytes) -> StoredFile:
    """Go through all of an image, to see that it is whole. Making a JPEG's index does that."""
    index = b""
    if image.format in _JPEG_FORMATS:
        codec_name = "jpeg"
        stored_shape = (image.height, image.width)
        index = jpeg.make_index(data)
        if not index:
            image.draft("L", (1, 1))  # every byte is still parsed, in half the time
            image.load()
    else:
        codec_name = str(image.format).lower()
        stored_shape = images.pixels(image).shape[:2]
    orientation = images.exif_orientation(image)
    return StoredFile(ImageFacts(codec_name, turn_shape(stored_shape, orientation), orientation), data, index)


def _is_deep(image: Image.Image, data: bytes) -> bool:
    return images.is_deep(image) or has_deep_channels(image, data)


def _looks_like_mask(image: Image.Image) -> bool:
    is_grey_png = (image.format, image.mode) == ("PNG", "L")
    return is_grey_png and 1 < sum(map(bool, image.histogram())) <= _MOST_MASK_IDS


def _is_animated_jxl(data: bytes) -> bool:
    """Pillow's plug-in does not say. FFmpeg tells by the header, though PyAV's cannot decode the frames."""
    try:
        with av.open(io.BytesIO(data), "r", container_options={"format_whitelist": "jpegxl_anim"}):
            return True
    except av.FFmpegError:
        return False


def _was_cut_and_closed(data: bytes, image: Image.Image) -> bool:
    """Pillow takes such a JPEG without a word. Only cheap signs are looked for in one that is whole."""
    if image.info.get("progressive") and not image_repair.has_all_scans(data):
        return True
    corner = image.getpixel((image.width - 1, image.height - 1))
    ends_in_grey = bool(np.all(np.abs(np.array(corner) - _JPEG_GREY) <= 1))
    return ends_in_grey and _jpeg_lacks_pixels(data)


def _repair(data: bytes) -> _Repair | None:
    """A file that Pillow takes, for one that it refused. None if no pixels can be had."""
    is_jpeg = images.sniff(data) == "JPEG"
    closed = [image_repair.with_end_marker(data)] if is_jpeg else []
    stripped = image_repair.without_metadata(data)
    for candidate in [*closed, stripped]:
        with contextlib.suppress(MediaError), images.opened(candidate, ignore_bad_metadata=False) as image:
            check(image, candidate)
            return _Repair(candidate, is_jpeg and _jpeg_lacks_pixels(candidate))
    with contextlib.suppress(MediaError), images.opened(stripped) as image:
        if png := _partial_png(image):
            return _Repair(png, lacks_pixels=True)
    return None


def _jpeg_lacks_pixels(data: bytes) -> bool:
    if not image_repair.has_all_scans(data):
        return True
    return not np.array_equal(images.decode(data), images.decode(image_repair.with_filler(data)))


def _partial_png(image: Image.Image) -> bytes | None:
    """The pixels that decode before an error, and black for the rest."""
    assert isinstance(image, ImageFile.ImageFile)
    if not image.tile:
        return None  # its decoder gives all or nothing
    try:
        image.load()
    except images.PILLOW_ERRORS:
        image.tile = []  # Pillow now takes it for decoded
    else:
        return None  # something else is wrong with it
    if image.getbbox(alpha_only=False) is None:
        return None
    buffer = io.BytesIO()
    Image.fromarray(upright(images.pixels(image), images.exif_orientation(image))).save(buffer, "PNG")
    return buffer.getvalue()
