"""Writing one file: the payload first, then the catalogue, then the header that seals it."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import lmdb
import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched
from lmdbvid.text import to_bytes

from .blob import ByteRange, Bytes, checksum
from .environments import close_environment
from .file import chunk_pieces
from .schema import (
    CHUNK_BYTES,
    ITEMS_TABLE,
    KEYS_PER_PAGE,
    NOTE_ROW,
    PAGE_HEADER,
    VERSION,
    EntryKind,
    Header,
    TableInfo,
    dumps,
    key,
    seal,
    unseal,
)

_COMMIT_BYTES = 16 << 20  # an LMDB transaction is held in RAM
_ENTRY_OVERHEAD_BYTES = 64  # roughly what LMDB adds to an entry
_MAP_HEADROOM_BYTES = 1 << 30
_ROW_PAGE_BYTES = 4096 - PAGE_HEADER - 8  # with its framing and checksum, one LMDB page
_AFTER_ALL_KEYS = b"\xff"


class Writer:
    """Make one with `create` or `reopen`."""

    def __init__(self, path: str, chunks: int, sealed: Header | None = None) -> None:
        self._path = path
        with contextlib.suppress(FileNotFoundError):
            close_environment(path)
        self._env = self._open()
        self._page_bytes: int = self._env.stat()["psize"]
        self._txn: lmdb.Transaction[memoryview] | None = None
        self._uncommitted_bytes = 0
        self.chunks = chunks  # how many are written
        self._open_chunk = bytearray()
        self._tables: dict[str, TableInfo] = dict(sealed["tables"]) if sealed else {}
        self.features: list[str] = sealed["features"] if sealed else []  # that its readers must know
        self._videos = sealed["videos"] if sealed else 0
        self.id = sealed["id"] if sealed else uuid.uuid4().hex
        self._key_range: list[str] = sealed["key_range"] if sealed else []

    @classmethod
    def create(cls, path: str, *, keep_chunks: int = 0) -> Writer:
        """Start a file, or carry on after the first chunks of an earlier attempt. All else in it goes."""
        writer = cls(path, keep_chunks)
        for chunk in itertools.count(keep_chunks):  # or their bytes would linger in free pages
            if not writer._zero_in_chunk(chunk, 0, CHUNK_BYTES):
                break
        writer._delete(key(EntryKind.CHUNK, keep_chunks), key(EntryKind.PLACE))
        writer._delete(key(EntryKind.PLACE, keep_chunks), _AFTER_ALL_KEYS)
        return writer

    @classmethod
    def reopen(cls, path: str, header: Header) -> Writer:
        """To add tables to a sealed file that nobody has been given yet."""
        writer = cls(path, header["chunks"], header)
        # LMDB falls back on its previous commit if the last looks older, and that must not pass for sealed.
        writer._delete(key(EntryKind.HEADER), _AFTER_ALL_KEYS)
        return writer

    def _open(self) -> lmdb.Environment:
        return lmdb.open(self._path, subdir=False, lock=False, readahead=False, mode=0o666, lib_version=0)

    def append(self, pieces: Iterable[Bytes]) -> int:
        """Add bytes to the payload, and return the position of the first."""
        position = self.chunks * CHUNK_BYTES + len(self._open_chunk)
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                room = CHUNK_BYTES - len(self._open_chunk)
                self._open_chunk += rest[:room]
                rest = rest[room:]
                if len(self._open_chunk) == CHUNK_BYTES:
                    self._end_chunk()
        return position

    def append_record(self, record: Any) -> Location:
        """Add a blob that is a record alone."""
        data = dumps(record)
        return Location(self.append([data]), size=len(data), record=len(data), checksum=checksum(data))

    def checkpoint(self) -> None:
        """Make all that was appended durable. The first `self.chunks` chunks hold it."""
        if self._open_chunk:
            self._end_chunk()
        self._commit()
        # liblmdb would use a short chunk's buffer again without clearing it, and so leave copies of it.
        self._env.close()
        self._env = self._open()

    def zero_all_but(self, blobs: Iterable[ByteRange]) -> None:
        """Overwrite the payload outside these ranges, which rise. No later `erase` would find it."""
        end = 0
        for position, size in itertools.chain(blobs, [(self.chunks * CHUNK_BYTES, 0)]):
            for piece in chunk_pieces(end, position - end):
                self._zero_in_chunk(piece.chunk, piece.start, piece.size)
            end = position + size

    def _zero_in_chunk(self, chunk: int, start: int, count: int) -> bool:
        """In place, in a committed chunk. Returns whether there is such a chunk."""
        name = key(EntryKind.PLACE, chunk)
        entry = self._transaction().get(name)
        if entry is None:
            return False
        offset, size, _ = unseal(name, bytes(entry))
        if start >= size:  # the gap after a short chunk
            return True
        with open(self._path, "r+b") as file:
            data = bytearray(os.pread(file.fileno(), size, offset))
            data[start : start + count] = bytes(len(data[start : start + count]))
            os.pwrite(file.fileno(), data, offset)
        self._put(name, [offset, size, checksum(data)])
        return True

    def _end_chunk(self) -> None:
        # A value of a page or more gets pages of its own, which never move. So a short chunk is padded.
        chunk = self._open_chunk.ljust(self._page_bytes - PAGE_HEADER, b"\0")
        name = key(EntryKind.CHUNK, self.chunks)
        self._transaction().put(name, chunk)
        self._uncommitted_bytes += len(chunk)
        place = [self._file_offset_of(name), len(chunk), checksum(chunk)]
        self._put(key(EntryKind.PLACE, self.chunks), place)
        self.chunks += 1
        self._open_chunk.clear()

    def _file_offset_of(self, name: bytes) -> int:
        """Where a value with pages of its own will lie in the file.

        In memory it follows the header of its first page, which begins with that page's number. With pages
        of 4,096 bytes, a value on page 3 lies at 3 * 4096 + 16.
        """
        value = self._transaction().get(name)
        assert value is not None
        address = np.frombuffer(value, np.uint8).ctypes.data
        page = ctypes.c_size_t.from_address(address - PAGE_HEADER).value
        return page * self._page_bytes + PAGE_HEADER

    def free_name(self, name: str) -> str:
        """For a table: this one, unless the file has it already."""
        free, number = name, 0
        while free in self._tables:
            number += 1
            free = f"{name}~{number}"
        return free

    def table_about(self, name: str) -> dict[str, Any]:
        """To add to, until the file is sealed."""
        return self._tables[name]["about"]

    def add_table(
        self, name: str, dtype: np.dtype[np.void], rows: Iterable[Mapping[str, Any]], **about: Any
    ) -> None:
        """Each row has its values by column name. `rows` may append to the payload as it is consumed."""
        assert dtype.names
        in_column_order = itemgetter(*dtype.names)
        batches = batched(map(in_column_order, rows), _ROW_PAGE_BYTES // dtype.itemsize)
        self.add_pages(name, dtype, (np.array(batch, dtype) for batch in batches), **about)

    def add_pages(
        self, name: str, dtype: np.dtype[np.void], batches: Iterable[NDArray[Any]], **about: Any
    ) -> None:
        """A table from arrays of any length that have the layout of `dtype`."""
        assert dtype.names
        number, page_rows, num_rows = len(self._tables), _ROW_PAGE_BYTES // dtype.itemsize, 0
        for page, data in enumerate(_in_pages(batches, page_rows * dtype.itemsize)):
            self._put(key(EntryKind.ROWS, number, page), data)
            if name == ITEMS_TABLE:
                self._videos += int(np.count_nonzero(np.frombuffer(data, dtype)["fps"]))
            num_rows += len(data) // dtype.itemsize
        columns = [[column, dtype[column].str] for column in dtype.names]
        self._tables[name] = TableInfo(
            number=number, rows=num_rows, page_rows=page_rows, columns=columns, about=about
        )

    def add_notes(self, name: str, notes: Iterable[Any]) -> None:
        """Write a table whose rows only locate records, such as [key, reason]."""
        self.add_table(name, NOTE_ROW, (self.append_record(note)._asdict() for note in notes))

    def add_column(self, name: str, dtype: np.dtype[Any], batches: Iterable[NDArray[Any]]) -> str:
        """Write a side table with the one column `value`. Returns its name."""
        self.add_pages(name, np.dtype([("value", dtype)]), batches)
        return name

    def add_keys(self, keys: Iterable[str], hashes: Iterable[tuple[int, int]]) -> None:
        """Write the keys in item order, and the (hash, item number) pairs in hash order."""
        for page, batch in enumerate(batched(keys, KEYS_PER_PAGE)):
            self._put(key(EntryKind.KEYS, page), batch)
            candidates = [*self._key_range, *batch]
            self._key_range = [min(candidates, key=to_bytes), max(candidates, key=to_bytes)]
        for key_hash, pairs in itertools.groupby(hashes, itemgetter(0)):
            self._put(key(EntryKind.NAME, key_hash), [number for _, number in pairs])

    def seal(self, *, classes: list[str], about: dict[str, Any], replaces: str | None = None) -> Header:
        """Write the header, and close the file."""
        self.checkpoint()
        header = Header(
            format=VERSION,
            features=self.features,
            id=self.id,
            replaces=replaces,
            chunks=self.chunks,
            videos=self._videos,
            key_range=self._key_range,
            classes=classes,
            tables=self._tables,
            about=about,
        )
        self._put(key(EntryKind.HEADER), header)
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
        return int(self._env.info()["last_pgno"] + 1) * self._page_bytes

    def _transaction(self) -> lmdb.Transaction[memoryview]:
        if self._txn is None:
            # Remapping also drops the pages that the last transaction touched from RSS.
            self._env.set_mapsize(self._used_bytes() + _MAP_HEADROOM_BYTES)
            self._txn = self._env.begin(write=True, buffers=True)
        return self._txn

    def _put(self, name: bytes, value: Any) -> None:
        data = seal(name, value)
        self._transaction().put(name, data)
        self._uncommitted_bytes += len(name) + len(data) + _ENTRY_OVERHEAD_BYTES
        if self._uncommitted_bytes >= _COMMIT_BYTES:
            self._commit()

    def _delete(self, start: bytes, stop: bytes) -> None:
        cursor = self._transaction().cursor()
        while cursor.set_range(start) and bytes(cursor.key()) < stop:
            cursor.delete()
        self._commit()

    def _commit(self) -> None:
        txn, self._txn = self._txn, None
        self._uncommitted_bytes = 0
        if txn:
            txn.commit()


def _in_pages(batches: Iterable[NDArray[Any]], page_bytes: int) -> Iterator[bytes]:
    rest = b""
    for batch in batches:
        data = rest + batch.tobytes()
        whole = len(data) - len(data) % page_bytes
        yield from (data[start : start + page_bytes] for start in range(0, whole, page_bytes))
        rest = data[whole:]
    if rest:
        yield rest


class Location(NamedTuple):
    """Where a blob lies in the payload. Every table has these columns."""

    position: int
    size: int
    record: int  # the size of the record, which is the end of the blob
    checksum: int  # of the record


class MediaColumns(NamedTuple):
    """What the table of items says about an item's first stream."""

    num_frames: int
    height: int
    width: int
    fps: float
    seconds: float
    decodes: float
    flags: int
    codec: str | bytes

    @classmethod
    def of(cls, row: np.void) -> MediaColumns:
        return cls(*row[list(cls._fields)].item())
