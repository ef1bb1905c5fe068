"""A list, a dict, a set and a sort that live on disk, for what grows with the number of files or rows."""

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

T = TypeVar("T")
Sortable = TypeVar("Sortable", bound=tuple[Any, ...])

_SORT_IN_MEMORY = 100_000  # values
_BUFFER_BYTES = 64 << 10
_BATCH_BYTES = 8 << 20
_SIZE_BYTES = 8  # before each pickle


class DiskList(Generic[T]):
    """A list in a temporary file, which a short one never opens. Appends and reads may be mixed freely."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BUFFER_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = self._size_bytes = 0
        self._is_at_end = True
        for value in values:
            self.append(value)

    def append(self, value: T) -> int:
        """Returns the offset that `read_at` takes."""
        offset, data = self._size_bytes, pickle.dumps(value)
        if not self._is_at_end:
            self._file.seek(offset)
            self._is_at_end = True
        self._size_bytes += self._file.write(len(data).to_bytes(_SIZE_BYTES) + data)
        self._length += 1
        return offset

    def _read(self, offset: int, size: int) -> bytes:
        self._is_at_end = False
        self._file.seek(offset)
        return self._file.read(size)

    def read_at(self, offset: int) -> T:
        size = int.from_bytes(self._read(offset, _SIZE_BYTES))
        value: T = pickle.loads(self._file.read(size))
        return value

    def _pickles(self) -> Iterator[bytes]:
        offset, buffer, start = 0, b"", 0  # `start` is where `offset` lies in the buffer
        while offset < self._size_bytes:
            if start + _SIZE_BYTES > len(buffer):
                buffer, start = self._read(offset, _BUFFER_BYTES), 0
            size = _SIZE_BYTES + int.from_bytes(buffer[start : start + _SIZE_BYTES])
            if start + size > len(buffer):
                buffer, start = self._read(offset, max(size, _BUFFER_BYTES)), 0
            yield buffer[start + _SIZE_BYTES : start + size]
            offset, start = offset + size, start + size

    def __iter__(self) -> Iterator[T]:
        return map(pickle.loads, self._pickles())

    def batches(self, most: int) -> Iterator[list[T]]:
        """Lists of at most `most` values, and of fewer where those take more than a few megabytes."""
        batch, size_bytes = [], 0
        for data in self._pickles():
            batch.append(pickle.loads(data))
            size_bytes += len(data)
            if len(batch) == most or size_bytes >= _BATCH_BYTES:
                yield batch
                batch, size_bytes = [], 0
        if batch:
            yield batch

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskList, (list(self),)

    def __len__(self) -> int:
        return self._length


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


def to_blob(text: str) -> bytes:
    """SQLite refuses text with surrogates, which a file name that is not UTF-8 has."""
    return text.encode("utf-8", "surrogatepass")


def from_blob(blob: bytes) -> str:
    return blob.decode("utf-8", "surrogatepass")


class DiskDict(Generic[T]):
    """Values that pickle, by text."""

    def __init__(self, items: Iterable[tuple[str, T]] = ()) -> None:
        """Of several values for one key, the first is kept."""
        self._db = temporary_database(self)
        self._db.execute("CREATE TABLE entry (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
        entries = ((to_blob(key), pickle.dumps(value)) for key, value in items)
        self._db.executemany("INSERT OR IGNORE INTO entry VALUES (?, ?)", entries)

    def add(self, key: str, value: T) -> bool:
        """Set a key unless it has a value. Returns whether it was new."""
        entry = (to_blob(key), pickle.dumps(value))
        return self._db.execute("INSERT OR IGNORE INTO entry VALUES (?, ?)", entry).rowcount > 0

    def __setitem__(self, key: str, value: T) -> None:
        self._db.execute("REPLACE INTO entry VALUES (?, ?)", (to_blob(key), pickle.dumps(value)))

    def get(self, key: str) -> T | None:
        found = self._db.execute("SELECT value FROM entry WHERE key = ?", [to_blob(key)]).fetchone()
        return pickle.loads(found[0]) if found else None

    def __contains__(self, key: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM entry WHERE key = ?", [to_blob(key)]).fetchone())


class DiskSet:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._keys = DiskDict((key, None) for key in keys)

    def add(self, key: str) -> bool:
        """Returns whether the key is new."""
        return self._keys.add(key, None)

    def __contains__(self, key: str) -> bool:
        return key in self._keys
