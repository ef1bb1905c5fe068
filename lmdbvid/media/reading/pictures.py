"""Pictures one at a time: of video, of tiles, of image files, or of an animation."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lmdbvid.compat import batched
from lmdbvid.format.blob import Bytes
from lmdbvid.media.decode import images, jpeg
from lmdbvid.media.decode.plain import PlainDecoder, decode_frames
from lmdbvid.media.decode.plan import Plan, plan_frames
from lmdbvid.media.pixels.convert import Converter, Picture
from lmdbvid.media.pixels.orientation import box_around
from lmdbvid.media.raw import deep
from lmdbvid.media.raw import images as raw_images
from lmdbvid.media.track import Track, TrackReader

from . import tiles
from .canvas import Writer


def decode_pictures(
    plan: Plan, uses: Sequence[Writer] = (), decoder: PlainDecoder | None = None
) -> Iterator[tuple[int, Picture]]:
    """Yield (index, picture) once for each frame of the plan, or raise.

    Only as much is decoded as `uses` need, and without any, all. Except for video, they must have one dtype.
    """
    reader, track = plan.reader, plan.reader.track
    shows = any(isinstance(use, Converter) and use.shows for use in uses)
    if track["kind"] == "video":
        yield from decode_frames(plan, decoder or PlainDecoder(track["codec"]))
    elif track["kind"] == "tiles":
        yield from tiles.pictures(reader, plan.frames, uses)
    elif track["kind"] == "images":
        pieces = reader.blob.read(reader.files_of(plan.frames))
        for frame in plan.frames:
            file = next(pieces)
            index = next(pieces) if "jpeg_index" in track else b""
            yield frame, _decode_file(track, file, index, uses)
    else:
        for run in plan.runs():
            shown = images.animation(next(reader.blob.read(run.extents)), max(run.wanted) + 1, shows=shows)
            yield from ((frame, pixels) for frame, (pixels, _) in enumerate(shown) if frame in run.wanted)


def _decode_file(track: Track, file: Bytes, index: Bytes, uses: Sequence[Writer]) -> Picture:
    converters = [use for use in uses if isinstance(use, Converter)]
    if "raw" in track:
        return raw_images.decode(file)
    if not converters:
        return deep.decode_image(file)
    if part := jpeg.decode_part(file, index, converters):
        return part
    shape = converters[0].stored_shape
    box = box_around([use.stored_box for use in uses], 0, shape)
    return images.decode_box(file, box, shape, shows=converters[0].shows)


def iter_pictures(
    reader: TrackReader,
    frames: Iterable[int],
    uses: Sequence[Writer] = (),
    decoder: PlainDecoder | None = None,
) -> Iterator[tuple[int, Picture]]:
    """Each of `frames` in turn, which may be endlessly many."""
    decoder = decoder or PlainDecoder(reader.track["codec"])  # which opens nothing unless it is a video
    for stretch in _stretches(reader, frames):
        pictures = decode_pictures(plan_frames(reader, stretch), uses, decoder)
        early: dict[int, Picture] = {}
        for frame, repeats in itertools.groupby(stretch):
            while frame not in early:
                index, picture = next(pictures)
                early[index] = picture
            picture = early.pop(frame)
            for _ in repeats:
                yield frame, picture


def frames_of(reader: TrackReader, frames: Iterable[int]) -> Iterator[Any]:
    """As they were packed: video frames, or arrays."""
    return (picture for _, picture in iter_pictures(reader, frames))


def _stretches(reader: TrackReader, frames: Iterable[int]) -> Iterator[list[int]]:
    """`frames`, cut wherever they go backwards or on to another entry point."""
    stretch: list[int] = []
    stretch_entry = 0
    for block in batched(frames, 128):
        for frame, entry in zip(block, reader.table.take(block)["entry"].tolist(), strict=True):
            if stretch and (frame < stretch[-1] or entry != stretch_entry):
                yield stretch
                stretch = []
            stretch.append(frame)
            stretch_entry = entry
    if stretch:
        yield stretch
