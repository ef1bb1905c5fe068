"""Names as bytes, and text for a terminal."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:[^/\s]*@")
_QUERY = re.compile(r"\b((?:https?|az|abfss?)://[^\s?'\"]*)\?[^\s'\"]*", re.IGNORECASE)


def to_bytes(text: str) -> bytes:
    """The bytes of a file name that are not UTF-8 stay as they were."""
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def composed(name: str) -> str:
    """macOS writes an accent as a letter of its own, and that is still the same name."""
    return unicodedata.normalize("NFC", name)


def printable(text: str) -> str:
    """With control characters and undecodable bytes escaped, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def without_secrets(text: str) -> str:
    """Without the password and the query of any URL in it."""
    return _PASSWORD.sub("", _QUERY.sub(r"\1", text)) if "://" in text else text


def with_notes(text: str, notes: Iterable[str]) -> str:
    return "\n".join([text, *(f"note: {note}" for note in notes)])
