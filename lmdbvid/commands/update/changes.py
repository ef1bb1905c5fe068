"""The cells that an update writes, gathered on disk so that each page of a column is written once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import CELL, Cell, CellKind, Cells, ColumnInfo
from lmdbvid.format.paging import runs_of
from lmdbvid.packs.batch import Batch, Source
from lmdbvid.packs.table import Positions
from lmdbvid.scratch import DiskList

from .round_trip import RoundTrip

_SECTION_BITS = 18  # the rows whose cells are in memory together
_UNCHANGED = Cell(CellKind.NOTHING)


class PendingCells:
    """One column's new cells, in any order."""

    def __init__(self, spill: DiskList[tuple[Positions, Cells]]) -> None:
        self._spill = spill  # shared, since each is an open file
        self._sections: dict[int, list[int]] = {}  # offsets in the spill

    def add(self, positions: Positions, cells: Cells) -> None:
        """`positions` rise."""
        for section, run in runs_of(positions >> _SECTION_BITS):
            self._sections.setdefault(section, []).append(self._spill.append((positions[run], cells[run])))

    def _latest(self, offsets: list[int]) -> tuple[Positions, Cells]:
        """The last cell that each position was given."""
        positions, cells = map(np.concatenate, zip(*map(self._spill.read_at, offsets), strict=True))
        positions, last = np.unique(positions[::-1], return_index=True)
        return positions, cells[::-1].take(last)

    def count(self) -> int:
        """How many rows were given a cell."""
        return sum(len(self._latest(offsets)[0]) for offsets in self._sections.values())

    def write(self, writer: ColumnWriter, column: ColumnInfo) -> ColumnInfo:
        for offsets in self._sections.values():
            positions, cells = self._latest(offsets)
            changes: NDArray[np.bool_] = cells["holds"] != _UNCHANGED.holds
            column = writer.set_cells(column, positions[changes], cells[changes])
        return column


class FieldChanges:
    """Compares new values with those that the rows have, and keeps the cells of those that differ."""

    def __init__(self, source: Source, writer: ColumnWriter, round_trip: RoundTrip) -> None:
        self._source, self._writer, self._round_trip = source, writer, round_trip
        self.spill: DiskList[tuple[Positions, Cells]] = DiskList()
        self.pending: dict[str, PendingCells] = {}

    def add(self, name: str, positions: Positions, values: list[Any], *, is_known: bool) -> None:
        """`positions` rise. `is_known` says whether the split's table has this field already."""
        present_values = Batch(self._source, positions).unopened_values([name])[name]
        cells = []
        for value, present in zip(values, present_values, strict=True):
            if is_known:
                value = self._round_trip.restored(value, present)
            is_same = type(value) is type(present) and repr(value) == repr(present)
            cells.append(_UNCHANGED if is_same else self._writer.add_value(value))
        self.pending.setdefault(name, PendingCells(self.spill)).add(positions, np.array(cells, CELL))
