"""A pack of 1,000 shards, under a limit of 256 descriptors: python -m benchmarks.shards"""

from __future__ import annotations

import resource
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.common import WORK, parser, publish_measured
from benchmarks.support.meter import Meter, watch
from lmdbvid import Store
from tools.support.multiply import sharded_pack
from tools.support.report import table

READS = 20_000


def read(path: Path) -> list[Any]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    start = time.perf_counter()
    store = Store(path)
    store[len(store) // 2].read()
    opening, memory, indices = (
        time.perf_counter() - start,
        [],
        np.random.default_rng(0).integers(0, len(store), READS),
    )
    for _ in range(2):
        start = time.perf_counter()
        for index in indices.tolist():
            store[index].read()
        seconds = time.perf_counter() - start
        memory.append(f"{Meter().read().total:.1f}")
    return [1000 * opening, 1000 * seconds / READS, ", ".join(memory)]


def main() -> None:
    options, rows = parser(__doc__).parse_args(), []
    for shards in (1, 1000):
        shutil.rmtree(path := WORK / "shards.lmdb", ignore_errors=True)
        rows.append([shards, *watch(read, sharded_pack(path, shards=shards, each=10_000 // shards))[0]])
    head = [
        "shards",
        "opening and the first read, ms",
        "a random read, ms",
        "MB after 20,000 and 40,000 reads",
    ]
    publish_measured("performance.md", "shards", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
