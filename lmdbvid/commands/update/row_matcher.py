"""Finding the rows of a split that the rows of an update mean."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.lists.match import Matcher
from lmdbvid.lists.row import Row
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.table import SplitTable
from lmdbvid.scratch import DiskList, temporary_database
from lmdbvid.sources.item import Skipped


class _Target(NamedTuple):
    """What a row of the update names: one of the two."""

    row_id: int | None
    item: int | None


class RowMatcher:
    """By `row_id`, or else by path. An id or an exact key costs the same in a split of any size."""

    def __init__(self, pack: Pack, split: SplitTable) -> None:
        self._pack, self._split = pack, split
        self.unmatched: DiskList[Skipped] = DiskList()
        self.num_fitting_several = 0  # rows of the update
        self.num_matches = 0  # pairs of a row of the update and a row of the split

    def match(self, rows: list[Row]) -> dict[int, dict[str, Any]]:
        """The fields to write, by position. Of several values for one, the last counts."""
        targets = [self._target_of(row) for row in rows]
        positions = self._positions_of({target for target in targets if isinstance(target, _Target)})
        keys = self._keys_of_row_ids(positions) if any("key" in row.fields for row in rows) else {}
        # A video's rows may all name it, so they are joined before they are spread over its rows.
        by_target: dict[_Target, dict[str, Any]] = {}
        for row, target in zip(rows, targets, strict=True):
            if isinstance(target, str) or target not in positions:
                self._note_unmatched(row, target)
                continue
            if target in keys and self._names_other_item(row.fields.get("key"), keys[target]):
                reason = f"that row has the key {keys[target]!r}. Is this table of another split or pack?"
                self.unmatched.append(Skipped(f"row_id {row.row_id}", f"{row.where}: {reason}"))
                continue
            self.num_matches += len(positions[target])
            self.num_fitting_several += len(positions[target]) > 1
            by_target[target] = by_target.pop(target, {}) | row.fields
        by_position: dict[int, dict[str, Any]] = {}
        for target, fields in by_target.items():
            for position in positions[target]:
                by_position[position] = by_position[position] | fields if position in by_position else fields
        return by_position

    def _keys_of_row_ids(self, positions: dict[_Target, list[int]]) -> dict[_Target, str]:
        found = sorted((own[0], target) for target, own in positions.items() if target.row_id is not None)
        if not found:
            return {}
        items = self._split.take(np.array([position for position, _ in found]))["item"].tolist()
        keys = {item: self._pack.key_of(item) for item in sorted(set(items))}
        return {target: keys[item] for (_, target), item in zip(found, items, strict=True)}

    def _names_other_item(self, given: Any, key: str) -> bool:
        """One that names no item may be the user's own column, or a key that a spreadsheet changed."""
        return isinstance(given, str) and given != key and self._pack.find(given) is not None

    def _target_of(self, row: Row) -> _Target | str:
        """Or else the reason why it has none."""
        if row.row_id is not None:
            return _Target(row.row_id, None)
        if not any(row.names):
            return "it has neither a row_id nor a path"
        item = self._pack.find(row.names[0])
        if item is None:
            try:
                key = self._path_matcher.find(row.names, row.where)
            except InputError as ambiguity:  # the other rows may have taken hours to compute
                return str(ambiguity).removeprefix(f"{row.where}: ").rstrip(".")
            item = None if key is None else self._pack.find(key)
        return "no file in the pack has this name" if item is None else _Target(None, item)

    @cached_property
    def _path_matcher(self) -> Matcher:
        return Matcher(temporary_database(self), self._pack.keys())

    def _positions_of(self, targets: set[_Target]) -> dict[_Target, list[int]]:
        positions: dict[_Target, list[int]] = {}
        row_ids = np.array(sorted(target.row_id for target in targets if target.row_id is not None), np.int64)
        for row_id, position in zip(
            row_ids.tolist(), self._split.positions_of_row_ids(row_ids).tolist(), strict=True
        ):
            if position >= 0:
                positions[_Target(row_id, None)] = [position]
        if items := [target.item for target in targets if target.item is not None]:
            found_items, found = self._split.positions_of_items(np.array(items))
            for item, position in zip(found_items.tolist(), found.tolist(), strict=True):
                positions.setdefault(_Target(None, item), []).append(position)
        return positions

    def _note_unmatched(self, row: Row, target: _Target | str) -> None:
        if row.row_id is not None:
            self.unmatched.append(Skipped(f"row_id {row.row_id}", f"{row.where}: no row has this id"))
        else:
            reason = target if isinstance(target, str) else "the split has no row for this file"
            self.unmatched.append(Skipped(row.names[-1], f"{row.where}: {reason}"))
