"""Checksummed bytes: all that the storage and media layers know of each other.

A blob is the bytes of one item. Media code appends to one while packing and reads extents of it later,
without knowing where it is kept.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.io.folder import ByteRange as ByteRange

Bytes = bytes | bytearray | memoryview
Extent = tuple[int, int, int]  # offset in the blob, size, checksum

READ_BYTES = 4 << 20  # neighbouring extents are fetched together up to this size
_KEPT_BYTES = 512 << 10  # of a PagedArray's pages


def checksum(data: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


class Blob(ABC):
    @abstractmethod
    def fetch(self, offset: int, size: int) -> bytes:
        """One positioned read, unchecked."""

    def recover(self, extent: Extent) -> bytes:
        """The right bytes of an extent that failed its checksum, or an exception."""
        raise OSError(f"{extent[1]} bytes of a temporary file changed after they were written")

    def fetch_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        """`fetch` for each in turn. A blob whose source can fetch ahead overrides this."""
        return (self.fetch(offset, size) for offset, size in ranges)

    def read_one(self, extent: Extent) -> bytes:
        offset, size, expected_checksum = extent
        data = self.fetch(offset, size)
        return data if checksum(data) == expected_checksum else self.recover(extent)

    def read(self, extents: Iterable[Extent], *, gap: int = 0, joins: bool = True) -> Iterator[Bytes]:
        """Yield each extent, checked. Those at most `gap` bytes apart cost one read together.

        `joins` is as for `ByteSource.read_ranges`.
        """
        groups = _group(extents, gap)
        ranges = [(group.start, group.end - group.start) for group in groups]
        is_one = len(ranges) == 1 and joins
        fetched = [self.fetch(*ranges[0])] if is_one else self.fetch_ranges(ranges, joins=joins)
        for group, data in zip(groups, fetched, strict=True):
            view = memoryview(data)
            for extent in group.extents:
                offset, size, expected_checksum = extent
                piece = view[offset - group.start : offset - group.start + size]
                yield piece if checksum(piece) == expected_checksum else self.recover(extent)

    def read_small(
        self, offsets: NDArray[Any], sizes: NDArray[Any], checksums: NDArray[Any], gap: int
    ) -> list[bytes]:
        """`read` for thousands of small extents, with little work for each."""
        starts = offsets.astype(np.int64)
        ends = starts + sizes
        gaps = starts[1:] - ends[:-1]
        is_first = (gaps < 0) | (gaps > gap) | (starts[1:] // READ_BYTES != starts[:-1] // READ_BYTES)
        groups = (
            list(itertools.pairwise([0, *(np.flatnonzero(is_first) + 1), len(starts)])) if len(starts) else []
        )
        ranges = [(int(starts[first]), int(ends[stop - 1] - starts[first])) for first, stop in groups]
        pieces: list[bytes] = []
        for (first, stop), data in zip(groups, self.fetch_ranges(ranges), strict=True):
            begins, stops = starts[first:stop] - starts[first], ends[first:stop] - starts[first]
            pieces += [data[a:b] for a, b in zip(begins.tolist(), stops.tolist(), strict=True)]
        for place in np.flatnonzero(np.fromiter(map(checksum, pieces), np.uint32) != checksums).tolist():
            pieces[place] = self.recover((int(starts[place]), int(sizes[place]), int(checksums[place])))
        return pieces


@dataclass(slots=True)
class _Group:
    """Extents that one read fetches."""

    start: int
    end: int
    extents: list[Extent]


def _group(extents: Iterable[Extent], gap: int) -> list[_Group]:
    groups: list[_Group] = []
    for extent in extents:
        offset, size, _ = extent
        last = groups[-1] if groups else None
        if last and 0 <= offset - last.end <= gap and offset + size - last.start <= READ_BYTES:
            last.end = offset + size
            last.extents.append(extent)
        else:
            groups.append(_Group(offset, offset + size, [extent]))
    return groups


class StoredArray(TypedDict):
    """How a record refers to an array: a short one is inline, a long one lies in the blob, in pages."""

    rows: int
    inline: NotRequired[bytes]
    offset: NotRequired[int]
    page_rows: NotRequired[int]
    checksums: NotRequired[bytes]


class PagedArray:
    """Reads rows of a stored array, at the cost of only the pages that they lie in."""

    def __init__(self, blob: Blob, stored: StoredArray, dtype: np.dtype[Any]) -> None:
        self._blob, self._stored, self._dtype = blob, stored, dtype
        self._whole: NDArray[Any] | None = None
        self._last_taken: dict[int, Bytes] = {}  # a plan takes some frames' rows, then slices beside each
        if "inline" in stored:
            self._whole = np.ndarray(stored["rows"], dtype, stored["inline"])

    def __len__(self) -> int:
        return self._stored["rows"]

    def whole(self) -> NDArray[Any]:
        return self.slice(0, len(self))

    def pieces(self) -> Iterator[NDArray[Any]]:
        """All rows, a few megabytes at a time."""
        step = max(1, READ_BYTES // self._dtype.itemsize)
        return (self.slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def slice(self, start: int, stop: int) -> NDArray[Any]:
        if self._whole is not None:
            return self._whole[start:stop]
        page_rows = self._stored["page_rows"]
        pages = range(start // page_rows, math.ceil(stop / page_rows))
        rows_before = pages.start * page_rows
        return self._rows_of(self._read_pages(pages))[start - rows_before : stop - rows_before]

    def pages_over(self, spans: Iterable[range]) -> tuple[tuple[int, bytes], ...]:
        """The first row and the bytes of each page that has some of these rows, in order."""
        if "inline" in self._stored:
            return ((0, self._stored["inline"]),)
        page_rows = self._stored["page_rows"]
        pages = {page for span in spans for page in range(span[0] // page_rows, span[-1] // page_rows + 1)}
        return tuple(
            (page * page_rows, bytes(rows)) for page, rows in self._read_pages(sorted(pages)).items()
        )

    def take(self, indices: Sequence[int] | NDArray[np.int64]) -> NDArray[Any]:
        if self._whole is not None:
            return self._whole.take(indices, axis=0)
        indices = np.asarray(indices, np.int64)
        # With 100 rows to a page, rows 250 and 730 need pages 2 and 7, and are rows 50 and 130 of those two.
        page_rows = self._stored["page_rows"]
        pages, nth_page = np.unique(indices // page_rows, return_inverse=True)
        places = nth_page.reshape(indices.shape) * page_rows + indices % page_rows
        taken = self._read_pages(pages.tolist())
        if sum(map(len, taken.values())) <= _KEPT_BYTES:
            self._last_taken = {page: bytes(data) for page, data in taken.items()}
        return self._rows_of(taken).take(places, axis=0)

    def _rows_of(self, pages: dict[int, Bytes]) -> NDArray[Any]:
        return np.frombuffer(b"".join(pages.values()), self._dtype)

    def _read_pages(self, pages: Sequence[int]) -> dict[int, Bytes]:
        page_rows, row_bytes = self._stored["page_rows"], self._dtype.itemsize
        checksums = np.frombuffer(self._stored["checksums"], "<u4")
        kept, extents = self._last_taken, []
        for page in pages:
            if page in kept:
                continue
            first_row = page * page_rows
            size = min(page_rows, len(self) - first_row) * row_bytes
            extents.append((self._stored["offset"] + first_row * row_bytes, size, int(checksums[page])))
        read = self._blob.read(extents)
        return {page: kept[page] if page in kept else next(read) for page in pages}
