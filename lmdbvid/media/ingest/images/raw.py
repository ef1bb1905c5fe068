"""Raw tracks from image files. Each file is stored as it is once its values have been read, or those are."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.decode import images
from lmdbvid.media.ingest.files import File
from lmdbvid.media.ingest.thinning import describe_thinning
from lmdbvid.media.ingest.timeline import Timeline, keep_only
from lmdbvid.media.ingest.transcode import Transcode, encode
from lmdbvid.media.pixels.orientation import turn_shape, turned
from lmdbvid.media.pixels.values import Values
from lmdbvid.media.raw import images as raw_images
from lmdbvid.media.track import Raw, Track, add_notes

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

_LOSSY = "a raw stream comes from JPEG or lossy WebP, whose values were changed when it was saved; use PNG"
_PALETTE_CHANGES = "a raw stream's palette changes between frames, so one id may not mean one thing"


class _RawImage(NamedTuple):
    facts: ImageFacts
    raw: Raw
    data: bytes
    values: Values

    def describe(self) -> str:
        """All that the frames of a stream must share."""
        height, width = self.facts.displayed_shape
        turned = f", with orientation {self.facts.orientation}" if self.facts.orientation else ""
        return f"{width}x{height}x{self.raw['channels']} {self.raw['dtype']}{turned}"


def ingest_raw_still(data: bytes, spool: Spool, transcode: Transcode | None) -> Track:
    frames = _Frames([data], naming=False)
    return frames.track(STILL_TIMELINE, np.arange(1), spool, transcode)


def ingest_raw_frame_files(
    files: Sequence[File],
    fps: float,
    spool: Spool,
    is_kept: NDArray[np.bool_] | None,
    transcode: Transcode | None,
) -> Track:
    """`is_kept` says which frames its picture kept, if --fps thinned that."""
    whole = frame_files_timeline(len(files), fps)
    kept = np.arange(len(files)) if is_kept is None else np.flatnonzero(is_kept)
    track = _Frames(files).track(keep_only(whole, kept, fps * len(kept) / len(files)), kept, spool, transcode)
    describe_thinning(track, whole, kept)
    track["container"] = "folder"
    return track


class _Frames:
    def __init__(self, files: Sequence[File], *, naming: bool = True) -> None:
        self._files, self._naming, self._notes = files, naming, Counter[str]()

    def track(
        self, timeline: Timeline, kept: NDArray[np.int64], spool: Spool, transcode: Transcode | None
    ) -> Track:
        inspected = self._inspected(kept.tolist())
        first = next(inspected)
        every = itertools.chain([first], inspected)
        if transcode and first.facts.codec_name != "jpeg":
            values = (turned(image.values, image.facts.orientation) for image in every)
            track = encode(values, Fraction(0), lambda: timeline, spool, transcode)
        else:
            track = image_track(
                "images", first.facts, [spool.append(image.data) for image in every], timeline, spool
            )
        track["raw"] = first.raw
        add_notes(track, self._notes)
        return track

    def _inspected(self, numbers: list[int]) -> Iterator[_RawImage]:
        first: _RawImage | None = None
        for number in numbers:
            with naming_frame(self._files[number], number) if self._naming else contextlib.nullcontext():
                image = _inspect(read_frame_file(self._files[number]), self._notes)
                first = first or image
                if image.describe() != first.describe():
                    raise MediaError(
                        f"it is {image.describe()}, but the first frame is {first.describe()}; "
                        "save all frames of a raw stream alike"
                    )
            self._notes[_PALETTE_CHANGES] += _palettes_disagree(first.raw["palette"], image.raw["palette"])
            yield image


def _inspect(data: bytes, notes: Counter[str]) -> _RawImage:
    """Nothing is repaired: made-up pixels would pass for labels."""
    with images.opened(data) as image:
        values = raw_images.values(image, data)
        orientation = images.exif_orientation(image)
        codec_name = "jpeg" if image.format == "MPO" else str(image.format).lower()
        raw = Raw(dtype=values.dtype.name, channels=values.shape[2], palette=raw_images.palette(image))
        notes[PAGES_LEFT_OUT] += count_pages(image) - 1
    notes[_LOSSY] += codec_name == "jpeg" or (codec_name == "webp" and b"VP8L" not in data)
    shape = turn_shape(values.shape[:2], orientation)
    return _RawImage(ImageFacts(codec_name, shape, orientation, deep=False), raw, data, values)


def _palettes_disagree(first: bytes | None, other: bytes | None) -> bool:
    """A file may leave off the ids that it does not use."""
    return bool(first and other and not (first.startswith(other) or other.startswith(first)))
