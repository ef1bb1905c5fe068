"""JSON Lines: an object on each line."""

from __future__ import annotations

from collections.abc import Iterator

from lmdbvid.lists.row import ListOptions, ParsedList
from lmdbvid.lists.text import TextFile

from . import json_document, table
from .table import Record


def recognises(text: TextFile) -> bool:
    """Whether the first line is a whole object, and another follows. One line alone is a JSON document."""
    if not json_document.recognises(text):
        return False
    lines = (line for line in text.lines() if line.strip())
    try:
        first = next(lines, "")
        if not first.lstrip().startswith("{") or next(lines, None) is None:
            return False
        json_document.parse(first)
    except ValueError:  # a line that is very long, or not whole
        return False
    return True


def read(text: TextFile, options: ListOptions) -> ParsedList:
    return table.read(lambda: _records(text), "JSON Lines", options)


def _records(text: TextFile) -> Iterator[Record]:
    for line_number, line in enumerate(text.lines(), 1):
        if line.strip():
            where = f"line {line_number}"
            yield Record(where, json_document.parse(line, where))
