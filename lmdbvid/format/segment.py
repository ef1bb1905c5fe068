"""A run of a table's rows in one sealed file, with the side tables that find them and copy their numbers."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property

from .file import StoredTable
from .schema import NO_ITEM
from .subset import Positions


class SideTables(TypedDict):
    """The names of tables that lie beside a segment's own."""

    by_item: NotRequired[str]  # (item, position), sorted, for every medium of every row
    numbers: NotRequired[dict[str, str]]  # copies of the fields that are numbers in every row
    row_ids: NotRequired[str]  # unless they count up from `first_row_id`
    first_row_id: NotRequired[int]


class Segment:
    """Positions count from its own first row here. Its file opens at first use."""

    def __init__(
        self, open_table: Callable[[], StoredTable], rows: int, first_row_id: int | None = None
    ) -> None:
        """`first_row_id` is the manifest's, for a part."""
        self._open_table, self.rows, self._first_row_id = open_table, rows, first_row_id

    @cached_property
    def stored(self) -> StoredTable:
        return self._open_table()

    @cached_property
    def _side(self) -> SideTables:
        side: SideTables = self.stored.info["about"].get("side", {})
        return side

    @cached_property
    def fields(self) -> frozenset[str]:
        """Those that a row's record may have. An audio file's row has a span besides its list's fields."""
        about = self.stored.info["about"]
        return frozenset([*about["fields"], "span"] if "fields" in about else [])

    def numbers(self, field: str) -> StoredTable | None:
        """The copy of a field, in its column `value`."""
        name = self._side.get("numbers", {}).get(field)
        return self.stored.file.table(name) if name else None

    @cached_property
    def first_row_id(self) -> int:
        if self._first_row_id is not None:
            return self._first_row_id
        if "row_ids" in self._side:
            return int(self.row_ids(np.zeros(1, np.int64))[0])
        return self._side.get("first_row_id", 0)

    def row_ids(self, positions: Positions) -> NDArray[np.int64]:
        """They rise with the position."""
        if "row_ids" in self._side:
            return self.stored.file.table(self._side["row_ids"]).take(positions)["value"]
        return positions + self.first_row_id

    def row_id(self, position: int) -> int:
        if "row_ids" in self._side:
            return int(self.row_ids(np.array([position]))[0])
        return position + self.first_row_id

    def positions_of_row_ids(self, row_ids: NDArray[np.int64]) -> Positions:
        """-1 for an id that it does not have."""
        if "row_ids" in self._side:
            positions = self.stored.file.table(self._side["row_ids"]).search_sorted("value", row_ids)
        else:
            positions = row_ids - self.first_row_id
        is_there = (positions >= 0) & (positions < self.rows)
        is_there[is_there] = self.row_ids(positions[is_there]) == row_ids[is_there]
        return np.where(is_there, positions, -1)

    def uses(self, items: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
        """A row of (item, position) for each medium that is among these rising items, or for every one."""
        if "by_item" not in self._side:  # format 1 need not have it, and has one medium in a row
            pages = (page["item"].astype(np.int64) for page in self.stored.pages())
            own = np.concatenate([np.empty(0, np.int64), *pages])
            positions = np.flatnonzero(own != NO_ITEM if items is None else np.isin(own, items))
            return np.stack([own[positions], positions], axis=1)
        index = self.stored.file.table(self._side["by_item"])
        if items is None:
            found = index.take(np.arange(len(index)))
        else:
            found = index.take(_ranges(*(index.search_sorted("item", items + n) for n in (0, 1))))
        return np.stack([found["item"], found["position"]], axis=1)


def starts_of(segments: list[Segment]) -> list[int]:
    """The position of each one's first row, and then the number of rows."""
    return [0, *itertools.accumulate(segment.rows for segment in segments)]


def _ranges(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray[np.int64]:
    """The ranges, one after another: 2:4 and 7:8 give [2, 3, 7]."""
    lengths = stops - starts
    shifts = np.repeat(stops - lengths.cumsum(), lengths)
    rows: NDArray[np.int64] = np.arange(len(shifts)) + shifts
    return rows
