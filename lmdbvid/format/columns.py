"""Reading a pack's column files. They are flat, so that opening one of thousands costs next to nothing."""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.io.folder import Folder
from lmdbvid.io.locations import Location, open_folder

from .blob import READ_BYTES, Blob, ByteRange, Bytes, Extent, checksum
from .file import damaged
from .paging import runs_of
from .schema import loads

COLUMN_FILES = "columns-*.bin"
_MAX_OPEN = 32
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
    """The column files in a folder. Every read is checked."""

    def __init__(self, location: Location) -> None:
        self.folder = folder = open_folder(location)
        # Closures, and not methods: a cycle would keep files open until the next collection.
        open_file = functools.lru_cache(_MAX_OPEN)(lambda file_id: _OpenFile(folder, file_id))
        self._open = open_file
        self.read_cached = functools.lru_cache(_CACHED_PAGES)(lambda ref: open_file(ref.file).read_ref(ref))

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnFiles, (self.folder,)

    def read(self, ref: Ref) -> bytes:
        return self._open(ref.file).read_ref(ref)

    def read_many(self, file_id: int, extents: Iterable[Extent]) -> Iterator[Bytes]:
        """Neighbours are read together."""
        return self._open(file_id).read(extents, gap=_GAP_BYTES)

    def read_into(self, ref: Ref, out: memoryview) -> None:
        self._open(ref.file).read_into(ref, out)

    def hold(self, ref: Ref) -> object:
        """As `ByteSource.hold`."""
        return self._open(ref.file).hold([(ref.offset, ref.size)])

    def check(self, entry: ColumnFile) -> None:
        check_column_file(entry, self.folder, column_file_name(entry.id))


def check_column_file(entry: ColumnFile, folder: Folder, name: str) -> None:
    """Read a whole file, and raise if it is not as it was written."""
    source, digest, size = folder.open_flat(name), xxhash.xxh3_64(), 0
    for data in source.read_ranges((start, READ_BYTES) for start in range(0, source.size(), READ_BYTES)):
        digest.update(data)
        size += len(data)
    if (size, digest.intdigest() & 0xFFFFFFFF) != (entry.size, entry.checksum):
        raise damaged(folder.path_of(name), "its content")


class _OpenFile(Blob):
    def __init__(self, folder: Folder, file_id: int) -> None:
        name = column_file_name(file_id)
        self.path, self._source = folder.path_of(name), folder.open_flat(name)

    def fetch(self, offset: int, size: int) -> bytes:
        return self._source.read(offset, size)

    def fetch_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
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
            return (
                (self.read_bytes().view(np.uint16).astype(np.uint32) << 16)
                .view(np.float32)
                .reshape(self.shape)
            )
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
    values = [None if cell[0] == CellKind.PLAIN else value_of(Cell(*cell), files) for cell in cells.tolist()]
    for file_id in np.unique(cells["file"][is_plain]):
        places = np.flatnonzero(is_plain & (cells["file"] == file_id))
        places = places[np.argsort(cells["value"][places])]
        extents = cells[["value", "size", "checksum"]][places].tolist()
        for place, data in zip(places.tolist(), files.read_many(int(file_id), extents), strict=True):
            values[place] = loads(data)
    return values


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
        return _cell_in(self._files.read(leaf), row % PAGE_CELLS) if leaf else Cell(CellKind.NOTHING)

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
    if page["holds"].max() >= CellKind.PLAIN:
        return page.tobytes()
    return _as_bytes(page)[:, : SHORT_CELL.itemsize].tobytes()


def copy_cells(source: Cells, target: Cells) -> None:
    """`source` may be of short cells. As bytes, this is many times as fast as field by field."""
    _as_bytes(target)[:, : source.itemsize] = _as_bytes(source)


def _as_bytes(cells: Cells) -> NDArray[np.uint8]:
    return cells.view(np.uint8).reshape(-1, cells.itemsize)


def files_in_use(files: ColumnFiles, columns: Iterable[ColumnInfo]) -> set[int]:
    """The ids of those with a page or a value of these columns. An array lies in one file."""
    in_use: set[int] = set()

    def visit(ref: Ref, level: int, has_references: bool) -> None:
        in_use.add(ref.file)
        if level == 0 and not has_references:
            return
        page = page_from_bytes(files.read(ref))
        references = page[page["holds"] >= CellKind.PLAIN]
        if level:
            for cell in references.tolist():
                visit(Cell(*cell).ref, level - 1, has_references)
        elif len(references):
            in_use.update(np.unique(references["file"]).tolist())

    # Selections share their source's columns.
    for root, column in {Ref(*column["root"]): column for column in columns if column["root"]}.items():
        visit(root, column["levels"] - 1, max(column["holds"]) >= CellKind.PLAIN)
    return in_use
