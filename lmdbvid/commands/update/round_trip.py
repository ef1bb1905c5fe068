"""Recognising a value that has only been through `table()` or `export`, and so is no change."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

import numpy as np

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ArrayRef, ColumnFiles
from lmdbvid.lists.cells import is_empty, to_number
from lmdbvid.lists.formats.delimited import escape_formula
from lmdbvid.lists.in_memory import DATA_FRAME, NAME
from lmdbvid.lists.updates import Updates
from lmdbvid.packs.cell_types import as_csv_text, as_json_value, as_number, as_text, is_null

_LIST_DTYPES = ("bool", "int64", "float64")  # of the ndarrays that pandas makes of a table's lists
_SPREADSHEET_DIGITS = 6  # the fewest that one saves of a number that it rounds, as in 1.23457E+17
_SPREADSHEET_WHOLE = 10**11  # it rounds no whole number below this


class RoundTrip:
    def __init__(self, updates: Updates, files: ColumnFiles, writer: ColumnWriter) -> None:
        self._from_text, self._from_frame = updates.is_text, updates.kind == DATA_FRAME
        self._from_python = updates.path == NAME
        self._files, self._writer = files, writer
        self._num_respelled = self._num_lists = 0

    def restored(self, value: Any, present: Any) -> Any:
        """`present`, if `value` is how a table shows it. JSON that was edited in a CSV cell is parsed."""
        if isinstance(value, ArrayRef):
            is_list = self._from_frame and isinstance(present, list) and self._is_list(value, present)
            self._num_lists += is_list
            return present if is_list else value
        is_array = isinstance(present, ArrayRef)
        shown = as_number(present.open(self._files)) if is_array else present
        if _shows(value, shown, self._from_text, exact=self._from_python and not is_array):
            return present
        if self._from_text and _is_respelled(value, shown):
            self._num_respelled += 1
            return present
        if self._from_text and isinstance(value, str) and isinstance(present, list | dict):
            parsed = _parsed(value)
            return parsed if type(parsed) is type(present) else value
        return value

    def _is_list(self, array: ArrayRef, values: list[Any]) -> bool:
        dtype, shape, data = self._writer.read_array(array)
        if dtype not in _LIST_DTYPES or shape != [len(values)]:
            return False
        numbers = np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).tolist()
        return bool(as_json_value(numbers) == as_json_value(values))

    def notes(self) -> list[str]:
        notes = []
        if self._num_respelled:
            notes.append(
                f"{self._num_respelled:,} cells differ only as a spreadsheet saves numbers, rounded or "
                "without leading zeros, and keep their values. To change them, use JSON Lines or Parquet."
            )
        if self._num_lists:
            notes.append(
                f"{self._num_lists:,} ndarrays equal the lists that their rows have, which stay lists. "
                "To store them as arrays, pass dicts."
            )
        return notes


def _is_respelled(cell: Any, value: Any) -> bool:
    """A spreadsheet saves "007" as 7, true as TRUE, and 0.12345678901234568 as 0.123456789."""
    if isinstance(value, bool):
        return bool(cell == str(value).upper())
    if not isinstance(value, str | int | float):
        return False
    given, own = to_number(cell), to_number(value)
    if given is None or own is None:
        return False
    if given != own and float(own).is_integer() and abs(own) < _SPREADSHEET_WHOLE:
        return False
    num_digits = len(Decimal(repr(given)).normalize().as_tuple().digits)
    return given == own or given == float(f"{own:.{max(num_digits, _SPREADSHEET_DIGITS)}g}")


def _shows(cell: Any, value: Any, from_text: bool, *, exact: bool) -> bool:
    """With `exact`, 1.0 does not show the integer 1: that may be a change of type that the caller wants.

    A file cannot say that, since it shows a column of 1 and 2.5 as floats.
    """
    if is_null(value):
        return is_empty(cell) if from_text else is_null(cell)
    if isinstance(cell, float) and isinstance(value, int) and float(value) != value:
        return cell == float(value)  # too long for a float
    if isinstance(cell, str) and cell.startswith("'") and cell == escape_formula(as_csv_text(value)):
        return True  # from a CSV file that pandas read, or that has no row_id
    if from_text:
        text = _as_csv_gives_it(as_csv_text(value))
        if isinstance(cell, str):
            # A column may hold 1 and 2.5, or true and 2, and shows them all in the wider type.
            return _as_csv_gives_it(cell) == text or (not isinstance(value, str) and _parsed(cell) == value)
        return not text if is_empty(cell) else cell in (value, to_number(text))
    if isinstance(cell, str):
        return cell == as_text(value)
    if isinstance(cell, list):
        return bool(as_json_value(cell) == as_json_value(value))
    if isinstance(cell, bool) and not isinstance(value, bool):
        return False  # no table shows a number so
    return not exact and bool(cell == value)


def _as_csv_gives_it(text: str) -> str:
    """Lists are read with one kind of line end, and without spaces around a cell or at a line's end."""
    return "\n".join(line.rstrip(" ") for line in re.split(r"\r\n|\r|\n", text)).strip()


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
