"""What every list format comes down to: a row that names media, and perhaps a span of the first."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The columns that every row of a pack has, whatever its list gave it.
INDEX_COLUMNS = ("label", "num_frames", "height", "width", "fps", "seconds")
BUILT_IN = ("row_id", "key", "first_frame", *INDEX_COLUMNS, "media_hash", "key_fraction")
CLASH_PREFIX = "field_"  # in a table, before the name of a field that is also one of ours


class Span(NamedTuple):
    """Negative values count from the end, and an `end` of None is the end. `end` itself is left out.

    The unit is "seconds", "frames", or seconds of a longer video that the file may be cut from: "source" if
    files come either way, and "clip" if they are published cut.
    """

    start: float
    end: float | None
    unit: str


class ListedRow(NamedTuple):
    where: str  # its place in the list, for messages, such as "line 7"
    # Paths or ids that may find its first medium, best first; the last is as the list wrote it. There are
    # none if it has no path column, or no media.
    names: list[str]
    labels: list[int | str]
    fields: dict[str, Any]
    span: Span | None = None
    column: str = "path"  # that `names` are from
    row_id: int | None = None  # in an update, instead of `names`
    has_list: bool = False  # whether that column has several media, of which `names` are for the first
    floors_end: bool = False  # True to leave out a frame that the span's end falls within, as DALI does
    frame_span: Span | None = None  # the same span by its frames' numbers, if the list gives both


class ListOptions(NamedTuple):
    """What the user says about a list. What is None is worked out from the file."""

    format: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    decimal_comma: bool = False
    label_separator: str | None = None
    ignore_spans: bool = False
    media_columns: Sequence[str] = ()
    update: bool = False  # its rows change those of a split, and may name them by `row_id`


class Origin(enum.Enum):
    FILE = enum.auto()
    DICTS = enum.auto()
    DATA_FRAME = enum.auto()
    ARROW = enum.auto()


@dataclass
class ParsedList:
    """What the reader of a format returns."""

    kind: str  # what was recognised, in words
    rows: Iterable[ListedRow]  # read as they are consumed, and may raise InputError then
    classes: list[str] | None = None  # if the list numbers its own
    fields_are_text: bool = False  # True if the format has no types, so that 7 is still "7"
    frame_folders: bool = False  # True if its paths name folders of frames
    notes: list[str] = field(default_factory=list)
    decimal_comma: bool = False  # True if "3,1" is a number, as where commas do not separate the cells
    first_labels: dict[bool, str] = field(default_factory=dict)  # of numbers, by whether one is like "1,0"
    counts: Counter[str] = field(default_factory=Counter)  # rows, by what a note says of them
    origin: Origin = Origin.FILE
    is_own_table: bool = False  # True if it has the columns that `table()` and `export` give
    spellings: dict[str, str] = field(default_factory=dict)  # in an update: the columns' names as given

    def notes_on_rows(self) -> list[str]:
        """Complete once all rows are read."""
        return [f"{count:,} rows {what}." for what, count in self.counts.items()]
