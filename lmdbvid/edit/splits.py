"""Staging a split, which is a table of rows that point at items: from a list, a source or the items."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.writer import SplitColumns
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import Row
from lmdbvid.lists.spans import NoFitError, fit, misfit_notes
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.table import SplitTable
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.sources.item import Skipped
from lmdbvid.sources.source import OwnSplit, Source

from .tables import StagedRow, StagedSplit


def stage_list(
    name: str, listing: Listing, pack: Pack, earlier: SplitTable | None = None, *, next_row_id: int = 0
) -> StagedSplit:
    """Find each row's item, and its span there. Rows of `earlier` stay, unless the list names their item."""
    removed_keys = KeyNumbers()
    removed = DiskList(filter(removed_keys.add, pack.removed_keys()))
    if not listing.matched:
        # Removed keys too, or a row for one might be given to another file whose path ends alike.
        listing.match(itertools.chain(pack.keys(), removed))
    listing.leave_out(removed, "its item was removed from the pack")
    listing.locate(pack.numbered_keys())
    split = StagedSplit(
        name,
        classes=listing.classes,
        fields=listing.fields,
        recognised=listing.kind,
        notes=[*listing.notes],
        next_row_id=next_row_id,
    )
    kept_keys, replaced_keys, num_replaced_items = KeyNumbers(), KeyNumbers(), 0
    if earlier is not None:
        split.make_room_for(earlier)
        for stored in earlier.rows():
            key = pack.key_of(int(stored.columns["item"]))
            if listing.first_row(key) is None:
                kept_keys.add(key)
                split.rows.append(StagedRow.of(stored, split.unknown_columns))
            elif replaced_keys.add(key):
                num_replaced_items += 1
        if num_replaced_items:
            split.notes.append(
                f"{len(earlier) - len(split.rows):,} earlier rows were replaced by this list's, for the "
                f"{num_replaced_items:,} items that it names again."
            )
    if split.rows:
        split.notes.append(f"{len(split.rows):,} earlier rows stay, for items that this list does not name.")
    for item, row in listing.rows():
        try:
            split.rows.append(stage_row(row, item, pack))
        except NoFitError as reason:
            split.rows_without_file.append(Skipped(row.names[-1], f"{row.where}: {reason}"))
    if not split.rows:
        example, why = next(iter(split.rows_without_file))
        raise InputError(
            f"{listing.path}, read as {listing.kind}: no row fits a file. For {example!r}, {why}."
        )
    split.notes += misfit_notes(listing, pack.blob)
    for key in listing.unlisted():
        if key not in kept_keys and key not in removed_keys:
            split.files_without_row.append(Skipped(key, "no row names this file"))
    return split


def stage_own(own: OwnSplit, pack: Pack, before: Pack | None = None) -> StagedSplit:
    """`before` is the pack that was appended to. Its split keeps its rows, and gains those of new items."""
    split = _empty_split(own.name, pack, own.recognised)
    settled_keys = KeyNumbers()
    if before is not None:
        split.next_row_id = before.next_row_id(own.name)
        if own.name in before.manifest["splits"]:
            earlier = before.split(own.name)
            split.make_room_for(earlier)
            split.rows = DiskList(StagedRow.of(stored, split.unknown_columns) for stored in earlier.rows())
            settled_keys = KeyNumbers(before.keys())
    for key, row in zip(pack.keys(), items_as_rows(pack), strict=True):
        if own.has_key(key) and key not in settled_keys:
            would_hide_field = "labels" in pack.blob(row.columns.item).record()["meta"]
            split.rows.append(StagedRow({} if would_hide_field else row.fields, row.columns))
    return split


def stage_items(name: str, pack: Pack) -> StagedSplit:
    """A split with a row for each item, whose number is the row's id."""
    split = _empty_split(name, pack, "the pack's items")
    split.rows = DiskList(items_as_rows(pack))
    return split


def _empty_split(name: str, pack: Pack, recognised: str) -> StagedSplit:
    """For rows that are whole items."""
    return StagedSplit(
        name, classes=pack.manifest["classes"], fields=["labels"], recognised=recognised, notes=[]
    )


def items_as_rows(pack: Pack) -> Iterator[StagedRow]:
    names = ["label", "num_frames", "height", "width", "fps", "seconds"]  # the columns that both tables have
    rows = (row for page in pack.pages() for row in page[names].tolist())
    for item, values in zip(pack.items.each_position(), rows, strict=True):
        columns = SplitColumns(item=item, first=0, **dict(zip(names, values, strict=True)))
        yield StagedRow({"labels": [columns.label] if columns.label >= 0 else []}, columns, row_id=item)


def stage_row(row: Row, item: int | None, pack: Pack) -> StagedRow:
    if item is None:
        raise NoFitError(row.why_left_out or "no file in the pack has this name")
    stored = pack.blob(item)
    fitted = fit(row, stored)
    columns = SplitColumns(
        item=item,
        label=int(row.labels[0]) if row.labels else -1,
        first=fitted.first_frame,
        num_frames=fitted.num_frames,
        height=int(stored.row["height"]),
        width=int(stored.row["width"]),
        fps=float(stored.row["fps"]),
        seconds=fitted.seconds,
    )
    return StagedRow(fitted.fields, columns)


class RestoringSource(Source):
    """A source that is a pack, or was one. Its splits come back whole, with spans, arrays and row ids."""

    @abstractmethod
    def restore_splits(self, pack: Pack, columns: ColumnWriter) -> Iterator[StagedSplit]:
        """`pack` is new, and has the items. `columns` takes the rows' arrays."""

    def pack_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options of `pack` with which to import it."""
        for name, remedy in [("append", "merge"), ("annotations", "annotate")]:
            if given.get(name):
                raise InputError(
                    f"{self.location} is {self.description}, which is imported whole, so --{name} does not "
                    f"apply. Import it to a new pack, and then use `lmdbvid {remedy}`."
                )
        return given


def stage_restored(source: Source, pack: Pack, columns: ColumnWriter) -> list[StagedSplit]:
    return list(source.restore_splits(pack, columns)) if isinstance(source, RestoringSource) else []


def check_name(split: str) -> str:
    if not isinstance(split, str) or not split:
        raise InputError(f"A split's name must be a string that is not empty, not {split!r}.")
    return split
