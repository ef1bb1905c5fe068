"""What a process has of remote files: recently used small blocks, and the pieces that someone refers to."""

from __future__ import annotations

import contextvars
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from lmdbvid.errors import StorageError

from .folder import ByteRange

BLOCK_BYTES = 64 << 10
MAX_BLOCKS = 512  # 34 MB, which is the rows of 450,000 items
_REGION_BYTES = 1 << 20  # a search looks only at the pieces that touch one region of one file

Fetch = Callable[[int, int], bytes]  # of an offset and a size
_Result = TypeVar("_Result")


class Piece:
    """A range of a file. The first thread that needs its bytes fetches them, and others wait for that."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end, self.size = start, end, end - start
        self.regions: list[weakref.WeakSet[Piece]] = []  # which last as long as any of their pieces
        self._data: bytes | None = None
        self._failure: StorageError | None = None
        self._lock = threading.Lock()

    @property
    def has_arrived(self) -> bool:
        return self._data is not None

    def data(self, fetch: Fetch) -> bytes:
        earlier_failure = self._failure
        with self._lock:
            if self._data is not None:
                return self._data
            if self._failure is not earlier_failure:  # this thread has already waited through that outage
                raise StorageError(str(self._failure))
            try:
                self._data = fetch(self.start, self.size)
            except StorageError as error:
                self._failure = StorageError(str(error))  # without the frames, which refer to this piece
                raise
            return self._data


def cut(pieces: Sequence[Piece], offset: int, size: int, fetch: Fetch) -> bytes:
    """A range that these pieces cover. They are in the order of the file, and may overlap."""
    parts, end = [], offset + size
    for piece in pieces:
        if piece.start <= offset < min(piece.end, end):
            parts.append(piece.data(fetch)[offset - piece.start : end - piece.start])
            offset = piece.end
    return b"".join(parts)


class Memory:
    """It finds a piece for as long as anything refers to it, also while that is still on its way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: OrderedDict[tuple[str, int], Piece] = OrderedDict()
        self._regions = weakref.WeakValueDictionary[tuple[str, int], weakref.WeakSet[Piece]]()

    def cover(self, file: str, ranges: Iterable[ByteRange], end: int) -> list[Piece]:
        """Pieces for these ranges. One new piece reaches from the first byte that none has, to `end`."""
        pieces: list[Piece] = []
        reached = 0
        with self._lock:
            for offset, size in sorted(ranges):
                while (first := max(offset, reached)) < offset + size:
                    pieces.append(self._find(file, first) or self._add(file, first, end))
                    reached = pieces[-1].end
        return pieces

    def cover_with_blocks(self, file: str, offset: int, size: int, *, anew: bool) -> list[Piece]:
        """Pieces for a small range. Where there is none, a whole block is made, and stays for a while."""
        pieces: list[Piece] = []
        end = offset + size
        with self._lock:
            while offset < end:
                start = offset - offset % BLOCK_BYTES
                piece = None if anew else self._blocks.get((file, start)) or self._find(file, offset)
                if piece is None:
                    piece = self._blocks[file, start] = self._add(file, start, start + BLOCK_BYTES)
                if (file, start) in self._blocks:
                    self._blocks.move_to_end((file, start))
                if len(self._blocks) > MAX_BLOCKS:
                    self._blocks.popitem(last=False)
                pieces.append(piece)
                offset = piece.end
        return pieces

    def _find(self, file: str, offset: int) -> Piece | None:
        """Of those that have this byte, one that has arrived, and then the one that goes on furthest."""
        region = self._regions.get((file, offset // _REGION_BYTES), ())
        found = [piece for piece in region if piece.start <= offset < piece.end]
        return max(found, key=lambda piece: (piece.has_arrived, piece.end), default=None)

    def _add(self, file: str, start: int, end: int) -> Piece:
        piece = Piece(start, end)
        for number in range(start // _REGION_BYTES, (end - 1) // _REGION_BYTES + 1):
            region = self._regions.setdefault((file, number), weakref.WeakSet())
            region.add(piece)
            piece.regions.append(region)
        return piece


_memory = Memory()


def of_this_process() -> Memory:
    return _memory


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """On a daemon thread: an executor's would keep the program from ending during an outage."""
    future, context = Future[_Result](), contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="lmdbvid-fetch", daemon=True).start()
    return future


def _after_fork() -> None:
    global _memory
    _memory = Memory()  # the parent's has pieces that only its threads would have finished


os.register_at_fork(after_in_child=_after_fork)
