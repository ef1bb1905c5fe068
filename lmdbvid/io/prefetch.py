"""Doing reads early on other threads, so that doing them again finds their bytes in memory."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable

from lmdbvid.compat import WAIT_STEP_SECONDS
from lmdbvid.errors import StorageError

from . import retry
from .memory import Piece

MAX_THREADS = 48
MAX_BYTES = 128 << 20
_IDLE_SECONDS = 1.0  # that a thread waits for more work. Starting one costs as much as a request

_current: contextvars.ContextVar[Prefetch | None] = contextvars.ContextVar("prefetch", default=None)


class Prefetch:
    """Reads that are done early, and the pieces that they need. Only its Prefetcher changes it."""

    def __init__(self, owner: Prefetcher, number: int, read: Callable[[], object]) -> None:
        self.owner, self.number, self.read = owner, number, read
        self.pieces: set[Piece] = set()
        self.result: object = None  # of `read`, which is kept as long as they are
        self.is_due = self.is_dropped = False
        self.failure: StorageError | None = None
        self.ended = threading.Event()


def keep(pieces: Iterable[Piece]) -> None:
    """Call it before fetching them. Within a prefetch it waits for room, and then they stay in memory."""
    if prefetch := _current.get():
        # Those that others have fetched come first, or they would stay uncounted while it waits for room.
        for piece in sorted(pieces, key=lambda piece: not prefetch.owner.keeps(piece)):
            if piece not in prefetch.pieces:
                prefetch.owner.keep(prefetch, piece)


class Prefetcher:
    """Runs prefetches in the order given, on threads that end when they find no more work.

    Together they keep at most MAX_BYTES. One that has no room when it is due gives up, so its reader fetches
    the rest, as it would have without any prefetch.
    """

    def __init__(self) -> None:
        self.is_closed = threading.Event()
        lock = threading.RLock()
        self._changed, self._has_work = threading.Condition(lock), threading.Condition(lock)
        self._open: set[Prefetch] = set()  # not dropped yet
        self._queued: deque[Prefetch] = deque()
        self._waiting_for_room: set[int] = set()  # their numbers
        self._num_keepers = Counter[Piece]()  # a piece takes room once, however many prefetches need it
        self._num_started = self._num_threads = self._num_idle = self._kept_bytes = 0

    def start(self, read: Callable[[], object]) -> Prefetch:
        """It keeps what `read` reads until it is dropped."""
        with self._changed:
            prefetch = Prefetch(self, self._num_started, read)
            self._num_started += 1
            self._open.add(prefetch)
            if self.is_closed.is_set():
                self.drop(prefetch)
                return prefetch
            self._queued.append(prefetch)
            self._has_work.notify()
            if len(self._queued) <= self._num_idle or self._num_threads == MAX_THREADS:
                return prefetch
            self._num_threads += 1
            self._num_idle += 1
        threading.Thread(target=self._work, name="lmdbvid-prefetch", daemon=True).start()
        return prefetch

    def wait(self, prefetch: Prefetch) -> None:
        """Its errors are left for the reader to meet again, but for an outage that this has waited out."""
        if prefetch.ended.is_set():
            return
        with self._changed:
            prefetch.is_due = True
            self._changed.notify_all()
            if prefetch in itertools.islice(self._queued, self._num_idle, None):  # no thread is free for it
                self.drop(prefetch)
        while not prefetch.ended.wait(WAIT_STEP_SECONDS):
            pass
        if prefetch.failure:
            raise prefetch.failure

    def drop(self, prefetch: Prefetch) -> None:
        with self._changed:
            self._open.discard(prefetch)
            for piece in prefetch.pieces:
                self._num_keepers[piece] -= 1
                if not self._num_keepers[piece]:
                    del self._num_keepers[piece]
                    self._kept_bytes -= piece.size
            prefetch.is_dropped, prefetch.pieces, prefetch.result = True, set(), None
            prefetch.ended.set()
            self._changed.notify_all()

    def close(self) -> None:
        """It does not wait. A thread ends with the request that it is in."""
        with self._changed:
            self.is_closed.set()
            for prefetch in list(self._open):
                self.drop(prefetch)
            self._has_work.notify_all()

    def keeps(self, piece: Piece) -> bool:
        return piece in self._num_keepers

    def keep(self, prefetch: Prefetch, piece: Piece) -> None:
        def has_room() -> bool:
            is_next = prefetch.is_due or prefetch.number == min(self._waiting_for_room)
            return piece in self._num_keepers or (is_next and self._kept_bytes + piece.size <= MAX_BYTES)

        with self._changed:
            self._waiting_for_room.add(prefetch.number)
            self._changed.wait_for(lambda: has_room() or prefetch.is_dropped or prefetch.is_due)
            gives_up = prefetch.is_dropped or not has_room()
            self._waiting_for_room.remove(prefetch.number)
            self._changed.notify_all()
            if gives_up:
                raise retry.AbandonedError
            if piece not in self._num_keepers:
                self._kept_bytes += piece.size
            self._num_keepers[piece] += 1
            prefetch.pieces.add(piece)

    def _work(self) -> None:
        retry.give_up_when(self.is_closed)
        while prefetch := self._next():
            _run(prefetch)
            with self._changed:
                self._num_idle += 1

    def _next(self) -> Prefetch | None:
        with self._changed:
            self._has_work.wait_for(lambda: self._queued or self.is_closed.is_set(), _IDLE_SECONDS)
            self._num_idle -= 1
            if self._queued:
                return self._queued.popleft()
            self._num_threads -= 1
            return None


def _run(prefetch: Prefetch) -> None:
    _current.set(prefetch)
    with contextlib.suppress(Exception):
        try:
            if not prefetch.is_dropped:
                prefetch.result = prefetch.read()
        except StorageError as error:
            prefetch.failure = StorageError(str(error))  # without the frames, which refer to pieces
    prefetch.ended.set()
