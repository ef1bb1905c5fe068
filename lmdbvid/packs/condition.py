"""A condition in SQL, and the columns that it needs. DuckDB parses it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import duckdb

from .names import ColumnNames, TableColumn

TABLE_NAME = "rows"  # in a subquery
_ONE_NAME = [(0, duckdb.token_type.identifier)]
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")


class UnfitError(Exception):
    """It is no condition, though it may be valid SQL."""


class Condition(NamedTuple):
    sql: str
    columns: list[TableColumn]
    presence_only: set[TableColumn]  # those of them that it only tests for NULL
    unwritten: list[str]  # names that no row has yet

    @classmethod
    def parse(cls, connection: duckdb.DuckDBPyConnection, sql: str, names: ColumnNames) -> Condition:
        sql.encode()  # for what is not Unicode, older versions of DuckDB raise an error that says nothing
        tree = _syntax_tree(connection, sql)
        return cls(sql, *_columns_in(tree, names), _unwritten_fields(tree, names))


def sql_name(name: str) -> str:
    """In quotes, unless SQL reads it as a name without them."""
    is_plain = re.fullmatch("[A-Za-z_][A-Za-z_0-9]*", name) and duckdb.tokenize(name) == _ONE_NAME
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _syntax_tree(connection: duckdb.DuckDBPyConnection, where: str) -> Any:
    """Text that parses both bare and in brackets is a single expression."""
    for statement in (f"SELECT {where}\n", f"SELECT ({where}\n)"):
        ((text,),) = connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [statement]).fetchall()
        tree = json.loads(text)
        if tree["error"] or len(tree["statements"]) != 1:
            cause = tree.get("error_message", "it has several statements")
            raise UnfitError(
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
