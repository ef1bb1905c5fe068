"""Threads that fill batches together, each with a sample or a sweep at a time."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from torch.utils.data import Dataset

from lmdbvid.compat import WAIT_STEP_SECONDS
from lmdbvid.training.batches.batch import Batch, BatchRow
from lmdbvid.training.batches.collate import tie_all_to_batch
from lmdbvid.training.batches.pool import OnRelease, Slot
from lmdbvid.training.dataset.context import Decoder
from lmdbvid.training.dataset.indexing import SeededIndex, fetch

from .producer import Collate, Job, Result
from .remote import SamplePrefetcher

# How long closing waits for samples in progress. A thread cannot be ended, so a stuck one is left behind.
_JOIN_SECONDS = 3


class _Progress:
    def __init__(self, job: Job, batch: Batch) -> None:
        self.job, self.batch = job, batch
        self.samples: list[Any] = [None] * batch.num_rows
        self.rows_left = batch.num_rows
        self.error: BaseException | None = None


# Rows for one thread to load in order, and then None. It may span batches. Outside a sweep, it is one row.
_Task = queue.SimpleQueue[tuple[_Progress, int] | None]


class WorkerThreads:
    """Whichever thread finishes a batch's last sample collates it and calls `deliver`, once per job.

    The latest task stays open, since the next job may carry it on. Its thread loses nothing by waiting for
    that: all earlier tasks have been taken.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        collate: Collate,
        decoder: Decoder,
        num_threads: int,
        deliver: Callable[[Result, Batch], None],
    ) -> None:
        self._dataset, self._collate, self._decoder, self._deliver = dataset, collate, decoder, deliver
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._open_task: _Task = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._cancelled_below: float = 0
        self._prefetcher = SamplePrefetcher(dataset)
        self._threads = [
            threading.Thread(target=self._work, name="lmdbvid-worker", daemon=True)
            for _ in range(num_threads)
        ]
        for thread in self._threads:
            thread.start()

    def announce(self, job: Job) -> None:
        self._prefetcher.announce(job)

    def submit(self, job: Job, slot: Slot, on_release: OnRelease | None = None) -> None:
        batch = Batch(len(job.order.indices), slot, on_release)
        progress = _Progress(job, batch)
        for row, carries_on in enumerate(job.order.carries_on):
            if not carries_on:
                self._open_task.put(None)
                self._open_task = queue.SimpleQueue()
                self._tasks.put(self._open_task)
            self._open_task.put((progress, row))

    def cancel(self, below: int) -> None:
        self._cancelled_below = max(self._cancelled_below, below)
        self._prefetcher.cancel(below)

    def interrupt(self) -> None:
        """It takes no lock, so a finalizer may call it."""
        self._cancelled_below = math.inf

    def join(self) -> None:
        self._prefetcher.close()
        self._open_task.put(None)
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        self._prefetcher.end_requests_at_close()
        while task := self._tasks.get():
            while row := task.get():
                self._do_row(*row)
                del row  # or an idle thread would hold its last batch

    def _is_wanted(self, progress: _Progress) -> bool:
        return progress.job.number >= self._cancelled_below and not progress.error

    def _do_row(self, progress: _Progress, row: int) -> None:
        if self._is_wanted(progress):
            self._load(progress, row)
        self._prefetcher.forget(progress.job.number, row)
        with self._lock:
            progress.rows_left -= 1
            was_last = progress.rows_left == 0
        if was_last:
            self._finish(progress)

    def _load(self, progress: _Progress, row: int) -> None:
        order = progress.job.order
        index = SeededIndex(order.indices[row], order.seeds[row])
        try:
            self._prefetcher.wait_for(progress.job, row)
            if self._is_wanted(progress):  # still
                destination = BatchRow(progress.batch, row)
                progress.samples[row] = fetch(self._dataset, index, destination, self._decoder)
        except BaseException as error:
            error.add_note(f"While loading sample {index}.")
            progress.error = error

    def _finish(self, progress: _Progress) -> None:
        collated = None
        try:
            if self._is_wanted(progress):
                collated = self._collate(tie_all_to_batch(progress.samples, progress.batch))
        except BaseException as error:
            progress.error = error
        result, batch = Result(progress.job.number, collated, progress.error), progress.batch
        del progress.batch, progress.samples, progress.error  # other threads may still refer to `progress`
        self._deliver(result, batch)


class ThreadProducer:
    """Worker threads in the training process."""

    def __init__(
        self,
        dataset: Dataset[Any],
        collate: Collate,
        decoder: Decoder,
        num_threads: int,
        on_release: OnRelease,
    ) -> None:
        results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._threads = WorkerThreads(
            dataset, collate, decoder, num_threads, lambda result, _: results.put(result)
        )
        self._results, self._on_release = results, on_release

    def announce(self, job: Job) -> None:
        self._threads.announce(job)

    def submit(self, job: Job, slot: Slot) -> None:
        self._threads.submit(job, slot, self._on_release)

    def cancel(self, below: int) -> None:
        self._threads.cancel(below)

    def receive(self) -> Result:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._results.get(timeout=WAIT_STEP_SECONDS)

    def interrupt(self) -> None:
        self._threads.interrupt()

    def join(self) -> None:
        self._threads.join()
