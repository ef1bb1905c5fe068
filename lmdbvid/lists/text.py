"""The lines of a text file, whatever saved it."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import TextIO

import chardet

from lmdbvid.errors import InputError
from lmdbvid.io import paths

MAX_LINE_CHARACTERS = 16 << 20
DETECTED_BYTES = 16 << 20  # the start of a file, which its encoding is told by

_ARCHIVE_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip and .xlsx, .xls, gzip
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


class TextFile:
    """A text file that can be read from its start any number of times."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path = path
        self.notes: list[str] = []
        self.encoding = check_encoding(encoding or _encoding_of_file(path))
        if not encoding and self.encoding == "cp1252":
            self.notes.append("It is not UTF-8, and was read as Windows-1252; --encoding names another.")

    def open(self) -> TextIO:
        return io.TextIOWrapper(paths.open_binary(self.path), self.encoding)

    def lines(self) -> Iterator[str]:
        """With any line ending turned into a newline, and without byte-order marks or DOS's end mark."""
        with self.open() as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for line_number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"line {line_number} is over the limit of {MAX_LINE_CHARACTERS:,} characters."
                    )
                if "\0" in line:
                    raise InputError(f"line {line_number} holds a zero byte, so this is not a text file.")
                yield line.lstrip("\ufeff").rstrip("\x1a")


def check_encoding(encoding: str) -> str:
    """Returns Python's own name for it."""
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"--encoding {encoding} is not an encoding that Python knows.") from None


def _encoding_of_file(path: str) -> str:
    with paths.open_binary(path) as file:
        start = file.read(DETECTED_BYTES)
    if start.startswith(_ARCHIVE_SIGNATURES):
        raise InputError("it is a workbook or an archive. Save or extract it as CSV.")
    found = chardet.detect(
        start, max_bytes=DETECTED_BYTES, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    if found["encoding"] in ("ascii", None):  # None if it is no text
        return "utf-8"
    return str(found["encoding"])
