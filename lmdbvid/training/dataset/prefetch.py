"""Asking for a remote sample's bytes before its turn.

The sample is planned again when it is read. So a wrong guess here costs time, and changes no sample.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from lmdbvid.io import retry
from lmdbvid.io.prefetch import Prefetch, Prefetcher
from lmdbvid.packs.video import Video

# The rows that prefetches have opened and keep, by their table's id and their number. A read takes one.
opened_rows = weakref.WeakValueDictionary[tuple[int, int], Video]()


class SamplePrefetcher:
    """Has the bytes of samples fetched, and keeps them until each has been read. Samples go by any key."""

    def __init__(self) -> None:
        self._prefetcher = Prefetcher()
        self._prefetches: dict[Hashable, Prefetch] = {}

    def start(self, key: Hashable, ask_for_bytes: Callable[[], object]) -> None:
        self._prefetches[key] = self._prefetcher.start(ask_for_bytes)

    def wait_for(self, key: Hashable) -> None:
        if prefetch := self._prefetches.get(key):
            self._prefetcher.wait(prefetch)

    def forget(self, key: Hashable) -> None:
        if prefetch := self._prefetches.pop(key, None):
            self._prefetcher.drop(prefetch)

    def forget_where(self, is_cancelled: Callable[[Any], bool]) -> None:
        for key in filter(is_cancelled, self._prefetches.copy()):  # a copy, since other threads forget theirs
            self.forget(key)

    def end_requests_at_close(self) -> None:
        """Of the calling thread too."""
        retry.give_up_when(self._prefetcher.is_closed)

    def close(self) -> None:
        self._prefetcher.close()

    def __enter__(self) -> SamplePrefetcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
