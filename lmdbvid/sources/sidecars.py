"""The fields in a.txt and a.json, which lie beside a.mp4."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.format.schema import dumps
from lmdbvid.io import paths
from lmdbvid.lists.fields import storable
from lmdbvid.lists.formats import json_text
from lmdbvid.lists.text import TextFile
from lmdbvid.scratch import DiskDict, DiskList, DiskSet, sorted_on_disk
from lmdbvid.text import composed

MAX_SIDECAR_BYTES = 16 << 20

_GUESSED_ENCODING = "a sidecar is not UTF-8, and was read as Windows-1252; --encoding names another"
_UNREADABLE = {
    suffix: f"its {suffix} sidecar was left out: it must be {what}, of up to {MAX_SIDECAR_BYTES >> 20} MiB"
    for suffix, what in [(".txt", "text, in Unicode or the --encoding"), (".json", "valid JSON")]
}
_TWO_TEXTS = "the `text` in a .json differs from the .txt, and was kept as `json_text`"


def is_sidecar(key: str) -> bool:
    return key.lower().endswith((".txt", ".json"))


class Sidecars:
    """Those of one folder, by key. They lie on disk once they are many."""

    def __init__(self) -> None:
        self._by_name: DiskDict[list[str]] | None = None
        self._keys = DiskList[str]()

    def add(self, key: str) -> None:
        if self._by_name is None:
            self._by_name, self._used = DiskDict(), DiskSet()
        name = composed(os.path.splitext(key)[0])
        self._by_name[name] = sorted([*(self._by_name.get(name) or []), key])
        self._keys.append(key)

    def of(self, name: str) -> list[str]:
        """`name` is a key without its suffix."""
        keys = (self._by_name.get(composed(name)) if self._by_name is not None else None) or []
        for key in keys:
            self._used.add(key)
        return keys

    def unused(self) -> Iterator[str]:
        return (key for (key,) in sorted_on_disk((key,) for key in self._keys if key not in self._used))


def read_fields(sidecars: Sequence[str], encoding: str | None, notes: Counter[str]) -> dict[str, Any]:
    """One that cannot be read is left out, with a note. Its item does not depend on it."""
    by_suffix: dict[str, dict[str, Any]] = {}
    for path in sidecars:
        suffix = os.path.splitext(path)[1].lower()
        if suffix in by_suffix:
            notes[f"it has two {suffix} sidecars, and only the first was read; keep one"] += 1
            continue
        try:
            text = _read_text(path, encoding, notes)
            by_suffix[suffix] = {"text": text} if suffix == ".txt" else _json_fields(text)
        except (InputError, OSError, UnicodeError):
            notes[_UNREADABLE[suffix]] += 1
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
    if file.notes:
        notes[_GUESSED_ENCODING] += 1
    return text


def _json_fields(text: str) -> dict[str, Any]:
    value = storable(json_text.parse(text), "it")
    dumps(value)  # raises for an escape that is no character, such as \ud800
    return value if isinstance(value, dict) else {"json": value}
