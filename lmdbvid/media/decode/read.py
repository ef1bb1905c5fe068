"""Carrying out a plan: into the caller's buffer, or frame by frame."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched
from lmdbvid.errors import DamagedPackError
from lmdbvid.media.pixels.convert import Converter, Picture
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import TrackReader

from . import parking
from .canvas import Canvas, Output
from .pictures import decode_pictures
from .plain import PlainDecoder
from .plan import Plan, plan_frames


def decode_into(reader: TrackReader, outputs: Sequence[Output]) -> None:
    """Fill outputs of 8-bit RGB. However they overlap, no frame is decoded twice."""
    canvas = Canvas(outputs, lambda output: Converter(reader.track, output.spec))
    plan = Plan(reader, sorted(canvas.places))
    if not plan.frames:
        return
    if reader.num_frames == 1 and reader.track["kind"] != "video":
        _paint_one_by_one(plan, canvas)
    else:
        _paint_with_cursor(plan, canvas)
    canvas.fill_repeats()


def _paint_with_cursor(plan: Plan, canvas: Canvas[Converter]) -> None:
    reader, parked = plan.reader, parking.of_this_thread()
    cursor = parked.take(reader)  # and if anything is raised, it is not parked again
    cursor.move_to(reader, plan.frames[0])
    grid = parked.sweep_grid(cursor, plan.frames, reader.num_frames)
    frames = cursor.copy_kept_pixels(plan.frames, canvas)
    if reader.track["kind"] != "video":
        _paint_one_by_one(Plan(reader, frames), canvas)
    elif frames:
        try:
            painted = cursor.decode(reader, frames, canvas, grid)
        except DamagedPackError:
            painted = False  # the damage may lie in packets that only later windows need
        if not painted:
            _paint_one_by_one(plan, canvas)
            return
    if grid:
        cursor.keep_pixels(plan.frames, canvas)
    else:
        cursor.end_sweep()
    parked.park(cursor)


def _paint_one_by_one(plan: Plan, canvas: Canvas[Converter]) -> None:
    for frame, picture in decode_pictures(plan, canvas.writers):
        canvas.paint(picture, frame)


def iter_pixels(
    reader: TrackReader, frames: Iterable[int], spec: FrameSpec
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield (index, a new array) for each of `frames` in turn."""
    converter = Converter(reader.track, spec)
    for frame, picture in iter_pictures(reader, frames, functools.partial(decode_pictures, uses=[converter])):
        pixels = np.empty((*spec.shape, 3), np.uint8)
        converter.write(picture, pixels)
        yield frame, pixels


def iter_pictures(
    reader: TrackReader, frames: Iterable[int], decode: Callable[..., Iterator[tuple[int, Picture]]]
) -> Iterator[tuple[int, Picture]]:
    """Each of `frames` in turn, with a decoder of its own. `decode` is a form of `decode_pictures`."""
    decoder = PlainDecoder(reader.track["codec"])  # which opens nothing unless the track is a video
    for stretch in stretches(reader, frames):
        pictures = decode(plan_frames(reader, stretch), decoder=decoder)
        early: dict[int, Picture] = {}
        for frame, repeats in itertools.groupby(stretch):
            while frame not in early:  # only a run's second try gives frames out of order
                index, picture = next(pictures)
                early[index] = picture
            picture = early.pop(frame)
            for _ in repeats:
                yield frame, picture


def stretches(reader: TrackReader, frames: Iterable[int]) -> Iterator[list[int]]:
    """`frames`, cut wherever they go backwards or on to another entry point."""
    stretch: list[int] = []
    stretch_entry = 0
    for block in batched(frames, 1024):
        entries = reader.table.take(np.array(block, np.int64))["entry"].tolist()
        for frame, entry in zip(block, entries, strict=True):
            if stretch and (frame < stretch[-1] or entry != stretch_entry):
                yield stretch
                stretch = []
            stretch.append(frame)
            stretch_entry = entry
    if stretch:
        yield stretch
