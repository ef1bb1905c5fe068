"""Threads that fill batches together, each with a few samples or a sweep at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from torch.utils.data import default_collate

from lmdbvid.compat import WAIT_STEP_SECONDS
from lmdbvid.training import generators
from lmdbvid.training.batches.batch import Batch, BatchRow
from lmdbvid.training.batches.collate import tie_all_to_batch
from lmdbvid.training.batches.pool import OnRelease, Slot
from lmdbvid.training.dataset.base import MOST_TOGETHER
from lmdbvid.training.dataset.context import DeviceDecoder, SampleContext, fetch, naming_sample
from lmdbvid.training.dataset.prefetch import SamplePrefetcher
from lmdbvid.training.dataset.seeds import Draw, SampleSeeds, seed_of
from lmdbvid.training.dataset.stock import SeededIndex
from lmdbvid.training.dataset.wrappers import Parts

from .producer import Collate, Job, Result

# How long closing waits for samples in progress. A thread cannot be ended, so a stuck one is left behind.
_JOIN_SECONDS = 3
_TOGETHER_SECONDS = 0.03  # a thread loads about so much at once. It cannot be cancelled in between


class _Progress:
    def __init__(self, job: Job, batch: Batch) -> None:
        self.job, self.batch = job, batch
        self.samples: list[Any] = [None] * batch.num_rows
        self.rows_left = batch.num_rows
        self.error: BaseException | None = None


# Rows for one thread to load in order, and then None. In a sweep, it may span batches.
_Task = queue.SimpleQueue[tuple[_Progress, range] | None]


class WorkerThreads:
    """A Producer. Whichever thread finishes a batch's last sample collates it, and hands on the result.

    The latest task stays open, since the next job may carry it on. Its thread loses nothing by waiting for
    that: all earlier tasks have been taken.
    """

    def __init__(
        self,
        parts: Parts,
        collate: Collate,
        num_threads: int,
        *,
        decoder: DeviceDecoder | None = None,
        on_release: OnRelease | None = None,
        make_sendable: Callable[[Result, Batch], Result] | None = None,
    ) -> None:
        """In the training process it has `on_release`, and in a helper `make_sendable`."""
        self._parts, self._collate, self._decoder = parts, collate, decoder
        self._on_release, self._make_sendable = on_release, make_sendable
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._open_task: _Task = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._cancelled_below: float = 0
        self._prefetcher = SamplePrefetcher()
        self._reads_together = parts.is_plain and parts.dataset.reads_together
        self._row_seconds = math.inf  # of the latest ones
        self._threads = [
            threading.Thread(target=self._work, name="lmdbvid-worker", daemon=True)
            for _ in range(num_threads)
        ]
        for thread in self._threads:
            thread.start()

    def announce(self, job: Job) -> None:
        for row, draw in enumerate(job.order.draws):
            self._prefetcher.start((job.number, row), functools.partial(self._prefetch, draw))

    def _prefetch(self, draw: Draw) -> list[object]:
        return [
            dataset.prefetch_sample(index, SampleSeeds.of(draw, dataset.seed, index))
            for dataset, index in self._parts.reads(draw.index)
            if dataset.remote_folder
        ]

    def submit(self, job: Job, slot: Slot) -> None:
        batch = Batch(len(job.order.draws), slot, self._on_release)
        progress = _Progress(job, batch)
        most = min(_TOGETHER_SECONDS / self._row_seconds, MOST_TOGETHER, batch.num_rows / len(self._threads))
        step, start = max(1, int(most)) if self._reads_together else 1, 0
        while start < batch.num_rows:
            if not job.order.carries_on[start]:
                self._open_task.put(None)
                self._open_task = queue.SimpleQueue()
                self._tasks.put(self._open_task)
            rows = range(start, min(start + step, batch.num_rows))
            if any(job.order.carries_on):  # each sweep is for a thread of its own
                stop = next((row for row in rows[1:] if not job.order.carries_on[row]), rows.stop)
                rows = range(start, stop)
            self._open_task.put((progress, rows))
            start = rows.stop

    def cancel(self, below: int) -> None:
        self._cancelled_below = max(self._cancelled_below, below)
        self._prefetcher.forget_where(lambda job_and_row: job_and_row[0] < below)

    def receive(self) -> Result:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._results.get(timeout=WAIT_STEP_SECONDS)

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
            while rows := task.get():
                self._do_rows(*rows)
                del rows  # or an idle thread would hold its last batch

    def _is_wanted(self, progress: _Progress) -> bool:
        return progress.job.number >= self._cancelled_below and not progress.error

    def _do_rows(self, progress: _Progress, rows: range) -> None:
        if self._is_wanted(progress):
            start = time.perf_counter()
            try:
                self._load(progress, rows)
            except BaseException as error:
                progress.error = error
            self._row_seconds = (time.perf_counter() - start) / len(rows)
        for row in rows:
            self._prefetcher.forget((progress.job.number, row))
        with self._lock:
            progress.rows_left -= len(rows)
            was_last = progress.rows_left == 0
        if was_last:
            self._finish(progress)

    def _load(self, progress: _Progress, rows: range) -> None:
        draws, parts = progress.job.order.draws, self._parts
        contexts = [SampleContext(draws[row], BatchRow(progress.batch, row), self._decoder) for row in rows]
        if len(rows) > 1:
            samples = parts.dataset.read_together([draws[row].index for row in rows], contexts)
            progress.samples[rows.start : rows.stop] = samples
            return
        row, draw, is_wrapped = rows.start, draws[rows.start], parts.has_user_wrapper
        # A wrapper may hand its index to threads of its own, which the context does not reach.
        index = SeededIndex(draw) if is_wrapped and type(draw.index) is int else draw.index
        with naming_sample(index):
            self._prefetcher.wait_for((progress.job.number, row))
            if self._is_wanted(progress):  # still
                progress.samples[row] = fetch(parts.dataset, index, contexts[0], through_user_code=is_wrapped)

    def _finish(self, progress: _Progress) -> None:
        collated = None
        try:
            if self._is_wanted(progress):
                with self._seeds_of_batch(progress.job):
                    collated = self._collate(tie_all_to_batch(progress.samples, progress.batch))
        except BaseException as error:
            progress.error = error
        result = Result(progress.job.number, collated, progress.error)
        batch = progress.batch
        del progress.batch, progress.samples, progress.error  # other threads may still refer to `progress`
        if self._make_sendable:
            result = self._make_sendable(result, batch)
        del batch, collated  # first, or a quick loop could find the slot still held here, and take a new one
        self._results.put(result)

    def _seeds_of_batch(self, job: Job) -> contextlib.AbstractContextManager[None]:
        if self._collate is default_collate:
            return contextlib.nullcontext()
        return generators.seeded(seed_of(job.order.draws, "batch"))
