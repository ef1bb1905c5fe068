"""Checksummed bytes: all that the storage and media layers know of each other.

A blob is the bytes of one item. Media code appends to one while packing and reads extents of it later,
without knowing where it is kept.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NotRequired, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

Bytes = bytes | bytearray | memoryview
Extent = tuple[int, int, int]  # offset in the blob, size, checksum

READ_BYTES = 4 << 20  # neighbouring extents are fetched together up to this size
_INLINE_BYTES = 32 << 10
_PAGE_BYTES = 8 << 10


def checksum(data: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


class Blob(ABC):
    @abstractmethod
    def fetch(self, offset: int, size: int) -> bytes:
        """One positioned read, unchecked."""

    def recover(self, extent: Extent) -> bytes:
        """The right bytes of an extent that failed its checksum, or an exception."""
        raise OSError(f"{extent[1]} bytes of a temporary file changed after they were written")

    def read(self, extents: Iterable[Extent], *, gap: int = 0) -> Iterator[Bytes]:
        """Yield each extent, checked. Those at most `gap` bytes apart cost one read together."""
        group: list[Extent] = []
        end = 0
        for extent in extents:
            offset, size, _ = extent
            if group and not (0 <= offset - end <= gap and offset + size - group[0][0] <= READ_BYTES):
                yield from self._read_group(group, end)
                group = []
            group.append(extent)
            end = offset + size
        if group:
            yield from self._read_group(group, end)

    def _read_group(self, group: list[Extent], end: int) -> Iterator[Bytes]:
        start = group[0][0]
        data = memoryview(self.fetch(start, end - start))
        for extent in group:
            offset, size, expected = extent
            piece = data[offset - start : offset - start + size]
            yield piece if checksum(piece) == expected else self.recover(extent)


class Spool(Blob):
    """A blob that is being written, in a scratch file. `tick` is a sign of life, given at every step."""

    def __init__(self, file: BinaryIO, tick: Callable[[], None] = lambda: None) -> None:
        self.file, self.tick = file, tick
        self.size = 0

    def read(self, extents: Iterable[Extent], *, gap: int = 0) -> Iterator[Bytes]:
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


class StoredArray(TypedDict):
    """How a record refers to an array: a short one is inline, a long one lies in the blob, in pages."""

    rows: int
    inline: NotRequired[bytes]
    offset: NotRequired[int]
    page_rows: NotRequired[int]
    checksums: NotRequired[bytes]


def store_array(spool: Spool, array: NDArray[Any]) -> StoredArray:
    if array.nbytes <= _INLINE_BYTES:
        return {"rows": len(array), "inline": array.tobytes()}
    offset = spool.size
    page_rows = max(1, _PAGE_BYTES * len(array) // array.nbytes)
    sums = [spool.append(array[i : i + page_rows].tobytes())[2] for i in range(0, len(array), page_rows)]
    checksums = np.array(sums, "<u4").tobytes()
    return {"rows": len(array), "offset": offset, "page_rows": page_rows, "checksums": checksums}


class PagedArray:
    """Reads rows of a stored array, at the cost of only the pages that they lie in."""

    def __init__(self, blob: Blob, stored: StoredArray, dtype: np.dtype[Any]) -> None:
        self._blob, self._stored, self._dtype = blob, stored, dtype
        self._whole: NDArray[Any] | None = None
        if "inline" in stored:
            self._whole = np.ndarray(stored["rows"], dtype, stored["inline"])

    def __len__(self) -> int:
        return self._stored["rows"]

    def pieces(self) -> Iterator[NDArray[Any]]:
        """All rows, a few megabytes at a time."""
        step = max(1, READ_BYTES // self._dtype.itemsize)
        return (self.slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def slice(self, start: int, stop: int) -> NDArray[Any]:
        if self._whole is not None:
            return self._whole[start:stop]
        step = self._stored["page_rows"]
        first = start // step
        return self._pages(range(first, -(-stop // step)))[start - first * step : stop - first * step]

    def take(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        if self._whole is not None:
            return self._whole.take(indices, axis=0)
        step = self._stored["page_rows"]
        pages, place = np.unique(indices // step, return_inverse=True)
        return self._pages(pages.tolist()).take(place.reshape(indices.shape) * step + indices % step, axis=0)

    def _pages(self, numbers: Iterable[int]) -> NDArray[Any]:
        stored, row_bytes = self._stored, self._dtype.itemsize
        step, sums = stored["page_rows"], np.frombuffer(stored["checksums"], "<u4")
        extents = (
            (
                stored["offset"] + n * step * row_bytes,
                min(step, len(self) - n * step) * row_bytes,
                int(sums[n]),
            )
            for n in numbers
        )
        return np.frombuffer(b"".join(self._blob.read(extents)), self._dtype)
