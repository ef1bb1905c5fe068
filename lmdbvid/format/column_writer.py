"""Writing a column file: values, and the pages that refer to them."""

from __future__ import annotations

import contextlib
import os
import secrets
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.errors import PackError
from lmdbvid.io.local import open_file

from .blob import Bytes, checksum
from .columns import (
    CELL,
    PAGE_BITS,
    PAGE_CELLS,
    ArrayRef,
    Cell,
    CellKind,
    Cells,
    ColumnFile,
    ColumnFiles,
    ColumnInfo,
    Ref,
    column_file_name,
    copy_cells,
    file_checksum,
    page_from_bytes,
    page_to_bytes,
)
from .paging import runs_of
from .schema import dumps, loads

_INT64 = range(-(1 << 63), 1 << 63)
_BUFFER_BYTES = 1 << 20


class ColumnWriter:
    """The file appears in `folder` with its first bytes. Unless it is published, `close` removes it."""

    def __init__(self, folder: Path) -> None:
        self.id = secrets.randbits(63)
        self.path = folder / column_file_name(self.id)
        self.size = 0
        self._file: BinaryIO | None = None
        self._digest = xxhash.xxh3_64()
        self.discarded: set[ArrayRef] = set()

    def append(self, data: Bytes) -> Ref:
        if self._file is None:
            self._file = open(self.path, "x+b", buffering=_BUFFER_BYTES)  # noqa: SIM115
        ref = Ref(self.id, self.size, len(data), checksum(data))
        self._file.write(data)
        self._digest.update(data)
        self.size += len(data)
        return ref

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def _read(self, ref: Ref) -> bytes:
        assert self._file
        self.flush()
        return os.pread(self._file.fileno(), ref.size, ref.offset)

    def add_array(self, dtype: str, shape: Sequence[int], data: Bytes) -> ArrayRef:
        """`dtype` is one of ARRAY_TYPES, and `data` is flat bytes."""
        return ArrayRef(self.append(dumps([dtype, list(shape), self.append(data)])))

    def discard_arrays(self, values: Iterable[Any]) -> None:
        """Overwrite the arrays among the values of a row that is left out, which may be of an erased item."""
        for value in values:
            if isinstance(value, ArrayRef) and value.description.file == self.id:
                assert self._file
                data = Ref(*loads(self._read(value.description))[2])
                os.pwrite(self._file.fileno(), bytes(data.size), data.offset)
                self.discarded.add(value)

    def check_kept(self, values: Iterable[Any]) -> None:
        """A row that was left out may fit after all, once another writer has changed the pack."""
        arrays = (value for value in values if isinstance(value, ArrayRef))
        if self.discarded and not self.discarded.isdisjoint(arrays):
            raise PackError("Another writer has just added rows that this call names. Run it again.")

    def add_value(self, value: Any) -> Cell:
        """Of plain data, None, or an ArrayRef."""
        if value is None:
            return Cell(CellKind.NULL)
        if isinstance(value, bool):
            return Cell(CellKind.BOOL, int(value))
        if isinstance(value, int) and value in _INT64:
            return Cell(CellKind.INT, value)
        if isinstance(value, float):
            return Cell(CellKind.FLOAT, struct.unpack("<q", struct.pack("<d", value))[0])
        if isinstance(value, ArrayRef):
            return Cell.to(value.description, CellKind.ARRAY)
        return Cell.to(self.append(dumps(value)), CellKind.PLAIN)

    def set_cells(
        self, files: ColumnFiles, column: ColumnInfo, rows: NDArray[np.int64], cells: Cells
    ) -> ColumnInfo:
        """The column with these cells changed. `rows` rise, and `files` has the column's published pages.

        Each call writes the pages that it touches anew, so give one call the rows that lie together.
        """
        if not len(rows):
            return column
        root, levels = Ref(*column["root"]) if column["root"] else None, column["levels"]
        while rows[-1] >> PAGE_BITS * levels:
            levels += 1
            if root:  # it becomes the first page of the level below
                page = np.zeros(PAGE_CELLS, CELL)
                page[0] = Cell.to(root, CellKind.PAGE)
                root = self.append(page_to_bytes(page))
        root = self._write_page(files, root, levels - 1, rows, np.ascontiguousarray(cells))
        holds = sorted({*column["holds"], *np.flatnonzero(np.bincount(cells["holds"])).tolist()})
        return ColumnInfo(root=list(root), levels=levels, holds=holds)

    def _write_page(
        self, files: ColumnFiles, old: Ref | None, level: int, rows: NDArray[np.int64], cells: Cells
    ) -> Ref:
        if level == 0 and len(rows) == PAGE_CELLS:
            return self.append(page_to_bytes(cells))
        page = np.zeros(PAGE_CELLS, CELL)
        if old:
            copy_cells(page_from_bytes(self._read(old) if old.file == self.id else files.read(old)), page)
        places = (rows >> PAGE_BITS * level) % PAGE_CELLS
        if level == 0:
            page.put(places, cells)
        else:
            for place, run in runs_of(places):
                cell = Cell(*page[place].item())
                old_child = cell.ref if cell.holds else None
                child = self._write_page(files, old_child, level - 1, rows[run], cells[run])
                page[place] = Cell.to(child, CellKind.PAGE)
        return self.append(page_to_bytes(page))

    def seal(self) -> ColumnFile:
        """Make the file durable, and give it as a version lists it."""
        assert self._file
        self.flush()
        os.fsync(self._file.fileno())
        if self.discarded:
            return ColumnFile(self.id, self.size, file_checksum(open_file(str(self.path))))
        return ColumnFile(self.id, self.size, self._digest.intdigest() & 0xFFFFFFFF)

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        if self._file:
            with contextlib.suppress(OSError):  # what a full disk did not take is no longer wanted
                self._file.close()
