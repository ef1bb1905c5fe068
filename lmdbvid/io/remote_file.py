"""A sealed file at a URL: which requests its reads become."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lmdbvid.errors import PackError

from . import cache, memory, prefetch
from .folder import ByteRange, ByteSource, why_unreadable
from .http import Version
from .memory import Piece
from .objects import RemoteObject
from .retry import Link
from .urls import Url

SMALL_BYTES = 16 << 10  # such reads are of pages and rows, whose neighbours will be wanted too
GAP_BYTES = 512 << 10  # passing over this much takes less time than another request
SMALL_GAP_BYTES = 128 << 10  # to reach a small range; or 16 pages of a frame table would fetch all of it
REQUEST_BYTES = 8 << 20  # ranges are joined up to this size
REQUESTS_AHEAD = 8  # of one `read_ranges`

_is_past_caches = contextvars.ContextVar("is_past_caches", default=False)


@dataclass(slots=True)
class _Request:
    start: int
    end: int
    ranges: list[ByteRange]


class RemoteFile(ByteSource):
    """Every reply must be of the version that was seen first, so that a replaced file is never a mixture."""

    def __init__(self, url: Url, link: Link, disk: cache.DiskCache | None, version: Version | None) -> None:
        """With a `version`, caches know the file by that too. Without, its name must be unique to it."""
        self._object, self._link, self._disk = RemoteObject(url, link), link, disk
        self.path, self._version = str(url), version
        self._cached_as = f"{url} {version.size} {version.tag}" if version else str(url)

    def size(self) -> int:
        if self._version:
            return self._version.size
        entry = f"{self._cached_as} size"
        if self._disk and not _is_past_caches.get() and (known := self._disk.get(entry)):
            return int.from_bytes(known, "little")
        self._request(0, 1)
        return self.size()

    def read(self, offset: int, size: int) -> bytes:
        if size > SMALL_BYTES:
            pieces = self._cover(_Request(offset, offset + size, [(offset, size)]))
        else:
            anew = _is_past_caches.get()
            pieces = memory.of_this_process().cover_with_blocks(self._cached_as, offset, size, anew=anew)
            prefetch.keep(pieces)
        return memory.cut(pieces, offset, size, self._fetch)

    def read_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        alone = (_Request(offset, offset + size, [(offset, size)]) for offset, size in ranges)
        for request, pieces in self._fetch_all(_joined(ranges) if joins else alone):
            for offset, size in request.ranges:
                yield memory.cut(pieces, offset, size, self._fetch)

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        return [pieces for _, pieces in self._fetch_all(_joined(ranges))]

    @contextlib.contextmanager
    def past_caches(self) -> Iterator[None]:
        token = _is_past_caches.set(True)
        try:
            yield
        finally:
            _is_past_caches.reset(token)

    def forget(self, size: int) -> None:
        """Delete the blocks that the disk's cache has of the file, which has this size."""
        if self._disk:
            for number in range(size // cache.BLOCK_BYTES + 1):
                self._disk.remove(f"{self._cached_as} {number}")

    def _cover(self, request: _Request) -> list[Piece]:
        if _is_past_caches.get():
            return [Piece(request.start, request.end)]
        pieces = memory.of_this_process().cover(self._cached_as, request.ranges, request.end)
        prefetch.keep(pieces)
        return pieces

    def _fetch_all(self, requests: Iterator[_Request]) -> Iterator[tuple[_Request, list[Piece]]]:
        """In order, with several in flight. This thread fetches the oldest, so one request needs no other."""
        in_flight: deque[tuple[_Request, list[Piece]]] = deque()
        while True:
            for request in itertools.islice(requests, REQUESTS_AHEAD - len(in_flight)):
                pieces = self._cover(request)
                if in_flight and not all(piece.has_arrived for piece in pieces):
                    memory.in_background(functools.partial(self._load, pieces))
                in_flight.append((request, pieces))
            if not in_flight:
                return
            self._load(in_flight[0][1])
            yield in_flight.popleft()

    def _load(self, pieces: list[Piece]) -> None:
        for piece in reversed(pieces):  # the last is the new one, and other threads are fetching the rest
            piece.data(self._fetch)

    def _fetch(self, offset: int, size: int) -> bytes:
        """Through the disk's cache, in whole blocks. One request gets all that it lacks."""
        if not (self._disk and size):
            return self._request(offset, size)
        numbers = range(offset // cache.BLOCK_BYTES, (offset + size - 1) // cache.BLOCK_BYTES + 1)
        names = [f"{self._cached_as} {number}" for number in numbers]
        blocks = [None if _is_past_caches.get() else self._disk.get(name) for name in names]
        if missing := [index for index, block in enumerate(blocks) if block is None]:
            first, count = missing[0], missing[-1] - missing[0] + 1
            data = memoryview(self._request(numbers[first] * cache.BLOCK_BYTES, count * cache.BLOCK_BYTES))
            for index in missing:
                start = (index - first) * cache.BLOCK_BYTES
                blocks[index] = block = data[start : start + cache.BLOCK_BYTES]
                self._disk.put(names[index], block)
        else:
            self._link.traffic.cache_hits += 1
        pieces = []
        for number, found in zip(numbers, blocks, strict=True):
            assert found is not None
            start = offset - number * cache.BLOCK_BYTES
            pieces.append(found[max(0, start) : start + size])
        return b"".join(pieces)

    def _request(self, offset: int, size: int) -> bytes:
        if not size:
            return b""
        try:
            reply = self._object.get((offset, size))
        except FileNotFoundError as error:
            raise why_unreadable(self.path, error) from None
        if self._version is None:
            self._version = reply.version
            if self._disk:
                self._disk.put(f"{self._cached_as} size", reply.version.size.to_bytes(8, "little"))
        if reply.version != self._version:
            raise PackError(f"{self.path} was replaced after the pack was opened. Open the pack again.")
        return reply.data


def _joined(ranges: Iterable[ByteRange]) -> Iterator[_Request]:
    """Each range joins the one before it, if they lie near each other in either order."""
    request = None
    for offset, size in ranges:
        if request:
            start, end = min(request.start, offset), max(request.end, offset + size)
            gap = (end - start) - (request.end - request.start) - size
            is_near = gap <= (GAP_BYTES if size > SMALL_BYTES else SMALL_GAP_BYTES)
            if is_near and end - start <= REQUEST_BYTES:
                request.start, request.end = start, end
                request.ranges.append((offset, size))
                continue
            yield request
        request = _Request(offset, offset + size, [(offset, size)])
    if request:
        yield request
