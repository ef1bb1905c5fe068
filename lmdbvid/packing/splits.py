"""Turning a list's rows into a split: a table of rows that point at items."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..sources.lists.listing import Listing
from ..spill import KeyNumbers, Spill
from ..storage.format import ITEM_ROW, NOTE_ROW, SPLIT_ROW, Header
from ..storage.manifest import SPLIT_PREFIX, UNMATCHED_PREFIX
from ..storage.reader import StoredBlob, Table
from ..storage.snapshot import Snapshot
from ..storage.writer import Writer
from .spans import NoFitError, fit

StagedRow = tuple[dict[str, Any], tuple[Any, ...]]  # fields, SPLIT_ROW from `item` on


class StagedSplit:
    """A split whose rows are ready to be written. It no longer needs the pack to be open."""

    def __init__(self, name: str, **about: Any) -> None:
        self.name, self.about = name, about
        self.rows: Spill[StagedRow] = Spill()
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


def restage(blob: StoredBlob) -> StagedRow:
    """A row of a written split, to write again."""
    return blob.record(), tuple(blob.row.item()[4:])


def bind(name: str, listing: Listing, snapshot: Snapshot, earlier: Table | None = None) -> StagedSplit:
    """Find each row's item, and its span there. Rows of `earlier` stay, unless the list names their item."""
    if not listing.matched:
        listing.match(snapshot.keys())
    listing.locate(snapshot.keys())
    fields = list(dict.fromkeys([*(earlier.info["about"]["fields"] if earlier else []), *listing.fields]))
    classes = max(listing.classes, earlier.info["about"]["classes"] if earlier else [], key=len)
    split = StagedSplit(name, classes=classes, fields=fields, recognised=listing.kind, notes=listing.notes)
    kept = KeyNumbers()
    for blob in earlier.blobs() if earlier else ():
        if listing.first_row(key := snapshot.key_of(int(blob.row["item"]))) is None:
            kept.add(key)
            split.rows.append(restage(blob))
    if split.rows:
        listing.notes.append(
            f"{len(split.rows):,} earlier rows stay, for items that this list does not name."
        )
    for item, row in listing.rows():
        try:
            if item is None:
                raise NoFitError("no file in the pack has this name")
            values, place = fit(row, snapshot.blob(item))
        except NoFitError as reason:
            split.rows_without_file.append([row.names[-1], f"{row.where}: {reason}"])
        else:
            split.rows.append((values, (item, row.labels[0] if row.labels else -1, *place)))
    if not split.rows:
        example, why = next(iter(split.rows_without_file))
        raise InputError(
            f"{listing.path}, read as {listing.kind}: no row fits a file. For {example!r}, {why}."
        )
    for key in listing.unlisted():
        if key not in kept:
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
