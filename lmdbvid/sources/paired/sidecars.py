"""The fields in a.txt and a.json, which lie beside a.mp4."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.format.schema import dumps
from lmdbvid.io import paths
from lmdbvid.lists.fields import storable
from lmdbvid.lists.formats import json_document
from lmdbvid.lists.text import TextFile

MAX_SIDECAR_BYTES = 16 << 20

_GUESSED_ENCODING = "a sidecar is not UTF-8, and was read as Windows-1252; --encoding names another"
_TWO_TEXTS = "the `text` in a .json differs from the .txt, and was kept as `json_text`"


def is_sidecar(key: str) -> bool:
    return key.lower().endswith((".txt", ".json"))


def read_fields(sidecars: Sequence[str], encoding: str | None, notes: Counter[str]) -> dict[str, Any]:
    """Raises an InputError that names the file at fault."""
    by_suffix: dict[str, dict[str, Any]] = {}
    for path in sidecars:
        name, suffix = os.path.basename(path), os.path.splitext(path)[1].lower()
        if suffix in by_suffix:
            raise InputError(f"it has two {suffix} sidecars, one of them {name}; keep one")
        try:
            text = _read_text(path, encoding, notes)
            by_suffix[suffix] = {"text": text} if suffix == ".txt" else _json_fields(text)
        except (InputError, OSError, UnicodeError) as error:
            raise InputError(f"its sidecar {name} cannot be read: {str(error).rstrip('.')}") from None
    from_json, from_text = by_suffix.get(".json", {}), by_suffix.get(".txt", {})
    if from_text and from_json.get("text", from_text["text"]) != from_text["text"]:
        from_json["json_text"] = from_json["text"]
        notes[_TWO_TEXTS] += 1
    return from_json | from_text


def _read_text(path: str, encoding: str | None, notes: Counter[str]) -> str:
    if not paths.is_file(path):  # reading a pipe would never end
        raise InputError("it is not a regular file")
    if paths.size_and_version(path)[0] > MAX_SIDECAR_BYTES:
        raise InputError(f"it is over the limit of {MAX_SIDECAR_BYTES:,} bytes")
    file = TextFile(path, encoding)
    text = "".join(file.lines()).strip()
    notes[_GUESSED_ENCODING] += bool(file.notes)
    return text


def _json_fields(text: str) -> dict[str, Any]:
    value = storable(json_document.parse(text), "it")
    dumps(value)  # raises for an escape that is no character, such as \ud800
    return value if isinstance(value, dict) else {"json": value}
