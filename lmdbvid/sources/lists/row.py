"""What every list format comes down to: a row that points at media, perhaps at a span of it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...errors import InputError

MAX_LINE = 16 << 20  # characters
MAX_NESTING = 64
MAX_CLASS_NUMBER = 1 << 24

MEDIA_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|mkv|webm|avi|flv|wmv|asf|mpe?g|m?ts|m2ts|ogv|3gp|h26[45]|ivf|mxf|gif|a?png|jpe?g|webp|bmp|"
    r"tiff?|avif|heic|ppm|pgm|mpo|wav|mp3|flac|ogg|opus|m4a|aac)$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


class Span(NamedTuple):
    """Negative values count from the end, and an `end` of None is the end. `end` itself is left out."""

    start: float
    end: float | None
    unit: str  # "seconds", "frames", or "source": seconds of a longer video that the file may be cut from


class Row(NamedTuple):
    where: str  # such as "line 7"
    names: list[str]  # paths or ids that may find the file, best first
    labels: list[int | str]
    fields: dict[str, Any]
    span: Span | None = None


@dataclass(frozen=True)
class ListOptions:
    format: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None


@dataclass
class Parsed:
    kind: str  # what was recognised, in words
    rows: Iterable[Row]
    classes: list[str] | None = None
    typed: bool = True  # False if every field is still text
    frame_folders: bool = False
    notes: list[str] = field(default_factory=list)


def number(text: Any) -> int | float | None:
    """The value of a cell that is a number, with a decimal point or comma."""
    if isinstance(text, int | float):
        return text if abs(text) < 1 << 63 and math.isfinite(text) else None
    text = str(text).strip().replace("\N{MINUS SIGN}", "-")
    if len(text) > 40 or not _NUMBER.fullmatch(text) or _THOUSANDS.fullmatch(text):
        return None
    return number(int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", ".")))


def label_of(value: Any, where: str) -> int | str:
    numeric = number(value)
    if numeric is None and isinstance(value, str) and not _THOUSANDS.fullmatch(value.strip()):
        return value.strip()
    if numeric is None or numeric != int(numeric) or numeric < -1:
        raise InputError(
            f"{where}: the label {value!r:.60} is neither a class number nor a name. If this column holds "
            "other data, name the right one with --label-column, or pass --label-column none."
        )
    return int(numeric)
