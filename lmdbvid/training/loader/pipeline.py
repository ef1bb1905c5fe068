"""Batches on their way from a ClipLoader's producers to the training loop."""

from __future__ import annotations

import atexit
import enum
import os
import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lmdbvid.training.batches.pool import OnRelease, Pool

from .producer import Job, Order, Producer, Result

_KEPT_BATCHES = 4  # how many the loop may hold on to while their slots stay in the pool


class _Urgent(NamedTuple):
    """The jobs below this number may no longer wait for a recycled slot."""

    below: int


class _Cancel(NamedTuple):
    below: int


class _Signal(enum.Enum):
    SLOT_RELEASED = enum.auto()
    STOP = enum.auto()


_Event = Job | _Urgent | _Cancel | _Signal


class Pipeline:
    """Orders go in, and their batches come out in the same sequence.

    In `for batch in loader`, the loop lets go of one batch just after it gets the next. So a job waits for
    that slot, rather than take a new one, until the loop asks for more. The dispatch thread does the waiting.
    """

    def __init__(
        self,
        start_producers: Callable[[OnRelease], Iterator[Producer]],
        prefetch: int,
        traffic: Counter[str] | None,
    ) -> None:
        """With remote packs, `traffic` is where the helpers' counts are added up."""
        self._traffic = traffic
        events: queue.SimpleQueue[_Event] = queue.SimpleQueue()  # unlike Queue, safe inside finalizers
        self._events = events
        self._producers: list[Producer] = []
        self._prefetch, self._owner_pid = prefetch, os.getpid()
        self._pool = Pool(prefetch + _KEPT_BATCHES)
        self._num_ordered = self._num_taken = 0
        self._producer_of_job: dict[int, Producer] = {}
        self._turn = -1  # the number of the producer that has the latest order
        self._arrived: dict[int, Result] = {}
        # The number of each job that has reached its producer, or the error that ended dispatching.
        self._submitted: queue.SimpleQueue[int | BaseException] = queue.SimpleQueue()
        self._interrupted: queue.SimpleQueue[None] = queue.SimpleQueue()  # an Event that finalizers may set
        self._thread = threading.Thread(target=self._run, name="lmdbvid-dispatch", daemon=True)
        try:
            for producer in start_producers(lambda: events.put(_Signal.SLOT_RELEASED)):
                self._producers.append(producer)
        except BaseException:
            self._thread.start()
            self.stop()
            raise
        self._thread.start()  # after the forks. It also waits for the producers to end
        atexit.register(self.stop)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy. The threads and helpers serve the parent alone."""
        return os.getpid() != self._owner_pid

    def order(self, order: Order) -> None:
        """Producers take turns, except that a sweep stays with the one that has its decoder."""
        if not order.carries_on[0]:
            self._turn = (self._turn + 1) % len(self._producers)
        self._producer_of_job[self._num_ordered] = self._producers[self._turn]
        self._events.put(Job(self._num_ordered, order))
        self._num_ordered += 1

    def take(self) -> Result:
        """The result of the oldest open order."""
        number = self._num_taken
        self._events.put(_Urgent(number + self._prefetch))
        submitted = self._submitted.get()
        if isinstance(submitted, BaseException):
            raise submitted
        producer = self._producer_of_job.pop(number)
        while number not in self._arrived:
            result = producer.receive()
            self._arrived[result.number] = result
            if self._traffic is not None:
                self._traffic.update(result.traffic)
        self._num_taken += 1
        return self._arrived.pop(number)

    def discard(self) -> None:
        """Drop every order that is still open."""
        self._events.put(_Cancel(self._num_ordered))
        while self._num_taken < self._num_ordered:
            self.take()

    def stop_without_waiting(self) -> None:
        """For a finalizer, which may run under any lock, such as one that a worker waits for."""
        if not self.is_inherited:
            self._events.put(_Signal.STOP)
            for producer in self._producers.copy():
                producer.interrupt()
            self._interrupted.put(None)

    def stop(self) -> None:
        self.stop_without_waiting()
        if not self.is_inherited:
            self._thread.join()

    def _run(self) -> None:
        try:
            self._dispatch()
        except BaseException as error:
            self._submitted.put(error)
        self._interrupted.get()
        while self._producers:
            self._producers.pop().join()
        self._pool, self._arrived, self._producer_of_job = Pool(0), {}, {}  # frees the slots
        atexit.unregister(self.stop)

    def _dispatch(self) -> None:
        waiting: deque[Job] = deque()
        urgent_below = 0
        while True:
            match self._events.get():
                case _Signal.STOP:
                    return
                case Job() as job:
                    waiting.append(job)
                    if self._traffic is not None:
                        self._producer_of_job[job.number].announce(job)
                case _Urgent(below):
                    urgent_below = below
                case _Cancel(below):
                    for producer in self._producers:
                        producer.cancel(below)
            self._submit(waiting, urgent_below)

    def _submit(self, waiting: deque[Job], urgent_below: int) -> None:
        """Hand on as many jobs as there are slots for. `prefetch + 1` slots are enough for a plain loop."""
        while waiting and waiting[0].number <= urgent_below:  # later ones are only announced
            may_grow = waiting[0].number < urgent_below or len(self._pool) <= self._prefetch
            slot = self._pool.take(grow=may_grow)
            if not slot:
                return
            job = waiting.popleft()
            self._producer_of_job[job.number].submit(job, slot)
            self._submitted.put(job.number)
