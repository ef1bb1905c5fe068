"""Writing a column file: values, the pages that refer to them, and the revisions that refer to those."""

from __future__ import annotations

import contextlib
import os
import secrets
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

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
    empty_column,
    page_from_bytes,
    page_to_bytes,
)
from .paging import runs_of
from .schema import dumps, loads
from .subset import SubsetInfo

_INT64 = range(-(1 << 63), 1 << 63)
_BUFFER_BYTES = 1 << 20


class SealedColumns(NamedTuple):
    """What a `Change` takes."""

    path: Path
    entry: ColumnFile
    revisions: dict[str, Ref]  # by split
    kept_items: SubsetInfo | None


class _Output:
    def __init__(self, folder: Path) -> None:
        self.id = secrets.randbits(63)
        self.path = folder / column_file_name(self.id)
        self.file = open(self.path, "x+b", buffering=_BUFFER_BYTES)  # noqa: SIM115
        self.size, self.digest, self.has_arrays = 0, xxhash.xxh3_64(), False

    def append(self, data: Bytes) -> Ref:
        ref = Ref(self.id, self.size, len(data), checksum(data))
        self.file.write(data)
        self.digest.update(data)
        self.size += len(data)
        return ref

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # what a full disk did not take is no longer wanted
            self.file.close()


class ColumnWriter:
    """The file appears in `folder` with its first bytes. Unless it is published, `close` removes it."""

    def __init__(self, folder: Path, published: ColumnFiles) -> None:
        """`published` has the pages of the columns that are to be changed."""
        self._folder, self._published = folder, published
        self._outputs: dict[int, _Output] = {}  # by id; there is one, unless a `seal` was in vain
        self._unsealed: _Output | None = None
        self._revisions: dict[str, Ref] = {}
        self._kept_items: SubsetInfo | None = None

    def _append(self, data: Bytes) -> Ref:
        if self._unsealed is None:
            self._unsealed = _Output(self._folder)
            self._outputs[self._unsealed.id] = self._unsealed
        return self._unsealed.append(data)

    def add_array(self, dtype: str, shape: Sequence[int], data: Bytes) -> ArrayRef:
        """`dtype` is one of ARRAY_TYPES, and `data` is flat bytes."""
        description = self._append(dumps([dtype, list(shape), self._append(data)]))
        self._outputs[description.file].has_arrays = True
        return ArrayRef(description)

    def read_array(self, array: ArrayRef) -> tuple[str, list[int], bytes]:
        """What `add_array` was given."""
        dtype, shape, data = loads(self._read(array.description))
        return dtype, shape, self._read(Ref(*data))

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
        return Cell.to(self._append(dumps(value)), CellKind.PLAIN)

    def set_cells(self, column: ColumnInfo, rows: NDArray[np.int64], cells: Cells) -> ColumnInfo:
        """The column with these cells changed. Of several for one row, the last counts.

        Each call writes the pages that it touches anew, so give one call the rows that lie together.
        """
        if not len(rows):
            return column
        order = np.argsort(rows, kind="stable")
        order = order[np.append(np.diff(rows[order]) != 0, True)]
        root = Ref(*column["root"]) if column["root"] else None
        root = self._write_page(root, column["levels"] - 1, rows[order], cells.take(order))
        holds = sorted({*column["holds"], *np.flatnonzero(np.bincount(cells["holds"])).tolist()})
        return ColumnInfo(root=list(root), levels=column["levels"], holds=holds)

    def _write_page(self, old: Ref | None, level: int, rows: NDArray[np.int64], cells: Cells) -> Ref:
        if level == 0 and len(rows) == PAGE_CELLS:
            return self._append(page_to_bytes(cells))
        page = np.zeros(PAGE_CELLS, CELL)
        if old:
            copy_cells(page_from_bytes(self._read(old)), page)
        places = (rows >> PAGE_BITS * level) % PAGE_CELLS
        if level == 0:
            page.put(places, cells)
        else:
            for place, run in runs_of(places):
                cell = Cell(*page[place].item())
                child = self._write_page(cell.ref if cell.holds else None, level - 1, rows[run], cells[run])
                page[place] = Cell.to(child, CellKind.PAGE)
        return self._append(page_to_bytes(page))

    def _read(self, ref: Ref) -> bytes:
        if ref.file not in self._outputs:
            return self._published.read(ref)
        file = self._outputs[ref.file].file
        file.flush()
        return os.pread(file.fileno(), ref.size, ref.offset)

    def add_subset(self, positions: Iterable[NDArray[np.int64]], num_stored: int) -> SubsetInfo:
        """`positions` are batches of the positions that are left, rising."""
        column, num_rows = empty_column(num_stored), 0
        for batch in positions:
            cells = np.zeros(len(batch), CELL)
            cells["holds"], cells["value"] = CellKind.INT, batch
            column = self.set_cells(column, np.arange(num_rows, num_rows + len(batch)), cells)
            num_rows += len(batch)
        return SubsetInfo(rows=num_rows, of=num_stored, positions=column)

    def revise(self, split: str, revision: object) -> None:
        self._revisions[split] = self._append(dumps(revision))

    def keep_items(self, numbers: Iterable[NDArray[np.int64]], num_stored: int) -> None:
        self._kept_items = self.add_subset(numbers, num_stored)

    def sync(self) -> None:
        if self._unsealed:
            self._unsealed.file.flush()
            os.fsync(self._unsealed.file.fileno())

    def seal(self) -> list[SealedColumns]:
        """The file, made durable; none if nothing was written.

        If publishing it loses to another writer, write the change again, and seal again. Arrays stay valid:
        their file is returned once more, so that it need not be uploaded twice.
        """
        self.sync()
        sealed = [
            SealedColumns(
                output.path,
                ColumnFile(output.id, output.size, output.digest.intdigest() & 0xFFFFFFFF),
                self._revisions if output is self._unsealed else {},
                self._kept_items if output is self._unsealed else None,
            )
            for output in self._outputs.values()
            if output is self._unsealed or output.has_arrays
        ]
        self._unsealed, self._revisions, self._kept_items = None, {}, None
        return sealed

    def close(self) -> None:
        for output in self._outputs.values():
            output.close()
