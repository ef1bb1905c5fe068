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
from typing import Protocol, TypeVar, cast

from ..errors import PackError
from ..media.ingest import Settings
from .job import Job, Packed

PATIENCE_SECONDS = 120  # without one packet or frame getting done
_QUEUED_SECONDS = 0.03  # of work per worker: enough to hide the round trip, too little to unbalance the end
_MOST_QUEUED = 64
_WORKER = "from lmdbvid.packing.worker import main; main()"
# Or glibc gives each file's buffers back to the kernel, and faults them in again for the next.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}

T = TypeVar("T")


class Results(Protocol):
    def add(self, key: str, packed: Packed, pieces: Iterable[bytes]) -> None: ...
    def fail(self, key: str, reason: str) -> None: ...


@dataclass
class _Task:
    job: Job
    crashed: bool = False


class _DiedError(Exception):
    pass


class _Worker:
    def __init__(self, settings: Settings, scratch: str) -> None:
        ours, theirs = socket.socketpair()
        package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        path = os.pathsep.join([*map(os.path.abspath, sys.path), package])
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**_ALLOCATOR, **os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is the driver's to handle
            )
        self.connection = Connection(ours.detach())
        self.connection.send((settings, scratch, PATIENCE_SECONDS))
        self.tasks: deque[_Task] = deque()
        self.started = False
        self.room = 1
        self.since = time.monotonic()

    def fileno(self) -> int:
        return self.connection.fileno()

    def give(self, task: _Task) -> None:
        self.tasks.append(task)
        with contextlib.suppress(OSError):  # its death is noticed when we next listen
            self.connection.send(task.job)

    def collect(self, results: Results) -> None:
        answer = self._hear(self.connection.recv)
        if answer is None:
            self.started = True
            return
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, Packed):
            results.add(self.tasks[0].job.key, answer, self._pieces(answer.size))
        else:
            results.fail(self.tasks[0].job.key, answer)
        self.tasks.popleft()
        now = time.monotonic()
        self.room = max(1, min(self.room + 1, _MOST_QUEUED, int(_QUEUED_SECONDS / (now - self.since + 1e-6))))
        self.since = now

    def _pieces(self, size: int) -> Iterator[bytes]:
        while size:
            piece = self._hear(self.connection.recv_bytes)
            size -= len(piece)
            yield piece

    @staticmethod
    def _hear(receive: Callable[[], T]) -> T:
        try:
            return receive()
        except (EOFError, OSError):
            raise _DiedError from None

    def stop(self) -> int:
        self.process.kill()
        self.connection.close()
        return self.process.wait()


def run_jobs(
    jobs: Iterable[Job], results: Results, *, settings: Settings, workers: int, scratch: str
) -> None:
    """Hand each job's outcome to `results`, in the order of finishing."""
    fresh = map(_Task, jobs)
    again: deque[_Task] = deque()
    pool: list[_Worker] = []
    try:
        while True:
            while True:
                free = min(
                    (w for w in pool if len(w.tasks) < w.room), key=lambda w: len(w.tasks), default=None
                )
                if free is None and len(pool) == workers:
                    break
                task = again.popleft() if again else next(fresh, None)
                if task is None:
                    break
                if free is None or (free.tasks and len(pool) < workers):
                    pool.append(free := _Worker(settings, scratch))
                free.give(task)
            busy = [worker for worker in pool if worker.tasks]
            if not busy:
                return
            for worker in cast(list[_Worker], wait(cast(list[Connection], busy))):
                try:
                    worker.collect(results)
                except _DiedError:
                    pool.remove(worker)
                    again.extend(_bury(worker, results))
    finally:
        for worker in pool:
            worker.stop()


def _bury(worker: _Worker, results: Results) -> Iterable[_Task]:
    """The tasks to try again. The one in hand gets a second chance: the death may have had another cause."""
    status = worker.stop()
    if not worker.started:
        raise PackError(f"A packing process did not start (exit status {status}); see its message above.")
    task = worker.tasks[0]
    if task.crashed:
        worker.tasks.popleft()
        if status == -signal.SIGALRM:
            results.fail(task.job.key, f"it hangs the decoder: no progress in {PATIENCE_SECONDS} s, twice")
        else:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            results.fail(task.job.key, f"it crashes the decoder ({how}), twice")
    task.crashed = True
    return worker.tasks
