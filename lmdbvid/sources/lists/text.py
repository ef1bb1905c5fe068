"""The lines of a text file, whatever saved it."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import TextIO

from ...errors import InputError
from .row import MAX_LINE

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class TextFile:
    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path, self.notes = path, list[str]()
        try:
            self.encoding = codecs.lookup(encoding).name if encoding else self._detect()
        except LookupError:
            raise InputError(f"--encoding {encoding} is not an encoding that Python knows.") from None

    def _detect(self) -> str:
        with open(self.path, "rb") as file:
            head = file.read(4096)
            if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
                raise InputError("it is a workbook or an archive. Save or extract it as CSV.")
            for mark, name in _MARKS.items():
                if head.startswith(mark):
                    return name
            if head.count(0) > len(head) / 4:
                return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
            decoder = codecs.getincrementaldecoder("utf-8")()
            try:
                while head:
                    decoder.decode(head)
                    head = file.read(1 << 20)
                decoder.decode(b"", final=True)
            except UnicodeDecodeError:
                self.notes.append("It is not UTF-8, and was read as Windows-1252; --encoding names another.")
                return "cp1252"
        return "utf-8"

    def open(self) -> TextIO:
        return open(self.path, encoding=self.encoding)

    def lines(self) -> Iterator[str]:
        """With any line ending turned into a newline, and without byte-order marks."""
        with self.open() as file:
            for count, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise InputError(f"line {count} is over the limit of {MAX_LINE:,} characters.")
                if "\0" in line:
                    raise InputError(f"line {count} holds a zero byte, so this is not a text file.")
                yield line.lstrip("\ufeff").rstrip("\x1a")
