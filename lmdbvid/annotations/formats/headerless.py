"""Lists without a header: a path, then numbers or a class name. layouts.py says what the numbers mean."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from lmdbvid import checks
from lmdbvid.annotations.cells import has_media_suffix, is_number
from lmdbvid.annotations.row import ListOptions, ParsedList
from lmdbvid.annotations.text import TextFile

from .delimited import MAX_TITLE_LINES, split_lines
from .layouts import LAYOUTS, Line, recognise_layout, to_row

_SAMPLE_LINES = 200
_QUOTED_PATH = re.compile(r"""(["'])(?P<path>.+?)\1(\s|$)""")
_PATH_THEN_NUMBER = re.compile(r"\.\w+ -?[0-9]")


def read(text: TextFile, options: ListOptions) -> ParsedList:
    if options.format:
        checks.choice("--format", options.format, LAYOUTS)
    delimiter = _find_delimiter(text)
    layout = options.format or recognise_layout(_data_lines(text, delimiter))
    parsed = ParsedList(
        f"a list of {LAYOUTS[layout]}",
        [],
        frame_folders=layout.startswith("frames"),
        decimal_comma=delimiter != ",",
    )
    parsed.rows = (to_row(line, layout, parsed, options) for line in _data_lines(text, delimiter))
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


def _data_lines(text: TextFile, delimiter: str | None) -> Iterator[Line]:
    """Titles, and a header in unknown words, come before the first line that looks like most."""
    lines = _lines_without_comments(text, delimiter)
    head = list(itertools.islice(lines, MAX_TITLE_LINES))
    for looks_like_data in (_names_media, _has_number):
        if sum(map(looks_like_data, head)) >= len(head) / 2:
            while head and not looks_like_data(head[0]) and _is_prose(head[0]):
                del head[0]
            break
    return itertools.chain(head, lines)


def _names_media(line: Line) -> bool:
    return has_media_suffix(line.path)


def _has_number(line: Line) -> bool:
    return bool(line.values) and is_number(line.values[0])


def _is_prose(line: Line) -> bool:
    has_words = bool(line.values) and not _has_number(line)
    return "/" not in line.path and (" " in line.path or has_words)


def _lines_without_comments(text: TextFile, delimiter: str | None) -> Iterator[Line]:
    rows = split_lines(text.lines(), delimiter) if delimiter else _split_lines_at_spaces(text)
    for line_number, cells in rows:
        path, *values = [cell for cell in cells if cell]
        is_comment = path.startswith(("#", "sep=")) and not has_media_suffix(path)  # Excel writes "sep=;"
        if not is_comment:
            yield Line(f"line {line_number}", path, values)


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
