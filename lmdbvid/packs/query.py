"""Some columns of some rows: what `table()` and `export` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.format.subset import Subset

from .arrow import ArrowRows
from .names import ColumnNames
from .table import Table


class Query:
    def __init__(self, table: Table, columns: Sequence[str] | None, where: str | None) -> None:
        names = ColumnNames(table)
        if columns is None:
            chosen = names.default
        else:
            chosen = [names.require(name) for name in dict.fromkeys(checks.names("columns", columns))]
        if not chosen:
            raise InputError(f"columns is empty. Name some, or leave it out for all. {names.describe()}")
        self._notes = names.notes(chosen)
        self._keep: Subset | None = None
        if where is not None:
            from .database import matching_rows  # only a condition needs DuckDB

            self._keep, notes = matching_rows(table, names, where)
            self._notes += notes
        self._rows = ArrowRows(table, chosen)
        self.schema = self._rows.schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        return self._rows.batches(self._keep)

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self.batches(), self.schema)

    def notes(self) -> list[str]:
        """Once the batches have been read."""
        return list(dict.fromkeys(self._notes + self._rows.notes()))
