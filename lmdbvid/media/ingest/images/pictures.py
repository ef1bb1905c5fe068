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
from lmdbvid.media.decode import image_repair, images
from lmdbvid.media.ingest.files import File
from lmdbvid.media.ingest.timeline import repaired_timeline
from lmdbvid.media.ingest.transcode import Transcode, encode_thinned, shrink
from lmdbvid.media.pixels.orientation import turn_shape, upright
from lmdbvid.media.pixels.reference import resize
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


class _Repair(NamedTuple):
    data: bytes
    lacks_pixels: bool


@dataclass
class _Loader:
    """Decodes the image files of one track, repairs what it may, and counts what is left out of them."""

    keep_damaged: bool
    notes: Counter[str] = field(default_factory=Counter)
    damage: str | None = None

    def load(self, data: bytes, decode: Callable[[Image.Image], _Decoded]) -> tuple[bytes, _Decoded]:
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

    def _decode(self, data: bytes, decode: Callable[[Image.Image], _Decoded]) -> _Decoded:
        with images.opened(data, ignore_bad_metadata=False) as image:
            decoded = decode(image)
            if image.format in _JPEG_FORMATS and _was_cut_and_closed(data, image):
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
    data: bytes, image: Image.Image, spool: Spool, short_side: int | None, *, keep_damaged: bool
) -> Track:
    """Keep the file as it is or, if it is larger than `short_side`, a smaller and upright JPEG."""
    loader = _Loader(keep_damaged)
    stored_shape = (image.height, image.width)
    if shrink(stored_shape, short_side) == stored_shape:
        data, facts = loader.load(data, _check)
        track = image_track("images", facts, [spool.append(data)], STILL_TIMELINE, spool)
    else:
        _, (pixels, orientation) = loader.load(data, _pixels_and_orientation)
        stored_shape = pixels.shape[:2]  # a repair may have turned it
        new_shape = shrink(stored_shape, short_side)
        pixels = upright(resize(pixels, new_shape, "bicubic"), orientation)
        facts = ImageFacts("jpeg", turn_shape(new_shape, orientation), orientation=0, deep=False)
        track = image_track("images", facts, [spool.append(_to_jpeg(pixels))], STILL_TIMELINE, spool)
        track["origin"] = "transcoded"
        track["source_size"] = list(turn_shape(stored_shape, orientation))
    track["deep"] = images.is_deep(image)
    return loader.describe(track)


def ingest_frame_files(
    files: Sequence[File], fps: float, spool: Spool, transcode: Transcode | None, *, keep_damaged: bool
) -> Track:
    timeline = frame_files_timeline(len(files), fps)
    loader = _Loader(keep_damaged)
    if transcode:
        frames = _decode_frame_files(files, loader, spool)
        return loader.describe(encode_thinned(frames, timeline, spool, transcode))
    extents = []
    first: ImageFacts | None = None
    deep = False
    for number, file in enumerate(files):
        with naming_frame(file, number):
            data, facts = loader.load(read_frame_file(file), _check)
            deep |= facts.deep
            if first is None:
                first = facts
            if facts.orientation != first.orientation:
                raise MediaError("its EXIF orientation differs from the first frame's; use --transcode")
        extents.append(spool.append(data))
    assert first
    track = image_track("images", first, extents, timeline, spool)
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
        facts = _check(image)
        is_transparent = _is_transparent(image)
    if transcode:
        frames = (_to_frame(upright(pixels, facts.orientation)) for pixels, _ in images.animation(data))
        track = encode_thinned(frames, timeline, spool, transcode)
    else:
        track = image_track("animation", facts, [spool.append(data)], timeline, spool)
        track["decodes"] = (timeline.num_frames + 1) / 2  # the mean of 1 to n: each needs all before it
    if is_transparent:
        add_note(track, _ALPHA_LEFT_OUT)
    return track


def _decode_frame_files(files: Sequence[File], loader: _Loader, spool: Spool) -> Iterator[av.VideoFrame]:
    for number, file in enumerate(files):
        spool.tick()
        with naming_frame(file, number):
            _, (pixels, orientation) = loader.load(read_frame_file(file), _pixels_and_orientation)
        yield _to_frame(upright(pixels, orientation))


def _check(image: Image.Image) -> ImageFacts:
    """Decode an image, to see that it is whole."""
    if image.format in _JPEG_FORMATS:
        codec_name = "jpeg"
        stored_shape = (image.height, image.width)
        image.draft("L", (1, 1))  # every byte is still parsed, in half the time
        image.load()
    else:
        codec_name = str(image.format).lower()
        stored_shape = images.pixels(image).shape[:2]
    orientation = images.exif_orientation(image)
    return ImageFacts(codec_name, turn_shape(stored_shape, orientation), orientation, images.is_deep(image))


def _pixels_and_orientation(image: Image.Image) -> tuple[NDArray[np.uint8], int]:
    return images.pixels(image), images.exif_orientation(image)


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
            _check(image)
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
    pixels, orientation = _pixels_and_orientation(image)
    Image.fromarray(upright(pixels, orientation)).save(buffer, "PNG")
    return buffer.getvalue()


def _to_frame(pixels: NDArray[np.uint8]) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(pixels, "rgb24")


def _to_jpeg(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    # Restart markers let a reader skip the rows above a crop.
    Image.fromarray(pixels).save(buffer, "JPEG", quality=JPEG_QUALITY, restart_marker_rows=1)
    return buffer.getvalue()
