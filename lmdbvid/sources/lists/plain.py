"""Lists without a header: a path, then numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import InputError
from .delimited import split
from .row import MEDIA_SUFFIX, ListOptions, Parsed, Row, Span, label_of, number
from .text import TextFile

FORMATS = {
    "labels": "path label [label ...]",
    "dali": "path label [start [end]], in seconds",
    "dali-frames": "path label [start [end]], in frames",
    "frames": "folder count label [label ...]",
    "frames-offset": "folder offset count label [label ...]",
    "frames-range": "folder first last label [label ...], counted from 1",
}


class _Line(NamedTuple):
    where: str
    path: str
    values: list[str]


def parse(text: TextFile, options: ListOptions) -> Parsed:
    delimiter = _delimiter(text)
    name = options.format or _recognise(_lines(text, delimiter))
    rows = (_row(line, name) for line in _lines(text, delimiter))
    return Parsed(f"a list of {FORMATS[name]}", rows, frame_folders=name.startswith("frames"))


def _delimiter(text: TextFile) -> str | None:
    """None for spaces, which paths may also hold."""
    sample = [line.strip() for line in itertools.islice(text.lines(), 200) if line.strip(" \t\n,;")]
    for delimiter in "\t;,|":
        cells = [[cell.strip(' "') for cell in line.split(delimiter)] for line in sample if delimiter in line]
        # After it comes a number or nothing, or before it a file's name; and a decimal comma is neither.
        fitting = [
            c
            for c in cells
            if MEDIA_SUFFIX.search(c[0])
            or ((not c[-1] or number(c[-1]) is not None) and not re.search(r"\.\w+ -?[0-9]", c[0]))
        ]
        if len(fitting) > len(sample) / 2 or (
            delimiter != "\t" and any(MEDIA_SUFFIX.search(c[0]) for c in cells)
        ):
            return delimiter
    return None


def _words(line: str) -> list[str]:
    if quoted := re.match(r"""(["'])(.+?)\1(\s|$)""", line):
        return [quoted[2], *line[quoted.end() :].split()]
    words = list(re.finditer(r"\S+", line))
    end = max((n + 1 for n, word in enumerate(words) if MEDIA_SUFFIX.search(word[0])), default=0)
    if not end:
        end = len(words)
        while end > 1 and number(words[end - 1][0]) is not None:
            end -= 1
    rest = [word[0] for word in words[end:]]
    numeric = all(number(word) is not None for word in rest)
    return [line[: words[end - 1].end()], *(rest if numeric else [" ".join(rest)])]


def _lines(text: TextFile, delimiter: str | None) -> Iterator[_Line]:
    rows = (
        split(text.lines(), delimiter)
        if delimiter
        else ((n, _words(line.strip())) for n, line in enumerate(text.lines(), 1) if line.strip())
    )
    lines = (
        _Line(f"line {n}", cells[0], cells[1:])
        for n, cells in ((n, [c for c in cells if c]) for n, cells in rows)
    )
    lines = (
        line for line in lines if not line.path.startswith(("#", "sep=")) or MEDIA_SUFFIX.search(line.path)
    )
    head = list(itertools.islice(lines, 30))
    # Titles, and a header in unknown words, come before the first line that looks like the bulk.
    if sum(map(_names_media, head)) >= len(head) / 2:
        head = list(itertools.dropwhile(lambda line: not _names_media(line) and _is_prose(line), head))
    elif sum(map(_has_number, head)) >= len(head) / 2:
        head = list(itertools.dropwhile(lambda line: not _has_number(line) and _is_prose(line), head))
    return itertools.chain(head, lines)


def _names_media(line: _Line) -> bool:
    return bool(MEDIA_SUFFIX.search(line.path))


def _has_number(line: _Line) -> bool:
    return bool(line.values) and number(line.values[0]) is not None


def _is_prose(line: _Line) -> bool:
    return "/" not in line.path and (" " in line.path or bool(line.values and not _has_number(line)))


def _recognise(lines: Iterator[_Line]) -> str:
    example, most, seconds, negative = None, 0, False, False
    for line in lines:
        values = [number(value) for value in line.values]
        if len(values) > 1:
            example, most = example or line, max(most, len(values))
            seconds |= any(isinstance(value, float) for value in values[1:])
            negative |= any(value is not None and value < 0 for value in values[1:])
            if None in values or (seconds and most > 3):
                raise InputError(
                    f"{line.where} has columns of unknown meaning. Add a header row, such as: path,label,text"
                )
    if example is None:
        return "labels"
    if seconds:
        return "dali"
    possible = ["dali", "dali-frames"] * (most <= 3) + ["labels"] * (not negative)
    if not MEDIA_SUFFIX.search(example.path) and not negative:
        possible = ["frames", *["frames-offset", "frames-range"] * (len(example.values) > 2), *possible]
    if possible == ["labels"]:
        return "labels"
    choices = "".join(f"\n  --format {name}: {FORMATS[name]}" for name in possible)
    text = " ".join([example.path, *example.values])
    raise InputError(f"{example.where}, {text!r:.100}, can be read in several ways. Say which:{choices}")


def _row(line: _Line, name: str) -> Row:
    where, path, values = line
    if name == "labels":
        return Row(where, [path], [label_of(value, where) for value in values], {})
    leading = 0 if name.startswith("dali") else 1 if name == "frames" else 2
    places = [number(value) for value in (values[:leading] if leading else values[1:])]
    numbers = [place for place in places if place is not None]
    if (
        len(numbers) < max(leading, len(places))
        or len(numbers) > 2
        or (name != "dali" and any(n != int(n) for n in numbers))
    ):
        raise InputError(f"{where} is not of the form: {FORMATS[name]}. Check --format.")
    labels = [label_of(value, where) for value in (values[leading:] if leading else values[:1])]
    if not leading:
        start, end = (*numbers, 0, 0)[:2]
        span = Span(start, end or None, "seconds" if name == "dali" else "frames") if numbers else None
    elif name == "frames-range":
        span = Span(max(0, numbers[0] - 1), numbers[1], "frames")
    else:
        span = Span(sum(numbers[:-1]), sum(numbers), "frames")
    return Row(where, [path], labels, {}, span)
