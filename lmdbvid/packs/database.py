"""A table's rows in DuckDB, which evaluates all conditions. It reads only the columns that are named."""

from __future__ import annotations

import contextlib
import math
import shutil
import tempfile
import time
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from lmdbvid.errors import InputError
from lmdbvid.format.subset import Subset

from .arrow import ArrowRows
from .condition import TABLE_NAME, Condition, UnfitError, sql_name
from .names import ColumnNames, TableColumn
from .table import Table

ROW = '"row in the table"'  # the column with each row's number, under a name that no field has
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # or a condition could name Python's variables
    "memory_limit": "200MB",  # the rest goes to the temporary folder
    "threads": 1,  # so that ties in a window fall the same way each time
}
_LOCK = "SET enable_progress_bar = false; SET enable_external_access = false; SET lock_configuration = true"
_SHOWN_CHARACTERS = 300


class _Load:
    """Columns that are read together, into one of DuckDB's tables."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, name: str, rows: ArrowRows) -> None:
        self.name, self.rows = name, rows
        self.num_read = -1  # until the columns' types are known, and the table exists
        self.steps = self._steps(connection)

    def _steps(self, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
        yield from self.rows.find_types()
        names = [f"c{number}" for number in range(len(self.rows.schema))]
        connection.from_arrow(self.rows.schema.empty_table().rename_columns(names)).create(self.name)
        self.num_read = 0
        yield
        for batch in self.rows.batches():
            connection.from_arrow(pa.Table.from_batches([batch]).rename_columns(names)).insert_into(self.name)
            self.num_read += len(batch)
            yield


class Loaded(NamedTuple):
    """Where a column lies in the database."""

    load: _Load
    number: int


Columns = Mapping[str, Loaded]  # by their names in a query


class Database:
    """It keeps what it has read, so that a second question costs no reading. It is for one thread at a time.

    `open` columns, `read` them at once or in steps, and then use `relation` or `matching` in a query.
    """

    def __init__(self, table: Table, names: ColumnNames) -> None:
        self.table, self.names = table, names
        folder = tempfile.mkdtemp(prefix="lmdbvid-")
        self.connection = duckdb.connect(config=_SETTINGS | {"temp_directory": folder})
        self.close = weakref.finalize(self, _close, self.connection, folder)
        self.connection.execute(_LOCK)
        self._loaded: dict[tuple[str | None, str, bool], Loaded] = {}
        self._num_loads = 0

    def parse(self, where: str) -> Condition:
        with self.blaming(where):
            return Condition.parse(self.connection, where, self.names)

    def open(self, columns: Sequence[TableColumn], presence_only: Collection[TableColumn] = ()) -> Columns:
        keys = {
            one: (one.field, one.built_in if one.field is None else "", one in presence_only)
            for one in columns
        }
        new = {key: column for column, key in keys.items() if key not in self._loaded}
        if new:
            self._num_loads += 1
            rows = ArrowRows(self.table, list(new.values()), presence_only=presence_only)
            load = _Load(self.connection, f"columns{self._num_loads}", rows)
            self._loaded |= {key: Loaded(load, number) for number, key in enumerate(new)}
        return {column.name: self._loaded[key] for column, key in keys.items()}

    def read(self, columns: Collection[Loaded], *, rows: float = math.inf, seconds: float = math.inf) -> int:
        """Go on to this many rows, or for about so long. Returns `num_read` of the slowest."""
        loads, rows = list(dict.fromkeys(column.load for column in columns)), min(rows, len(self.table))
        deadline = time.monotonic() + seconds
        while (slowest := min(loads, key=lambda load: load.num_read)).num_read < rows:
            try:
                next(slowest.steps)
            except BaseException:  # it cannot go on, so the next `open` starts it again
                self._loaded = {key: one for key, one in self._loaded.items() if one.load is not slowest}
                raise
            if time.monotonic() > deadline:
                break
        return min(load.num_read for load in loads)

    def relation(self, columns: Columns) -> str:
        """SQL for ROW and these columns, in the rows that have been read."""
        loads = sorted(dict.fromkeys(one.load for one in columns.values()), key=lambda load: load.num_read)
        values = "".join(
            f", {one.load.name}.c{one.number} AS {sql_name(name)}" for name, one in columns.items()
        )
        tables = " POSITIONAL JOIN ".join(load.name for load in loads)
        is_uneven = loads[0].num_read < loads[-1].num_read
        only_read = f" WHERE {loads[0].name}.rowid IS NOT NULL" if is_uneven else ""
        return f"(SELECT {loads[0].name}.rowid AS {ROW}{values} FROM {tables}{only_read})"

    def matching(self, condition: Condition, columns: Columns) -> str:
        """SQL for each ROW that meets it. The verdict is a column, since WHERE takes no window functions."""
        nulls = "".join(f", NULL AS {sql_name(name)}" for name in condition.unwritten)
        verdicts = (
            f"WITH {TABLE_NAME} AS (SELECT *{nulls} FROM {self.relation(columns)}) "
            f"SELECT {ROW}, ({condition.sql}\n) AS verdict FROM {TABLE_NAME}"
        )
        types = [str(column_type) for column_type in self.connection.sql(verdicts).types[1:]]
        if types != ["BOOLEAN"]:
            raise UnfitError(f"it must be true or false for each row, and gives {', '.join(types)}")
        return f"SELECT {ROW} FROM ({verdicts}) WHERE verdict"

    @contextlib.contextmanager
    def blaming(self, where: str) -> Iterator[None]:
        """What fails within is this condition's fault."""
        try:
            yield
        except (duckdb.Error, UnfitError, UnicodeError, RecursionError) as error:
            shown = repr(where) if len(where) <= _SHOWN_CHARACTERS else f"{where[:_SHOWN_CHARACTERS]!r}..."
            raise InputError(
                f"The condition {shown} fails: {_cause(error)} {self.names.describe()}"
            ) from None


def _close(connection: duckdb.DuckDBPyConnection, folder: str) -> None:
    connection.close()
    shutil.rmtree(folder, ignore_errors=True)


def _cause(error: Exception) -> str:
    """Without the lines in which DuckDB quotes our own query."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply. The limit is a few hundred levels."
    return str(error).split("\n")[0].rstrip(".!") + "."


class Matches(NamedTuple):
    keep: Subset
    notes: list[str]


def matching_rows(table: Table, names: ColumnNames, where: str) -> Matches:
    if not isinstance(where, str) or not where.strip():
        raise InputError(f'where must be a condition in SQL, such as "seconds > 2", not {where!r}.')
    with contextlib.closing(Database(table, names)) as database, database.blaming(where):
        condition = database.parse(where)
        columns = database.open(condition.columns, condition.presence_only)
        database.read(columns.values(), rows=0)
        query = database.matching(condition, columns)  # before the rows are read, so a mistake shows at once
        database.read(columns.values())
        found = pa.RecordBatchReader.from_stream(database.connection.sql(query))
        positions = (table.subset.positions(np.sort(batch.column(0).to_numpy())) for batch in found)
        keep = Subset.of(table.pack.column_files, len(table.rows), positions)
    notes = names.notes(condition.columns) + next(iter(columns.values())).load.rows.notes()
    notes += [
        f"No row has the field {name!r} yet, so it is NULL in all of them." for name in condition.unwritten
    ]
    return Matches(keep, notes)
