"""CSV and its relatives, with a header row."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.lists.cells import has_media_suffix
from lmdbvid.lists.columns import has_path_column, normal
from lmdbvid.lists.row import ListOptions, ParsedList
from lmdbvid.lists.text import MAX_LINE_CHARACTERS, TextFile

from . import table
from .table import Record

MAX_TITLE_LINES = 30

_SYNTAX_NAMES = {",": "CSV", ";": "CSV with semicolons", "\t": "TSV", "|": "CSV with bars", " ": "spaces"}
_MAX_HEADER_CHARACTERS = 65536


class Header(NamedTuple):
    line_number: int  # from 1
    delimiter: str
    columns: list[str]  # as written; empty for a column without a name


def find_header(text: TextFile, options: ListOptions) -> Header | None:
    """The line near the top that names a path column, if there is one."""
    headers = []
    for line in _lines_above_data(text):
        candidate = _uncommented(line, options)
        if not has_path_column(candidate.columns, options):
            continue
        # With spaces, a title such as "Video list 2024" must not pass for a header.
        if candidate.delimiter != " " or {"label", "labels", "text"} & set(map(normal, candidate.columns)):
            headers.append(candidate)
    return max(headers or _lines_above_several_media(text), key=_likelihood, default=None)


def _lines_above_several_media(text: TextFile) -> list[Header]:
    """A header such as "chosen,rejected" is known by the line below it, which names a file in two cells."""
    lines = [line[:_MAX_HEADER_CHARACTERS] for line in itertools.islice(text.lines(), 2)]
    headers = []
    for delimiter in ",;\t|" if len(lines) == 2 else "":
        columns, cells = (
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])] for line in lines
        )
        is_header = len(columns) == len(cells) and not any(map(has_media_suffix, columns))
        if is_header and sum(map(has_media_suffix, cells)) > 1:
            headers.append(Header(1, delimiter, columns))
    return headers


def _uncommented(line: Header, options: ListOptions) -> Header:
    """AudioSet's header is "# YTID, start_seconds, ...". Other comments only describe a list without one."""
    if not line.columns or not line.columns[0].startswith("#"):
        return line
    first = line.columns[0].lstrip("# ")
    if normal(first) in ("ytid", normal(options.path_column or "ytid")):
        return line._replace(columns=[first, *line.columns[1:]])
    return line


def _lines_above_data(text: TextFile) -> Iterator[Header]:
    """Each line split by each delimiter, until a cell names a file."""
    for line_number, line in enumerate(itertools.islice(text.lines(), MAX_TITLE_LINES), 1):
        for delimiter in _SYNTAX_NAMES:
            reader = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader, [])]
            if any(map(has_media_suffix, cells)):
                return
            yield Header(line_number, delimiter, cells)


def _likelihood(header: Header) -> tuple[bool, int, int, str]:
    """Any other delimiter beats spaces; then more columns win, and then the earlier line."""
    named_columns = sum(1 for column in header.columns if column)
    return header.delimiter != " ", named_columns, -header.line_number, header.delimiter


def read(text: TextFile, header: Header, options: ListOptions) -> ParsedList:
    parsed = table.described(header.columns, _SYNTAX_NAMES[header.delimiter])
    parsed.fields_are_text, parsed.decimal_comma = True, header.delimiter != ","
    parsed.rows = table.to_rows(lambda: _records(text, header), parsed, options)
    return parsed


def _records(text: TextFile, header: Header) -> Iterator[Record]:
    names = [normal(column) for column in header.columns if column]
    if len(set(names)) < len(names):
        raise InputError(
            f"line {header.line_number} names the column {max(names, key=names.count)!r} twice. Rename one."
        )
    width = len(header.columns)
    is_exported = "row_id" in names
    # Lines down to the header are blanked, not dropped, so that the others keep their numbers.
    lines = (line if number > header.line_number else "" for number, line in enumerate(text.lines(), 1))
    for line_number, cells in split_lines(lines, header.delimiter):
        if any(cells[width:]):
            raise InputError(
                f"line {line_number} has {len(cells)} cells, and the header {width}. "
                f"Put quotes around text that holds {header.delimiter!r}."
            )
        # As where two files were joined.
        repeats_header = header.columns in (cells[:width], [cells[0].lstrip("# "), *cells[1:width]])
        is_comment = cells[0].startswith("#") and not any(cells[1:])
        if not repeats_header and not is_comment:
            pairs = itertools.zip_longest(header.columns, cells, fillvalue="")
            record = {column: cell for column, cell in pairs if column}
            if is_exported:
                record = {unescape_formula(column): unescape_formula(cell) for column, cell in record.items()}
            yield Record(f"line {line_number}", record)


def split_lines(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """(line number, cells) of each row that is not empty."""
    csv.field_size_limit(max(MAX_LINE_CHARACTERS, csv.field_size_limit()))
    # Strictly, or a stray quote would swallow the rows after it without a word.
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for padded_cells in reader:
            cells = [cell.strip() for cell in padded_cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"line {reader.line_num} or one before it has a stray quote ({error}). "
            'Write " as "" inside quotes.'
        ) from None


# Text that looks escaped already is escaped again, so that every text comes back as it was.
_LIKE_A_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def escape_formula(text: str) -> str:
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _LIKE_A_FORMULA.match(cell, 1) else cell
