"""The values of a row's fields: giving CSV's text a type, and making any value fit for a pack."""

from __future__ import annotations

import enum
import functools
import math
import numbers
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.format.columns import ArrayRef

from .cells import to_number
from .columns import SPAN_COLUMNS
from .row import ListOptions, ParsedList

MAX_NESTING = 64

_TEXT_COLUMN = re.compile(
    r"(.*_)?(text|caption|name|title|prompt|description|path|dir|id)|file|filename|video|image"
)
_GROUPED_DIGITS = re.compile(r"[+-]?[0-9]{1,3}([.,'\s][0-9]{3})+([.,][0-9]+)?")  # "1,200.5" or "1 200,5"
_DOTTED = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_LARGEST_EXACT_FLOAT = 1 << 53


class _Kind(enum.Enum):
    """What one cell holds."""

    EMPTY = enum.auto()
    INT = enum.auto()
    LONG = enum.auto()  # a whole number that a float would round
    FLOAT = enum.auto()
    DOTTED = enum.auto()  # "1.200", which is 1200 to whoever writes decimal commas
    COMMA = enum.auto()  # "3,10", which may be one number or two
    GROUPED = enum.auto()  # "1,200.5"
    CODE = enum.auto()  # text by its column's name or its leading zero, such as "007"
    TEXT = enum.auto()
    LIST = enum.auto()
    OTHER = enum.auto()


_NUMBERS = (_Kind.INT, _Kind.LONG, _Kind.FLOAT, _Kind.DOTTED, _Kind.COMMA)


class _Column:
    """How many cells of each kind a column has, and the first of each."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_text_by_name = _TEXT_COLUMN.fullmatch(name) is not None
        self.counts: Counter[_Kind] = Counter()
        self.examples: dict[_Kind, str] = {}

    def add(self, kind: _Kind, cell: Any, where: str) -> None:
        self.counts[kind] += 1
        if kind not in self.examples:
            self.examples[kind] = f"{cell!r:.40} ({where})"

    def holds_only(self, *kinds: _Kind) -> bool:
        """Apart from empty cells."""
        return all(kind in kinds or kind is _Kind.EMPTY for kind in self.counts)


class FieldTypes:
    """The narrowest type that holds every cell of a column: "1" and "2.5" are floats, "1" and "a" text.

    JSON and Parquet have types already. There, only a null changes: to NaN, "" or [], so that it batches.
    """

    def __init__(self, parsed: ParsedList, options: ListOptions) -> None:
        self._cells_are_text = parsed.fields_are_text
        self._decimal_comma = parsed.decimal_comma or options.decimal_comma
        self._decimal_comma_is_guessed = not options.decimal_comma
        self._columns: dict[str, _Column] = {}

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def observe(self, fields: dict[str, Any], where: str) -> None:
        for name, cell in fields.items():
            if name not in self._columns:
                self._columns[name] = _Column(name)
            column = self._columns[name]
            kind = _kind_of_text(cell, column) if self._cells_are_text else _kind_of_value(cell)
            column.add(kind, cell, where)

    def convert(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Call it once every row has been observed."""
        return {name: self._convert(cell, self._types[name]) for name, cell in fields.items()}

    @functools.cached_property
    def _types(self) -> dict[str, type | None]:
        return {name: self._type_of(column) for name, column in self._columns.items()}

    def _type_of(self, column: _Column) -> type | None:
        """None where the cells stay as they are."""
        has_empty_cell = _Kind.EMPTY in column.counts
        if self._cells_are_text:
            if not column.holds_only(*_NUMBERS):
                return None
            if (_Kind.COMMA in column.counts and not self._decimal_comma) or self._is_ambiguous(column):
                return None
            if _Kind.LONG in column.counts or (column.holds_only(_Kind.INT) and not has_empty_cell):
                return numbers.Number
            return float
        if not has_empty_cell or column.holds_only():
            return None
        if column.holds_only(_Kind.INT, _Kind.FLOAT):
            return float
        if column.holds_only(_Kind.TEXT, _Kind.GROUPED):
            return str
        return list if column.holds_only(_Kind.LIST) else None

    def _is_ambiguous(self, column: _Column) -> bool:
        has_commas = self._decimal_comma and any(
            _Kind.COMMA in other.counts for other in self._columns.values()
        )
        return _Kind.DOTTED in column.counts and (has_commas or not self._decimal_comma_is_guessed)

    @staticmethod
    def _convert(cell: Any, column_type: type | None) -> Any:
        if column_type is None:
            return cell
        if column_type is numbers.Number:  # each cell as exactly as it is written
            return _number_in(cell) if cell else None
        if cell is None or cell == "":
            return math.nan if column_type is float else column_type()
        if isinstance(cell, str) and column_type is not str:
            return column_type(_number_in(cell))
        return column_type(cell)

    def notes(self) -> Iterator[str]:
        """Of each column whose type may not be what its author meant."""
        for name, column in self._columns.items():
            counts, column_type = column.counts, self._types[name]
            if counts[_Kind.COMMA]:
                cells = f"{counts[_Kind.COMMA]:,} cells of {name!r}, such as {column.examples[_Kind.COMMA]},"
                if not self._decimal_comma:
                    yield f"{cells} stay text, as does their column; --decimal-comma reads them as numbers."
                elif column_type is float and self._decimal_comma_is_guessed:
                    yield f"{cells} are read as numbers with a decimal comma."
            if self._is_ambiguous(column) and not column.is_text_by_name:
                yield (
                    f"The column {name!r} holds text, since beside decimal commas "
                    f"{column.examples[_Kind.DOTTED]} may have thousands. Write it without the point."
                )
            num_numbers = sum(counts[kind] for kind in _NUMBERS)
            texts = counts[_Kind.GROUPED] + counts[_Kind.TEXT]
            looks_numeric = num_numbers + counts[_Kind.GROUPED] >= counts[_Kind.TEXT]
            if texts and looks_numeric and not column.is_text_by_name:
                example = column.examples.get(_Kind.GROUPED) or column.examples[_Kind.TEXT]
                yield (
                    f"The column {name!r} holds text, since {texts:,} cells are not plain numbers, such as "
                    f"{example}. For numbers, write them as 1200.5 and below 2^63, or leave them empty."
                )


def _kind_of_text(cell: Any, column: _Column) -> _Kind:
    # Captions and ids stay text even where they look like numbers, and so does "007".
    if column.is_text_by_name or not isinstance(cell, str) or re.match(r"0[0-9]", cell):
        return _Kind.CODE
    if not cell:
        return _Kind.EMPTY
    number = _number_in(cell)
    if number is None:
        return _Kind.GROUPED if _GROUPED_DIGITS.fullmatch(cell) else _Kind.TEXT
    if "," in cell and column.name not in SPAN_COLUMNS:  # a time is one number
        return _Kind.COMMA
    if isinstance(number, int):
        return _Kind.INT if abs(number) <= _LARGEST_EXACT_FLOAT else _Kind.LONG
    return _Kind.DOTTED if _DOTTED.fullmatch(cell) and column.name not in SPAN_COLUMNS else _Kind.FLOAT


def _number_in(cell: str) -> int | float | None:
    return float(cell) if _NOT_FINITE.fullmatch(cell) else to_number(cell)


def _kind_of_value(cell: Any) -> _Kind:
    if cell is None:
        return _Kind.EMPTY
    if isinstance(cell, str):
        return _Kind.GROUPED if _GROUPED_DIGITS.fullmatch(cell) and to_number(cell) is None else _Kind.TEXT
    if isinstance(cell, float):
        return _Kind.FLOAT
    # Neither a bool, nor an id that would be rounded in a column with NaN.
    if type(cell) is int and abs(cell) <= _LARGEST_EXACT_FLOAT:
        return _Kind.INT
    return _Kind.LIST if isinstance(cell, list) else _Kind.OTHER


def storable(value: Any, where: str, depth: int = 0) -> Any:
    """The value in types that msgpack has. Dates, decimals, and ids too long for an integer become text."""
    if depth > MAX_NESTING:
        raise InputError(f"{where} is nested deeper than the limit of {MAX_NESTING}.")
    if isinstance(value, dict):
        return {str(key): storable(inner, where, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [storable(inner, where, depth + 1) for inner in value]
    if isinstance(value, str | bytes | float | ArrayRef | None):
        return value
    if isinstance(value, int) and abs(value) < 1 << 63:
        return value
    return str(value)
