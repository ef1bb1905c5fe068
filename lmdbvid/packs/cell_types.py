"""Finding the one type that holds all values of a field, and giving each value that type."""

from __future__ import annotations

import base64
import enum
import json
import math
from collections.abc import Iterable
from typing import Any

from lmdbvid.format.columns import ColumnArray
from lmdbvid.text import to_bytes

from .rows import ABSENT

_LARGEST_EXACT_FLOAT = 1 << 53


class ValueKind(enum.Enum):
    NULL = enum.auto()
    BOOL = enum.auto()
    INT = enum.auto()
    FLOAT = enum.auto()
    TEXT = enum.auto()
    BYTES = enum.auto()
    LIST = enum.auto()
    ANY = enum.auto()  # shown as text: an array as its description, and all else but text as JSON


NUMBER_KINDS = {ValueKind.NULL, ValueKind.BOOL, ValueKind.INT, ValueKind.FLOAT}
_KIND_OF_TYPE = {
    bool: ValueKind.BOOL,
    int: ValueKind.INT,
    float: ValueKind.FLOAT,
    str: ValueKind.TEXT,
    bytes: ValueKind.BYTES,
}


def is_null(value: Any) -> bool:
    """An empty cell in a column of numbers is stored as NaN, which DuckDB holds to be above every number."""
    return value is None or value is ABSENT or (type(value) is float and math.isnan(value))


def as_number(array: ColumnArray) -> Any:
    """The number in an array without axes. Any other array stays as it is, unread."""
    return array if array.shape or array.dtype.startswith("complex") else array.to_numpy().item()


class CellType:
    """Observe every value first, and then convert them."""

    def __init__(self) -> None:
        self._kinds: set[ValueKind] = set()
        self._largest_int = 0
        self.element: CellType | None = None  # of its lists
        self.kind = ValueKind.NULL

    def observe(self, values: Iterable[Any]) -> None:
        elements = []
        for value in values:
            if type(value) is ColumnArray:
                value = as_number(value)
            if type(value) is list:
                self._kinds.add(ValueKind.LIST)
                elements += value
            elif not is_null(value):
                self._kinds.add(_KIND_OF_TYPE.get(type(value), ValueKind.ANY))
                if type(value) is int:
                    self._largest_int = max(self._largest_int, value, ~value)
            elif type(value) is float:
                self._kinds.add(ValueKind.NULL)
        if ValueKind.LIST in self._kinds:
            self.element = self.element or CellType()
            self.element.observe(elements)
        self.kind = self._narrowest()

    def _narrowest(self) -> ValueKind:
        kinds = self._kinds - {ValueKind.NULL}
        if not kinds:
            return (
                ValueKind.FLOAT if self._kinds else ValueKind.NULL
            )  # NaN alone is still a column of numbers
        if kinds <= NUMBER_KINDS:
            if ValueKind.FLOAT in kinds:
                return ValueKind.FLOAT if self._largest_int <= _LARGEST_EXACT_FLOAT else ValueKind.ANY
            if ValueKind.INT in kinds:
                return ValueKind.INT if self._largest_int < 1 << 63 else ValueKind.ANY
        if len(kinds) > 1 or (self.element and self.element.kind is ValueKind.ANY):
            return ValueKind.ANY
        return next(iter(kinds))

    @property
    def is_mixed(self) -> bool:
        """Whether values of several types are all shown as text."""
        return self.kind is ValueKind.ANY and len(self._kinds - {ValueKind.NULL}) > 1

    def convert(self, value: Any) -> Any:
        if type(value) is ColumnArray:
            value = as_number(value)
        if is_null(value):
            return None
        if self.kind in (ValueKind.TEXT, ValueKind.ANY):
            return as_text(value)
        if self.kind is ValueKind.LIST and self.element:
            return [self.element.convert(element) for element in value]
        if self.kind is ValueKind.FLOAT:
            return float(value)
        return int(value) if self.kind is ValueKind.INT else value


def as_unicode(text: str) -> str:
    r"""Arrow's text is UTF-8, so a byte of a file name that is not becomes "\xe9"."""
    return text if text.isascii() else to_bytes(text).decode("utf-8", "backslashreplace")


def as_text(value: Any) -> str:
    if isinstance(value, ColumnArray):
        return value.describe()
    plain = as_json_value(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def as_csv_text(value: Any) -> str:
    """A file with a zero byte would not be taken for text."""
    return as_text(value).replace("\0", r"\x00")


def as_json_value(value: Any) -> Any:
    """Only what JSON has: bytes become Base64, NaN null, and an infinity the text "inf" or "-inf"."""
    if isinstance(value, str):
        return as_unicode(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list):
        return [as_json_value(element) for element in value]
    if isinstance(value, dict):
        return {as_text(name): as_json_value(element) for name, element in value.items()}
    return value
