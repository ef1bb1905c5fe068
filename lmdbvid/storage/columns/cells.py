"""A cell: one row's value in one column. A number lies in the cell, and all else is referred to."""

from __future__ import annotations

import enum
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.storage.format import loads

from .files import ColumnFiles, Ref


class Holds(enum.IntEnum):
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
    def to(cls, ref: Ref, holds: Holds) -> Cell:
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
    if cell.holds == Holds.PLAIN:
        return loads(files.read(cell.ref))
    if cell.holds == Holds.ARRAY:
        return ArrayRef(cell.ref)
    if cell.holds == Holds.FLOAT:
        return struct.unpack("<d", struct.pack("<q", cell.value))[0]
    if cell.holds == Holds.INT:
        return cell.value
    return bool(cell.value) if cell.holds == Holds.BOOL else None


def values_of(cells: Cells, files: ColumnFiles) -> list[Any]:
    """`value_of` for many, with few reads."""
    is_plain = cells["holds"] == Holds.PLAIN
    values = [None if cell[0] == Holds.PLAIN else value_of(Cell(*cell), files) for cell in cells.tolist()]
    for file_id in np.unique(cells["file"][is_plain]):
        places = np.flatnonzero(is_plain & (cells["file"] == file_id))
        places = places[np.argsort(cells["value"][places])]
        extents = cells[["value", "size", "checksum"]][places].tolist()
        for place, data in zip(places.tolist(), files.read_many(int(file_id), extents), strict=True):
            values[place] = loads(data)
    return values
