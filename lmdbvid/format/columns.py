"""Reading column files, which hold what edits have changed. They are flat, so opening one costs little.

A column is a tree of pages of cells. Each page has 256 cells, and so each byte of a row's position picks a
cell. In a column of 3 levels, row 0x01_02_03 is in cell 1 of the root, cell 2 of the page that this refers
to, and cell 3 of the next. An update writes only the pages on the way to the cells that change, and a read
costs the same after any number of updates.
"""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.io.folder import ByteSource

from .blob import Blob, ByteRange, Extent, checksum
from .file import damaged
from .paging import runs_of
from .schema import loads, loads_many

COLUMN_FILES = "columns-*.bin"
_CACHED_FILES = 256
_CACHED_PAGES = 256  # 1.6 MB, which is all the inner pages of 16 million cells
_GAP_BYTES = 16 << 10  # of other values, that one read may pass over


class Ref(NamedTuple):
    """Bytes in a column file."""

    file: int  # its id
    offset: int
    size: int
    checksum: int


class ColumnFile(NamedTuple):
    """A whole file, as the manifest lists it."""

    id: int
    size: int
    checksum: int


def column_file_name(file_id: int) -> str:
    return COLUMN_FILES.replace("*", f"{file_id:016x}")


class ColumnFiles:
    """A pack's column files. Every read is checked."""

    def __init__(self, open_by_id: Callable[[int], ByteSource]) -> None:
        # Closures, and not methods: a cycle would keep files open until the next collection.
        open_file = functools.lru_cache(_CACHED_FILES)(lambda file_id: _OpenFile(open_by_id(file_id)))
        self._open = open_file
        self.read_cached = functools.lru_cache(_CACHED_PAGES)(lambda ref: open_file(ref.file).read_ref(ref))

    def read(self, ref: Ref) -> bytes:
        return self._open(ref.file).read_ref(ref)

    def read_plain(self, file_id: int, cells: Cells) -> list[Any]:
        """The values of cells that hold plain data in this file. Neighbours are read together."""
        file = self._open(file_id)
        return loads_many(file.read_small(cells["value"], cells["size"], cells["checksum"], _GAP_BYTES))

    def read_into(self, ref: Ref, out: memoryview) -> None:
        self._open(ref.file).read_into(ref, out)

    def hold(self, ref: Ref) -> object:
        """As `ByteSource.hold`."""
        return self._open(ref.file).hold([(ref.offset, ref.size)])


def file_checksum(source: ByteSource) -> int:
    digest = xxhash.xxh3_64()
    for data in source.pieces():
        digest.update(data)
    return digest.intdigest() & 0xFFFFFFFF


def check_column_file(entry: ColumnFile, source: ByteSource) -> None:
    """Read a whole file, and raise if it is not as it was written."""
    if (source.size(), file_checksum(source)) != (entry.size, entry.checksum):
        raise damaged(source.path, "its content")


class _OpenFile(Blob):
    def __init__(self, source: ByteSource) -> None:
        self.path, self._source = source.path, source

    def fetch(self, offset: int, size: int) -> bytes:
        return self._source.read(offset, size)

    def fetch_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        return self._source.read_ranges(ranges)

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        return self._source.hold(ranges)

    def recover(self, extent: Extent) -> bytes:
        offset, size, expected_checksum = extent
        with self._source.past_caches():
            data = self.fetch(offset, size)
        if checksum(data) != expected_checksum:
            raise damaged(self.path, f"what lies at byte {offset:,}")
        return data

    def read_ref(self, ref: Ref) -> bytes:
        return self.read_one((ref.offset, ref.size, ref.checksum))

    def read_into(self, ref: Ref, out: memoryview) -> None:
        if self._source.read_into(ref.offset, out) < ref.size or checksum(out) != ref.checksum:
            out[:] = self.recover((ref.offset, ref.size, ref.checksum))


class CellKind(enum.IntEnum):
    NOTHING = 0  # never written, so the row's record decides
    NULL = 1
    BOOL = 2
    INT = 3
    FLOAT = 4
    PLAIN = 5  # this and the following are references
    ARRAY = 6
    PAGE = 7


class Cell(NamedTuple):
    holds: int
    value: int = 0  # the number, the bits of a float, or the offset of what is referred to
    file: int = 0
    size: int = 0
    checksum: int = 0

    @classmethod
    def to(cls, ref: Ref, holds: CellKind) -> Cell:
        return cls(holds, ref.offset, ref.file, ref.size, ref.checksum)

    @property
    def ref(self) -> Ref:
        return Ref(self.file, self.value, self.size, self.checksum)


CELL = np.dtype([("holds", "u1"), ("value", "<i8"), ("file", "<u8"), ("size", "<u4"), ("checksum", "<u4")])
SHORT_CELL = np.dtype(CELL.descr[:2])  # for a page without references
Cells = NDArray[np.void]

# Those that both numpy and torch have, and bfloat16.
ARRAY_TYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)


@dataclass(frozen=True, slots=True)
class ArrayRef:
    """Stands for an array among a row's fields, so that copying the row need not read it."""

    description: Ref

    def open(self, files: ColumnFiles) -> ColumnArray:
        dtype, shape, data = loads(files.read(self.description))
        return ColumnArray(files, dtype, tuple(shape), Ref(*data))


class ColumnArray(NamedTuple):
    """An array whose bytes are not read yet. They are little-endian, and in C order."""

    files: ColumnFiles
    dtype: str  # one of ARRAY_TYPES
    shape: tuple[int, ...]
    data: Ref

    def read_into(self, out: NDArray[np.uint8]) -> None:
        """`out` is flat, and has `data.size` bytes."""
        self.files.read_into(self.data, out.data)

    def read_bytes(self) -> NDArray[np.uint8]:
        data = np.empty(self.data.size, np.uint8)
        self.read_into(data)
        return data

    def to_numpy(self) -> NDArray[Any]:
        """numpy has no bfloat16, so that becomes float32, of which it is the upper half."""
        if self.dtype == "bfloat16":
            bits = self.read_bytes().view(np.uint16).astype(np.uint32) << 16
            return bits.view(np.float32).reshape(self.shape)
        return self.read_bytes().view(self.dtype).reshape(self.shape)

    def describe(self) -> str:
        """Such as "bfloat16[16, 5, 8, 14]"."""
        return f"{self.dtype}{list(self.shape)}"


def array_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """As a column stores them: flat, little-endian, and in C order."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().view(np.uint8)


def value_of(cell: Cell, files: ColumnFiles) -> Any:
    """Plain data, None, or an ArrayRef."""
    if cell.holds == CellKind.PLAIN:
        return loads(files.read(cell.ref))
    if cell.holds == CellKind.ARRAY:
        return ArrayRef(cell.ref)
    if cell.holds == CellKind.FLOAT:
        return struct.unpack("<d", struct.pack("<q", cell.value))[0]
    if cell.holds == CellKind.INT:
        return cell.value
    return bool(cell.value) if cell.holds == CellKind.BOOL else None


def values_of(cells: Cells, files: ColumnFiles) -> list[Any]:
    """`value_of` for many, with few reads."""
    is_plain = cells["holds"] == CellKind.PLAIN
    values: list[Any] = [None] * len(cells)
    for place, cell in zip(np.flatnonzero(~is_plain).tolist(), cells[~is_plain].tolist(), strict=True):
        values[place] = value_of(Cell(*cell), files)
    for file_id in np.unique(cells["file"][is_plain]):
        places = np.flatnonzero(is_plain & (cells["file"] == file_id))
        places = places[np.argsort(cells["value"][places])]
        plain = files.read_plain(int(file_id), cells[places])
        for place, value in zip(places.tolist(), plain, strict=True):
            values[place] = value
    return values


PAGE_BITS = 8
PAGE_CELLS = 1 << PAGE_BITS
_SHORT_PAGE_BYTES = PAGE_CELLS * SHORT_CELL.itemsize
_CELL, _SHORT_CELL = struct.Struct("<BqQII"), struct.Struct("<Bq")  # for one cell, faster than numpy


class ColumnInfo(TypedDict):
    root: list[int] | None  # a Ref
    levels: int
    holds: list[int]  # all that its cells have ever held


def empty_column() -> ColumnInfo:
    return ColumnInfo(root=None, levels=1, holds=[])


class Column:
    def __init__(self, files: ColumnFiles, info: ColumnInfo) -> None:
        self._files, self.info = files, info
        self._root = Ref(*info["root"]) if info["root"] else None

    def cell(self, row: int) -> Cell:
        leaf = self._leaf(row)
        return _cell_in(self._files.read(leaf), row % PAGE_CELLS) if leaf else Cell(CellKind.NOTHING)

    def take(self, rows: NDArray[np.int64]) -> Cells:
        """The cells of these rows. Rising rows read each page once."""
        cells = np.zeros(len(rows), CELL)
        places = rows % PAGE_CELLS
        for page, run in runs_of(rows >> PAGE_BITS):
            if run.stop - run.start == 1:  # as in a scattered update, and several times as fast
                cells[run.start] = self.cell(int(rows[run.start]))
            elif leaf := self._leaf(page << PAGE_BITS):
                copy_cells(page_from_bytes(self._files.read(leaf)).take(places[run]), cells[run])
        return cells

    def _leaf(self, row: int) -> Ref | None:
        if row >> PAGE_BITS * self.info["levels"]:  # the table has grown since the column was written
            return None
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
    if page["holds"].max() >= CellKind.PLAIN:
        return page.tobytes()
    return _as_bytes(page)[:, : SHORT_CELL.itemsize].tobytes()


def copy_cells(source: Cells, target: Cells) -> None:
    """`source` may be of short cells. As bytes, this is many times as fast as field by field."""
    _as_bytes(target)[:, : source.itemsize] = _as_bytes(source)


def _as_bytes(cells: Cells) -> NDArray[np.uint8]:
    return cells.view(np.uint8).reshape(-1, cells.itemsize)


class VisitedPage(NamedTuple):
    ref: Ref
    positions: NDArray[np.int64]  # of the rows whose cells refer to a value; none in an inner page
    cells: Cells  # those cells


def visit_pages(files: ColumnFiles, column: ColumnInfo, seen: set[Ref]) -> Iterator[VisitedPage]:
    """The pages of a column that are not in `seen`, which gains them. Versions share most of theirs."""
    has_values = max(column["holds"], default=0) >= CellKind.PLAIN
    waiting = [(Ref(*column["root"]), column["levels"] - 1, 0)] if column["root"] else []
    while waiting:
        ref, level, first = waiting.pop()
        if ref in seen:
            continue
        seen.add(ref)
        page = np.zeros(PAGE_CELLS, CELL)
        if level or has_values:
            copy_cells(page_from_bytes(files.read(ref)), page)
        places = np.flatnonzero(page["holds"] >= CellKind.PLAIN)
        if level:
            for place, cell in zip(places.tolist(), page[places].tolist(), strict=True):
                waiting.append((Cell(*cell).ref, level - 1, first + (place << PAGE_BITS * level)))
            places = places[:0]
        yield VisitedPage(ref, first + places, page[places])
