"""Columns of numbers, as numpy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import InputError

from .batch import BUILT_IN_NUMBERS, NUMBER_BATCH_ROWS, VALUE_BATCH_ROWS, Source
from .cell_types import NUMBER_KINDS, CellType
from .names import TableColumn


def read_numbers(source: Source, column: TableColumn) -> NDArray[Any]:
    """Floats with NaN, if a value is missing."""
    field = column.field
    if field is None:
        name = column.name.lower()
        if name not in BUILT_IN_NUMBERS:
            raise _not_numbers(source, column)
        parts = [batch.built_in_numbers(name) for batch in source.batches(NUMBER_BATCH_ROWS)]
    elif source.number_type(field) is not None:
        masked = (batch.numbers(field) for batch in source.batches(NUMBER_BATCH_ROWS))
        parts = [np.where(part.mask, np.nan, part.data) if part.mask.any() else part.data for part in masked]
    else:
        parts, cell_type = [], CellType()
        for batch in source.batches(VALUE_BATCH_ROWS):
            values = batch.values([field])[field]
            cell_type.observe(values)
            if cell_type.kind not in NUMBER_KINDS:
                raise _not_numbers(source, column)
            parts.append(np.array([np.nan if n is None else n for n in map(cell_type.convert, values)]))
    return np.concatenate(parts) if parts else np.empty(0)


def _not_numbers(source: Source, column: TableColumn) -> InputError:
    return InputError(
        f"{source.title} has values in {column.name!r} that are not numbers of 64 bits. "
        "`table()` gives columns of any type."
    )
