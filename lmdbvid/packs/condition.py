"""Which rows meet a condition in SQL. DuckDB parses it, and evaluates it over the whole table at once."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from lmdbvid.errors import InputError
from lmdbvid.format.subset import Subset

from .arrow import ArrowRows
from .names import ColumnNames, TableColumn
from .table import Table

TABLE_NAME = "rows"  # in a subquery
_POSITION = "position in the pack"
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # or a condition could name Python's variables
    "memory_limit": "200MB",  # the rest goes to the temporary folder
    "threads": 1,  # so that ties in a window fall the same way each time
}
_LOCK = "SET enable_progress_bar = false; SET enable_external_access = false; SET lock_configuration = true"
_SHOWN_CHARACTERS = 300
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")


class Matches(NamedTuple):
    keep: Subset
    notes: list[str]


def matching_rows(table: Table, names: ColumnNames, where: str) -> Matches:
    if not isinstance(where, str) or not where.strip():
        raise InputError(f'where must be a condition in SQL, such as "seconds > 2", not {where!r}.')
    try:
        with (
            tempfile.TemporaryDirectory(prefix="lmdbvid-") as folder,
            duckdb.connect(config=_SETTINGS | {"temp_directory": folder}) as database,
        ):
            database.execute(_LOCK)
            tree = _parse(database, where)
            columns, presence_only = _columns_in(tree, names)
            unwritten = _unwritten_fields(tree, names)
            rows = ArrowRows(table, columns, presence_only=presence_only)
            _create_table(database, rows)
            # Before the rows are read, so that a mistake shows at once.
            query = _query(database, where, unwritten)
            for positions, batch in rows.batches():
                database.from_arrow(_with_positions(batch, positions)).insert_into(TABLE_NAME)
            found = pa.RecordBatchReader.from_stream(database.sql(query))
            matches = (batch.column(0).to_numpy() for batch in found)
            keep = Subset.of(table.pack.column_files, len(table.rows), matches)
    except (duckdb.Error, _UnfitError, UnicodeError, RecursionError) as error:
        shown = repr(where) if len(where) <= _SHOWN_CHARACTERS else f"{where[:_SHOWN_CHARACTERS]!r}..."
        raise InputError(f"The condition {shown} fails: {_cause(error)} {names.describe()}") from None
    notes = [f"No row has the field {name!r} yet, so it is NULL in all of them." for name in unwritten]
    return Matches(keep, names.notes(columns) + rows.notes() + notes)


class _UnfitError(Exception):
    """It is valid SQL, but no condition."""


def _cause(error: Exception) -> str:
    """Without the lines in which DuckDB quotes our own query."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply. The limit is a few hundred levels."
    return str(error).split("\n")[0].rstrip(".!") + "."


def _parse(database: duckdb.DuckDBPyConnection, where: str) -> Any:
    """The syntax tree. Text that parses both bare and in brackets is a single expression."""
    for statement in (f"SELECT {where}\n", f"SELECT ({where}\n)"):
        ((text,),) = database.execute("SELECT json_serialize_sql(?)", [statement]).fetchall()
        tree = json.loads(text)
        if tree["error"] or len(tree["statements"]) != 1:
            cause = tree.get("error_message", "it has several statements")
            raise _UnfitError(
                f"it must be one expression, as after WHERE ({cause}). "
                'A column whose name is a word of SQL, such as "end", needs double quotes'
            )
    return tree["statements"][0]


def _nodes(tree: Any, parent_type: str = "") -> Iterator[tuple[dict[str, Any], str]]:
    """Each node, with its parent's type."""
    if isinstance(tree, dict):
        yield tree, parent_type
        for child in tree.values():
            yield from _nodes(child, str(tree.get("type")))
    elif isinstance(tree, list):
        for child in tree:
            yield from _nodes(child, parent_type)


def _columns_in(tree: Any, names: ColumnNames) -> tuple[list[TableColumn], set[TableColumn]]:
    """The columns that a condition names, and those of them that it only tests for NULL."""
    needs_values: dict[TableColumn, bool] = {}
    for node, parent_type in _nodes(tree):
        named = [*node.get("column_names", [])[-1:], *node.get("using_columns", [])]
        is_whole_row = [name.lower() for name in named] == [TABLE_NAME]
        if (
            node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
            or node.get("ref_type") == "NATURAL"
            or is_whole_row
        ):
            named = [*named, *(column.name for column in names.default)]
            parent_type = ""
        for found in filter(None, map(names.find, named)):  # DuckDB knows the other names, or objects
            column = next((one for one in needs_values if one.name.lower() == found.name.lower()), found)
            needs_values[column] = needs_values.get(column, False) or parent_type not in _NULL_TESTS
    columns = list(needs_values) or [TableColumn("row_id")]
    needed = {column.field for column, is_needed in needs_values.items() if is_needed}
    return columns, {column for column in needs_values if column.field not in needed}


def _unwritten_fields(tree: Any, names: ColumnNames) -> list[str]:
    """Unknown names that are only tested with IS NULL, as by a job that has yet to write its first value."""
    tested, used_otherwise = {}, set()
    for node, parent_type in _nodes(tree):
        used_otherwise.add(node.get("alias", "").lower())
        for name in node.get("column_names", []):
            if parent_type == "OPERATOR_IS_NULL":
                tested[name.lower()] = name
            else:
                used_otherwise.add(name.lower())
    used_otherwise.add(TABLE_NAME)
    return [name for name in tested.values() if name.lower() not in used_otherwise and not names.find(name)]


def _with_positions(batch: pa.RecordBatch, positions: Any) -> pa.Table:
    return pa.Table.from_batches([batch]).append_column(_POSITION, pa.array(positions, pa.int64()))


def _create_table(database: duckdb.DuckDBPyConnection, rows: ArrowRows) -> None:
    empty = pa.RecordBatch.from_pylist([], schema=rows.schema)
    database.from_arrow(_with_positions(empty, [])).create(TABLE_NAME)


def _query(database: duckdb.DuckDBPyConnection, where: str, unwritten: list[str]) -> str:
    """The condition is a column, since WHERE takes no window functions."""
    nulls = "".join(', NULL AS "{}"'.format(name.replace('"', '""')) for name in unwritten)
    table = f"(SELECT *{nulls} FROM {TABLE_NAME}) AS {TABLE_NAME}"
    verdicts = f'SELECT "{_POSITION}", ({where}\n) AS verdict FROM {table}'
    types = [str(column_type) for column_type in database.sql(verdicts).types[1:]]
    if types != ["BOOLEAN"]:
        raise _UnfitError(f"it must be true or false for each row, and gives {', '.join(types)}")
    return f'SELECT "{_POSITION}" FROM ({verdicts}) WHERE verdict'
