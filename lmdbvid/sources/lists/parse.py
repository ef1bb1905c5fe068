"""Recognising a list's format."""

from __future__ import annotations

from ... import checks
from . import delimited, plain, structured
from .row import ListOptions, Parsed
from .text import TextFile


def parse(path: str, options: ListOptions) -> Parsed:
    """The rows are read as they are consumed, and may raise InputError then."""
    with open(path, "rb") as file:
        if file.read(4) == b"PAR1":
            return structured.parse_parquet(path, options)
    text = TextFile(path, options.encoding)
    if options.format:
        checks.choice("--format", options.format, plain.FORMATS)
        parsed = plain.parse(text, options)
    else:
        parsed = (
            structured.parse_json(text, options)
            or delimited.parse(text, options)
            or plain.parse(text, options)
        )
    parsed.notes += text.notes
    return parsed
