"""The lines of a text file, whatever saved it."""

from __future__ import annotations

import codecs
import io
import math
from collections.abc import Iterator
from typing import TextIO

import charset_normalizer

from lmdbvid.errors import InputError
from lmdbvid.io import paths

MAX_LINE_CHARACTERS = 16 << 20
BLOCK_BYTES = 1 << 20

_ARCHIVE_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip and .xlsx, .xls, gzip
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # "utf_16" and "utf_32" need a byte-order mark
_UTF_16_WITHOUT_MARK = ["utf_16_le", "utf_16_be"]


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
    """UTF-8 only if all of it is: the first Windows-1252 byte may come megabytes in."""
    with paths.open_binary(path) as file:
        if file.read(4).startswith(_ARCHIVE_SIGNATURES):
            raise InputError("it is a workbook or an archive. Save or extract it as CSV.")
    encodings = map(_encoding_of_block, _blocks(path))
    return next((encoding for encoding in encodings if encoding != "utf_8"), "utf_8")


def _blocks(path: str) -> Iterator[bytes]:
    """The file in pieces that cut no character in two, in any of the encodings.

    So each ends at a multiple of four bytes, and before two ASCII bytes.
    """
    with paths.open_binary(path) as file:
        while block := bytearray(file.read(BLOCK_BYTES)):
            while not file.peek(2)[:2].isascii() and len(block) < MAX_LINE_CHARACTERS:
                block += file.read(4)
            yield bytes(block)


def _encoding_of_block(block: bytes) -> str:
    # Nearly any bytes are valid UTF-16, but real UTF-16 has a zero byte in each digit and line end.
    candidates = _ENCODINGS + _UTF_16_WITHOUT_MARK if b"\0" in block else _ENCODINGS
    # No threshold, and not best(): they judge prose, find paths and numbers messy, and would read the
    # UTF-8 of `[{"id":1,"text":"€5"}]` as Windows-1252.
    readings = charset_normalizer.from_bytes(
        block, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False
    )
    if not readings:
        return "cp1252"  # reading the file then fails, and names the byte
    # A wrong reading is longer in UTF-8, as "Ã©" is than "é". Plain ASCII is a tie, which UTF-8 wins.
    return min(readings, key=lambda reading: (len(reading.output()), reading.encoding != "utf_8")).encoding
