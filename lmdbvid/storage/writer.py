"""Writing one file: the payload first, then the catalogue, then the header that seals it."""

from __future__ import annotations

import ctypes
import itertools
import os
import uuid
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import lmdb
import numpy as np

from ..blob import Bytes, checksum
from ..compat import batched
from ..text import to_bytes
from .format import (
    CHUNK_BYTES,
    KEYS_PER_PAGE,
    PAGE_HEADER,
    VERSION,
    Header,
    Kind,
    TableInfo,
    dumps,
    key,
    seal,
)

_COMMIT_BYTES = 16 << 20  # a transaction is held in RAM
_HEADROOM = 1 << 30
_ROW_PAGE_BYTES = 4096 - PAGE_HEADER - 8  # with its framing and checksum, one LMDB page


class Writer:
    def __init__(self, path: str, *, chunks: int | None = 0) -> None:
        """Start a file, or carry on after the first `chunks` chunks of an unsealed one."""
        self._env = lmdb.open(path, subdir=False, lock=False, readahead=False, mode=0o666, lib_version=0)
        self._path = path
        self._page_size: int = self._env.stat()["psize"]
        self._txn: lmdb.Transaction[memoryview] | None = None
        self._uncommitted = 0
        self._tail = bytearray()
        self._tables: dict[str, TableInfo] = {}
        self._videos = 0
        self._key_range: list[str] = []
        self.chunks = chunks or 0
        if chunks is not None:
            self._delete(key(Kind.CHUNK, chunks), key(Kind.PLACE))
            self._delete(key(Kind.PLACE, chunks), b"\xff")

    @classmethod
    def reopen(cls, path: str, header: Header) -> Writer:
        """To add tables to a sealed file that nobody has been given yet."""
        writer = cls(path, chunks=None)
        writer.chunks, writer._tables = header["chunks"], dict(header["tables"])
        writer._videos, writer._key_range = header["videos"], header["key_range"]
        # LMDB falls back on its previous commit if the last looks older, and that must not pass for sealed.
        writer._delete(key(Kind.HEADER), b"\xff")
        return writer

    def append_record(self, record: Any) -> tuple[int, int, int, int]:
        """Add a blob that is a record alone, and return the start of its row."""
        data = dumps(record)
        return self.append([data]), len(data), len(data), checksum(data)

    def append(self, pieces: Iterable[Bytes]) -> int:
        """Add bytes to the payload, and return the position of the first."""
        position = self.chunks * CHUNK_BYTES + len(self._tail)
        for piece in pieces:
            view = memoryview(piece)
            while view:
                room = CHUNK_BYTES - len(self._tail)
                self._tail += view[:room]
                view = view[room:]
                if len(self._tail) == CHUNK_BYTES:
                    self._end_chunk()
        return position

    def checkpoint(self) -> None:
        """Make all that was appended durable. The first `self.chunks` chunks hold it."""
        if self._tail:
            self._end_chunk()
        self._commit()

    def _end_chunk(self) -> None:
        # A value of a page or more gets pages of its own, which never move.
        chunk = self._tail.ljust(self._page_size - PAGE_HEADER, b"\0")
        name, txn = key(Kind.CHUNK, self.chunks), self._transaction()
        txn.put(name, chunk)
        stored = txn.get(name)
        assert stored is not None
        address = np.frombuffer(stored, np.uint8).ctypes.data
        page = ctypes.c_size_t.from_address(address - PAGE_HEADER).value
        self._uncommitted += len(chunk)
        self._put(
            Kind.PLACE, self.chunks, 0, [page * self._page_size + PAGE_HEADER, len(chunk), checksum(chunk)]
        )
        self.chunks += 1
        self._tail.clear()

    def add_table(
        self, name: str, dtype: np.dtype[np.void], rows: Iterable[tuple[Any, ...]], **about: Any
    ) -> int:
        """Write a table and return its length. `rows` may append to the payload as it is consumed."""
        number, page_rows, count = len(self._tables), _ROW_PAGE_BYTES // dtype.itemsize, 0
        for page, batch in enumerate(batched(rows, page_rows)):
            array = np.array(batch, dtype)
            self._put(Kind.ROWS, number, page, array.tobytes())
            if name == "items":
                self._videos += int(np.count_nonzero(array["fps"]))
            count += len(batch)
        columns = [[str(column[0]), str(column[1])] for column in dtype.descr]
        self._tables[name] = TableInfo(
            number=number, rows=count, page_rows=page_rows, columns=columns, about=about
        )
        return count

    def add_keys(self, keys: Iterable[str], hashes: Iterable[tuple[int, int]]) -> None:
        """Write the keys in item order, and the (hash, item number) pairs in hash order."""
        for page, batch in enumerate(batched(keys, KEYS_PER_PAGE)):
            self._put(Kind.KEYS, page, 0, batch)
            self._key_range = [extreme([*self._key_range, *batch], key=to_bytes) for extreme in (min, max)]
        for digest, pairs in itertools.groupby(hashes, itemgetter(0)):
            self._put(Kind.NAME, digest, 0, [number for _, number in pairs])

    def seal(self, *, classes: list[str], about: dict[str, Any], replaces: str | None = None) -> Header:
        self.checkpoint()
        header = Header(
            format=VERSION,
            features=[],
            id=uuid.uuid4().hex,
            replaces=replaces,
            chunks=self.chunks,
            videos=self._videos,
            key_range=self._key_range,
            classes=classes,
            tables=self._tables,
            about=about,
        )
        self._put(Kind.HEADER, 0, 0, header)
        self._commit()
        # LMDB leaves freed pages at the end unwritten, which readers would take for a truncation.
        with open(self._path, "r+b") as file:
            file.truncate(self._used_bytes())
            os.fsync(file.fileno())
        self.close()
        return header

    def close(self) -> None:
        if self._txn:
            self._txn.abort()
            self._txn = None
        self._env.close()

    def _used_bytes(self) -> int:
        return int(self._env.info()["last_pgno"] + 1) * self._page_size

    def _transaction(self) -> lmdb.Transaction[memoryview]:
        if self._txn is None:
            # Remapping also drops the pages that the last transaction touched from RSS.
            self._env.set_mapsize(self._used_bytes() + _HEADROOM)
            self._txn = self._env.begin(write=True, buffers=True)
        return self._txn

    def _put(self, kind: Kind, a: int, b: int, value: Any) -> None:
        name = key(kind, a, b)
        data = seal(name, value)
        self._transaction().put(name, data)
        self._uncommitted += len(name) + len(data) + 64
        if self._uncommitted >= _COMMIT_BYTES:
            self._commit()

    def _delete(self, start: bytes, stop: bytes) -> None:
        cursor = self._transaction().cursor()
        while cursor.set_range(start) and bytes(cursor.key()) < stop:
            cursor.delete()
        self._commit()

    def _commit(self) -> None:
        txn, self._txn, self._uncommitted = self._txn, None, 0
        if txn:
            txn.commit()
