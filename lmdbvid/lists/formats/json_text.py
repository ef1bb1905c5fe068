"""JSON Lines, or one JSON value: a list of records or of paths, or an object whose keys are paths."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.lists.columns import has_path_column
from lmdbvid.lists.datasets import WRAPPERS, videos_with_captions
from lmdbvid.lists.fields import MAX_NESTING
from lmdbvid.lists.row import ListOptions, ParsedList
from lmdbvid.lists.text import TextFile

from . import table
from .table import Record

MAX_JSON_BYTES = 2 << 30  # one document is held in memory; JSON Lines has no limit

_BEGINNING = re.compile(r'[\ufeff \t\n]*[{\[]\s*[{\["\]}]')  # a path such as "[HD] a.mp4" does not fit


def recognises(text: TextFile) -> bool:
    with text.open() as file:
        return _BEGINNING.match(file.read(4096)) is not None


def has_lines(text: TextFile) -> bool:
    """Whether the first line is a whole object, and another follows. One line alone is a JSON document."""
    lines = (line for line in text.lines() if line.strip())
    try:
        first = next(lines, "")
        if not first.lstrip().startswith("{") or next(lines, None) is None:
            return False
        parse(first)
    except ValueError:  # a line that is very long, or not whole
        return False
    return True


def read_lines(text: TextFile, options: ListOptions) -> ParsedList:
    return table.read(lambda: _records_in_lines(text), "JSON Lines", options)


def _records_in_lines(text: TextFile) -> Iterator[Record]:
    for line_number, line in enumerate(text.lines(), 1):
        if line.strip():
            where = f"line {line_number}"
            yield Record(where, parse(line, where))


def load(text: TextFile) -> Any:
    if paths.size_and_version(text.path)[0] > MAX_JSON_BYTES:
        raise InputError(f"it is over the limit of {MAX_JSON_BYTES:,} bytes for JSON. Save it as JSON Lines.")
    with text.open() as file:
        return parse(file.read().lstrip("\ufeff"))


def parse(source: str, where: str = "it") -> Any:
    try:
        return json.loads(source)
    except RecursionError:
        raise InputError(f"{where} is nested deeper than the limit of {MAX_NESTING}.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def read_document(document: list[Any] | dict[str, Any], options: ListOptions) -> ParsedList:
    if isinstance(document, list):
        return table.read(lambda: _records_in_order(document), "JSON", options)
    plain = [name for name, value in document.items() if not _holds_records(value)]
    if has_path_column(plain, options):  # a single record
        return table.read(lambda: _records_in_order([document]), "JSON", options)
    if videos := videos_with_captions(document):
        return table.read(lambda: _records_in_order(videos), "JSON", options)
    for wrapper in WRAPPERS:
        if isinstance(by_name := document.get(wrapper), dict):
            return table.read(functools.partial(_records_by_path, by_name), "JSON, by name", options)
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == 1 and _holds_records(lists[0]):
        return table.read(lambda: _records_in_order(lists[0]), "JSON", options)  # such as {"data": [...]}
    return table.read(lambda: _records_by_path(document), "JSON, by name", options)


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(entry, dict) for entry in value)


def _records_in_order(entries: list[Any]) -> Iterator[Record]:
    for entry_number, entry in enumerate(entries, 1):
        yield Record(f"entry {entry_number}", {"path": entry} if isinstance(entry, str) else entry)


def _records_by_path(document: dict[str, Any]) -> Iterator[Record]:
    """A path's value is a record, a label or class numbers; or a list of records or captions, a row each."""
    for path, value in document.items():
        where = f"entry {path!r:.60}"
        has_several_rows = isinstance(value, list) and not all(isinstance(entry, int) for entry in value)
        for entry in value if has_several_rows else [value]:
            if isinstance(entry, dict):
                yield Record(where, {"path": path, **entry})
            elif has_several_rows and isinstance(entry, str):
                yield Record(where, {"path": path, "text": entry})
            elif has_several_rows and isinstance(entry, list) and len(entry) == 2:
                yield Record(where, {"path": path, "times": entry})  # in some unit, or two labels
            else:
                yield Record(where, {"path": path, "label": entry})
