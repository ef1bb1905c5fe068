"""A list that is given again with `pack --append`, and may have grown or been edited since.

For the items that it names, the split gets the list's rows. Those that the split has already keep their ids,
and the fields that updates gave them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xxhash

from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.schema import MEDIA_KEY, NO_ITEM, dumps
from lmdbvid.format.subset import Positions
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.rows import ABSENT
from lmdbvid.packs.table import LABELS, StoredRow, Table
from lmdbvid.scratch import DiskDict, DiskList
from lmdbvid.sources.tables import NewTable, Row

from .edit import Edit, grown_classes
from .patch import is_same


def relist(edit: Edit, new: NewTable) -> None:
    (split,), table = new.splits, edit.pack.table(new.splits[0].name)
    assert new.rows is not None and table.split
    earlier = _rows_of_named_items(table, new.rows)
    pairs = _Pairs(table, earlier)
    # First the rows that are as they were, so that a caption which was put in between moves no other.
    unpaired = pairs.pair(new.rows, lambda row: _digest(row, new.fields))
    unpaired = pairs.pair(unpaired, lambda row: None if row.item == NO_ITEM else _digest(row, []))
    dropped = earlier[pairs.is_free & (table.rows.items_of(earlier) != NO_ITEM)]
    if pairs.edited:
        edit.set_classes(table.key, grown_classes(table, ClassMap(new.classes), split.name).names)
        _write_edited(edit, table, pairs)
        split.notes.append(f"{len(pairs.edited):,} earlier rows took this list's new values.")
    if len(dropped):
        edit.keep_rows(split.name, table.subset.changed([dropped], False))
        split.notes.append(
            f"{len(dropped):,} earlier rows were dropped, since this list has others for their items."
        )
    if num_others := len(table) - len(earlier):
        split.notes.append(f"{num_others:,} earlier rows stay, for items that this list does not name.")
    about = table.split["about"]
    unmatched_before = (about["rows_without_file"], about["files_without_row"])
    is_as_before = unmatched_before == (len(split.rows_without_file), len(split.files_without_row))
    if unpaired or pairs.edited or len(dropped) or not is_as_before:
        edit.append_rows(dataclasses.replace(new, rows=unpaired))


def _rows_of_named_items(table: Table, rows: Iterable[Row]) -> Positions:
    named = np.unique(np.fromiter((row.item for row in rows), np.int64))
    found = [
        positions[np.isin(table.rows.items_of(positions), named)] for positions in table.subset.batches()
    ]
    return np.concatenate([np.empty(0, np.int64), *found])


class _Pairs:
    """Finds the earlier row, if any, that each of the list's is."""

    def __init__(self, table: Table, earlier: Positions) -> None:
        self._table, self._earlier = table, earlier
        self.is_free = np.ones(len(earlier), bool)
        self.edited: DiskList[int] = DiskList()  # positions
        self.edits: DiskDict[tuple[int, dict[str, Any]]] = DiskDict()  # the label and fields, by position

    def _as_listed(self, place: int) -> Row:
        stored = StoredRow(self._table, int(self._earlier[place]))
        return Row.of(stored, {name: value for name, value in stored.record.items() if name != MEDIA_KEY})

    def pair(self, rows: DiskList[Row], identity_of: Callable[[Row], str | None]) -> DiskList[Row]:
        """Rows of one identity are paired in their order. Returns those that find no partner."""
        waiting: DiskDict[int] = DiskDict()  # the place of the first free row, by identity
        following = np.full(len(self._earlier), -1)
        for place in np.flatnonzero(self.is_free)[::-1].tolist() if rows else []:
            if identity := identity_of(self._as_listed(place)):
                after = waiting.get(identity)
                following[place] = -1 if after is None else after
                waiting[identity] = place
        unpaired: DiskList[Row] = DiskList()
        for row in rows:
            identity = identity_of(row)
            found = waiting.get(identity) if identity else None
            if not identity or found is None or found < 0:
                unpaired.append(row)
                continue
            waiting[identity] = int(following[found])
            self.is_free[found] = False
            old = self._as_listed(found).fields
            fields = {
                name: value for name, value in row.fields.items() if not is_same(value, old.get(name, ABSENT))
            }
            if fields:
                position = int(self._earlier[found])
                self.edited.append(position)
                self.edits[str(position)] = (row.label, fields)
        return unpaired


def _digest(row: Row, fields: list[str]) -> str:
    values = [row.fields.get(name) for name in fields]
    plain = [None if isinstance(value, ArrayRef) else value for value in values]
    span = row.fields.get("span") if not row.num_frames else None
    return xxhash.xxh3_128_hexdigest(
        dumps([sorted(row.items()), row.item, row.first, row.num_frames, span, plain])
    )


def _write_edited(edit: Edit, table: Table, pairs: _Pairs) -> None:
    """Into the rows' records, with which the next list is compared, and over those fields' updates."""

    def edited(position: int, row: Row) -> Row:
        label, fields = pairs.edits.get(str(position)) or (row.label, {})
        return row._replace(label=label, fields=row.fields | fields)

    positions = np.sort(np.fromiter(pairs.edited, np.int64))
    edit.rewrite_rows(table.key, positions, edited)
    patch = edit.patch(table.key)
    for position in positions.tolist():
        _, fields = pairs.edits.get(str(position)) or (0, {})
        for name, value in fields.items():
            if table.rows.updated(name, position) is not ABSENT:
                patch.set(name, np.array([position]), [value])
                if name == LABELS:
                    patch.set_labels(np.array([position]), [value])
    edit.apply(table.key, patch)
    edit.describe(f"changed {len(positions):,} rows of {table.name!r}")
