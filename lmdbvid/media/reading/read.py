"""Reading frames of a track: into the caller's buffers, or one by one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import DamagedPackError
from lmdbvid.format.blob import ByteRange
from lmdbvid.media.decode.plan import Plan, expected_frames, group_by_entry
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import TrackReader, byte_span

from . import parking
from .canvas import Canvas, Output, Writer, new_writer, writers_of
from .pictures import decode_pictures, iter_pictures


def decode_into(reader: TrackReader, outputs: Sequence[Output]) -> None:
    """Fill the outputs. However they overlap, no frame is decoded twice."""
    track = reader.track
    frames = sorted({frame for output in outputs for frame in output.frames})
    if not frames:
        return
    if track["kind"] == "tiles" or (reader.num_frames == 1 and track["kind"] != "video"):  # nothing to keep
        _paint_one_by_one(reader, outputs, writers_of(reader, outputs, {}))
        return
    parked = parking.of_this_thread()
    cursor = parked.take(reader)  # and if anything is raised, it is not parked again
    cursor.move_to(reader, frames[0])
    writers = writers_of(reader, outputs, cursor.writers)
    grid = parked.sweep_grid(cursor, frames, reader.num_frames)
    rest = [cursor.fill_kept(output) for output in outputs] if cursor.in_sweep else outputs
    if track["kind"] != "video":
        _paint_one_by_one(reader, rest, writers)
    else:
        try:
            sweep = cursor.sweep(reader, outputs, frames, grid) if grid else None
            is_painted = cursor.decode(reader, rest, writers, sweep)
        except DamagedPackError:
            is_painted = False  # the damage may lie in what only later windows need
        if not is_painted:
            _paint_one_by_one(reader, outputs, writers)
            return
    if grid:
        cursor.keep_pixels(outputs)
    else:
        cursor.end_sweep()
    parked.park(cursor)


def _paint_one_by_one(reader: TrackReader, outputs: Sequence[Output], writers: Sequence[Writer]) -> None:
    if reader.track["kind"] != "video" and len(outputs) > 1 and len(set(map(type, writers))) > 1:
        for output, writer in zip(outputs, writers, strict=True):  # files have another decoder for 16 bits
            _paint_one_by_one(reader, [output], [writer])
        return
    canvas = Canvas(outputs, writers)
    for frame, picture in decode_pictures(Plan(reader, sorted(canvas.places)), writers):
        canvas.paint(picture, frame)


def iter_pixels(
    reader: TrackReader, frames: Iterable[int], spec: FrameSpec, dtype: np.dtype[Any]
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield (index, a new array) for each of `frames` in turn."""
    track = reader.track
    writer = new_writer(reader, spec, dtype)
    channels = track["raw"]["channels"] if "raw" in track else 3
    for frame, picture in iter_pictures(reader, frames, [writer]):
        pixels = np.empty((*spec.shape, channels), dtype)
        writer.write(picture, pixels)
        yield frame, pixels


def ranges_to_read(plan: Plan, *, may_sweep: bool) -> list[ByteRange]:
    """Where the packets lie that any decoder asks for. In a sweep, those of later windows go along."""
    reader, frames = plan.reader, plan.frames
    if reader.track["kind"] == "images":
        return [(offset, size) for offset, size, _ in reader.files_of(frames)]
    if reader.track["kind"] != "video":
        return [(offset, size) for run in plan.runs() for offset, size, _ in run.extents]
    stops = {group.entry: group.stop for group in group_by_entry(reader.table, frames)}
    if may_sweep or frames[0] == 0:  # which `Parking` takes for the start of a sweep
        grid = math.gcd(*(frame - frames[0] for frame in frames)) or 1
        ahead = range(frames[-1], expected_frames(frames, grid, reader.num_frames).stop)
        for group in group_by_entry(reader.table, list(ahead)):
            if group.entry in stops:
                stops[group.entry] = max(stops[group.entry], group.stop)
    return [byte_span(reader.table.slice(entry, stop)) for entry, stop in stops.items()]
