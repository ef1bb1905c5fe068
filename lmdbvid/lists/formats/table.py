"""Turning records with named columns into rows: what CSV, JSON and Parquet share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.format.columns import ArrayRef
from lmdbvid.lists.cells import is_empty
from lmdbvid.lists.columns import LABEL_COLUMNS, MEDIA_COLUMNS, normal, path_columns, with_normal_names
from lmdbvid.lists.datasets import OWN_TABLE, as_meant, datasets_of
from lmdbvid.lists.labels import label_cell, labels_in
from lmdbvid.lists.media import as_list, names_in
from lmdbvid.lists.row import ListedRow, ListOptions, ParsedList
from lmdbvid.lists.times import Times
from lmdbvid.media.suffixes import FRAME_SUFFIXES

from . import update_rows

_TWO_SPANS = "take their span from first_frame and num_frames; leave those out to cut by start and end"


class Record(NamedTuple):
    where: str  # such as "line 7"
    cells: Any  # {column: value}, unless the list is wrong


Records = Callable[[], Iterator[Record]]  # each call reads them from the first


def read(records: Records, syntax: str, options: ListOptions) -> ParsedList:
    """A table without a header, whose first record tells what it is. `syntax` is "JSON" or the like."""
    first = next(records(), None)
    columns = list(first.cells) if first and isinstance(first.cells, dict) else []
    parsed = described(columns, syntax)
    parsed.rows = to_rows(records, parsed, options)
    return parsed


def described(columns: Iterable[Hashable], syntax: str) -> ParsedList:
    """Without rows yet. Its kind is such as "Kinetics (CSV)", or "a table (CSV)"."""
    datasets = datasets_of(frozenset(map(normal, columns)))
    name = next((dataset.name for dataset in datasets if dataset.name), "a table")
    return ParsedList(f"{name} ({syntax})", [], is_own_table=OWN_TABLE in datasets)


def to_rows(records: Records, parsed: ParsedList, options: ListOptions) -> Iterator[ListedRow]:
    """What has to be guessed on the way is counted in `parsed`."""
    if options.update:
        yield from update_rows.to_rows(records(), parsed, options)
        return
    any_row_has_path = functools.cache(lambda: any(_has_path(cells, options) for _, cells in records()))
    times = Times(lambda: (fields for _, fields in _fields_of(records())))
    for where, fields in _fields_of(records()):
        columns = path_columns([name for name in fields if not isinstance(fields[name], ArrayRef)], options)
        if options.path_column and not columns:
            raise InputError(
                f"{where} has no column with a path among {list(fields)[:12]}. Check --path-column."
            )
        if columns == ["id"] and any_row_has_path():
            columns = []  # its id only numbers the row
        filled = _filled(fields, columns)
        if not filled and not _may_lack_media(columns, parsed, options):
            # Such as a line of totals, whose cells must not become classes or set a column's type.
            yield ListedRow(where, [""], [], {}, column=columns[0])
            continue
        for row in _rows_of(fields, filled[0] if filled else None, where):
            for part in _with_spans(row, times, parsed, options):
                part.labels.extend(_take_labels(part.fields, where, parsed, options))
                yield part


def _fields_of(records: Iterator[Record]) -> Iterator[tuple[str, dict[str, Any]]]:
    for where, cells in records:
        if not isinstance(cells, Mapping):
            raise InputError(f"{where} is {cells!r:.40}, and should be an object with a path.")
        yield where, with_normal_names(cells)


def _with_spans(
    row: ListedRow, times: Times, parsed: ParsedList, options: ListOptions
) -> Iterator[ListedRow]:
    """A row for each of its spans, as its dataset means it. A still has none, whatever its columns say."""
    has_times = not options.ignore_spans and not (row.names and row.names[0].lower().endswith(FRAME_SUFFIXES))
    parts = times.divided(row.fields, row.where) if has_times and not parsed.is_own_table else [row.fields]
    if not parts:
        parsed.counts["have an empty list of spans, and were left out; --ignore-spans takes whole files"] += 1
    for fields in parts:
        datasets = datasets_of(frozenset(fields))
        clip_seconds = max((dataset.clip_seconds or 0 for dataset in datasets), default=0)
        is_exported = OWN_TABLE in datasets  # which says its span in columns of its own
        spans = times.spans(
            fields, row.where, clip_seconds, may_refuse=has_times and bool(row.names) and not is_exported
        )
        by_frames = next((span for span in spans[1:] if span.unit == "frames"), None)
        part = row._replace(labels=[], fields=fields, span=spans[0] if spans else None, frame_span=by_frames)
        for dataset in datasets:
            part = as_meant(part, dataset)
        if spans and part.span != spans[0] and is_exported:
            parsed.counts[_TWO_SPANS] += 1
        yield part


def _may_lack_media(columns: list[str], parsed: ParsedList, options: ListOptions) -> bool:
    """Whether a record whose path columns are empty may be meant, as a conversation without a picture is."""
    if options.media_columns or parsed.is_own_table:
        return True
    return set(columns) <= set(MEDIA_COLUMNS) and not (parsed.fields_are_text and len(columns) == 1)


def _has_path(cells: Any, options: ListOptions) -> bool:
    """Whether a record names its file by more than an id."""
    if not isinstance(cells, Mapping):
        return False
    fields = with_normal_names(cells)
    return any(column != "id" for column in _filled(fields, path_columns(fields, options)))


def _filled(fields: dict[str, Any], columns: list[str]) -> list[str]:
    """Those of the columns that are not empty. Beside an "image", a row may have `"video": []`."""
    return [column for column in columns if not is_empty(fields[column]) and fields[column] not in ([], "[]")]


def _rows_of(fields: dict[str, Any], column: str | None, where: str) -> list[ListedRow]:
    """One, but Hugging Face's "file_names" gives a row for each file."""
    if column is None:
        return [ListedRow(where, [], [], fields)]
    try:
        names = names_in(fields[column])
    except ValueError:
        raise InputError(
            f"{where}: the path is {fields[column]!r:.40}, not text. Name its column with --path-column."
        ) from None
    paths = as_list(names)
    if not column.endswith("file_names"):
        return [ListedRow(where, paths[:1], [], fields, column=column, has_list=isinstance(names, list))]
    return [ListedRow(where, [path], [], dict(fields), column=column) for path in paths or [""]]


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
