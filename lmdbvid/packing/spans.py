"""Fitting a row, which speaks of a source file, to its item, which may have been cut, thinned or shrunk."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..blob import PagedArray
from ..media import track as tracks
from ..sources.lists.row import Row, Span
from ..storage.reader import StoredBlob


class NoFitError(Exception):
    """Why a row is left out."""


def fit(row: Row, blob: StoredBlob) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """The row's fields, and SPLIT_ROW from `first` on."""
    count, height, width, fps, seconds = blob.row[["num_frames", "height", "width", "fps", "seconds"]].item()
    fields, first = row.fields, 0
    span = None if row.span is None or _is_cut(row, blob) else row.span
    if not count:
        start, end = _within(span or Span(0, None, "seconds"), seconds)
        if span and span.unit == "frames":
            raise NoFitError("its span is in frames, and an audio file has none")
        fields, seconds = fields | {"span": [start, end]}, end - start
    elif span and fps:
        track = _track(blob)
        table = tracks.frame_table(track, blob)
        first, stop = _frames(span, track, table, seconds)
        count, seconds = (
            stop - first,
            tracks.time_of(track, table, stop) - tracks.time_of(track, table, first),
        )
    elif fields.get("boxes") and "annotations" in fields and (size := _track(blob).get("source_size")):
        scale = [width / size[1], height / size[0]] * 2
        fields = fields | {"boxes": np.multiply(fields["boxes"], scale).tolist()}
    return fields, (first, count, height, width, fps, seconds)


def _track(blob: StoredBlob) -> tracks.Track:
    track: tracks.Track = next(iter(blob.record()["streams"].values()))
    return track


def _is_cut(row: Row, blob: StoredBlob) -> bool:
    """Whether a Kinetics file is its span already: it is named so, or is about that long and no longer."""
    if not (row.span and row.span.unit == "source" and (end := row.span.end)):
        return False
    named = row.names[0].casefold() in blob.record()["key"].casefold()
    return named or bool(blob.row["seconds"] < min(end - 0.5, end - row.span.start + 1.5))


def _within(span: Span, length: float) -> tuple[float, float]:
    edges = (span.start, length if span.end is None else span.end)
    start, end = (edge + length if edge < 0 else edge for edge in edges)
    if (start := max(start, 0)) >= (end := min(end, length)):
        unit = "frames" if span.unit == "frames" else "seconds"
        raise NoFitError(f"its span, {span.start:g} to {span.end}, holds none of the {length:g} {unit}")
    return start, end


def _frames(span: Span, track: tracks.Track, table: PagedArray, seconds: float) -> tuple[int, int]:
    """The first frame that appears within the span, and the one after the last."""
    rate = track.get("source_fps")
    if span.unit == "frames" and rate is None:
        first, stop = map(int, _within(span, track["frames"]))
    else:
        if span.unit != "frames":
            edges = np.array(_within(span, seconds)) - 2 * tracks.tolerance(track)
        elif rate:  # the numbers are those of the source's frames
            edges = (np.array(_within(span, round(seconds * rate))) - 0.5) / rate - tracks.tolerance(track)
        else:
            raise NoFitError("its span is in frames, which --fps has thinned at a varying rate; use seconds")
        first, stop = (
            tracks.frames_at(track, table, edges) + (edges + tracks.tolerance(track) >= 0)
        ).tolist()
    if first >= stop:
        raise NoFitError(f"no frame appears within its span, {span.start:g} to {span.end}")
    return first, stop
