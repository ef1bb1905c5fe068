"""The files below a folder, found by their paths without suffixes."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from lmdbvid.annotations.match import SIDECAR_SUFFIXES
from lmdbvid.spill import temporary_database

_SCALE = re.compile(r"(?<=[^/])[_-]?x[1-9]$")  # as in BasicSR's 0001x4.png


def name_of(key: str) -> str:
    """Such as "run/a" for "run/a.mp4"."""
    return os.path.splitext(key)[0]


def without_scale(name: str) -> str:
    return _SCALE.sub("", name)


def may_be_media(key: str) -> bool:
    return not key.lower().endswith(SIDECAR_SUFFIXES)


class NameIndex:
    """It lies on disk, and remembers which of its files have been used."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._db = temporary_database(self)
        self._db.execute("CREATE TABLE file (key PRIMARY KEY, name, unscaled, folder, is_used DEFAULT 0)")
        self._db.executemany("INSERT INTO file VALUES (?, ?, ?, ?, 0)", map(_row, keys))
        for column in ("name", "unscaled", "folder"):
            self._db.execute(f"CREATE INDEX by_{column} ON file ({column})")

    def named(self, name: str) -> list[str]:
        return self._find("name", name)

    def with_scale(self, name: str) -> list[str]:
        """Such as "0001x4.png" for "0001"."""
        return self._find("unscaled", name)

    def in_folder(self, folder: str) -> list[str]:
        return self._find("folder", folder)

    def _find(self, column: str, name: str) -> list[str]:
        found = self._db.execute(f"SELECT key FROM file WHERE {column} = ? ORDER BY key", [_searched(name)])
        return [os.fsdecode(key) for (key,) in found]

    def use(self, keys: Iterable[str]) -> None:
        self._db.executemany("UPDATE file SET is_used = 1 WHERE key = ?", ([os.fsencode(k)] for k in keys))

    def unused(self) -> Iterator[str]:
        found = self._db.execute("SELECT key FROM file WHERE NOT is_used ORDER BY rowid")
        return (os.fsdecode(key) for (key,) in found)


def _row(key: str) -> tuple[bytes, bytes, bytes | None, bytes]:
    name = name_of(key)
    unscaled = None if without_scale(name) == name else _searched(without_scale(name))
    return os.fsencode(key), _searched(name), unscaled, _searched(os.path.dirname(key))


def _searched(name: str) -> bytes:
    """macOS spells accents in another way than the rest."""
    return os.fsencode(unicodedata.normalize("NFC", name))
