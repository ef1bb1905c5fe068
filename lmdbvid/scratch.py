"""A list, a set, a sort and a database that live on disk, for what grows with the number of files."""

from __future__ import annotations

import heapq
import itertools
import pickle
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from .compat import batched
from .text import to_bytes

T = TypeVar("T")
Sortable = TypeVar("Sortable", bound=tuple[Any, ...])

_SORT_IN_MEMORY = 100_000  # values


class DiskList(Generic[T]):
    """A list in a temporary file. Append everything first, and then read it, in one place at a time."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = self._size_bytes = 0
        for value in values:
            self.append(value)

    def append(self, value: T) -> int:
        """Returns the offset that `read_at` takes."""
        offset = self._size_bytes
        self._size_bytes += self._file.write(pickle.dumps(value))
        self._length += 1
        return offset

    def read_at(self, offset: int) -> T:
        self._file.seek(offset)
        value: T = pickle.load(self._file)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskList, (list(self),)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        for _ in range(self._length):
            yield pickle.load(self._file)


def sorted_on_disk(values: Iterable[Sortable]) -> Iterator[Sortable]:
    """Like `sorted`, through temporary files once there are many. It reads all values before it returns."""
    runs: list[Iterable[Sortable]] = []
    for run in batched(values, _SORT_IN_MEMORY):
        run.sort()
        if len(run) < _SORT_IN_MEMORY:  # the last one
            runs.append(run)
        else:
            runs.append(itertools.chain.from_iterable(DiskList(batched(run, 1000))))
    return iter(heapq.merge(*runs))


def temporary_database(owner: object) -> sqlite3.Connection:
    """It is closed, and its file removed, once nothing refers to `owner`."""
    database = sqlite3.connect("", check_same_thread=False)  # "" makes a temporary file
    weakref.finalize(owner, database.close)
    return database


class KeyNumbers:
    """Keys, each with the number that it was first added with. Those given at the start count from 0."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._db = temporary_database(self)
        self._db.execute("CREATE TABLE key (key BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID")
        for number, key in enumerate(keys):
            self.add(key, number)

    def add(self, key: str, number: int = 0) -> bool:
        """Returns whether the key is new."""
        inserted = self._db.execute("INSERT OR IGNORE INTO key VALUES (?, ?)", [to_bytes(key), number])
        return inserted.rowcount > 0

    def get(self, key: str) -> int | None:
        found = self._db.execute("SELECT number FROM key WHERE key = ?", [to_bytes(key)]).fetchone()
        return int(found[0]) if found else None

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None
