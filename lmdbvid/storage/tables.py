"""One sealed file of a pack, as tables whose rows point at blobs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .blob import READ_BYTES, Blob, ByteRange, Extent
from .catalogue import Catalogue, damaged
from .format import CHUNK_BYTES, Header, Kind, TableInfo, loads
from .paging import runs_of, search_sorted
from .payload import Payload

_GAP_BYTES = 16 << 10  # between records, that one read may pass over
_SMALL_BLOB_BYTES = 256 << 10  # from a remote file, it is fetched whole, which spares a second request


class PackFile:
    def __init__(self, catalogue: Catalogue) -> None:
        self.path, self.catalogue = catalogue.path, catalogue
        self.payload = Payload(catalogue)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackFile, (self.catalogue,)

    @property
    def header(self) -> Header:
        return self.catalogue.header

    def table(self, name: str) -> Table:
        return Table(self, name)


@cache
def _row_type(columns: tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype(list(columns))


class Table:
    """Fixed-width rows with named columns. In most tables, each row locates a blob and its record."""

    def __init__(self, file: PackFile, name: str) -> None:
        self.file, self.name = file, name
        self._dtype: np.dtype[np.void] | None = None

    @property
    def info(self) -> TableInfo:
        return self.file.header["tables"][self.name]

    @property
    def dtype(self) -> np.dtype[np.void]:
        if self._dtype is None:
            self._dtype = _row_type(tuple(map(tuple, self.info["columns"])))
        return self._dtype

    def __len__(self) -> int:
        return self.info["rows"]

    def page_from(self, row: int) -> NDArray[np.void]:
        """This row, and the rest of its page."""
        info = self.info
        page, place = divmod(row, info["page_rows"])
        return np.frombuffer(self.file.catalogue.value(Kind.ROWS, info["number"], page), self.dtype)[place:]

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
        extents = zip(starts.tolist(), rows["record"].tolist(), rows["checksum"].tolist(), strict=True)
        return [loads(data) for data in _WholePayload(self).read(extents, gap=_GAP_BYTES)]

    def blob(self, row: int) -> StoredBlob:
        return StoredBlob(self, row, self.page_from(row)[0])

    def blobs(self) -> Iterator[StoredBlob]:
        rows = (row for page in self.pages() for row in page)
        return (StoredBlob(self, number, row) for number, row in enumerate(rows))

    def records(self) -> Iterator[Any]:
        return (blob.record() for blob in self.blobs())


class StoredBlob(Blob):
    """The bytes that one row of a table points at. They end with its record."""

    def __init__(self, table: Table, number: int, row: np.void) -> None:
        self.table, self.number, self.row = table, number, row
        self._position, self.size = int(row["position"]), int(row["size"])
        self._body_size = self.size - int(row["record"])
        self._held: object = None

    def record(self) -> Any:
        if self.table.name == "items":  # other tables' records are small, and are read with their neighbours
            start = 0 if self.size <= _SMALL_BLOB_BYTES else self._body_size
            self._held = self.table.file.payload.hold([(self._position + start, self.size - start)])
        extent = (self._body_size, self.size - self._body_size, int(self.row["checksum"]))
        return loads(self.read_one(extent))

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

    def fetch_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        return self.table.file.payload.read_ranges((self._position + offset, size) for offset, size in ranges)

    def recover(self, extent: Extent) -> bytes:
        offset, size, expected_checksum = extent
        file = self.table.file
        data = file.payload.recover(self._position + offset, size, expected_checksum)
        if data is not None:
            return data
        if self.table.name == "items":
            raise damaged(file.path, f"the data of {file.catalogue.key_of(self.number)!r}")
        raise damaged(file.path, f"row {self.number} of {self.table.name!r}")


class _WholePayload(Blob):
    """For reading the records of many rows at once."""

    def __init__(self, table: Table) -> None:
        self._table, self._payload = table, table.file.payload

    def fetch(self, offset: int, size: int) -> bytes:
        return self._payload.read(offset, size)

    def recover(self, extent: Extent) -> bytes:
        data = self._payload.recover(*extent)
        if data is None:
            raise damaged(self._table.file.path, f"a row of {self._table.name!r}")
        return data
