"""Turning a list's rows into a split: a table of rows that point at items."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import InputError
from ..media import track as tracks
from ..sources.lists.listing import Listing
from ..sources.lists.row import Span
from ..storage.format import NOTE_ROW, SPLIT_ROW
from ..storage.manifest import SPLIT_PREFIX, UNMATCHED_PREFIX
from ..storage.reader import StoredBlob
from ..storage.writer import Writer


class BoundSplit:
    """A matched list whose spans are resolved to frames. It no longer needs the pack to be open."""

    def __init__(self, name: str, listing: Listing, blob_of: Callable[[int], StoredBlob]) -> None:
        self.name, self._listing = name, listing
        self._rows, self._lost = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        count, example = 0, ""
        for item, row in listing.rows():
            place = "no file in the pack has this name" if item is None else _place(blob_of(item), row.span)
            if isinstance(place, str):
                pickle.dump([row.names[-1], f"{row.where}: {place}"], self._lost)
                example = example or f"{row.where}, {row.names[-1]!r}: {place}"
            else:
                fields = {**row.fields, "span": row.span[:2]} if row.span and not place[1] else row.fields
                pickle.dump((fields, (item, row.labels[0] if row.labels else -1, *place)), self._rows)
                count += 1
        if not count:
            self._rows.close(), self._lost.close()  # type: ignore[func-returns-value]
            raise InputError(
                f"{listing.path}, read as {listing.kind}: no row fits a file. For one, {example}."
            )

    def write(self, writer: Writer) -> None:
        listing, counts = self._listing, {"rows_without_file": 0, "files_without_row": 0}

        def notes() -> Iterator[Any]:
            for note in _replay(self._lost):
                counts["rows_without_file"] += 1
                yield note
            for key in listing.unlisted():
                counts["files_without_row"] += 1
                yield [key, "no row names this file"]

        writer.add_table(UNMATCHED_PREFIX + self.name, NOTE_ROW, map(writer.append_record, notes()))
        rows = ((*writer.append_record(fields), *columns) for fields, columns in _replay(self._rows))
        about = {
            "classes": listing.classes,
            "fields": listing.fields,
            "recognised": listing.kind,
            "notes": listing.notes,
        }
        writer.add_table(SPLIT_PREFIX + self.name, SPLIT_ROW, rows, **about, **counts)


def _replay(file: Any) -> Iterator[Any]:
    with file:
        size = file.tell()
        file.seek(0)
        while file.tell() < size:
            yield pickle.load(file)


def _place(blob: StoredBlob, span: Span | None) -> tuple[Any, ...] | str:
    """SPLIT_ROW from `first` on, or why the span is not in the video."""
    frames, height, width, fps, seconds = (
        blob.row[n].item() for n in ("num_frames", "height", "width", "fps", "seconds")
    )
    # A Kinetics clip that has been cut already is about as long as its span, and shorter than its end.
    cut_already = (
        span
        and span.unit == "source"
        and span.end
        and seconds < min(span.end - 0.5, span.end - span.start + 1.5)
    )
    if span is None or cut_already or not fps:
        return 0, frames, height, width, fps, seconds
    track = next(iter(blob.record()["streams"].values()))
    table, length = tracks.frame_table(track, blob), frames if span.unit == "frames" else seconds
    start, end = (
        edge + length if edge < 0 else edge for edge in (span.start, length if span.end is None else span.end)
    )
    if span.unit == "frames":
        first, stop = int(start), int(min(end, frames))
    else:  # the frames that appear within the span
        before = tracks.frames_at(track, table, np.array([start, end]) - 2 * tracks.tolerance(track))
        first, stop = (0 if start <= 2 * tracks.tolerance(track) else int(before[0]) + 1), int(before[1]) + 1
    if not 0 <= first < stop or start >= end:
        return f"its span, {span.start:g} to {span.end}, holds none of the {frames} frames ({seconds:.2f} s)"
    return (
        first,
        stop - first,
        height,
        width,
        fps,
        tracks.time_of(track, table, stop) - tracks.time_of(track, table, first),
    )
