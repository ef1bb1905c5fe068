"""Tracks from the files that Pillow decodes: a still, a list of frame files, or an animation."""

from __future__ import annotations

import contextlib
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, TypeVar

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.decode import image_repair, images, jpeg
from lmdbvid.media.ingest.files import File
from lmdbvid.media.ingest.thinning import describe_thinning
from lmdbvid.media.ingest.timeline import repaired_timeline
from lmdbvid.media.ingest.transcode import Transcode, encode, encode_thinned, shrink
from lmdbvid.media.pixels.orientation import turn_shape, turned, upright
from lmdbvid.media.pixels.reference import resize
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.raw.deep import all_bits
from lmdbvid.media.tiles.planes import as_8_bit_rgb
from lmdbvid.media.track import Track, add_note, add_notes

from .common import (
    PAGES_LEFT_OUT,
    STILL_TIMELINE,
    ImageFacts,
    count_pages,
    frame_files_timeline,
    image_track,
    naming_frame,
    read_frame_file,
    suits_tiles,
)

JPEG_QUALITY = 90

_MILLISECOND = Fraction(1, 1000)
_JPEG_FORMATS = ("JPEG", "MPO")  # MPO is a JPEG with more pictures appended
_JPEG_GREY = 128  # what libjpeg shows for the blocks that a file lacks
_OPAQUE = 255
_MOST_MASK_IDS = {"P": 64, "L": 16}  # by Pillow's mode; a picture has more colours, or more greys

_ANIMATION_LEFT_OUT = "only the first frame of an animated JPEG XL is read; convert it to a video"
_ALPHA_LEFT_OUT = "an image's transparency is not read, so the colours beneath it show; flatten it first"
_REPAIRED = "an image has all its pixels, but a bad ending or bad metadata; a repaired copy was packed"
_KEEP_VALUES = "but was packed as a picture; to keep its values, use --raw NAME or Stream(..., raw=True)"
_LOOKS_LIKE_MASK = f"a PNG has few palette ids or greys, as a mask has, {_KEEP_VALUES}"
_LOOKS_LIKE_DEPTH = f"an image is grey of more than 8 bits, as depth is, {_KEEP_VALUES}"
_LACKS_PIXELS = "an image lacks some of its pixels"

_Decoded = TypeVar("_Decoded")
_Decode = Callable[[Image.Image, bytes], _Decoded]  # of an image that has not been loaded, and its file


class _Repair(NamedTuple):
    data: bytes
    lacks_pixels: bool


class _Checked(NamedTuple):
    facts: ImageFacts
    jpeg_index: bytes  # empty unless it is a JPEG that can have one


@dataclass
class _Loader:
    """Decodes the image files of one track, repairs what it may, and counts what is left out of them."""

    keep_damaged: bool
    notes: Counter[str] = field(default_factory=Counter)
    damage: str | None = None

    def load(self, data: bytes, decode: _Decode[_Decoded]) -> tuple[bytes, _Decoded]:
        """The file to store, which Pillow reads with its defaults, and what `decode` makes of it."""
        try:
            return data, self._decode(data, decode)
        except MediaError as error:
            repair = _repair(data)
            if repair is None:
                raise
            if repair.lacks_pixels and not self.keep_damaged:
                raise MediaError(f"{error}; --keep-damaged packs the pixels that it has") from None
        if repair.lacks_pixels:
            self.damage = _LACKS_PIXELS
        else:
            self.notes[_REPAIRED] += 1
        return repair.data, self._decode(repair.data, decode)

    def _decode(self, data: bytes, decode: _Decode[_Decoded]) -> _Decoded:
        with images.opened(data, ignore_bad_metadata=False) as image:
            decoded = decode(image, data)
            is_indexed = isinstance(decoded, _Checked) and decoded.jpeg_index  # and so known to be whole
            if image.format in _JPEG_FORMATS and not is_indexed and _was_cut_and_closed(data, image):
                self.damage = _LACKS_PIXELS
            self.notes[_LOOKS_LIKE_MASK] += _looks_like_mask(image)
            self.notes[_LOOKS_LIKE_DEPTH] += images.is_deep(image)
            self.notes[_ALPHA_LEFT_OUT] += _is_transparent(image)
            self.notes[PAGES_LEFT_OUT] += count_pages(image) - 1
            self.notes[_ANIMATION_LEFT_OUT] += image.format == "JXL" and _is_animated_jxl(data)
        return decoded

    def describe(self, track: Track) -> Track:
        track["damage"] = self.damage
        add_notes(track, self.notes)
        return track


def ingest_still(
    data: bytes,
    image: Image.Image,
    spool: Spool,
    short_side: int | None,
    transcode: Transcode | None,
    *,
    keep_damaged: bool,
) -> Track:
    """Keep the file as it is or, if it is larger than `short_side`, a smaller and upright JPEG.

    Of the codecs, only the lossless one takes stills.
    """
    loader = _Loader(keep_damaged)
    stored_shape = (image.height, image.width)
    if transcode and transcode.is_lossless and suits_tiles(image):
        _, pixels = loader.load(data, _upright_with_all_bits)
        track = encode([pixels], Fraction(0), lambda: STILL_TIMELINE, spool, transcode)
    elif shrink(stored_shape, short_side) == stored_shape:
        data, (facts, index) = loader.load(data, _check)
        track = image_track(
            "images", facts, [spool.append(data)], STILL_TIMELINE, spool, [spool.append(index)]
        )
    else:
        _, (pixels, orientation) = loader.load(data, _pixels_and_orientation)
        track = shrunk_still(pixels, orientation, spool, short_side)
    track["deep"] = images.is_deep(image)
    return loader.describe(track)


def shrunk_still(pixels: NDArray[np.uint8], orientation: int, spool: Spool, short_side: int | None) -> Track:
    stored_shape, buffer = (pixels.shape[0], pixels.shape[1]), io.BytesIO()
    new_shape = shrink(stored_shape, short_side)
    pixels = upright(resize(pixels, new_shape, "bicubic"), orientation)
    Image.fromarray(pixels).save(buffer, "JPEG", quality=JPEG_QUALITY)
    facts = ImageFacts("jpeg", turn_shape(new_shape, orientation), orientation=0, deep=False)
    file, index = spool.append(buffer.getvalue()), spool.append(jpeg.make_index(buffer.getvalue()))
    track = image_track("images", facts, [file], STILL_TIMELINE, spool, [index])
    track["origin"] = "transcoded"
    track["source_size"] = list(turn_shape(stored_shape, orientation))
    return track


def _stay_files(first: File, transcode: Transcode) -> bool:
    with naming_frame(first, 0), images.opened(read_frame_file(first)) as image:
        shape = (image.height, image.width)
        return (
            transcode.is_lossless and not suits_tiles(image) and shrink(shape, transcode.short_side) == shape
        )


def ingest_frame_files(
    files: Sequence[File], fps: float, spool: Spool, transcode: Transcode | None, *, keep_damaged: bool
) -> Track:
    whole = frame_files_timeline(len(files), fps)
    loader = _Loader(keep_damaged)
    if transcode and not _stay_files(files[0], transcode):
        decode = _upright_with_all_bits if transcode.is_lossless else _upright
        track = encode_thinned(_decode_frame_files(files, loader, decode, spool), whole, spool, transcode)
        if transcode.is_lossless:
            track["deep"], track["container"] = track["tiles"]["dtype"] == "uint16", "folder"
        return loader.describe(track)
    kept, timeline = transcode.thin(whole) if transcode else (np.arange(len(files)), whole)
    extents, indexes = [], []
    first: ImageFacts | None = None
    deep = False
    for number in kept.tolist():
        with naming_frame(files[number], number):
            data, (facts, index) = loader.load(read_frame_file(files[number]), _check)
            deep |= facts.deep
            if first is None:
                first = facts
            if facts.orientation != first.orientation:
                raise MediaError("its EXIF orientation differs from the first frame's; use --transcode")
        extents.append(spool.append(data))
        indexes.append(spool.append(index))
    assert first
    track = image_track("images", first, extents, timeline, spool, indexes)
    describe_thinning(track, whole, kept)
    track["deep"] = deep
    track["container"] = "folder"
    return loader.describe(track)


def ingest_animation(data: bytes, spool: Spool, transcode: Transcode | None) -> Track:
    """Animated WebP, PNG and AVIF: the file stays whole, and Pillow plays it."""
    durations_ms = []
    for _, duration_ms in images.animation(data):
        spool.tick()
        durations_ms.append(duration_ms)
    starts_ms = np.cumsum([0, *durations_ms[:-1]])
    first_fps = Fraction(1000, durations_ms[0])
    timeline = repaired_timeline(starts_ms, _MILLISECOND, first_fps, durations_ms[-1])
    with images.opened(data) as image:
        facts, _ = _check(image, data)
        is_transparent = _is_transparent(image)
    if transcode:
        frames = (upright(pixels, facts.orientation) for pixels, _ in images.animation(data))
        track = encode_thinned(frames, timeline, spool, transcode)
    else:
        track = image_track("animation", facts, [spool.append(data)], timeline, spool)
        track["decodes"] = (timeline.num_frames + 1) / 2  # the mean of 1 to n: each needs all before it
    if is_transparent:
        add_note(track, _ALPHA_LEFT_OUT)
    return track


def _decode_frame_files(
    files: Sequence[File], loader: _Loader, decode: _Decode[Values], spool: Spool
) -> Iterator[Values]:
    for number, file in enumerate(files):
        spool.tick()
        with naming_frame(file, number):
            _, pixels = loader.load(read_frame_file(file), decode)
        yield pixels


def _check(image: Image.Image, data: bytes) -> _Checked:
    """Go through all of an image, to see that it is whole. Making a JPEG's index does that."""
    index = b""
    if image.format in _JPEG_FORMATS:
        codec_name, stored_shape, index = "jpeg", (image.height, image.width), jpeg.make_index(data)
        if not index:
            image.draft("L", (1, 1))  # every byte is still parsed, in half the time
            image.load()
    else:
        codec_name = str(image.format).lower()
        stored_shape = images.pixels(image).shape[:2]
    orientation = images.exif_orientation(image)
    facts = ImageFacts(codec_name, turn_shape(stored_shape, orientation), orientation, images.is_deep(image))
    return _Checked(facts, index)


def _pixels_and_orientation(image: Image.Image, data: bytes = b"") -> tuple[NDArray[np.uint8], int]:
    return images.pixels(image), images.exif_orientation(image)


def _upright(image: Image.Image, data: bytes) -> Values:
    return upright(*_pixels_and_orientation(image))


def _upright_with_all_bits(image: Image.Image, data: bytes) -> Values:
    values = lossless_values(image, data)
    return np.ascontiguousarray(turned(values, images.exif_orientation(image)))


def lossless_values(image: Image.Image, data: bytes) -> Values:
    """What gives both its pixels of 8 bits and those of 16."""
    values = all_bits(image, data)
    if values.dtype != np.uint8 and not np.array_equal(as_8_bit_rgb(values), images.pixels(image)):
        raise MediaError(
            "the lossless codec cannot hold its kind of pixels; pack it without --codec lossless"
        )
    return values


def _looks_like_mask(image: Image.Image) -> bool:
    if image.format != "PNG" or image.mode not in _MOST_MASK_IDS:
        return False
    num_ids = np.count_nonzero(image.histogram())
    is_blank = image.mode == "L" and num_ids == 1
    return bool(num_ids <= _MOST_MASK_IDS[image.mode] and not is_blank)


def _is_transparent(image: Image.Image) -> bool:
    if not image.has_transparency_data or images.is_deep(image):
        return False
    return bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < _OPAQUE)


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
            _check(image, candidate)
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
    Image.fromarray(upright(*_pixels_and_orientation(image))).save(buffer, "PNG")
    return buffer.getvalue()
