"""A list and a set that live on disk, for what grows with the number of files."""

from __future__ import annotations

import pickle
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Generic, TypeVar

from .text import to_bytes

T = TypeVar("T")


class Spill(Generic[T]):
    """Append everything first, and then iterate, once at a time."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = 0
        for value in values:
            self.append(value)

    def append(self, value: T) -> None:
        pickle.dump(value, self._file)
        self._length += 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (list(self),)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        yield from unpickle_all(self._file)


def unpickle_all(file: BinaryIO) -> Iterator[Any]:
    while True:
        try:
            yield pickle.load(file)
        except EOFError:
            return


class KeyNumbers:
    """Keys, each with the number that it was first added with."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE key (key BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID")
        for number, key in enumerate(keys):
            self.add(key, number)

    def add(self, key: str, number: int = 0) -> bool:
        """Whether it is new."""
        return bool(
            self._db.execute("INSERT OR IGNORE INTO key VALUES (?, ?)", [to_bytes(key), number]).rowcount
        )

    def get(self, key: str) -> int | None:
        found = self._db.execute("SELECT number FROM key WHERE key = ?", [to_bytes(key)]).fetchone()
        return int(found[0]) if found else None

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None
