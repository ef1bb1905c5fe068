"""Turning records with named columns into rows: what CSV, JSON and Parquet share."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.format.columns import ArrayRef
from lmdbvid.lists.cells import is_empty, quoted_list, to_time
from lmdbvid.lists.columns import LABEL_COLUMNS, PATH_COLUMNS, SPANS, normal, path_columns
from lmdbvid.lists.datasets import DATASETS, LMDBVidTable
from lmdbvid.lists.labels import label_cell, labels_in
from lmdbvid.lists.row import ListOptions, ParsedList, Row, Span

from . import update_rows

_LIKE_AN_END = re.compile(r"(.*_)?(end|stop|finish|last|dur|duration|length)(_.*)?")


class Record(NamedTuple):
    where: str  # such as "line 7"
    cells: Any  # {column: value}, unless the list is wrong


Records = Callable[[], Iterator[Record]]  # each call reads them from the first


def read(records: Records, syntax: str, options: ListOptions) -> ParsedList:
    """A table without a header, whose first record tells what it is. `syntax` is "JSON" or the like."""
    first = next(records(), None)
    columns = list(first.cells) if first and isinstance(first.cells, dict) else []
    parsed = ParsedList(describe(columns, syntax), [])
    parsed.rows = to_rows(records, parsed, options)
    return parsed


def describe(columns: Iterable[Hashable], syntax: str) -> str:
    """Such as "Kinetics (CSV)", or "a table (CSV)"."""
    names = set(map(normal, columns))
    for dataset in DATASETS:
        if dataset.recognises(names):
            return f"{dataset.name} ({syntax})"
    return f"a table ({syntax})"


def to_rows(records: Records, parsed: ParsedList, options: ListOptions) -> Iterator[Row]:
    """What has to be guessed on the way is counted in `parsed`."""
    if options.update:
        yield from update_rows.to_rows(records(), parsed, options)
        return
    any_row_has_path = functools.cache(lambda: any(_has_path(cells, options) for _, cells in records()))
    for where, cells in records():
        if not isinstance(cells, Mapping):
            raise InputError(f"{where} is {cells!r:.40}, and should be an object with a path.")
        fields = {normal(column): cell for column, cell in cells.items()}
        columns = path_columns([name for name in fields if not isinstance(fields[name], ArrayRef)], options)
        if not columns:
            raise InputError(
                f"{where} has no column with a path among {list(fields)[:12]}. Name it with --path-column."
            )
        is_text_only = columns == ["id"] and any_row_has_path()  # so its id only numbers the row
        filled = [] if is_text_only else _filled(fields, columns)
        if filled and isinstance(fields[filled[0]], list) and not _gives_row_per_file(filled[0]):
            parsed.counts["have a list as their path, and are left out"] += 1
            yield _row_left_out(fields[filled[0]], filled[0], where)
            continue
        paths = _paths(fields, filled, where, parsed)
        if not paths:  # such as a line of totals, whose cells must not become classes or set a column's type
            yield Row(where, [""], [], {})
        for path in paths:
            row = Row(where, [path], [], dict(fields), _span(fields, where, options))
            listed_span = row.span
            for dataset in DATASETS:
                row = dataset.adjust(row)
            if listed_span and row.span != listed_span and parsed.kind.startswith(LMDBVidTable.name):
                parsed.counts[LMDBVidTable.two_spans] += 1
            row.labels.extend(_take_labels(row.fields, where, parsed, options))
            yield row


def _has_path(cells: Any, options: ListOptions) -> bool:
    """Whether a record names its file by more than an id."""
    if not isinstance(cells, Mapping):
        return False
    fields = {normal(column): cell for column, cell in cells.items()}
    return any(column != "id" for column in _filled(fields, path_columns(fields, options)))


def _filled(fields: dict[str, Any], columns: list[str]) -> list[str]:
    """Those of the columns that are not empty. Beside an "image", a row may have `"video": []`."""
    return [column for column in columns if not is_empty(fields[column]) and fields[column] != []]


def _gives_row_per_file(column: str) -> bool:
    """Only Hugging Face's "file_names" does. A conversation about several files is true of none alone."""
    return column.endswith("file_names")


def _row_left_out(files: list[Any], column: str, where: str) -> Row:
    """A row whose path is a list, to be reported under the first of its files."""
    why = f"its {column!r} is a list of length {len(files):,}, and a row's path must be one name, as text"
    return Row(where, [f"{_unwrapped(files[0])!s:.200}"], [], {}, why_left_out=why)


def _paths(fields: dict[str, Any], filled: list[str], where: str, parsed: ParsedList) -> list[str]:
    """Those in the first of the filled columns."""
    if not filled:
        return []
    column, cell = filled[0], fields[filled[0]]
    if len(filled) > 1 and column not in PATH_COLUMNS:
        parsed.counts[
            f"name files in several columns, and point at {column!r}; --path-column names another"
        ] += 1
    cells = [cell]
    if _gives_row_per_file(column):
        cells = cell if isinstance(cell, list) else quoted_list(str(cell)) or [cell]
    if len(cells) > 1:
        parsed.counts[f"name several files in {column!r}, and give a row for each"] += 1
    paths = [_to_path(cell, where) for cell in cells if not is_empty(cell)]
    return [path for path in paths if path]


def _unwrapped(cell: Any) -> Any:
    for dataset in DATASETS:
        cell = dataset.unwrap_path(cell)
    return cell


def _to_path(cell: Any, where: str) -> str:
    cell = _unwrapped(cell)
    if re.fullmatch(r"[0-9]{1,15}\.0", str(cell)):  # an id from a column of floats
        return str(cell).removesuffix(".0")
    if not isinstance(cell, str | int):
        raise InputError(
            f"{where}: the path is {cell!r:.40}, and should be text. Name its column with --path-column."
        )
    return str(cell)


def _take_labels(
    fields: dict[str, Any], where: str, parsed: ParsedList, options: ListOptions
) -> list[int | str]:
    """The columns "label" and "labels" leave the fields, as a sample has its own of those names."""
    if options.label_column:
        column = normal(options.label_column)
    else:
        column = next((name for name in LABEL_COLUMNS if name in fields), "none")
    if column == "none":
        return []
    cell = label_cell(fields, column, where)
    if column in ("label", "labels"):
        del fields[column]
    return labels_in(cell, column, where, parsed, options)


def _span(fields: dict[str, Any], where: str, options: ListOptions) -> Span | None:
    for start_column, end_columns, unit in SPANS:
        end_column = next((column for column in end_columns if column in fields), end_columns[0])
        start = to_time(fields.get(start_column), start_column, where)
        end = to_time(fields.get(end_column), end_column, where)
        if start is None and end is None:
            continue
        if end_column not in fields and not options.ignore_spans:
            # Reading to the end of the file would be wrong where a "duration" or the like says otherwise.
            other = next(filter(_LIKE_AN_END.fullmatch, fields), None)
            if other:
                raise InputError(
                    f"{where} has {start_column!r} and {other!r}, but no {end_column!r}. Add that column, "
                    "or pass --ignore-spans if the row is the whole file."
                )
        return Span(start or 0, end, unit)
    return None
