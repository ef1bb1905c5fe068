"""Lists without a header: a path, then numbers or a class name. LAYOUTS says what the numbers mean."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.lists.cells import has_media_suffix, is_number, to_label, to_number
from lmdbvid.lists.labels import check_label_commas, split_labels
from lmdbvid.lists.row import ListedRow, ListOptions, ParsedList, Span
from lmdbvid.lists.text import TextFile

from .delimited import MAX_TITLE_LINES, split_lines

LAYOUTS = {
    "labels": "path label [label ...]",
    "dali": "path label [start [end]], in seconds",
    "dali-frames": "path label [start [end]], in frames",
    "frames": "folder count label [label ...]",
    "frames-offset": "folder offset count label [label ...]",
    "frames-range": "folder first last label [label ...], counted from 1",
}

_MAX_DALI_VALUES = 3  # label, start and end
_SAMPLE_LINES = 200
_QUOTED_PATH = re.compile(r"""(["'])(?P<path>.+?)\1(\s|$)""")
_PATH_THEN_NUMBER = re.compile(r"\.\w+ -?[0-9]")


class _Line(NamedTuple):
    where: str  # such as "line 7"
    path: str
    values: list[str]  # the cells after the path


def read(text: TextFile, options: ListOptions) -> ParsedList:
    if options.format:
        checks.choice("--format", options.format, LAYOUTS)
    delimiter = _find_delimiter(text)
    layout = options.format or _recognise_layout(_data_lines(text, delimiter))
    parsed = ParsedList(
        f"a list of {LAYOUTS[layout]}",
        [],
        frame_folders=layout.startswith("frames"),
        decimal_comma=delimiter != ",",
    )
    parsed.rows = (_to_row(line, layout, parsed, options) for line in _data_lines(text, delimiter))
    return parsed


def _find_delimiter(text: TextFile) -> str | None:
    """None for spaces, which paths may also hold."""
    sample = [line.strip() for line in itertools.islice(text.lines(), _SAMPLE_LINES) if line.strip(" \t\n,;")]
    for delimiter in "\t;,|":
        rows = [[cell.strip(' "') for cell in line.split(delimiter)] for line in sample if delimiter in line]
        if sum(map(_is_split_well, rows)) > len(sample) / 2:
            return delimiter
        # One line is proof enough, except of tabs: they may stand among spaces, and then count as those.
        if delimiter != "\t" and any(has_media_suffix(cells[0]) for cells in rows):
            return delimiter
    return None


def _is_split_well(cells: list[str]) -> bool:
    """Whether the first cell is a file's name, or the last is a number or nothing."""
    if has_media_suffix(cells[0]):
        return True
    if _PATH_THEN_NUMBER.search(cells[0]):  # "a.mp4 0 1,5" was split at a decimal comma
        return False
    return not cells[-1] or is_number(cells[-1])


def _data_lines(text: TextFile, delimiter: str | None) -> Iterator[_Line]:
    """Titles, and a header in unknown words, come before the first line that looks like most."""
    lines = _lines_without_comments(text, delimiter)
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    for looks_like_data in (_names_media, _has_number):
        if sum(map(looks_like_data, head)) >= len(head) / 2:
            while head and not looks_like_data(head[0]) and _is_prose(head[0]):
                del head[0]
            break
    return itertools.chain(head, lines)


def _names_media(line: _Line) -> bool:
    return has_media_suffix(line.path)


def _has_number(line: _Line) -> bool:
    return bool(line.values) and is_number(line.values[0])


def _is_prose(line: _Line) -> bool:
    has_words = bool(line.values) and not _has_number(line)
    return "/" not in line.path and (" " in line.path or has_words)


def _lines_without_comments(text: TextFile, delimiter: str | None) -> Iterator[_Line]:
    rows = split_lines(text.lines(), delimiter) if delimiter else _split_lines_at_spaces(text)
    for line_number, cells in rows:
        path, *values = [cell for cell in cells if cell]
        is_comment = path.startswith(("#", "sep=")) and not has_media_suffix(path)  # Excel writes "sep=;"
        if not is_comment:
            yield _Line(f"line {line_number}", path, values)


def _split_lines_at_spaces(text: TextFile) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in enumerate(text.lines(), 1):
        if line.strip():
            yield line_number, _split_at_spaces(line.strip())


def _split_at_spaces(line: str) -> list[str]:
    """A path and a class name keep their spaces: "a b.mp4 front crawl" is two cells, "a b 1 2" three."""
    quoted = _QUOTED_PATH.match(line)
    if quoted:
        return [quoted["path"], *line[quoted.end() :].split()]
    matches = list(re.finditer(r"\S+", line))
    words = [match[0] for match in matches]
    path_words = _count_path_words(words)
    path, rest = line[: matches[path_words - 1].end()], words[path_words:]
    if all(map(is_number, rest)):
        return [path, *rest]
    return [path, " ".join(rest)]


def _count_path_words(words: list[str]) -> int:
    """The path ends at the last media suffix, or else before the numbers that end the line."""
    for count in range(len(words), 0, -1):
        if has_media_suffix(words[count - 1]):
            return count
    count = len(words)
    while count > 1 and is_number(words[count - 1]):
        count -= 1
    return count


def _recognise_layout(lines: Iterable[_Line]) -> str:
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
            raise _unknown_columns(line)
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
    if not possible:
        raise _unknown_columns(example)
    if possible == ["labels"]:
        return "labels"
    choices = "".join(f"\n  --format {layout}: {LAYOUTS[layout]}" for layout in possible)
    text = " ".join([example.path, *example.values])
    raise InputError(f"{example.where}, {text!r:.100}, can be read in several ways. Say which:{choices}")


def _to_row(line: _Line, layout: str, parsed: ParsedList, options: ListOptions) -> ListedRow:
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
    row = ListedRow(line.where, [line.path], [], {}, span, floors_end=layout == "dali")
    for cell in labels:
        check_label_commas(cell, "label", line.where, parsed, options)
        is_one_number = (parsed.decimal_comma or options.decimal_comma) and is_number(cell)
        if is_one_number and not options.label_separator:
            parts = [cell]
        else:
            parts = split_labels(cell, "label", parsed, options)
        row.labels.extend(to_label(part, line.where) for part in parts)
    return row


def _dali_span(line: _Line, layout: str) -> Span | None:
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


def _leading_frame_numbers(line: _Line, layout: str, count: int) -> list[float]:
    numbers = _numbers_in(line.values[:count])
    if len(numbers) < count or not _are_whole(numbers):
        raise _wrong_form(line, layout)
    return numbers


def _numbers_in(cells: list[str]) -> list[float]:
    """Those of the cells that are numbers."""
    return [number for number in map(to_number, cells) if number is not None]


def _are_whole(numbers: list[float]) -> bool:
    return all(number == int(number) for number in numbers)


def _unknown_columns(line: _Line) -> InputError:
    return InputError(
        f"{line.where} has columns of unknown meaning. Add a header row, such as: path,label,text"
    )


def _wrong_form(line: _Line, layout: str) -> InputError:
    return InputError(f"{line.where} is not of the form: {LAYOUTS[layout]}. Check --format.")
