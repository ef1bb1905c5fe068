"""Clips from storage that is not in the page cache: python -m benchmarks.cold (Linux only)"""

from __future__ import annotations

import io
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import psutil
import torch

from benchmarks.support import peers
from benchmarks.support.common import WORK, parser, publish_measured
from benchmarks.support.races import read
from benchmarks.support.workloads import WORKLOADS, Request, unpacked
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.reading import parking
from tools.support.report import table


def evict(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(descriptor)


def counters() -> np.ndarray:
    """Milliseconds, reads (calls and major faults), and bytes from storage."""
    done, faults = psutil.Process().io_counters(), resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    return np.array([1000 * time.perf_counter(), done.read_count + faults, done.read_bytes])


def cost(serve: Callable[[], Any]) -> np.ndarray:
    first, start = counters(), counters()
    serve()
    return counters() - start - (start - first)


def measure(name: str, transcode: bool, media: Path | None, scratch: Path) -> list[Any]:
    workload = WORKLOADS[name]
    store = workload.pack(media, transcode=transcode)
    files = unpacked(store) if transcode else workload.files(media)
    whole = scratch / f"{name}-{transcode}"
    with lmdb.open(str(whole), map_size=1 << 36) as env, env.begin(write=True) as txn:
        for number, file in enumerate(files):
            txn.put(b"%d" % number, file.read_bytes())

    def whole_value(request: Request) -> None:
        with lmdb.open(str(whole), readonly=True, lock=False, readahead=False) as env, env.begin() as txn:
            peers.pyav(io.BytesIO(txn.get(b"%d" % request.item)), request)

    contenders: dict[Any, Callable[[Request], Any]] = {"ours": lambda r: read(store, r), "whole": whole_value}
    for key, peer in peers.video_peers().items():
        if key[1] != "scaling":
            contenders[key] = lambda r, peer=peer: peer(str(files[r.item]), r)
    costs: dict[Any, list[np.ndarray]] = {key: [] for key in contenders}
    runs: Counter[str] = Counter()
    requests = [workload.request(store, n) for n in range(2 * len(store))]
    for serve in contenders.values():
        serve(requests[0])  # imports
    parking.clear()  # or the first request would be served from memory
    for request in requests:
        for run in plan_frames(store[request.item].reader, np.ravel(request.indices).tolist()).runs():
            runs.update(count=1, span=sum(run.extents[-1][:2]) - run.extents[0][0])
        for key, serve in contenders.items():
            for path in (store.path / "data.mdb", whole / "data.mdb", files[request.item]):
                evict(path)
            costs[key].append(cost(lambda serve=serve, request=request: serve(request)))
    means = {key: np.mean(values, axis=0).tolist() for key, values in costs.items()}
    (wall, reads, size), (whole_wall, whole_reads, _) = means.pop("ours"), means.pop("whole")
    best = min(means, key=lambda key: means[key][0])
    return [
        f"{name}, {'transcoded' if transcode else 'default'}",
        runs["count"] / len(requests),
        reads,
        f"{size * len(requests) / runs['span']:.2f}x",
        wall,
        f"{means[best][0]:.1f} ({best[0]}), {means[best][0] / wall:.2f}x",
        f"{whole_wall:.1f}, in {whole_reads:.0f} reads",
    ]


def main() -> None:
    options = parser(__doc__).parse_args()
    torch.set_num_threads(1)
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        rows = [
            measure(*case, options.media, Path(scratch))
            for case in (("dense", False), ("dense", True), ("sparse", True))
        ]
    head = [
        "per clip",
        "runs",
        "reads",
        "bytes over the runs' span",
        "wall ms",
        "fastest peer, ms",
        "whole files in an LMDB, ms",
    ]
    publish_measured("performance.md", "cold", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
