"""A pack of 1,000 shards, under a limit of 256 descriptors: python -m benchmarks.shards"""

from __future__ import annotations

import io
import resource
import shutil
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.support.common import WORK, parser, publish_measured
from benchmarks.support.meter import Meter, watch
from lmdbvid import Item, Store, finish, pack
from lmdbvid.packing.shards import ShardPlan
from lmdbvid.packing.workers.job import pack_item
from lmdbvid.storage.writing.spool import Spool
from tools.report import table

READS = 20_000


def _in_this_process(items: Any, results: Any, *, settings: Any, **_: Any) -> None:
    for item in items:
        packed = pack_item(item, settings, spool := Spool(io.BytesIO()))
        results.add(item.key, packed, [spool.fetch(0, spool.size)])


def sharded_pack(path: str | Path, *, shards: int, each: int) -> Path:
    """Tiny images whose pixels are their number. To be quick, its parts share a process and a listing."""
    files = []
    for value in range(256):
        Image.new("L", (8, 8), value).save(file := io.BytesIO(), "BMP")
        files.append(file.getvalue())
    items = [Item(f"{n:09d}", files[n % 256], f"class{n % 400}") for n in range(shards * each)]
    plans: list[ShardPlan] = []

    def shared_plan(*arguments: Any) -> ShardPlan:
        if not plans:
            plans.append(ShardPlan(*arguments))
        return plans[0]

    with (
        mock.patch("lmdbvid.packing.pack_items.pack_in_workers", _in_this_process),
        mock.patch("lmdbvid.packing.shards.ShardPlan", shared_plan),
    ):
        for number in range(shards):
            pack(items, path, part=f"{number}/{shards}")
    return finish(path).path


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
    publish_measured("scale.md", "shards", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
