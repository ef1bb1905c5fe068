"""New values for a table's rows, gathered on disk so that each page of a column is written once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import CELL, Cell, CellKind, Cells, ColumnInfo, empty_column
from lmdbvid.format.manifest import TableState
from lmdbvid.format.paging import runs_of
from lmdbvid.format.subset import Positions
from lmdbvid.packs.rows import Rows
from lmdbvid.scratch import DiskList

UNCHANGED: Any = object()  # as a value: the row keeps what it had before the patch

_SECTION_BITS = 18  # the rows whose cells are in memory together
_NO_CELL = Cell(CellKind.NOTHING)


def is_same(value: Any, other: Any) -> bool:
    """Equal, and of equal types at any depth. NaN is the same as NaN."""
    if type(value) is not type(other):
        return False
    return value == other if isinstance(value, str | bytes) else repr(value) == repr(other)


class PendingCells:
    """One column's new cells, in any order."""

    def __init__(self, scratch: DiskList[tuple[Positions, Cells]]) -> None:
        self._scratch = scratch  # shared, since each may be an open file
        self._sections: dict[int, list[int]] = {}  # offsets in `scratch`

    def add(self, positions: Positions, cells: Cells) -> None:
        """`positions` rise."""
        for section, run in runs_of(positions >> _SECTION_BITS):
            self._sections.setdefault(section, []).append(self._scratch.append((positions[run], cells[run])))

    def __iter__(self) -> Iterator[tuple[Positions, Cells]]:
        """The last cell that each position was given."""
        for offsets in self._sections.values():
            positions, cells = map(np.concatenate, zip(*map(self._scratch.read_at, offsets), strict=True))
            positions, last = np.unique(positions[::-1], return_index=True)
            yield positions, cells[::-1].take(last)


class Patch:
    """Of several values for one cell, the last counts."""

    def __init__(self, rows: Rows, columns: ColumnWriter) -> None:
        self.rows, self._columns = rows, columns
        self.scratch: DiskList[tuple[Positions, Cells]] = DiskList()
        self.fields: dict[str, PendingCells] = {}
        self._labels = PendingCells(self.scratch)

    def set(self, field: str, positions: Positions, values: Sequence[Any]) -> None:
        """`positions` rise. A value is plain data, None, an ArrayRef, or UNCHANGED."""
        cells = [_NO_CELL if value is UNCHANGED else self._columns.add_value(value) for value in values]
        self.fields.setdefault(field, PendingCells(self.scratch)).add(positions, np.array(cells, CELL))

    def set_labels(self, positions: Positions, labels: Sequence[Any]) -> None:
        """Each row's list of numbers, whose first becomes its `label`; or UNCHANGED."""
        cells = np.zeros(len(labels), CELL)
        cells["value"] = [own[0] if own and own is not UNCHANGED else -1 for own in labels]
        is_given = [own is not UNCHANGED for own in labels]
        is_new = (cells["value"] != self.rows.take(positions)["label"]) & is_given
        cells["holds"] = np.where(is_new, CellKind.INT, CellKind.NOTHING)
        self._labels.add(positions, cells)

    def write(self, state: TableState) -> None:
        """Write the pages, and give them to the table's state."""
        for field, pending in self.fields.items():
            if (column := self._written(pending, state["columns"].get(field)))["root"]:
                state["columns"][field] = column
        state["fields"] = list(dict.fromkeys([*state["fields"], *state["columns"]]))
        if (labels := self._written(self._labels, state.get("labels")))["root"]:
            state["labels"] = labels

    def _written(self, pending: PendingCells, column: ColumnInfo | None) -> ColumnInfo:
        column = column or empty_column()
        for positions, cells in pending:
            changes = cells["holds"] != CellKind.NOTHING
            column = self._columns.set_cells(self.rows.files, column, positions[changes], cells[changes])
        return column
