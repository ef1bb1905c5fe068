"""A column: a tree of pages of cells. An update writes only the pages on the way to the cells that change.

Each page has 256 cells, and so each byte of a row's number picks a cell. In a column of 3 levels, row
0x01_02_03 is in cell 1 of the root, cell 2 of the page that this refers to, and cell 3 of the next.
So a read costs the same after any number of updates.
"""

from __future__ import annotations

import struct
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.storage.paging import runs_of

from .cells import CELL, SHORT_CELL, Cell, Cells, Holds
from .files import ColumnFiles, Ref

PAGE_BITS = 8
PAGE_CELLS = 1 << PAGE_BITS
_SHORT_PAGE_BYTES = PAGE_CELLS * SHORT_CELL.itemsize
_CELL, _SHORT_CELL = struct.Struct("<BqQII"), struct.Struct("<Bq")  # for one cell, faster than numpy


class ColumnInfo(TypedDict):
    root: list[int] | None  # a Ref
    levels: int
    holds: list[int]  # all that its cells have ever held


def empty_column(num_rows: int) -> ColumnInfo:
    levels = 1
    while PAGE_CELLS**levels < num_rows:
        levels += 1
    return ColumnInfo(root=None, levels=levels, holds=[])


class Column:
    def __init__(self, files: ColumnFiles, info: ColumnInfo) -> None:
        self._files, self.info = files, info
        self._root = Ref(*info["root"]) if info["root"] else None

    def cell(self, row: int) -> Cell:
        leaf = self._leaf(row)
        return _cell_in(self._files.read(leaf), row % PAGE_CELLS) if leaf else Cell(Holds.NOTHING)

    def take(self, rows: NDArray[np.int64]) -> Cells:
        """The cells of these rows. Rising rows read each page once."""
        cells = np.zeros(len(rows), CELL)
        places = rows % PAGE_CELLS
        for page, run in runs_of(rows >> PAGE_BITS):
            if leaf := self._leaf(page << PAGE_BITS):
                copy_cells(page_from_bytes(self._files.read(leaf)).take(places[run]), cells[run])
        return cells

    def _leaf(self, row: int) -> Ref | None:
        ref = self._root
        for level in range(self.info["levels"] - 1, 0, -1):
            if ref:
                cell = _cell_in(self._files.read_cached(ref), (row >> PAGE_BITS * level) % PAGE_CELLS)
                ref = cell.ref if cell.holds else None
        return ref


def _cell_in(page: bytes, place: int) -> Cell:
    layout = _SHORT_CELL if len(page) == _SHORT_PAGE_BYTES else _CELL
    return Cell(*layout.unpack_from(page, place * layout.size))


def page_from_bytes(data: bytes) -> Cells:
    return np.frombuffer(data, SHORT_CELL if len(data) == _SHORT_PAGE_BYTES else CELL)


def page_to_bytes(page: Cells) -> bytes:
    if page["holds"].max() >= Holds.PLAIN:
        return page.tobytes()
    return _as_bytes(page)[:, : SHORT_CELL.itemsize].tobytes()


def copy_cells(source: Cells, target: Cells) -> None:
    """`source` may be of short cells. As bytes, this is many times as fast as field by field."""
    _as_bytes(target)[:, : source.itemsize] = _as_bytes(source)


def _as_bytes(cells: Cells) -> NDArray[np.uint8]:
    return cells.view(np.uint8).reshape(-1, cells.itemsize)
