"""Columns of numbers, as numpy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import InputError

from .batch import BUILT_IN_NUMBERS, NUMBER_BATCH_ROWS, VALUE_BATCH_ROWS, batches, number_type
from .cell_types import NUMBER_KINDS, CellType
from .names import TableColumn
from .table import Table


def read_numbers(table: Table, column: TableColumn) -> NDArray[Any]:
    """Floats with NaN, if a value is missing."""
    field = column.field
    if field is None:
        name = column.built_in
        if name not in BUILT_IN_NUMBERS:
            raise _not_numbers(table, column)
        parts = [batch.built_in_numbers(name) for batch in batches(table, NUMBER_BATCH_ROWS)]
    elif number_type(table, field) is not None:
        masked = (batch.numbers(field) for batch in batches(table, NUMBER_BATCH_ROWS))
        parts = [np.where(part.mask, np.nan, part.data) if part.mask.any() else part.data for part in masked]
    else:
        parts, cell_type = [], CellType()
        for batch in batches(table, VALUE_BATCH_ROWS):
            values = batch.values([field])[field]
            cell_type.observe(values)
            if cell_type.kind not in NUMBER_KINDS:
                raise _not_numbers(table, column)
            parts.append(np.array([np.nan if n is None else n for n in map(cell_type.convert, values)]))
    return np.concatenate(parts) if parts else np.empty(0)


def _not_numbers(table: Table, column: TableColumn) -> InputError:
    return InputError(
        f"{table.title} has values in {column.name!r} that are not numbers of 64 bits. "
        "`table()` gives columns of any type."
    )
