"""Reading one sealed file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..blob import READ_BYTES, Blob, Extent, checksum
from ..errors import DamagedPackError, PackError
from . import environments
from .format import (
    CHUNK_BYTES,
    KEYS_PER_PAGE,
    Header,
    Kind,
    TableInfo,
    check_version,
    key,
    loads,
    name_hash,
    unseal,
)

_last_keys: tuple[tuple[str, int], list[str]] = (("", 0), [])  # keys are mostly asked for in order


class SealedFile:
    """One LMDB file of a pack. Opens at first use, and insists on being the same file ever after."""

    def __init__(self, path: str, identity: str | None = None) -> None:
        self.path = path
        self._identity = identity
        self._environment: environments.Environment | None = None
        self._offsets_hold = True

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedFile, (self.path, self._identity)

    @cached_property
    def header(self) -> Header:
        header: Header = self.value(Kind.HEADER)
        return header

    def _open(self) -> environments.Environment:
        """The caller holds the environments' lock."""
        if self._environment and self._environment.usable():
            return self._environment
        try:
            environment = environments.acquire(self.path)
        except FileNotFoundError:
            raise PackError(
                f"{self.path} is missing: the pack was replaced or removed after it was opened, or was "
                "copied in part. Open it again, or copy the whole folder."
            ) from None
        except OSError as error:
            raise PackError(f"{self.path} cannot be opened: {error.strerror}.") from None
        header = self._read_header(environment)
        if self._identity not in (None, header["id"]):
            raise PackError(f"{self.path} was replaced after the pack was opened. Open the pack again.")
        self._identity, self._environment = header["id"], environment
        return environment

    def _read_header(self, environment: environments.Environment) -> Header:
        name = key(Kind.HEADER)
        data = environment.get(name)
        if data is None:
            if environment.get(key(Kind.PLACE)) or environment.get(key(Kind.ROWS)):
                raise DamagedPackError(f"{self.path} has no header: it is unfinished or damaged.")
            raise PackError(
                f"{self.path} is an LMDB, but not an lmdbvid pack. Convert it: lmdbvid import OLD NEW"
            )
        header: Header | None = unseal(name, data)
        if header is None:
            raise self.damaged("its header")
        check_version(self.path, header["format"], header["features"])
        return header

    def damaged(self, what: str) -> DamagedPackError:
        return DamagedPackError(
            f"{self.path} is damaged: {what} is not as it was written. Copy the pack again; "
            "`lmdbvid verify` lists all that is affected."
        )

    def value(self, kind: Kind, a: int = 0, b: int = 0, *, required: bool = True) -> Any:
        name = key(kind, a, b)
        with environments.lock:
            data = self._open().get(name)
        if data is None and not required:
            return None
        value = None if data is None else unseal(name, data)
        if value is None:
            raise self.damaged(f"the entry [{kind.name}, {a}, {b}]")
        return value

    def table(self, name: str) -> Table:
        return Table(self, name)

    def keys(self) -> Iterator[str]:
        for page in range(-(-len(self.table("items")) // KEYS_PER_PAGE)):
            yield from self.value(Kind.KEYS, page)

    def key_of(self, number: int) -> str:
        global _last_keys
        page, place = divmod(number, KEYS_PER_PAGE)
        which, keys = _last_keys
        if which != (self.header["id"], page):
            keys = self.value(Kind.KEYS, page)
            _last_keys = (self.header["id"], page), keys
        return keys[place]

    def find(self, name: str) -> int | None:
        candidates: list[int] = self.value(Kind.NAME, name_hash(name), required=False) or []
        return next((number for number in candidates if self.key_of(number) == name), None)

    def payload(self, position: int, size: int, *, mapped: bool = False) -> bytes:
        """Bytes of the payload, unchecked.

        They come by positioned reads: through the map they would fault in page by page, stay in RSS and
        grow the page tables.
        """
        pieces = []
        while size > 0:
            chunk, start = divmod(position, CHUNK_BYTES)
            count = min(size, CHUNK_BYTES - start)
            if mapped or not self._offsets_hold:
                with environments.lock:
                    pieces.append(self._open().get(key(Kind.CHUNK, chunk), start, start + count) or b"")
            else:
                with environments.lock:
                    offset = self.value(Kind.PLACE, chunk)[0]
                    descriptor = self._open().descriptor
                try:
                    pieces.append(os.pread(descriptor.number, count, offset + start))
                except OSError as error:
                    raise PackError(f"{self.path} cannot be read: {error.strerror}.") from None
            position, size = position + count, size - count
        return b"".join(pieces)

    def chunk_is_whole(self, chunk: int) -> bool:
        _, size, expected = self.value(Kind.PLACE, chunk)
        position = chunk * CHUNK_BYTES
        return checksum(self.payload(position, size)) == expected or bool(
            self.recover(position, size, expected)
        )

    def recover(self, position: int, size: int, expected: int) -> bytes | None:
        """Ask LMDB for bytes that were not at their recorded offset; None if they are wrong there too."""
        data = self.payload(position, size, mapped=True)
        if checksum(data) != expected:
            return None
        if self._offsets_hold:
            self._offsets_hold = False
            warnings.warn(
                f"{self.path} was compacted or rewritten, so it is read through the memory map, which is "
                "slower and swells RSS. `lmdbvid merge` writes a copy with direct reads again.",
                stacklevel=1,
            )
        return data


@cache
def _dtype(columns: tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype(list(columns))


class Table:
    """Fixed-width rows, each of which locates a blob and its record."""

    def __init__(self, file: SealedFile, name: str) -> None:
        self.file, self.name = file, name

    @property
    def info(self) -> TableInfo:
        return self.file.header["tables"][self.name]

    @property
    def dtype(self) -> np.dtype[np.void]:
        return _dtype(tuple(map(tuple, self.info["columns"])))

    def __len__(self) -> int:
        return self.info["rows"]

    def _page(self, page: int) -> NDArray[np.void]:
        return np.frombuffer(self.file.value(Kind.ROWS, self.info["number"], page), self.dtype)

    def pages(self) -> Iterator[NDArray[np.void]]:
        return map(self._page, range(-(-len(self) // self.info["page_rows"])))

    def page_from(self, number: int) -> NDArray[np.void]:
        """This row, and the rest of its page."""
        page, place = divmod(number, self.info["page_rows"])
        return self._page(page)[place:]

    def records(self) -> Iterator[Any]:
        return (blob.record() for blob in self.blobs())

    def row(self, number: int) -> np.void:
        row: np.void = self.page_from(number)[0]
        return row

    def blob(self, number: int) -> StoredBlob:
        return StoredBlob(self, number, self.row(number))

    def blobs(self) -> Iterator[StoredBlob]:
        rows = (row for page in self.pages() for row in page)
        return (StoredBlob(self, number, row) for number, row in enumerate(rows))


class StoredBlob(Blob):
    """The bytes that one row of a table points at."""

    def __init__(self, table: Table, number: int, row: np.void) -> None:
        self.table, self.number, self.row = table, number, row
        location = cast(tuple[int, ...], row.item()[:4])
        self._position, self.size, record_size, record_checksum = location
        self._record = (self.size - record_size, record_size, record_checksum)

    def record(self) -> Any:
        return loads(next(self.read([self._record])))

    def fetch(self, offset: int, size: int) -> bytes:
        return self.table.file.payload(self._position + offset, size)

    def recover(self, extent: Extent) -> bytes:
        offset, size, expected = extent
        file = self.table.file
        data = file.recover(self._position + offset, size, expected)
        if data is None:
            if self.table.name == "items":
                raise file.damaged(f"the data of {file.key_of(self.number)!r}")
            raise file.damaged(f"row {self.number} of {self.table.name!r}")
        return data

    @property
    def chunks(self) -> range:
        return range(self._position // CHUNK_BYTES, (self._position + self.size - 1) // CHUNK_BYTES + 1)

    def body(self) -> Iterator[bytes]:
        """All but the record, unchecked, for copying."""
        end = self._record[0]
        return (self.fetch(at, min(READ_BYTES, end - at)) for at in range(0, end, READ_BYTES))
