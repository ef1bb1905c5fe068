"""Recognising a value that has only been through `table()` or `export`, and so is no change."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

from lmdbvid.format.columns import ArrayRef
from lmdbvid.lists.cells import is_empty, to_number
from lmdbvid.lists.formats.delimited import escape_formula
from lmdbvid.lists.row import Origin
from lmdbvid.lists.updates import Updates
from lmdbvid.notes import Notes
from lmdbvid.packs.batch import VALUE_BATCH_ROWS, batches
from lmdbvid.packs.cell_types import CellType, as_csv_text, as_json_value, as_number, as_text, is_null
from lmdbvid.packs.table import Table

from .patch import UNCHANGED, is_same

_RESPELLED = (
    "{count} cells differ only as a spreadsheet saves numbers, rounded or without leading zeros, and keep "
    "their values. To change them, use JSON Lines or Parquet."
)
_STAY_LISTS = (
    "{count} ndarrays equal the lists that their rows have, which stay lists. To store them as arrays, "
    "pass dicts."
)
_LIST_DTYPES = ("bool", "int64", "float64")  # of the ndarrays that pandas makes of a table's lists
_SPREADSHEET_DIGITS = 6  # the fewest that one saves of a number that it rounds, as in 1.23457E+17
_SPREADSHEET_WHOLE = 10**11  # it rounds no whole number below this


class RoundTrip:
    def __init__(self, updates: Updates, table: Table) -> None:
        self._from_text, self._origin, self._table = updates.is_text, updates.origin, table
        self._files = table.pack.column_files
        self._columns: dict[str, tuple[CellType, bool]] = {}
        self.notes = Notes()

    def meant(self, field: str, value: Any, present: Any) -> Any:
        """UNCHANGED, if `value` is how a table shows `present`. JSON edited in a CSV cell is parsed."""
        if isinstance(value, ArrayRef):
            if (
                self._origin is Origin.DATA_FRAME
                and isinstance(present, list)
                and self._is_list(value, present)
            ):
                self.notes.add(_STAY_LISTS)
                return UNCHANGED
            return value
        shown = as_number(present.open(self._files)) if isinstance(present, ArrayRef) else present
        if _shows(value, shown, self._from_text) and self._is_as_shown(field, value, present):
            return UNCHANGED
        if self._from_text and _is_respelled(value, shown):
            self.notes.add(_RESPELLED)
            return UNCHANGED
        if self._from_text and isinstance(value, str) and isinstance(present, list | dict):
            parsed = _parsed(value)
            return parsed if type(parsed) is type(present) else value
        return value

    def _is_as_shown(self, field: str, value: Any, present: Any) -> bool:
        """Of a value that looks like `present`, such as "5" or 5.0 for 5: whether a table made it so."""
        if self._from_text or is_null(value) or isinstance(present, ArrayRef):
            return True
        if self._origin is Origin.DICTS:  # they mean what they say, but no table can hold a dict
            return isinstance(value, str) and not isinstance(present, int | float) and value != present
        if is_same(value, present) or isinstance(present, str):
            return True
        cell_type, has_nulls = self._column(field)
        is_number = isinstance(value, float) and has_nulls  # pandas and JSON then have floats for integers
        return is_number or is_same(as_json_value(value), as_json_value(cell_type.convert(present)))

    def _column(self, field: str) -> tuple[CellType, bool]:
        """The type that a table gives it, and whether it has nulls. That takes a pass over all rows."""
        if field not in self._columns:
            cell_type, has_nulls = CellType(), False
            for batch in batches(self._table, VALUE_BATCH_ROWS):
                cell_type.observe(values := batch.values([field])[field])
                has_nulls = has_nulls or any(map(is_null, values))
            self._columns[field] = (cell_type, has_nulls)
        return self._columns[field]

    def _is_list(self, ref: ArrayRef, values: list[Any]) -> bool:
        array = ref.open(self._files)
        if array.dtype not in _LIST_DTYPES or array.shape != (len(values),):
            return False
        return bool(as_json_value(array.to_numpy().tolist()) == as_json_value(values))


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


def _shows(cell: Any, value: Any, from_text: bool) -> bool:
    """Whether some table or file would show the value as this cell."""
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
    return bool(cell == value)


def _as_csv_gives_it(text: str) -> str:
    """Lists are read with one kind of line end, and without spaces around a cell or at a line's end."""
    return "\n".join(line.rstrip(" ") for line in re.split(r"\r\n|\r|\n", text)).strip()


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
