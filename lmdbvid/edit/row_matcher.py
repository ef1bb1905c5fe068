"""Finding the rows of a split that the rows of an update mean."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.lists.match import Matcher
from lmdbvid.lists.row import ListedRow
from lmdbvid.packs.batch import Batch
from lmdbvid.packs.table import Table
from lmdbvid.scratch import DiskList
from lmdbvid.sources.item import Skipped


class _Target(NamedTuple):
    """What a row of the update names: one of the two."""

    row_id: int | None
    item: int | None


class RowMatcher:
    """By `row_id` or else `key`, exactly, and at the same cost in a split of any size; or else by path."""

    def __init__(self, table: Table, staged: ColumnWriter | None) -> None:
        """`staged` has the update's arrays."""
        self._table, self._pack, self._staged = table, table.pack, staged
        self.unmatched: DiskList[Skipped] = DiskList()
        self.num_fitting_several = 0  # rows of the update
        self.num_matches = 0  # pairs of a row of the update and a row of the split

    def match(self, rows: list[ListedRow]) -> dict[int, dict[str, Any]]:
        """The fields to write, by position. Of several values for one, the last counts."""
        targets = [self._target_of(row) for row in rows]
        positions = self._positions_of({target for target in targets if isinstance(target, _Target)})
        keys = self._keys_of_row_ids(positions) if any("key" in row.fields for row in rows) else {}
        # A video's rows may all name it, so they are joined before they are spread over its rows.
        by_target: dict[_Target, dict[str, Any]] = {}
        for row, target in zip(rows, targets, strict=True):
            if isinstance(target, str):
                self._leave_out(row, target)
            elif target not in positions and row.row_id is None:
                self._leave_out(row, "the split has no row for this file")
            elif target not in positions:
                self._leave_out(row, "no row of this split has this id")
            elif target in keys and self._names_other_item(row.fields.get("key"), keys[target]):
                self._leave_out(
                    row, f"that row has the key {keys[target]!r}. Is this table of another split or pack?"
                )
            else:
                if self._staged:
                    self._staged.check_kept(row.fields.values())
                self.num_matches += len(positions[target])
                self.num_fitting_several += len(positions[target]) > 1
                by_target[target] = by_target.pop(target, {}) | row.fields
        by_position: dict[int, dict[str, Any]] = {}
        for target, fields in by_target.items():
            for position in positions[target]:
                by_position[position] = by_position[position] | fields if position in by_position else fields
        return by_position

    def _leave_out(self, row: ListedRow, reason: str) -> None:
        name = row.names[-1] if row.row_id is None else f"row_id {row.row_id}"
        self.unmatched.append(Skipped(name, f"{row.where}: {reason}"))
        if self._staged:
            self._staged.discard_arrays(row.fields.values())

    def _keys_of_row_ids(self, positions: dict[_Target, list[int]]) -> dict[_Target, str | None]:
        found = sorted((own[0], target) for target, own in positions.items() if target.row_id is not None)
        keys = Batch(self._table, np.array([position for position, _ in found], np.int64)).keys
        return {target: key for (_, target), key in zip(found, keys, strict=True)}

    def _names_other_item(self, given: Any, key: str | None) -> bool:
        """A key that the pack never had may be the user's own column, or one that a spreadsheet changed."""
        return isinstance(given, str) and given != key and any(True for _ in self._pack.stored_numbers(given))

    def _target_of(self, row: ListedRow) -> _Target | str:
        """What a row names, or the reason why it names nothing."""
        if row.row_id is not None:
            return _Target(row.row_id, None)
        if not any(row.names):
            return "it has neither a row_id nor a path"
        item = self._pack.find(row.names[0])
        if item is None and row.column != "key":
            try:
                key = self._path_matcher.find(row.names, row.where)
            except InputError as ambiguity:  # the other rows may have taken hours to compute
                return str(ambiguity).removeprefix(f"{row.where}: ").rstrip(".")
            item = None if key is None else self._pack.find(key)
        if item is None:
            return f"no file in the pack has this {'key' if row.column == 'key' else 'name'}"
        return _Target(None, item)

    @cached_property
    def _path_matcher(self) -> Matcher:
        return Matcher(self._pack.keys_ever())

    def _positions_of(self, targets: set[_Target]) -> dict[_Target, list[int]]:
        rows, subset = self._table.rows, self._table.subset
        positions: dict[_Target, list[int]] = {}
        if row_ids := sorted(target.row_id for target in targets if target.row_id is not None):
            found = rows.positions_of_row_ids(np.array(row_ids))
            are_rows = subset.has(found).tolist()
            for row_id, position, is_row in zip(row_ids, found.tolist(), are_rows, strict=True):
                if is_row:
                    positions[_Target(row_id, None)] = [position]
        if items := [target.item for target in targets if target.item is not None]:
            found = rows.using(np.array(items))
            found = found[subset.has(found)]
            for item, position in zip(rows.items_of(found).tolist(), found.tolist(), strict=True):
                positions.setdefault(_Target(None, item), []).append(position)  # by its first medium
        return positions
