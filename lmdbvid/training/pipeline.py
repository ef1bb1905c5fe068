"""Batches on their way from a ClipLoader's helpers to the training loop."""

from __future__ import annotations

import atexit
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from .crew import Order
from .helpers import Answer, Helper, Released
from .pool import Pool

_KEPT = 4  # batches that the loop may hold on to while their slots stay in the pool


class Pipeline:
    """Orders go in, and their batches come out in the same sequence.

    In `for batch in loader`, the loop lets go of one batch just after it gets the next. So an order waits
    for that slot, rather than take a new one, until the loop asks for more. A thread does the waiting.
    """

    def __init__(self, start: Callable[[Released], list[Helper]], prefetch: int) -> None:
        self._events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()  # safe inside finalizers
        events = self._events
        self._helpers = start(lambda: events.put(("released", None)))
        self._prefetch, self._owner = prefetch, os.getpid()
        self._pool = Pool(prefetch + _KEPT)
        self._ordered = self._taken = 0
        self._stopping = False
        self._arrived: dict[int, Answer] = {}
        self._submitted: queue.SimpleQueue[int | BaseException] = queue.SimpleQueue()
        self._abandoned: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="lmdbvid-dispatch", daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def order(self, order: Order) -> None:
        self._events.put(("order", (self._ordered, order)))
        self._ordered += 1

    def take(self) -> Answer:
        """The oldest order's batch."""
        number = self._taken
        self._events.put(("asked", number + self._prefetch))
        if isinstance(failure := self._submitted.get(), BaseException):
            raise failure
        while number not in self._arrived:
            answer = self._helper(number).receive()
            self._arrived[answer[0]] = answer
        self._taken += 1
        return self._arrived.pop(number)

    def discard(self) -> None:
        """Drop every order that is still open."""
        self._events.put(("cancel", self._ordered))
        while self._taken < self._ordered:
            self.take()

    def _helper(self, number: int) -> Helper:
        return self._helpers[number % len(self._helpers)]

    def _run(self) -> None:
        self._dispatch()
        self._abandoned.get()
        while self._helpers:
            self._helpers.pop().stop()
        self._pool, self._arrived = Pool(0), {}
        atexit.unregister(self.stop)

    def _dispatch(self) -> None:
        waiting: deque[tuple[int, Order]] = deque()
        urgent = 0  # orders below this number may not wait any longer
        try:
            while True:
                kind, value = self._events.get()
                if kind == "stop":
                    return
                if kind == "order":
                    waiting.append(value)
                elif kind == "asked":
                    urgent = value
                elif kind == "cancel":
                    for helper in self._helpers:
                        helper.cancel(value)
                while waiting and (
                    slot := self._pool.take(grow=waiting[0][0] < urgent or len(self._pool) <= self._prefetch)
                ):
                    number, order = waiting.popleft()
                    self._helper(number).submit(number, order, slot)
                    self._submitted.put(number)
        except BaseException as error:
            self._submitted.put(error)

    def abandon(self) -> None:
        """Stop, without waiting. A finalizer may run under any lock, such as one that a worker waits for."""
        if os.getpid() == self._owner and not self._stopping:  # not in a forked child's copy
            self._stopping = True
            self._events.put(("stop", None))
            for helper in self._helpers:
                helper.interrupt()
            self._abandoned.put(None)

    def stop(self) -> None:
        self.abandon()
        if os.getpid() == self._owner:
            self._thread.join()
