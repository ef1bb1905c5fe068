"""Which rows of a stored table are left, after `select` or `remove`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from .columns import PAGE_CELLS, Column, ColumnFiles, ColumnInfo
from .paging import search_sorted

BATCH_ROWS = 1 << 16


class SubsetInfo(TypedDict):
    rows: int  # how many are left
    of: int  # how many the table had then. Those that it has gained since are all there
    positions: ColumnInfo  # rising


class Subset:
    """Maps a *row*, as users count, to its *position* in the stored table. Without `info`, they are equal."""

    def __init__(self, files: ColumnFiles, info: SubsetInfo | None, num_stored: int) -> None:
        self.info, self.num_stored = info, num_stored
        self._listed = info["rows"] if info else 0
        self._left_out = info["of"] - info["rows"] if info else 0
        self._positions = Column(files, info["positions"]) if info else None

    def __len__(self) -> int:
        return self.num_stored - self._left_out

    def position(self, row: int) -> int:
        if self._positions and row < self._listed:
            return self._positions.cell(row).value
        return row + self._left_out

    def positions(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        positions = rows + self._left_out
        if self._positions:
            is_listed = rows < self._listed
            positions[is_listed] = self._positions.take(rows[is_listed])["value"]
        return positions

    def batches(self, batch_rows: int = BATCH_ROWS) -> Iterator[NDArray[np.int64]]:
        """The positions of all rows."""
        for start in range(0, len(self), batch_rows):
            yield self.positions(np.arange(start, min(start + batch_rows, len(self))))

    def each_position(self) -> Iterator[int]:
        return (position for batch in self.batches() for position in batch.tolist())

    def left_out(self) -> Iterator[int]:
        """The positions that no row has, rising."""
        if not self._left_out:
            return
        start = 0
        for positions in self.batches():
            starts = np.append(start, positions[:-1] + 1)
            for gap in np.flatnonzero(starts < positions).tolist():
                yield from range(starts[gap], positions[gap])
            start = int(positions[-1]) + 1
        yield from range(start, self.num_stored)

    def rows(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The inverse of `positions`; -1 for one that was left out."""
        if not self._left_out:
            return np.where((positions >= 0) & (positions < len(self)), positions, -1)
        rows = search_sorted(self._page, PAGE_CELLS, len(self), positions)
        is_there = rows < len(self)
        is_there[is_there] = self.positions(rows[is_there]) == positions[is_there]
        return np.where(is_there, rows, -1)

    def row(self, position: int) -> int | None:
        row = int(self.rows(np.array([position]))[0]) if self._left_out else position
        return row if row >= 0 else None

    def page_from(
        self, row: int, stored_page_from: Callable[[int], NDArray[np.void]]
    ) -> tuple[NDArray[np.int64], NDArray[np.void]]:
        """The positions and the stored rows of this row, and of those after it on its stored page."""
        first = self.position(row)
        page = stored_page_from(first)
        if not self._left_out:
            return np.arange(first, first + len(page)), page
        positions = self.positions(np.arange(row, min(row + len(page), len(self))))
        positions = positions[positions < first + len(page)]
        return positions, page[positions - first]

    def _page(self, page: int) -> NDArray[np.int64]:
        return self.positions(np.arange(page * PAGE_CELLS, min((page + 1) * PAGE_CELLS, len(self))))
