"""Tracks from the files that Pillow decodes: a still, a list of frame files, or an animation."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import TypeVar

import numpy as np
from PIL import Image

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Extent
from lmdbvid.format.spool import Spool
from lmdbvid.media.decode import images, jpeg
from lmdbvid.media.ingest.files import File, name_of, open_file, read_image_file
from lmdbvid.media.ingest.settings import Target
from lmdbvid.media.ingest.thinning import describe_thinning
from lmdbvid.media.ingest.timeline import Timeline, repaired_timeline
from lmdbvid.media.ingest.transcode import encode, encode_thinned
from lmdbvid.media.pixels.orientation import upright
from lmdbvid.media.pixels.reference import resize
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.track import Track

from .common import STILL_TIMELINE, ImageFacts, StaysAFileError, StoredFile, image_track
from .pictures import PictureLoader, check
from .raw import RawLoader

JPEG_QUALITY = 90

_MILLISECOND = Fraction(1, 1000)

_Loaded = TypeVar("_Loaded")


def ingest_images(
    file_at: Callable[[int], File],
    whole: Timeline,
    spool: Spool,
    target: Target,
    *,
    may_be_mask: bool = False,
) -> Track:
    """Frame files, or a still that needs no shrinking: of the codecs, only the lossless one takes stills."""
    (kept, timeline), is_still = target.thin(whole), not whole.fps

    def each(load: Callable[[bytes], _Loaded]) -> Iterator[_Loaded]:
        for number in kept.tolist():
            spool.tick()
            file = file_at(number)
            try:
                with open_file(file) as stream:
                    loaded = load(read_image_file(stream))
            except MediaError as error:
                raise error if is_still else MediaError(f"frame {name_of(file) or number}: {error}") from None
            yield loaded

    def new_loader() -> RawLoader | PictureLoader:
        return RawLoader() if target.raw else PictureLoader(target, may_be_mask=may_be_mask)

    loader, track, size_before = new_loader(), None, spool.size
    if target.is_lossless or (target.codec and not is_still):
        with contextlib.suppress(StaysAFileError):
            track = encode(each(loader.values), Fraction(timeline.fps), lambda: timeline, spool, target)
    if track is None:
        loader, spool.size = new_loader(), size_before
        track = _as_files(each(loader.file), timeline, spool)
    if not is_still:
        track["container"] = "folder"
    describe_thinning(track, whole)
    loader.describe(track)
    return track


def _as_files(files: Iterator[StoredFile], timeline: Timeline, spool: Spool) -> Track:
    first, extents, indexes = None, list[Extent](), list[Extent]()
    for facts, data, index in files:
        first = first or facts
        if facts.orientation != first.orientation:
            raise MediaError(
                f"frame {len(extents)}: its EXIF orientation differs from the first frame's; use --transcode"
            )
        extents.append(spool.append(data))
        indexes.append(spool.append(index))
    assert first
    return image_track("images", first, extents, timeline, spool, indexes)


def ingest_still(data: bytes, spool: Spool, target: Target, *, may_be_mask: bool = False) -> Track:
    """Keep the file as it is or, if it is larger than --short-side, a smaller and upright JPEG."""
    if target.short_side:
        with images.opened(data) as image:
            shape = (image.height, image.width)
            is_jpeg = images.sniff(data) == "JPEG"
        if target.shrunk(shape) != shape and (is_jpeg or not target.is_lossless):
            loader = PictureLoader(target, may_be_mask=may_be_mask)
            track = shrunk_still(loader.values(data), spool, target)
            loader.describe(track)
            return track
    return ingest_images(lambda _: data, STILL_TIMELINE, spool, target, may_be_mask=may_be_mask)


def shrunk_still(pixels: Values, spool: Spool, target: Target) -> Track:
    """From upright 8-bit RGB."""
    shape, buffer = target.shrunk(pixels.shape[:2]), io.BytesIO()
    Image.fromarray(resize(pixels, shape, "bicubic")).save(buffer, "JPEG", quality=JPEG_QUALITY)
    file = StoredFile(ImageFacts("jpeg", shape, 0), buffer.getvalue(), jpeg.make_index(buffer.getvalue()))
    track = _as_files(iter([file]), STILL_TIMELINE, spool)
    track["origin"], track["source_size"] = "transcoded", list(pixels.shape[:2])
    return track


def ingest_animation(data: bytes, spool: Spool, target: Target) -> Track:
    """Animated WebP, PNG and AVIF: the file stays whole, and Pillow plays it."""
    durations_ms = []
    for _, duration_ms in images.animation(data, shows=False):
        spool.tick()
        durations_ms.append(duration_ms)
    starts_ms = np.cumsum([0, *durations_ms[:-1]])
    timeline = repaired_timeline(starts_ms, _MILLISECOND, Fraction(1000, durations_ms[0]), durations_ms[-1])
    with images.opened(data) as image:
        facts = check(image, data).facts
    if target.codec:
        frames = (upright(pixels, facts.orientation) for pixels, _ in images.animation(data, shows=True))
        return encode_thinned(frames, timeline, spool, target)
    track = image_track("animation", facts, [spool.append(data)], timeline, spool)
    track["decodes"] = (timeline.num_frames + 1) / 2  # the mean of 1 to n: each needs all before it
    return track
