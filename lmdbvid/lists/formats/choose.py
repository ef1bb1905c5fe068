"""The one place where a list's format is chosen: by what the file holds, never by its name."""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Callable, Iterator

from lmdbvid.errors import InputError
from lmdbvid.io.causes import is_callers, is_full_disk
from lmdbvid.lists.row import ListOptions, ParsedList
from lmdbvid.lists.text import TextFile

from . import coco, delimited, headerless, json_text, parquet, vggsound

ReadList = Callable[[str, ListOptions], ParsedList]


def read_list(path: str, options: ListOptions) -> ParsedList:
    if parquet.recognises(path):
        return parquet.read(path, options)
    text = TextFile(path, options.encoding)
    parsed = _read_text(text, options)
    parsed.notes += text.notes
    return parsed


def _read_text(text: TextFile, options: ListOptions) -> ParsedList:
    if options.format:  # --format names a layout of a list without a header
        return headerless.read(text, options)
    if json_text.recognises(text):
        if json_text.has_lines(text):
            return json_text.read_lines(text, options)
        document = json_text.load(text)
        if coco.recognises(document):
            return coco.read(document)
        return json_text.read_document(document, options)
    if vggsound.recognises(text):
        return vggsound.read(text)
    header = delimited.find_header(text, options)
    if header:
        return delimited.read(text, header, options)
    return headerless.read(text, options)


@contextlib.contextmanager
def errors_naming(path: str) -> Iterator[None]:
    """Turn whatever goes wrong with a list into an InputError that begins with its path."""
    try:
        yield
    except (InputError, UnicodeError, csv.Error, OSError) as error:
        if is_callers(error) or is_full_disk(error):  # which comes from storing its rows
            raise
        if isinstance(error, UnicodeError):
            raise InputError(f"{path}: its text cannot be decoded ({error}). Pass --encoding.") from None
        if isinstance(error, OSError):
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        raise InputError(f"{path}: {error}{'.' if isinstance(error, csv.Error) else ''}") from None
