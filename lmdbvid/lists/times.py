"""The times in a list's records. They become spans, or the list is refused."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lmdbvid.errors import InputError

from .cells import is_empty, to_time
from .columns import SPAN_COLUMNS, SPANS, normal, with_normal_names
from .row import Span

Fields = dict[str, Any]

# These hold [start, end] in seconds, or a list of such pairs.
_PAIR_COLUMNS = ("timestamp", "timestamps", "segment", "segments", "span", "spans")
_LIKE_A_CAPTION = re.compile(r"(.*_)?(caption|sentence|text|description|label|narration|prompt)s?")
# Columns with names like the following give no span. They only keep a row from getting its whole file.
_WORD = (
    "(?:timestamp|time|t|second|sec|s|ms|msec|millis|us|pts|frame|idx|index|offset|"
    "clip|segment|seg|event|action|video|moment|span|shot|scene|gt)s?"
)
_LIKE_A_START = re.compile(rf"(?:{_WORD}){{0,3}}(?:start|begin|onset|from)s?(?:{_WORD}){{0,3}}|t0|st")
_LIKE_PAIRS = re.compile(
    r"(.*_)?(timestamp|time|t|segment|window|span|interval|moment|frame_range|time_range)s?(_(ms|frames?))?"
)
_MAX_DEPTH = 4  # at which times are looked for
_MAX_LITERAL_CHARACTERS = 1 << 20
_WAYS_OUT = (
    "Pass --ignore-spans if each row is its whole file. Or give the rows from Python, with their times in "
    'seconds: annotations=[{"path": "a.mp4", "start": 1.5, "end": 4.0, "text": "..."}, ...]'
)


class Times:
    """Of one list. Where a record alone cannot tell what a column means, all of them are read."""

    def __init__(self, records: Callable[[], Iterator[Fields]]) -> None:
        self._records = records
        self._lists_beside = functools.cache(self._find_lists_beside)

    def divided(self, record: Fields, where: str) -> list[Fields]:
        """A record for each of its spans, with that span's own values. One without several stays as it is."""
        several = _several_spans(record)
        if not several:
            has_none = any(_is_empty_list(cell) and name in self._holders for name, cell in record.items())
            return [] if has_none and not _has_own_times(record) else [record]
        if len(several) > 1:
            raise InputError(f"{where} has spans in each of {list(several)}. {_WAYS_OUT}")
        ((holder, spans),) = several.items()
        if _is_pair(_parsed(record[holder])) and holder in _PAIR_COLUMNS:
            return [record | spans[0] if holder in self._holders else record]
        lists = {name: _parsed(record[name]) for name in self._lists_beside(holder) if name in record}
        shared = {name: cell for name, cell in record.items() if name != holder}
        if _is_parallel(holder, spans):
            for name, cell in shared.items():
                if name not in lists and _LIKE_A_CAPTION.fullmatch(name) and isinstance(_parsed(cell), list):
                    raise InputError(
                        f"{where}: some records have unequally many of {holder!r} and {name!r}. {_WAYS_OUT}"
                    )
        return [
            shared | {name: values[number] for name, values in lists.items()} | span
            for number, span in enumerate(spans)
        ]

    @functools.cached_property
    def _holders(self) -> set[str]:
        """The columns with spans. Two numbers are no span where other records have a time for each frame."""
        holders, others = set[str](), set[str]()
        for record in self._records():
            holders.update(_several_spans(record))
            for name in record.keys() & _PAIR_COLUMNS:
                value = _parsed(record[name])
                if isinstance(value, list) and len(value) not in (0, 2) and all(map(_is_time, value)):
                    others.add(name)
        return holders - others

    def _find_lists_beside(self, holder: str) -> list[str]:
        """The columns that have a value for each span, in every record."""
        fits: dict[str, bool] = {}
        for record in self._records():
            spans = _several_spans(record).get(holder)
            if not spans or not _is_parallel(holder, spans):
                continue
            for name, cell in record.items():
                value = _parsed(cell)
                fits[name] = fits.get(name, True) and isinstance(value, list) and len(value) == len(spans)
        return [name for name, does_fit in fits.items() if does_fit and name != holder]

    @functools.cached_property
    def _columns(self) -> set[str]:
        columns: set[str] = set()
        for record in self._records():
            columns.update(record)
            for spans in _several_spans(record).values():
                columns.update(*spans)
        return columns

    def spans(self, record: Fields, where: str, clip_seconds: float, *, may_refuse: bool) -> list[Span]:
        """The same span in each way that the record gives it, the best first."""
        spans = []
        for start_column, end_columns, unit in SPANS:
            end_column = next((column for column in end_columns if column in record), end_columns[0])
            if not may_refuse and isinstance(_parsed(record.get(start_column)), list):
                continue
            start = to_time(record.get(start_column), start_column, where)
            end = to_time(record.get(end_column), end_column, where)
            if start is not None and end_column not in record:
                if clip_seconds:
                    end = start + clip_seconds
                elif self._columns.isdisjoint(end_columns):  # beside those, it is like an empty cell
                    continue
            if start is not None or end is not None:
                spans.append(Span(start or 0, end, unit))
        if may_refuse and not spans and (column := self._unused_times(record)):
            raise InputError(
                f"{where} has times in {column!r}, but no start and end that can be used. {_WAYS_OUT}"
            )
        return spans

    def _unused_times(self, record: Fields) -> str | None:
        """The column, in a record that gives no span."""
        for name in _PAIR_COLUMNS:
            if not is_empty(record.get(name)) and name in self._holders:
                return name
        return _column_with_times(record, _MAX_DEPTH)


def _is_parallel(holder: str, spans: list[Fields]) -> bool:
    """Whether the spans' other values are in lists beside them. In a list of records, each has its own."""
    return holder in spans[0]


def _has_own_times(record: Fields) -> bool:
    return any(_is_time(record[name]) for name in record.keys() & SPAN_COLUMNS)


def _several_spans(record: Fields, depth: int = _MAX_DEPTH) -> dict[str, list[Fields]]:
    """By the column that holds them, the fields of each span."""
    found = {}
    for name, cell in record.items():
        if isinstance(cell, list) or (isinstance(cell, str) and cell.startswith(("[", "("))):
            spans = _spans_in(name, cell, record, depth)
            if spans:
                found[name] = spans
    return {} if found and _has_own_times(record) else found


def _spans_in(name: str, cell: Any, record: Fields, depth: int) -> list[Fields]:
    for start_column, end_columns, _ in SPANS:
        if name == start_column and (end_column := next((one for one in end_columns if one in record), None)):
            starts, ends = _parsed(cell), _parsed(record[end_column])
            if isinstance(starts, list) and isinstance(ends, list) and len(starts) == len(ends):
                return [{name: start, end_column: end} for start, end in zip(starts, ends, strict=True)]
    value = _parsed(cell) if name in _PAIR_COLUMNS or _spells_records(cell) else cell
    if not isinstance(value, list):
        return []
    pairs = [value] if _is_pair(value) else value
    if name in _PAIR_COLUMNS and all(map(_is_pair, pairs)):
        return [
            {name: pair, "start": to_time(pair[0], name, ""), "end": to_time(pair[1], name, "")}
            for pair in pairs
        ]
    return _spans_of_entries(value, depth) if depth else []


def _spans_of_entries(entries: list[Any], depth: int) -> list[Fields]:
    """Empty unless each is a record with one span."""
    spans = []
    for entry in entries:
        if not isinstance(entry, Mapping):
            return []
        inner = with_normal_names(entry)
        nested = list(_several_spans(inner, depth - 1).values())
        if not (_has_own_times(inner) or (len(nested) == 1 and len(nested[0]) == 1)):
            return []
        spans.append(inner | nested[0][0] if nested else inner)
    return spans


def _column_with_times(value: Any, depth: int) -> str | None:
    """The name of the first that seems to say where something starts, at any depth."""
    if isinstance(value, list) and depth:
        found = (_column_with_times(entry, depth - 1) for entry in value if isinstance(entry, Mapping))
        return next(filter(None, found), None)
    if not isinstance(value, Mapping):
        return None
    for name, cell in value.items():
        if _looks_like_times(name, cell) or (name == "offset" and "duration" in value and _is_time(cell)):
            return str(name)
        is_nested = isinstance(cell, list | dict) or _spells_records(cell)
        if is_nested and depth and (inner := _column_with_times(_parsed(cell), depth - 1)):
            return f"{name}.{inner}"
    return None


def _looks_like_times(name: Any, cell: Any) -> bool:
    may_be_start, may_be_pairs = _meanings_of(name)
    if not may_be_start and not may_be_pairs:
        return False
    value = _parsed(cell)
    first = value[0] if isinstance(value, list) and value else value
    if may_be_start and _is_time(first):
        return True
    if not may_be_pairs:
        return False
    if _has_two(first) and any(map(_is_time, first)):  # the other may be broken
        return True
    return name not in _PAIR_COLUMNS and _is_pair(value)


@functools.lru_cache(4096)
def _meanings_of(name: Any) -> tuple[bool, bool]:
    """Whether a column of this name may hold starts, and whether it may hold pairs of times."""
    letters = re.sub(r"[^a-z0-9]", "", normal(name))[:60]
    return bool(_LIKE_A_START.fullmatch(letters)), bool(_LIKE_PAIRS.fullmatch(normal(name)))


def _parsed(cell: Any) -> Any:
    """The list that a cell of text spells, as pandas writes one. Any other cell stays as it is."""
    if isinstance(cell, str) and cell.startswith(("[", "(")) and len(cell) <= _MAX_LITERAL_CHARACTERS:
        try:
            value = ast.literal_eval(cell)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return cell
        return list(value) if isinstance(value, list | tuple) else cell
    return cell


def _spells_records(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith("[{")


def _is_empty_list(cell: Any) -> bool:
    return isinstance(cell, list | str) and cell in ([], "[]")


def _is_time(cell: Any) -> bool:
    if not isinstance(cell, str | int | float) or isinstance(cell, bool) or is_empty(cell):
        return False
    try:
        to_time(cell, "", "")
    except InputError:
        return False
    return True


def _has_two(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _is_pair(value: Any) -> bool:
    return _has_two(value) and all(map(_is_time, value))
