"""What the numbers mean in a list without a header: the choices of --format."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lmdbvid.annotations.cells import has_media_suffix, is_number, to_label, to_number
from lmdbvid.annotations.labels import split_labels
from lmdbvid.annotations.row import ListOptions, ParsedList, Row, Span
from lmdbvid.errors import InputError

LAYOUTS = {
    "labels": "path label [label ...]",
    "dali": "path label [start [end]], in seconds",
    "dali-frames": "path label [start [end]], in frames",
    "frames": "folder count label [label ...]",
    "frames-offset": "folder offset count label [label ...]",
    "frames-range": "folder first last label [label ...], counted from 1",
}
_MAX_DALI_VALUES = 3  # label, start and end


class Line(NamedTuple):
    where: str  # such as "line 7"
    path: str
    values: list[str]  # the cells after the path


def recognise_layout(lines: Iterable[Line]) -> str:
    """The only layout that fits every line. Where several do, the user has to say which."""
    example = None  # the first line with several values
    most_values = 0
    has_fraction = has_negative = False  # after the first value, which may be a label such as -1 or 2.0
    for line in lines:
        if len(line.values) < 2:
            continue
        example = example or line
        most_values = max(most_values, len(line.values))
        numbers = _numbers_in(line.values)
        has_fraction |= any(isinstance(number, float) for number in numbers[1:])
        has_negative |= any(number < 0 for number in numbers[1:])
        if len(numbers) < len(line.values) or (has_fraction and most_values > _MAX_DALI_VALUES):
            raise InputError(
                f"{line.where} has columns of unknown meaning. Add a header row, such as: path,label,text"
            )
    if example is None:
        return "labels"
    if has_fraction:
        return "dali"

    possible = []
    if not has_media_suffix(example.path) and not has_negative:
        possible.append("frames")
        if len(example.values) > 2:
            possible += ["frames-offset", "frames-range"]
    if most_values <= _MAX_DALI_VALUES:
        possible += ["dali", "dali-frames"]
    if not has_negative:
        possible.append("labels")
    if possible == ["labels"]:
        return "labels"
    choices = "".join(f"\n  --format {layout}: {LAYOUTS[layout]}" for layout in possible)
    text = " ".join([example.path, *example.values])
    raise InputError(f"{example.where}, {text!r:.100}, can be read in several ways. Say which:{choices}")


def to_row(line: Line, layout: str, parsed: ParsedList, options: ListOptions) -> Row:
    if layout == "labels":
        span, labels = None, line.values
    elif layout in ("dali", "dali-frames"):
        span, labels = _dali_span(line, layout), line.values[:1]
    elif layout == "frames":
        (count,) = _leading_frame_numbers(line, layout, 1)
        span, labels = Span(0, count, "frames"), line.values[1:]
    elif layout == "frames-offset":
        offset, count = _leading_frame_numbers(line, layout, 2)
        span, labels = Span(offset, offset + count, "frames"), line.values[2:]
    else:
        # "frames-range" counts from 1 and includes its last: 1 to 17 is the span from 0 to 17.
        first, last = _leading_frame_numbers(line, layout, 2)
        span, labels = Span(max(0, first - 1), last, "frames"), line.values[2:]
    row = Row(line.where, [line.path], [], {}, span, floors_end=layout == "dali")
    for cell in labels:
        is_one_number = (parsed.decimal_comma or options.decimal_comma) and is_number(cell)
        parts = (
            [cell]
            if is_one_number and not options.label_separator
            else split_labels(cell, "label", parsed, options)
        )
        row.labels.extend(to_label(part, line.where) for part in parts)
    return row


def _dali_span(line: Line, layout: str) -> Span | None:
    cells = line.values[1:]
    if not cells:
        return None
    unit = "seconds" if layout == "dali" else "frames"
    numbers = _numbers_in(cells)
    if len(numbers) < len(cells) or len(cells) > 2 or (unit == "frames" and not _are_whole(numbers)):
        raise _wrong_form(line, layout)
    if len(numbers) == 1 or numbers[1] == 0:  # in DALI, an end of 0 is the end of the file
        return Span(numbers[0], None, unit)
    return Span(numbers[0], numbers[1], unit)


def _leading_frame_numbers(line: Line, layout: str, count: int) -> list[float]:
    numbers = _numbers_in(line.values[:count])
    if len(numbers) < count or not _are_whole(numbers):
        raise _wrong_form(line, layout)
    return numbers


def _numbers_in(cells: list[str]) -> list[float]:
    """Those of the cells that are numbers."""
    return [number for number in map(to_number, cells) if number is not None]


def _are_whole(numbers: list[float]) -> bool:
    return all(number == int(number) for number in numbers)


def _wrong_form(line: Line, layout: str) -> InputError:
    return InputError(f"{line.where} is not of the form: {LAYOUTS[layout]}. Check --format.")
