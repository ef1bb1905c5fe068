"""Finding the file that a list means."""

from __future__ import annotations

import os
import sqlite3
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from ...errors import InputError
from .row import MEDIA_SUFFIX

SIDECARS = (".txt", ".json", ".jsonl", ".csv", ".tsv", ".parquet", ".srt", ".vtt", ".xml", ".npy", ".md")


def raw(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")


class _Name(NamedTuple):
    parts: list[str]  # the last first, and that without a media suffix
    suffix: str

    @classmethod
    def of(cls, path: str) -> _Name:
        parts = [
            p for p in unicodedata.normalize("NFC", path).replace("\\", "/").split("/") if p not in ("", ".")
        ]
        stem, suffix = (
            os.path.splitext(parts[-1])
            if parts and MEDIA_SUFFIX.search(parts[-1])
            else ("".join(parts[-1:]), "")
        )
        return cls([stem, *parts[-2::-1]], suffix)

    def search_key(self, length: int | None = None) -> bytes:
        return "".join(f"{part}/" for part in self.parts[:length]).casefold().encode("utf-8", "surrogatepass")


class Matcher:
    """A name finds a key if one ends with the other: lists omit folders, or carry another machine's.

    The suffix may be left out, and case is ignored where that leaves one file.
    """

    def __init__(self, db: sqlite3.Connection, keys: Iterable[str]) -> None:
        self._db = db
        db.execute("CREATE TABLE file (item INTEGER PRIMARY KEY, key, search, listed)")
        rows = (
            (item, raw(key), _Name.of(key).search_key())
            for item, key in enumerate(keys)
            if not key.lower().endswith(SIDECARS)
        )
        db.executemany("INSERT INTO file VALUES (?, ?, ?, NULL)", rows)
        db.execute("CREATE INDEX by_search ON file (search)")

    def find(self, names: list[str], where: str) -> str | None:
        """The key that a row names, which then counts as listed."""
        for text in filter(None, names):
            name = _Name.of(text)
            whole = name.search_key()
            searches = [(whole, whole), (whole, whole[:-1] + b"0")]  # "0" follows "/"
            searches += [(name.search_key(n),) * 2 for n in range(len(name.parts) - 1, 0, -1)]
            for bounds in searches:
                found = self._db.execute(
                    "SELECT item, key FROM file WHERE search BETWEEN ? AND ? LIMIT 50", bounds
                )
                keys = {key.decode("utf-8", "surrogatepass"): item for item, key in found}
                if (key := _choose(name, list(keys), f"{where}: {text!r}")) is not None:
                    self._claim(keys[key], key, text, where)
                    return key
        return None

    def _claim(self, item: int, key: str, text: str, where: str) -> None:
        """Two paths that differ in a folder are two files, and at most one of them is this one."""
        (listed,) = self._db.execute("SELECT listed FROM file WHERE item = ?", [item]).fetchone()
        before = text if listed is None else listed.decode("utf-8", "surrogatepass")
        short, long = sorted((_Name.of(path).search_key() for path in (text, before)), key=len)
        if not long.startswith(short):
            raise InputError(
                f"{where}: {text!r} and an earlier row's {before!r} both end with {key!r}. Pack a folder "
                "that holds both, or list one of them."
            )
        self._db.execute("UPDATE file SET listed = ? WHERE item = ?", [raw(max(text, before, key=len)), item])


def _choose(name: _Name, keys: list[str], what: str) -> str | None:
    fitting = {
        key: other for key in keys if name.suffix.lower() in ("", (other := _Name.of(key)).suffix.lower())
    }
    same_case = {
        key: o for key, o in fitting.items() if all(a == b for a, b in zip(o.parts, name.parts, strict=False))
    }
    same_suffix = [key for key, other in same_case.items() if other.suffix == name.suffix]
    best = same_suffix or list(same_case or fitting)
    if len(best) > 1:
        raise InputError(f"{what} could be {best[0]!r} or {best[1]!r}. Write its whole path in the list.")
    return best[0] if best else None
