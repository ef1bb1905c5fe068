"""Columns as Arrow's record batches, all of one schema."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lmdbvid.compat import cached_property
from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.subset import Subset

from .batch import BUILT_IN_NUMBERS, Batch, number_type, read_batches
from .cell_types import CellType, ValueKind, as_number, as_unicode, is_null
from .names import ALL_CLASSES, ALL_WORDS, ColumnNames, TableColumn
from .table import LABELS, Table, class_name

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
        self._table, self._columns, self._presence_only = table, columns, presence_only
        self._escaped_keys: list[int] = []  # a count for each batch, since threads may read them
        self._number_types: dict[str, np.dtype[Any]] = {}
        self._cell_types: dict[str, CellType] = {}
        self._presence_fields: list[str] = []
        self._schema: pa.Schema | None = None

    def find_types(self) -> Iterator[None]:
        """In short steps, for a caller that has other things to do. `schema` does it all at once."""
        asked = {column.field for column in self._presence_only}
        for field in dict.fromkeys(column.field for column in self._columns if column.field is not None):
            if (dtype := number_type(self._table, field)) is not None:
                self._number_types[field] = dtype
            elif field in asked:
                self._presence_fields.append(field)
            else:
                self._cell_types[field] = CellType()
        if fields := list(self._cell_types):
            for values in read_batches(self._table, lambda batch: batch.values(fields), has_objects=True):
                for field in fields:
                    self._cell_types[field].observe(values[field])
                yield
        self._schema = pa.schema([(column.name, self._type_of(column)) for column in self._columns])

    @property
    def schema(self) -> pa.Schema:
        if self._schema is None:
            for _ in self.find_types():
                pass
        return self._schema

    def _type_of(self, column: TableColumn) -> pa.DataType:
        if column.field is None and column.built_in == LABELS:
            return pa.list_(pa.int64())
        if column.field is None and column.built_in == ALL_CLASSES:
            return pa.list_(pa.string())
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

    def batches(self, keep: Subset | None = None) -> Iterator[pa.RecordBatch]:
        has_objects = pa.string() in self.schema.types or bool(self._cell_types or self._presence_fields)
        if pa.list_(pa.string()) in self.schema.types and self._table.rows.may_have(LABELS):
            has_objects = True
        return read_batches(self._table, self._record_batch, has_objects=has_objects, subset=keep)

    def _record_batch(self, batch: Batch) -> pa.RecordBatch:
        values = batch.values(list(self._cell_types)) | batch.unopened_values(self._presence_fields)
        arrays = [self._array(column, batch, values) for column in self._columns]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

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
        if name == ALL_WORDS:
            return pa.array(batch.all_words(self._fields_with_words), pa.string())
        if name == ALL_CLASSES:
            labels, starts = batch.all_labels()
            distinct, places = np.unique(labels, return_inverse=True)
            names = [as_unicode(class_name(label, self._table.classes)) for label in distinct.tolist()]
            return pa.ListArray.from_arrays(starts, pa.array(names, pa.string()).take(places))
        texts = batch.built_in_objects(name)
        if name == LABELS:
            return pa.array(texts, pa.list_(pa.int64()))
        shown = [text and as_unicode(text) for text in texts]
        if name == "key":
            self._escaped_keys.append(sum(text != new for text, new in zip(texts, shown, strict=True)))
        return pa.array(shown, pa.string())

    @cached_property
    def _fields_with_words(self) -> list[str]:
        """Without those that are known to hold only fractions, which would be read for nothing."""
        table = self._table
        fields = (column.field for column in ColumnNames(table).default if column.field is not None)
        return [
            field
            for field in fields
            if field != LABELS and (table.inherits(field) or not _is_fraction(table.rows.number_type(field)))
        ]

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
        if num_escaped := sum(self._escaped_keys):
            notes.append(f"{num_escaped:,} rows have a key that is not UTF-8. Such bytes show as \\xe9.")
        return notes


def _is_fraction(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and dtype.kind == "f"


def _arrow_type(cell_type: CellType) -> pa.DataType:
    if cell_type.kind is ValueKind.LIST and cell_type.element:
        return pa.list_(_arrow_type(cell_type.element))
    return _ARROW_TYPES[cell_type.kind]
