"""Turning a list's rows into a split: a table of rows that point at items."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..media import track as tracks
from ..sources.lists.listing import Listing
from ..sources.lists.row import Span
from ..spill import Spill
from ..storage.format import ITEM_ROW, NOTE_ROW, SPLIT_ROW, Header
from ..storage.manifest import SPLIT_PREFIX, UNMATCHED_PREFIX
from ..storage.reader import StoredBlob
from ..storage.snapshot import Snapshot
from ..storage.writer import Writer


class StagedSplit:
    """A split whose rows are ready to be written. It no longer needs the pack to be open."""

    def __init__(self, name: str, **about: Any) -> None:
        self.name, self.about = name, about
        self.rows: Spill[tuple[dict[str, Any], tuple[Any, ...]]] = Spill()  # fields, SPLIT_ROW from `item` on
        self.rows_without_file: Spill[list[str]] = Spill()  # name, reason
        self.files_without_row: Spill[list[str]] = Spill()

    def write(self, writer: Writer) -> None:
        notes = itertools.chain(self.rows_without_file, self.files_without_row)
        writer.add_table(UNMATCHED_PREFIX + self.name, NOTE_ROW, map(writer.append_record, notes))
        writer.add_table(
            SPLIT_PREFIX + self.name,
            SPLIT_ROW,
            ((*writer.append_record(fields), *columns) for fields, columns in self.rows),
            rows_without_file=len(self.rows_without_file),
            files_without_row=len(self.files_without_row),
            **self.about,
        )


def bind(name: str, listing: Listing, snapshot: Snapshot) -> StagedSplit:
    """Find each row's item, and the frames of its span."""
    if not listing.matched:
        listing.match(snapshot.keys())
    listing.locate(snapshot.keys())
    split = StagedSplit(
        name, classes=listing.classes, fields=listing.fields, recognised=listing.kind, notes=listing.notes
    )
    for item, row in listing.rows():
        place = "no file in the pack has this name" if item is None else _place(snapshot.blob(item), row.span)
        if isinstance(place, str):
            split.rows_without_file.append([row.names[-1], f"{row.where}: {place}"])
        else:
            fields = {**row.fields, "span": row.span[:2]} if row.span and not place[1] else row.fields
            split.rows.append((fields, (item, row.labels[0] if row.labels else -1, *place)))
    if not split.rows:
        example, why = next(iter(split.rows_without_file))
        raise InputError(
            f"{listing.path}, read as {listing.kind}: no row fits a file. For {example!r}, {why}."
        )
    for key in listing.unlisted():
        split.files_without_row.append([key, "no row names this file"])
    return split


def write_alone(work: Path, splits: list[StagedSplit]) -> tuple[Path, Header]:
    """A sealed file that holds splits and no items."""
    path = work / "splits.draft"
    path.unlink(missing_ok=True)
    with contextlib.closing(Writer(str(path))) as writer:
        writer.add_table("items", ITEM_ROW, [])
        for split in splits:
            split.write(writer)
        return path, writer.seal(classes=[], about={})


def write_into(path: Path, header: Header, splits: list[StagedSplit]) -> None:
    """Add splits to a file that is sealed, but not yet published."""
    if splits:
        with contextlib.closing(Writer.reopen(str(path), header)) as writer:
            for split in splits:
                split.write(writer)
            writer.seal(classes=header["classes"], about=header["about"], replaces=header["replaces"])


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
    seconds = tracks.time_of(track, table, stop) - tracks.time_of(track, table, first)
    return first, stop - first, height, width, fps, seconds
