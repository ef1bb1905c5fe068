"""A split's rows on their way into a file."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import CELL, ArrayRef, ColumnInfo, empty_column
from lmdbvid.format.manifest import SIDE_PREFIX, SPLIT_PREFIX, UNMATCHED_PREFIX, Part, splits_of
from lmdbvid.format.schema import ITEM_ROW, SPLIT_ROW, Header
from lmdbvid.format.writer import SplitColumns, UnknownColumns, Writer
from lmdbvid.packs.table import About, Revision, SideTables, SplitTable, StoredRow
from lmdbvid.scratch import DiskList, sorted_on_disk
from lmdbvid.sources.item import Skipped

_BATCH_ROWS = 1024
_BY_ITEM_ROW = np.dtype([("item", "<i8"), ("position", "<i8")])


class StagedRow(NamedTuple):
    fields: dict[str, Any]  # plain data, and ArrayRefs into files that the pack has or gets with this split
    columns: SplitColumns
    unknown_values: dict[str, Any] | None = None  # by column
    row_id: int | None = None  # None for a new one. Ids must rise from row to row

    @classmethod
    def of(cls, stored: StoredRow, unknown: UnknownColumns) -> StagedRow:
        """A row of a written split, as it is after all updates, to write again."""
        columns = SplitColumns.of(stored.columns)._replace(label=stored.label)
        return cls(stored.fields(), columns, unknown.values_of(stored.columns), stored.row_id)


class StagedSplit:
    """A split whose rows are ready to be written. It no longer needs the pack to be open."""

    def __init__(
        self,
        name: str,
        *,
        classes: list[str],
        fields: list[str],
        recognised: str,
        notes: list[str],
        next_row_id: int = 0,
    ) -> None:
        self.name, self.classes, self.fields = name, classes, list(dict.fromkeys(fields))
        self.recognised, self.notes, self.next_row_id = recognised, notes, next_row_id
        self.unknown_columns = UnknownColumns(SPLIT_ROW)
        self.rows: DiskList[StagedRow] = DiskList()
        self.rows_without_file: DiskList[Skipped] = DiskList()
        self.files_without_row: DiskList[Skipped] = DiskList()

    def make_room_for(self, earlier: SplitTable) -> None:
        """Take on the classes, fields and columns of the split that this one adds to."""
        self.classes = max(self.classes, earlier.about["classes"], key=len)
        self.fields = list(dict.fromkeys([*earlier.about["fields"], *self.fields]))
        self.unknown_columns.include(earlier.stored)

    def write(self, writer: Writer, column_writer: ColumnWriter | None = None) -> None:
        """Plain values go into the rows' records, which every release reads. Only arrays need columns."""
        unmatched = itertools.chain(self.rows_without_file, self.files_without_row)
        writer.add_notes(UNMATCHED_PREFIX + self.name, unmatched)
        about = About(
            rows_without_file=len(self.rows_without_file),
            files_without_row=len(self.files_without_row),
            classes=self.classes,
            fields=self.fields,
            recognised=self.recognised,
            notes=self.notes + self.unknown_columns.notes(),
        )
        side, arrays = _SideColumns(self), _ArrayColumns(column_writer, len(self.rows))
        rows = self._table_rows(writer, side, arrays)
        writer.add_table(
            SPLIT_PREFIX + self.name, self.unknown_columns.row_type(), rows, **about, side=side.tables
        )
        side.write(writer)
        if column_writer and arrays.columns:
            revision = Revision(
                stored_as=self.name,
                about=about,
                next_row_id=side.tables["next_row_id"],
                subset=None,
                labels=None,
                columns=arrays.columns,
            )
            column_writer.revise(self.name, revision)

    def _table_rows(
        self, writer: Writer, side: _SideColumns, arrays: _ArrayColumns
    ) -> Iterator[dict[str, Any]]:
        zeros = self.unknown_columns.zeros()
        for batch in batched(self.rows, _BATCH_ROWS):
            side.add(batch)
            for row, record in zip(batch, arrays.take_from(batch), strict=True):
                location = writer.append_record(record)
                yield {**location._asdict(), **row.columns._asdict(), **zeros, **(row.unknown_values or {})}


def write_new_file(
    work: Path, splits: Iterable[StagedSplit], columns: ColumnWriter | None = None
) -> dict[str, Part]:
    """Seal a file that holds splits and no items. Returns them as a `Change` takes them."""
    path = work / "splits.draft"
    path.unlink(missing_ok=True)
    with contextlib.closing(Writer.create(str(path))) as writer:
        writer.add_table("items", ITEM_ROW, [])
        for split in splits:
            split.write(writer, columns)
        return splits_of(str(path), writer.seal(classes=[], about={}))


def add_to_file(
    path: Path, header: Header, splits: Iterable[StagedSplit], columns: ColumnWriter | None = None
) -> Header:
    """Add splits to a file that is sealed, but not yet published. Returns its new header."""
    with contextlib.closing(Writer.reopen(str(path), header)) as writer:
        for split in splits:
            split.write(writer, columns)
        return writer.seal(classes=header["classes"], about=header["about"], replaces=header["replaces"])


class _ArrayColumns:
    def __init__(self, writer: ColumnWriter | None, num_rows: int) -> None:
        self._writer, self._num_rows, self._done = writer, num_rows, 0
        self.columns: dict[str, ColumnInfo] = {}

    def take_from(self, batch: list[StagedRow]) -> list[dict[str, Any]]:
        """Write the cells of the next rows' arrays, and return their other fields."""
        records = []
        arrays: dict[str, dict[int, ArrayRef]] = {}  # by field, and by position
        for position, row in enumerate(batch, self._done):
            record = {}
            for name, value in row.fields.items():
                if isinstance(value, ArrayRef):
                    arrays.setdefault(name, {})[position] = value
                else:
                    record[name] = value
            records.append(record)
        self._done += len(batch)
        for name, by_position in arrays.items():
            assert self._writer, "arrays need a column file"
            cells = np.array([self._writer.add_value(array) for array in by_position.values()], CELL)
            column = self.columns.get(name) or empty_column(self._num_rows)
            self.columns[name] = self._writer.set_cells(column, np.array(list(by_position)), cells)
        return records


class _SideColumns:
    """Collects what the side tables need while the rows go by, so that those are read only once."""

    def __init__(self, split: StagedSplit) -> None:
        self._split_name = split.name
        self.tables = SideTables(next_row_id=split.next_row_id)  # the header gets it when the file is sealed
        self._batches: DiskList[_SideBatch] = DiskList()
        self._number_types: dict[str, np.dtype[Any]] | None = None  # of fields that are numbers so far

    def add(self, batch: list[StagedRow]) -> None:
        numbers = {}
        for name in batch[0].fields if self._number_types is None else self._number_types:
            values = _as_numbers([row.fields.get(name) for row in batch])
            if values is not None and (
                self._number_types is None or values.dtype == self._number_types[name]
            ):
                numbers[name] = values
        self._number_types = {name: values.dtype for name, values in numbers.items()}
        row_ids = np.array([self._id_of(row) for row in batch], np.int64)
        self._batches.append(_SideBatch([row.columns.item for row in batch], row_ids, numbers))

    def _id_of(self, row: StagedRow) -> int:
        row_id = self.tables["next_row_id"] if row.row_id is None else row.row_id
        self.tables["next_row_id"] = max(self.tables["next_row_id"], row_id + 1)
        return row_id

    def write(self, writer: Writer) -> None:
        names = (f"{SIDE_PREFIX}{self._split_name}:{number}" for number in itertools.count())

        def add_column(dtype: np.dtype[Any], batches: Iterator[NDArray[Any]]) -> str:
            name = next(names)
            writer.add_pages(name, np.dtype([("value", dtype)]), batches)
            return name

        items = (item for batch in self._batches for item in batch.items)
        pairs = batched(sorted_on_disk(zip(items, itertools.count())), _BATCH_ROWS)
        self.tables["by_item"] = next(names)
        writer.add_pages(
            self.tables["by_item"], _BY_ITEM_ROW, (np.array(batch, _BY_ITEM_ROW) for batch in pairs)
        )
        self.tables["numbers"] = {}
        for field, dtype in (self._number_types or {}).items():
            self.tables["numbers"][field] = add_column(
                dtype, (batch.numbers[field] for batch in self._batches)
            )
        first_id, last_id, num_rows = 0, -1, 0
        for batch in self._batches:
            first_id = first_id if num_rows else int(batch.row_ids[0])
            last_id, num_rows = int(batch.row_ids[-1]), num_rows + len(batch.row_ids)
        if last_id - first_id + 1 == num_rows:
            self.tables["first_row_id"] = first_id
        else:
            self.tables["row_ids"] = add_column(np.dtype("<i8"), (batch.row_ids for batch in self._batches))


class _SideBatch(NamedTuple):
    items: list[int]
    row_ids: NDArray[np.int64]
    numbers: dict[str, NDArray[Any]]


def _as_numbers(values: list[Any]) -> NDArray[Any] | None:
    """None unless they are all of one type of number, so that the copy gives back exactly what was there."""
    types = set(map(type, values))
    if len(types) > 1 or not types <= {bool, int, float}:
        return None
    try:
        return np.array(values, np.int64 if int in types else None)
    except OverflowError:
        return None
