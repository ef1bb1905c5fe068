"""Threads that fill batches together."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import Dataset

from .batch import Batch
from .seeding import Draw

Collate = Callable[[list[Any]], Any]
Order = Sequence[tuple[int, tuple[int, ...]]]  # a batch's Draws, taken apart
Deliver = Callable[[int, Batch, Any, BaseException | None], None]  # number, memory, result, error


class _Job:
    def __init__(self, number: int, order: Order, batch: Batch) -> None:
        self.number, self.order, self.batch = number, order, batch
        self.samples: list[Any] = [None] * len(order)
        self.left = len(order)
        self.error: BaseException | None = None


class Crew:
    """Whichever thread finishes a batch's last sample collates it and calls `deliver`, once per job."""

    def __init__(self, dataset: Dataset[Any], collate: Collate, threads: int, deliver: Deliver) -> None:
        self._dataset, self._collate, self._deliver = dataset, collate, deliver
        self._tasks: queue.SimpleQueue[tuple[_Job, int] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self.wanted_from: float = 0  # jobs with lower numbers are answered without being done
        self._threads = [
            threading.Thread(target=self._work, name="lmdbvid-crew", daemon=True) for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, number: int, order: Order, batch: Batch) -> None:
        job = _Job(number, order, batch)
        for row in range(len(order)):
            self._tasks.put((job, row))

    def _work(self) -> None:
        while task := self._tasks.get():
            self._sample(*task)
            del task  # or an idle thread would hold its last batch

    def _sample(self, job: _Job, row: int) -> None:
        index, words = job.order[row]
        try:
            if job.number >= self.wanted_from and not job.error:
                job.samples[row] = job.batch.fetch(self._dataset, Draw(index, words), row)
        except BaseException as error:
            error.add_note(f"While loading sample {index}.")
            job.error = error
        with self._lock:
            job.left -= 1
            if job.left:
                return
        number, batch, result, failure = job.number, job.batch, None, job.error
        try:
            if number >= self.wanted_from and not failure:
                result = self._collate(job.samples)
        except BaseException as error:
            failure = error
        del job.batch, job.samples, job.error  # other threads may still refer to the job
        self._deliver(number, batch, result, failure)

    def stop(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()
