"""VGGSound's CSV, which has no header: a YouTube id, the start in seconds, the class and the split."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lmdbvid.errors import InputError
from lmdbvid.lists.cells import to_label
from lmdbvid.lists.row import ListedRow, ParsedList, Span
from lmdbvid.lists.text import TextFile

from .delimited import split_lines

CLIP_SECONDS = 10

_LINE = re.compile(r"[\w-]+, ?[0-9]+,.*[^\W\d].*, ?(train|val|test)")


def recognises(text: TextFile) -> bool:
    first = next((line.strip() for line in text.lines() if line.strip()), "")
    return len(first) < 1000 and _LINE.fullmatch(first) is not None


def read(text: TextFile) -> ParsedList:
    return ParsedList("VGGSound (CSV)", _rows(text))


def _rows(text: TextFile) -> Iterator[ListedRow]:
    for line_number, cells in split_lines(text.lines(), ","):
        where = f"line {line_number}"
        if len(cells) != 4 or not cells[1].isdecimal():
            raise InputError(f"{where} is not of VGGSound's form: id,start,class,split. Add a header row.")
        youtube_id, start_cell, label, split = cells
        start = int(start_cell)
        end = start + CLIP_SECONDS
        # The names that its mirrors and download scripts give to a cut clip, and then the whole video's.
        names = [
            f"{youtube_id}_{start:06d}",
            f"{youtube_id}_{start:06d}_{end:06d}",
            f"{youtube_id}_{start * 1000}_{end * 1000}",
            f"{youtube_id}_{start}",
            youtube_id,
        ]
        fields = {"youtube_id": youtube_id, "start": start, "split": split}
        yield ListedRow(where, names, [to_label(label, where)], fields, Span(start, end, "source"))
