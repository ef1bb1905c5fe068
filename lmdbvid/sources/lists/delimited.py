"""CSV and its relatives with a header row."""

from __future__ import annotations

import csv
import itertools
from collections.abc import Iterable, Iterator

from ...errors import InputError
from . import columns
from .row import MAX_LINE, MEDIA_SUFFIX, ListOptions, Parsed
from .text import TextFile

DELIMITERS = {",": "CSV", ";": "CSV with semicolons", "\t": "TSV", "|": "CSV with bars", " ": "spaces"}
_TITLE_LINES = 30


def split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """(line number, cells) of each row that is not empty."""
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    # Strictly, or a stray quote would swallow the rows after it without a word.
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"line {reader.line_num} or one before it has a stray quote ({error}). "
            'Write " as "" inside quotes.'
        ) from None


def parse(text: TextFile, options: ListOptions) -> Parsed | None:
    """None if no line near the top is a header."""
    found = []
    for skip, line in enumerate(itertools.islice(text.lines(), _TITLE_LINES)):
        for delimiter in DELIMITERS:
            names = [
                cell.strip()
                for cell in next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if any(MEDIA_SUFFIX.search(name) for name in names):
                break
            if set(map(columns.normal, names)) & set(columns.path_columns(options)):
                found.append((delimiter != " ", sum(map(bool, names)), -skip, delimiter, names))
        else:
            continue
        break  # the data has begun
    for *_, skip, delimiter, names in sorted(found, reverse=True):
        # With spaces, a title such as "Video list 2024" must not pass for a header.
        if delimiter != " " or set(map(columns.normal, names)) & {"label", "labels", "text"}:
            records = _records(text, -skip, delimiter, names)
            return Parsed(
                columns.describe(names, DELIMITERS[delimiter]), columns.rows_of(records, options), typed=False
            )
    return None


def _records(
    text: TextFile, skip: int, delimiter: str, names: list[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    named = [columns.normal(name) for name in names if name]
    if len(set(named)) < len(named):
        raise InputError(
            f"line {skip + 1} names the column {max(named, key=named.count)!r} twice. Rename one."
        )
    lines = (line if count > skip else "" for count, line in enumerate(text.lines()))
    for count, cells in split(lines, delimiter):
        if any(cells[len(names) :]):
            raise InputError(
                f"line {count} has {len(cells)} cells, and the header {len(names)}. "
                f"Put quotes around text that holds {delimiter!r}."
            )
        if cells[: len(names)] != names and not (cells[0].startswith("#") and not any(cells[1:])):
            yield (
                f"line {count}",
                {name: cell for name, cell in zip(names, cells + [""] * len(names), strict=False) if name},
            )
