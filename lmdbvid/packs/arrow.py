"""Columns as Arrow's record batches, all of one schema."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.subset import Subset

from .batch import BUILT_IN_NUMBERS, NUMBER_BATCH_ROWS, VALUE_BATCH_ROWS, Batch, batches, number_type
from .cell_types import CellType, ValueKind, as_number, as_unicode, is_null
from .names import TableColumn
from .table import LABELS, Table

_ARROW_TYPES = {
    ValueKind.NULL: pa.null(),
    ValueKind.BOOL: pa.bool_(),
    ValueKind.INT: pa.int64(),
    ValueKind.FLOAT: pa.float64(),
    ValueKind.TEXT: pa.string(),
    ValueKind.BYTES: pa.binary(),
    ValueKind.ANY: pa.string(),
}


class ArrowRows:
    """A field that is not known to hold numbers is read twice: first for its type, over all rows."""

    def __init__(
        self, table: Table, columns: Sequence[TableColumn], *, presence_only: Collection[TableColumn] = ()
    ) -> None:
        """Of a column in `presence_only`, the caller needs to know no more than where it is null."""
        self._table, self._columns = table, columns
        self._num_escaped_keys = 0
        fields = list(dict.fromkeys(column.field for column in columns if column.field is not None))
        self._number_types = {
            name: dtype for name in fields if (dtype := number_type(table, name)) is not None
        }
        fields = [field for field in fields if field not in self._number_types]
        asked = {column.field for column in presence_only}
        self._presence_fields = [field for field in fields if field in asked]
        self._cell_types = {field: CellType() for field in fields if field not in asked}
        if self._cell_types:
            for batch in batches(table, VALUE_BATCH_ROWS):
                for field, values in batch.values(list(self._cell_types)).items():
                    self._cell_types[field].observe(values)
        self.schema = pa.schema([(column.name, self._type_of(column)) for column in columns])

    def _type_of(self, column: TableColumn) -> pa.DataType:
        if column.field is None and column.built_in == LABELS:
            return pa.list_(pa.int64())
        if column.field is None:
            dtype = BUILT_IN_NUMBERS.get(column.built_in)
            return pa.string() if dtype is None else pa.from_numpy_dtype(dtype)
        if column.field in self._number_types:
            return pa.from_numpy_dtype(self._number_types[column.field])
        return (
            pa.bool_()
            if column.field in self._presence_fields
            else _arrow_type(self._cell_types[column.field])
        )

    def batches(self, keep: Subset | None = None) -> Iterator[tuple[NDArray[np.int64], pa.RecordBatch]]:
        """The positions of some rows, and their columns."""
        has_objects = self._cell_types or self._presence_fields or pa.string() in self.schema.types
        for batch in batches(self._table, VALUE_BATCH_ROWS if has_objects else NUMBER_BATCH_ROWS, keep):
            values = batch.values(list(self._cell_types)) | batch.unopened_values(self._presence_fields)
            arrays = [self._array(column, batch, values) for column in self._columns]
            yield batch.positions, pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _array(self, column: TableColumn, batch: Batch, values: dict[str, list[Any]]) -> pa.Array:
        field = column.field
        if field is None:
            return self._built_in(column.built_in, batch)
        if field in self._number_types:
            numbers = batch.numbers(field)
            is_missing = np.ma.getmaskarray(numbers) | np.isnan(numbers.data)
            return pa.array(numbers.data, mask=is_missing if is_missing.any() else None)
        if field in self._presence_fields:
            return self._presence(values[field])
        cell_type = self._cell_types[field]
        return pa.array([cell_type.convert(value) for value in values[field]], _arrow_type(cell_type))

    def _built_in(self, name: str, batch: Batch) -> pa.Array:
        if name in BUILT_IN_NUMBERS:
            return pa.array(batch.built_in_numbers(name))
        texts = batch.built_in_objects(name)
        if name == LABELS:
            return pa.array(texts, pa.list_(pa.int64()))
        shown = [text and as_unicode(text) for text in texts]
        if name == "key":
            self._num_escaped_keys += sum(text != escaped for text, escaped in zip(texts, shown, strict=True))
        return pa.array(shown, pa.string())

    def _presence(self, values: list[Any]) -> pa.Array:
        """Arrays stay unopened, unless the first is a single number: those may be NaN."""
        files = self._table.pack.column_files
        first = next((value for value in values if type(value) is ArrayRef), None)
        if first and not first.open(files).shape:
            values = [as_number(value.open(files)) if type(value) is ArrayRef else value for value in values]
        return pa.array([None if is_null(value) else True for value in values], pa.bool_())

    def notes(self) -> list[str]:
        """Once the batches have been read."""
        notes = [
            f"The field {field!r} has values of several types, so its column holds them all as text."
            for field, cell_type in self._cell_types.items()
            if cell_type.is_mixed
        ]
        if self._num_escaped_keys:
            notes.append(
                f"{self._num_escaped_keys:,} rows have a key that is not UTF-8. Such bytes show as \\xe9."
            )
        return notes


def _arrow_type(cell_type: CellType) -> pa.DataType:
    if cell_type.kind is ValueKind.LIST and cell_type.element:
        return pa.list_(_arrow_type(cell_type.element))
    return _ARROW_TYPES[cell_type.kind]
