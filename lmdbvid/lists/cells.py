"""What a single cell holds: a file's name, a number, a label, a list or a time."""

from __future__ import annotations

import math
import re
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.media.suffixes import kind_of

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")  # "1,234" may be 1234 or 1.234
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""


def is_empty(cell: Any) -> bool:
    """NaN counts too, since pandas writes a missing value so."""
    return cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell))


def has_media_suffix(cell: str) -> bool:
    return kind_of(cell) is not None


def to_number(cell: Any) -> int | float | None:
    """The value of a cell, with a decimal point or comma. None unless it is a number that fits 64 bits."""
    if isinstance(cell, int | float):
        return cell if abs(cell) < 1 << 63 and math.isfinite(cell) else None
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    if len(text) > 40 or not _NUMBER.fullmatch(text) or _AMBIGUOUS_NUMBER.fullmatch(text):
        return None
    if text.lstrip("+-").isdigit():
        return to_number(int(text))
    return to_number(float(text.replace(",", ".")))


def is_number(cell: Any) -> bool:
    return to_number(cell) is not None


def to_label(cell: Any, where: str) -> int | str:
    """A class number, -1 for no class, or a class name."""
    number = to_number(cell)
    if number is None and isinstance(cell, str) and not _AMBIGUOUS_NUMBER.fullmatch(cell.strip()):
        return cell.strip()
    if number is None or number != int(number) or number < -1:
        raise InputError(
            f"{where}: the label {cell!r:.60} is neither a class number nor a name. If this column holds "
            "other data, name the right one with --label-column, or pass --label-column none. If the cell "
            "holds several labels, pass --label-separator."
        )
    return int(number)


def quoted_list(cell: str) -> list[str] | None:
    """The entries of "['a', 'b']", as pandas writes a list. None for any other text."""
    if re.fullmatch(rf"\[{_QUOTED}(, ?{_QUOTED})*\]", cell):
        return [entry[1:-1] for entry in re.findall(_QUOTED, cell)]
    return None


def to_time(cell: Any, column: str, where: str) -> float | None:
    """Seconds, or a frame's number; None for an empty cell. "01:02:03.5" is 3600 + 2 * 60 + 3.5."""
    if is_empty(cell):
        return None
    parts = cell.split(":") if isinstance(cell, str) else [cell]
    numbers = [number for number in map(to_number, parts) if number is not None]
    if len(numbers) < len(parts) or len(parts) > 3:
        raise InputError(
            f"{where}: {column} is {cell!r:.40}. Write it as 12.5 or 00:01:12.5, or rename the column."
        )
    return sum(number * 60.0**power for power, number in enumerate(reversed(numbers)))
