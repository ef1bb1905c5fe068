"""Reading one sealed .mdb file: its catalogue, its payload, and its tables, whose rows point at blobs."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property, ordered_map
from lmdbvid.errors import DamagedPackError, PackError
from lmdbvid.io.folder import ByteSource, Folder
from lmdbvid.io.local import LocalBytes

from .blob import READ_BYTES, Blob, ByteRange, Extent, checksum
from .btree import Entries, PageWalker
from .environments import LazyEnvironment
from .paging import runs_of, search_sorted
from .schema import (
    CHUNK_BYTES,
    ITEMS_TABLE,
    KEYS_PER_PAGE,
    EntryKind,
    Header,
    TableInfo,
    check_version,
    key,
    loads,
    loads_many,
    name_hash,
    unseal,
)


class _KeyPage(NamedTuple):
    file_id: str
    number: int
    keys: list[str]


_last_key_page = _KeyPage("", 0, [])  # keys are mostly asked for in order; one page serves all files

_MAX_RECENT = 256  # pages of rows and places of chunks, for all files together
_recent: dict[tuple[object, EntryKind, int, int], Any] = {}


class Catalogue:
    """A file's header, keys and pages of rows. It opens at first use, and must stay the same file."""

    def __init__(self, source: ByteSource | str, file_id: str | None = None) -> None:
        """A path is read through liblmdb. A ByteSource is read by walking its pages."""
        self.entries: Entries
        if isinstance(source, str):
            self.entries = environment = LazyEnvironment(source, _SameFile(file_id))
            source = LocalBytes(source, environment.descriptor)
        else:
            self.entries = PageWalker(source, _SameFile(file_id))
        self.source, self.path = source, source.path
        self._name = object()  # in `_recent`, which must not keep the file open

    @cached_property
    def header(self) -> Header:
        header: Header = self.value(EntryKind.HEADER)
        return header

    def value(self, kind: EntryKind, a: int = 0, b: int = 0, *, required: bool = True) -> Any:
        """The entry [kind, a, b] of docs/format.md; None if it is absent, and need not be there."""
        try:
            return self._value(kind, a, b, required)
        except DamagedPackError:
            with self.source.past_caches():
                return self._value(kind, a, b, required)

    def recent_value(self, kind: EntryKind, a: int, b: int = 0) -> Any:
        """For entries that every sample needs. The caller must not change the result."""
        name = (self._name, kind, a, b)
        if (value := _recent.get(name)) is None:
            if len(_recent) >= _MAX_RECENT:
                _recent.clear()  # in one step, which needs no lock
            value = _recent[name] = self.value(kind, a, b)
        return value

    def _value(self, kind: EntryKind, a: int, b: int, required: bool) -> Any:
        name = key(kind, a, b)
        data = self.entries.get(name)
        if data is None and not required:
            return None
        value = None if data is None else unseal(name, data)
        if value is None:
            raise damaged(self.path, f"the entry [{kind.name}, {a}, {b}]")
        return value

    def keys(self) -> Iterator[str]:
        for first in range(0, self.header["tables"][ITEMS_TABLE]["rows"], KEYS_PER_PAGE):
            yield from self.value(EntryKind.KEYS, first // KEYS_PER_PAGE)

    def key_of(self, item: int) -> str:
        global _last_key_page
        number, place = divmod(item, KEYS_PER_PAGE)
        page = _last_key_page
        if (page.file_id, page.number) != (self.header["id"], number):
            page = _last_key_page = _KeyPage(self.header["id"], number, self.value(EntryKind.KEYS, number))
        return page.keys[place]

    def find(self, item_key: str) -> int | None:
        candidates: list[int] = self.value(EntryKind.NAME, name_hash(item_key), required=False) or []
        return next((item for item in candidates if self.key_of(item) == item_key), None)

    def keys_among(self, wanted: Collection[str]) -> list[str]:
        """Those of `wanted` that are items here. It looks each up, or reads all keys if that reads less."""
        if len(wanted) < self.header["tables"][ITEMS_TABLE]["rows"] / KEYS_PER_PAGE:
            return [item_key for item_key in wanted if self.find(item_key) is not None]
        return [item_key for item_key in self.keys() if item_key in wanted]


def damaged(path: str, what: str) -> DamagedPackError:
    return DamagedPackError(
        f"{path} is damaged: {what} is not as it was written. Copy the pack again; "
        "`lmdbvid verify` lists all that is affected."
    )


class _SameFile:
    """Checks that a file is one of ours, and has the id that it had the first time."""

    def __init__(self, file_id: str | None) -> None:
        self.file_id = file_id

    def __call__(self, entries: Entries) -> None:
        path, name = entries.path, key(EntryKind.HEADER)
        data = entries.get(name)
        if data is None:
            if entries.get(key(EntryKind.PLACE)) or entries.get(key(EntryKind.ROWS)):
                raise DamagedPackError(f"{path} has no header: it is unfinished or damaged.")
            raise PackError(f"{path} is an LMDB, but not an lmdbvid pack. Convert it: lmdbvid import OLD NEW")
        header: Header | None = unseal(name, data)
        if header is None:
            raise damaged(path, "its header")
        check_version(path, header["format"], header["features"])
        if self.file_id not in (None, header["id"]):
            raise PackError(f"{path} was replaced after the pack was opened. Open the pack again.")
        self.file_id = header["id"]


class ChunkPlace(NamedTuple):
    """The catalogue's entry for a chunk."""

    file_offset: int
    size: int
    checksum: int


class _Piece(NamedTuple):
    chunk: int
    start: int  # within the chunk
    size: int


class Payload:
    """One address space for all blobs of a file, which holds it in chunks."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._source = catalogue, catalogue.source
        self._offsets_hold = True  # until the file turns out to have been compacted

    def read_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        """Yield each (position, size) in turn, unchecked."""
        split_ranges = [chunk_pieces(position, size) for position, size in ranges]
        pieces = itertools.chain.from_iterable(split_ranges)
        if self._offsets_hold:
            data = self._source.read_ranges(map(self._in_file, pieces), joins=joins)
        else:
            data = map(self._through_catalogue, pieces)
        for pieces_of_range in split_ranges:
            yield b"".join(itertools.islice(data, len(pieces_of_range)))

    def read(self, position: int, size: int) -> bytes:
        """One range. Nearly all lie within a chunk, and those need none of the above."""
        chunk, start = divmod(position, CHUNK_BYTES)
        if self._offsets_hold and 0 < size <= CHUNK_BYTES - start:
            return self._source.read(self._file_offset(chunk) + start, size)
        return next(self.read_ranges([(position, size)]))

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        """As `ByteSource.hold`. A local source never looks at the ranges, so they are worked out lazily."""
        return self._source.hold(self._in_file_if_known(ranges))

    def _in_file_if_known(self, ranges: Iterable[ByteRange]) -> Iterator[ByteRange]:
        if self._offsets_hold:
            for position, size in ranges:
                yield from map(self._in_file, chunk_pieces(position, size))

    def chunk_is_whole(self, chunk: int, erased_checksum: int | None = None) -> bool:
        """`erased_checksum` is the manifest's, for a chunk of which `erase` has made a part zeros."""
        place, position = self._place(chunk), chunk * CHUNK_BYTES
        expected = place.checksum if erased_checksum is None else erased_checksum
        if checksum(self.read(position, place.size)) == expected:
            return True
        return self.recover(position, place.size, expected) is not None

    def recover(self, position: int, size: int, expected_checksum: int) -> bytes | None:
        """Bytes that failed their checksum: read again, and else asked of LMDB. None if both are wrong."""
        with self._source.past_caches():
            data = self.read(position, size)
            if checksum(data) == expected_checksum:
                return data
            data = b"".join(map(self._through_catalogue, chunk_pieces(position, size)))
        if checksum(data) != expected_checksum:
            return None
        if self._offsets_hold:
            self._offsets_hold = False
            warnings.warn(
                f"{self._catalogue.path} was compacted or rewritten, so it is read through its catalogue, "
                "which is slower and may swell RSS. `lmdbvid merge` writes a copy with direct reads again.",
                stacklevel=1,
            )
        return data

    def _place(self, chunk: int) -> ChunkPlace:
        return ChunkPlace(*self._catalogue.value(EntryKind.PLACE, chunk))

    def _in_file(self, piece: _Piece) -> ByteRange:
        return self._file_offset(piece.chunk) + piece.start, piece.size

    def _file_offset(self, chunk: int) -> int:
        file_offset: int = self._catalogue.recent_value(EntryKind.PLACE, chunk)[0]
        return file_offset

    def _through_catalogue(self, piece: _Piece) -> bytes:
        name = key(EntryKind.CHUNK, piece.chunk)
        return self._catalogue.entries.get(name, piece.start, piece.start + piece.size) or b""


def chunk_pieces(position: int, size: int) -> list[_Piece]:
    """A range, cut where chunks end: with chunks of 100, 30 bytes at 290 are (2, 90, 10) and (3, 0, 20)."""
    pieces = []
    while size > 0:
        chunk, start = divmod(position, CHUNK_BYTES)
        count = min(size, CHUNK_BYTES - start)
        pieces.append(_Piece(chunk, start, count))
        position, size = position + count, size - count
    return pieces


_CHUNKS_AT_ONCE = 4
_GAP_BYTES = 16 << 10  # between records, that one read may pass over
_SMALL_BLOB_BYTES = 256 << 10  # from a remote file, it is fetched whole, which spares a second request


class PackFile:
    """One sealed .mdb file."""

    def __init__(self, source: ByteSource | str, file_id: str | None = None) -> None:
        self.catalogue = Catalogue(source, file_id)
        self.path, self.payload = self.catalogue.path, Payload(self.catalogue)

    @classmethod
    def open(cls, folder: Folder, name: str, file_id: str | None = None) -> PackFile:
        return cls(folder.path_of(name) if folder.is_mapped else folder.open(name), file_id)

    @property
    def header(self) -> Header:
        return self.catalogue.header

    def table(self, name: str) -> StoredTable:
        return StoredTable(self, name)


@cache
def _row_type(columns: tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype(list(columns))


class StoredTable:
    """Fixed-width rows with named columns. In most tables, each row locates a blob and its record."""

    def __init__(self, file: PackFile, name: str) -> None:
        self.file, self.name = file, name

    @property
    def info(self) -> TableInfo:
        return self.file.header["tables"][self.name]

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return _row_type(tuple(map(tuple, self.info["columns"])))

    def __len__(self) -> int:
        return self.info["rows"]

    def page_from(self, row: int) -> NDArray[np.void]:
        """This row, and the rest of its page."""
        info = self.info
        page, place = divmod(row, info["page_rows"])
        rows = self.file.catalogue.recent_value(EntryKind.ROWS, info["number"], page)
        return np.frombuffer(rows, self.dtype)[place:]

    def pages(self) -> Iterator[NDArray[np.void]]:
        return map(self.page_from, range(0, len(self), self.info["page_rows"]))

    def take(self, rows: NDArray[np.int64]) -> NDArray[np.void]:
        """Rising rows read each page once."""
        page_rows = self.info["page_rows"]
        pages, places = np.divmod(rows, page_rows)
        taken = [self.page_from(page * page_rows).take(places[run]).tobytes() for page, run in runs_of(pages)]
        return np.frombuffer(bytearray().join(taken), self.dtype)

    def search_sorted(self, column: str, wanted: NDArray[np.int64]) -> NDArray[np.int64]:
        """`np.searchsorted` in a column that rises."""
        page_rows = self.info["page_rows"]
        return search_sorted(
            lambda page: self.page_from(page * page_rows)[column], page_rows, len(self), wanted
        )

    def records_of(self, rows: NDArray[np.void]) -> list[Any]:
        """The records of rows that `take` gave. Those that lie together are read together."""
        starts = rows["position"] + rows["size"] - rows["record"]
        return loads_many(
            _WholePayload(self).read_small(starts, rows["record"], rows["checksum"], _GAP_BYTES)
        )

    def blob(self, row: int) -> StoredBlob:
        return StoredBlob(self, row, self.page_from(row)[0])

    def blobs(self) -> Iterator[StoredBlob]:
        rows = (row for page in self.pages() for row in page)
        return (StoredBlob(self, number, row) for number, row in enumerate(rows))

    def records(self) -> Iterator[Any]:
        return (blob.record() for blob in self.blobs())


class StoredBlob(Blob):
    """The bytes that one row of a table points at. They end with its record."""

    def __init__(self, table: StoredTable, number: int, row: np.void) -> None:
        self.table, self.number, self.row = table, number, row
        location = cast("tuple[int, ...]", row.item())
        self._position, self.size, record_size, self._checksum = location[:4]
        self._body_size = self.size - record_size
        self._held: object = None

    def record(self) -> Any:
        if self.table.name == ITEMS_TABLE:  # other records are small, and are read with their neighbours
            start = 0 if self.size <= _SMALL_BLOB_BYTES else self._body_size
            self._held = self.table.file.payload.hold([(self._position + start, self.size - start)])
        return loads(self.read_one((self._body_size, self.size - self._body_size, self._checksum)))

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        """As `ByteSource.hold`."""
        return self.table.file.payload.hold((self._position + offset, size) for offset, size in ranges)

    def body(self) -> Iterator[bytes]:
        """All but the record, unchecked, for copying."""
        starts = range(0, self._body_size, READ_BYTES)
        return self.fetch_ranges((start, min(READ_BYTES, self._body_size - start)) for start in starts)

    @property
    def chunks(self) -> range:
        """Those of the payload that it lies in."""
        last_byte = self._position + self.size - 1
        return range(self._position // CHUNK_BYTES, last_byte // CHUNK_BYTES + 1)

    def fetch(self, offset: int, size: int) -> bytes:
        return self.table.file.payload.read(self._position + offset, size)

    def fetch_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        in_payload = ((self._position + offset, size) for offset, size in ranges)
        return self.table.file.payload.read_ranges(in_payload, joins=joins)

    def recover(self, extent: Extent) -> bytes:
        offset, size, expected_checksum = extent
        file = self.table.file
        data = file.payload.recover(self._position + offset, size, expected_checksum)
        if data is not None:
            return data
        if self.table.name == ITEMS_TABLE:
            raise damaged(file.path, f"the data of {file.catalogue.key_of(self.number)!r}")
        raise damaged(file.path, f"row {self.number} of {self.table.name!r}")


class _WholePayload(Blob):
    """For reading the records of many rows at once."""

    def __init__(self, table: StoredTable) -> None:
        self._table, self._payload = table, table.file.payload

    def fetch(self, offset: int, size: int) -> bytes:
        return self._payload.read(offset, size)

    def recover(self, extent: Extent) -> bytes:
        data = self._payload.recover(*extent)
        if data is None:
            raise damaged(self._table.file.path, f"a row of {self._table.name!r}")
        return data


def check_catalogue(file: PackFile) -> None:
    for name in file.header["tables"]:
        for _ in file.table(name).pages():  # reading a page checks it
            pass
    for number, item_key in enumerate(file.catalogue.keys()):
        if number not in file.catalogue.value(EntryKind.NAME, name_hash(item_key)):
            raise damaged(file.path, f"the index entry of {item_key!r}")


def check_data_file(file_id: str, erased_checksums: dict[int, int], source: ByteSource) -> None:
    """Read a whole .mdb file, and raise at the first thing that is not as it was written."""
    file = PackFile(source, file_id)

    def check(chunk: int) -> None:
        if not file.payload.chunk_is_whole(chunk, erased_checksums.get(chunk)):
            raise damaged(file.path, f"chunk {chunk}")

    check_catalogue(file)
    for _ in ordered_map(check, range(file.header["chunks"]), _CHUNKS_AT_ONCE):
        pass
