"""What the standard library lacks, or has only in later Pythons."""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# A long wait in the user's thread goes in steps of this length. One without a timeout sleeps through a Ctrl-C
# that comes just as it begins, and through every Ctrl-C once Polars has been imported.
WAIT_STEP_SECONDS = 0.5


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(values)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def ordered_map(function: Callable[[T], R], values: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on threads. Unlike an executor's, it takes only a few values ahead of the results."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for value in values:
            running.append(pool.submit(function, value))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class cached_property(functools.cached_property[T]):
    """Without the lock that Python 3.11 shares among all instances, which would make their requests queue."""

    if not TYPE_CHECKING:  # which keeps the base class's overloads

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
