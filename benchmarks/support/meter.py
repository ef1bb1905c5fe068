"""The memory of a whole process tree over time, by kind. Linux only."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """In MB. Pages that several processes share are counted once, except in `rss`."""

    seconds: float
    private: float
    shared: float
    mapped: float
    page_tables: float
    rss: float

    @property
    def total(self) -> float:
        """What the job really takes. Mapped files are page cache, which the kernel reclaims."""
        return self.private + self.shared + self.page_tables


def _fields(path: str) -> dict[str, float]:
    return {
        name: int(kb) * 1024 / 1e6 for name, kb in re.findall(r"(\w+):\s+(\d+) kB", Path(path).read_text())
    }


def _process_tree() -> list[int]:
    """This process, and then its descendants. Without psutil, so that ddp.py runs after a plain install."""
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            _state, parent, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append(int(path.name))
    tree = [os.getpid()]
    for pid in tree:
        tree += children.get(pid, [])
    return tree


class Meter:
    def __init__(self) -> None:
        self._start, self._shared = time.monotonic(), _fields("/proc/meminfo")["Shmem"]

    def read(self, *, with_self: bool = True) -> Usage:
        """Of this process's descendants."""
        sums = dict.fromkeys(["Pss_Anon", "Pss_Shmem", "Pss_File", "VmPTE", "Rss"], 0.0)
        me, *descendants = _process_tree()
        for pid in [me, *descendants] if with_self else descendants:
            with contextlib.suppress(OSError):
                fields = _fields(f"/proc/{pid}/smaps_rollup") | _fields(f"/proc/{pid}/status")
                sums = {name: total + fields.get(name, 0) for name, total in sums.items()}
        # A batch that waits in a queue is mapped by nobody, and shows only in the machine's total.
        shared = max(sums["Pss_Shmem"], _fields("/proc/meminfo")["Shmem"] - self._shared)
        return Usage(
            time.monotonic() - self._start,
            sums["Pss_Anon"],
            shared,
            sums["Pss_File"],
            sums["VmPTE"],
            sums["Rss"],
        )


def watch(job: Callable[..., Any], *arguments: Any, every: float = 0.1) -> tuple[Any, list[Usage]]:
    """Run `job` in a fresh process, and return its result and its tree's memory over time."""
    meter, trace = Meter(), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(job, *arguments)
        while not wait([future], every).done:
            trace.append(meter.read(with_self=False))
        return future.result(), trace


def peak(trace: list[Usage]) -> Usage:
    return max(trace, key=lambda usage: usage.total)
