"""Worker processes, each of which may crash or hang at the cost of one file.

They are fresh interpreters, not multiprocessing's: the caller's script needs no `__main__` guard, and
nothing that it has loaded is forked.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Protocol, TypeVar, cast

from lmdbvid.errors import PackError, StorageError
from lmdbvid.sources.item import CheckedItem

from .job import Packed
from .process import Setup

TIMEOUT_SECONDS = 120  # without one packet or frame getting done
WORKER_PROGRAM = "from lmdbvid.edit.workers.process import main; main()"
_QUEUED_SECONDS = 0.03  # of work per worker: enough to hide the round trip, too little to unbalance the end
_MAX_QUEUED_TASKS = 64
# Or glibc gives each file's buffers back to the kernel, and faults them in again for the next.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}

T = TypeVar("T")


class Results(Protocol):
    def add(self, key: str, packed: Packed, blob_pieces: Iterable[bytes]) -> None: ...
    def fail(self, key: str, reason: str) -> None: ...


def pack_in_workers(items: Iterable[CheckedItem], results: Results, *, setup: Setup, workers: int) -> None:
    """Hand each item's outcome to `results`, in the order of finishing."""
    setup = setup._replace(timeout_seconds=TIMEOUT_SECONDS)
    with contextlib.closing(_Pool(items, results, setup, workers)) as pool:
        pool.hand_out_tasks()
        while pool.is_busy():
            pool.collect_answers()
            pool.hand_out_tasks()


@dataclass
class _Task:
    item: CheckedItem
    has_crashed: bool = False


class _WorkerDiedError(Exception):
    pass


class _Pool:
    """Workers start as there is work for them, and one that dies is replaced in the same way."""

    def __init__(self, items: Iterable[CheckedItem], results: Results, setup: Setup, size: int) -> None:
        self._new_tasks = map(_Task, items)
        self._retries: deque[_Task] = deque()
        self._results, self._setup, self._size = results, setup, size
        self._workers: list[_Worker] = []

    def is_busy(self) -> bool:
        return any(worker.tasks for worker in self._workers)

    def hand_out_tasks(self) -> None:
        while True:
            with_room = [worker for worker in self._workers if worker.has_room()]
            may_start_another = len(self._workers) < self._size
            if not with_room and not may_start_another:
                return
            task = self._retries.popleft() if self._retries else next(self._new_tasks, None)
            if task is None:
                return
            chosen = min(with_room, key=lambda worker: len(worker.tasks), default=None)
            if chosen is None or (chosen.tasks and may_start_another):
                chosen = _Worker(self._setup)
                self._workers.append(chosen)
            chosen.give(task)

    def collect_answers(self) -> None:
        """Wait for at least one."""
        busy = [worker for worker in self._workers if worker.tasks]
        for worker in cast(list[_Worker], wait(cast(list[Connection], busy))):
            try:
                worker.collect_answer(self._results)
            except _WorkerDiedError:
                self._workers.remove(worker)
                self._retry_tasks_of(worker)

    def _retry_tasks_of(self, dead: _Worker) -> None:
        """The task that it was working on gets a second chance: the death may have had another cause."""
        status = dead.stop()
        if not dead.has_started:
            raise PackError(f"A packing process did not start (exit status {status}); see its message above.")
        current = dead.tasks[0]
        if current.has_crashed:
            dead.tasks.popleft()
            self._results.fail(current.item.key, f"{_cause_of_death(status)}, twice")
        current.has_crashed = True
        self._retries.extend(dead.tasks)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGALRM:
        return f"it hangs the decoder: no progress in {TIMEOUT_SECONDS} s"
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"it crashes the decoder ({how})"


class _Worker:
    """The driver's end of one process. process.py says what the two send each other."""

    def __init__(self, setup: Setup) -> None:
        ours, theirs = socket.socketpair()
        above_package = str(Path(os.path.abspath(__file__)).parents[3])
        python_path = os.pathsep.join([*map(os.path.abspath, sys.path), above_package])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", WORKER_PROGRAM, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**_ALLOCATOR, **os.environ, "PYTHONPATH": python_path, "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is the driver's to handle
            )
        self._connection = Connection(ours.detach())
        self._connection.send(setup)
        self.tasks: deque[_Task] = deque()  # the first is the one that it is working on
        self.has_started = False
        self._queue_length = 1
        self._last_answer_time = time.monotonic()

    def fileno(self) -> int:
        """For `wait`."""
        return self._connection.fileno()

    def has_room(self) -> bool:
        return len(self.tasks) < self._queue_length

    def give(self, task: _Task) -> None:
        self.tasks.append(task)
        with contextlib.suppress(OSError):  # its death is noticed when we next receive
            self._connection.send(task.item)

    def collect_answer(self, results: Results) -> None:
        answer = self._receive(self._connection.recv)
        if answer is None:
            self.has_started = True
            return
        if isinstance(answer, OSError | StorageError):
            raise answer
        key = self.tasks[0].item.key
        if isinstance(answer, Packed):
            results.add(key, answer, self._receive_blob(answer.blob_bytes))
        else:
            results.fail(key, answer)
        self.tasks.popleft()
        self._adjust_queue_length()

    def _adjust_queue_length(self) -> None:
        """With tasks of 3 ms, it grows by one at a time to 10. One task of a second takes it back to 1."""
        now = time.monotonic()
        task_seconds = now - self._last_answer_time + 1e-6
        self._last_answer_time = now
        wanted = int(_QUEUED_SECONDS / task_seconds)
        self._queue_length = max(1, min(wanted, self._queue_length + 1, _MAX_QUEUED_TASKS))

    def _receive_blob(self, remaining_bytes: int) -> Iterator[bytes]:
        while remaining_bytes:
            piece = self._receive(self._connection.recv_bytes)
            remaining_bytes -= len(piece)
            yield piece

    @staticmethod
    def _receive(receive: Callable[[], T]) -> T:
        try:
            return receive()
        except (EOFError, OSError):
            raise _WorkerDiedError from None

    def stop(self) -> int:
        """Returns the exit status, which is minus the signal's number if one ended it."""
        self._process.kill()
        self._connection.close()
        return self._process.wait()
