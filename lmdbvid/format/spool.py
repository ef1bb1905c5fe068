"""An item's blob while it is being written."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .blob import Blob, Bytes, Extent, StoredArray, checksum

_INLINE_BYTES = 32 << 10
_PAGE_BYTES = 8 << 10


class Spool(Blob):
    """A blob that is being written, in a scratch file. `tick` is a sign of life, given at every step."""

    def __init__(
        self, file: BinaryIO, tick: Callable[[], None] = lambda: None, folder: str | None = None
    ) -> None:
        self.file, self.tick = file, tick
        self._folder = folder
        self.size = 0

    def scratch(self) -> Spool:
        """Another, in a nameless file beside this one, for work that is not kept. Close its `file`."""
        return Spool(tempfile.TemporaryFile(dir=self._folder), self.tick, self._folder)

    def read(self, extents: Iterable[Extent], *, gap: int = 0, joins: bool = True) -> Iterator[Bytes]:
        for data in super().read(extents, gap=gap):
            self.tick()
            yield data

    def append(self, data: Bytes) -> Extent:
        self.tick()
        extent = (self.size, len(data), checksum(data))
        self.file.seek(self.size)
        self.file.write(data)
        self.size += len(data)
        return extent

    def fetch(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)


def store_array(spool: Spool, array: NDArray[Any]) -> StoredArray:
    return store_rows(spool, len(array), array.__getitem__)


def store_rows(spool: Spool, num_rows: int, get_rows: Callable[[slice], NDArray[Any]]) -> StoredArray:
    """A small array stays in the record. A large one goes into the blob, with a checksum for each page."""
    row_bytes = get_rows(slice(1)).nbytes
    if num_rows * row_bytes <= _INLINE_BYTES:
        return {"rows": num_rows, "inline": get_rows(slice(num_rows)).tobytes()}
    offset = spool.size
    page_rows = max(1, _PAGE_BYTES // row_bytes)  # rows of 100 bytes: 81 to a page
    page_checksums = []
    for first in range(0, num_rows, page_rows):
        _, _, page_checksum = spool.append(get_rows(slice(first, first + page_rows)).tobytes())
        page_checksums.append(page_checksum)
    checksums = np.array(page_checksums, "<u4").tobytes()
    return {"rows": num_rows, "offset": offset, "page_rows": page_rows, "checksums": checksums}
