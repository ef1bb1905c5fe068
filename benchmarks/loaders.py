"""Whole loaders on two cores: python -m benchmarks.loaders"""

from __future__ import annotations

import itertools
import math
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils.data import DataLoader

from benchmarks.support import peers
from benchmarks.support.common import interleave, parser, publish_measured
from benchmarks.support.loose import LooseFiles, repeated
from benchmarks.support.workloads import WORKLOADS, Workload, unpacked
from lmdbvid import ClipLoader, Store
from lmdbvid.media import core
from tools.support.report import table

WARM = 4  # batches that a loader may have prepared before it is asked
SPY, SPY_RATE, SPY_SECONDS = Path(sys.executable).with_name("py-spy"), 500, 8
CASES = [("dense", False, 8, 12), ("dense", True, 8, 48), ("long", True, 5, 24)]  # transcoded, batch, batches


def rate(loader: Iterable[Any], step_seconds: float = 0) -> float:
    """Clips per second, once the epoch is under way. The step is busy in pure Python."""
    clips, start = 0, 0.0
    for number, batch in enumerate(loader):
        now = time.perf_counter()
        if number < WARM:
            start = now
        else:
            clips += len(batch["video"])
        batch["video"].flatten()[::4096].sum()  # touch each page, as a copy to the GPU would
        while time.perf_counter() < now + step_seconds:
            pass
    # Its prefetching must not run into the next one's turn.
    time.sleep(2.5 * (now - start) / (number + 1 - WARM))
    return clips / (now - start)


def fastest_peer(workload: Workload, store: Store, files: list[Path]) -> tuple[str, peers.Peer]:
    others = peers.video_peers()
    serve = {name: lambda r, peer=peer: peer(str(files[r.item]), r) for name, peer in others.items()}
    times = interleave(serve, [workload.request(store, n) for n in range(len(store))], rounds=1)
    best = min(times, key=times.__getitem__)
    return best[0], others[best]


def measure(
    name: str, transcoded: bool, batch: int, batches: int, media: Path | None, rounds: int
) -> dict[str, Any]:
    workload = WORKLOADS[name]
    store = workload.pack(media, transcode=transcoded)
    files = unpacked(store) if transcoded else workload.files(media)
    peer_name, peer = fastest_peer(workload, store, files)
    dataset = repeated(workload.dataset(store), batch * (WARM + batches))
    loose = repeated(LooseFiles(files, workload.dataset(store), peer), len(dataset))
    stock = {"batch_size": batch, "num_workers": 2, "persistent_workers": True}
    loaders = {
        "one": ClipLoader(dataset, batch, workers=1),
        "two": ClipLoader(dataset, batch, workers=2),
        "apart": ClipLoader(dataset, batch, workers=2, processes=2),
        "stock": DataLoader(dataset, **stock),
        "peer": DataLoader(loose, **stock),
    }
    rates: dict[str, list[float]] = {kind: [] for kind in (*loaders, "busy")}
    for _ in range(rounds):
        for kind, loader in loaders.items():
            rates[kind].append(rate(loader))
        rates["busy"].append(rate(loaders["one"], 0.9 * batch / rates["one"][-1]))
    return {"name": peer_name, **{kind: statistics.median(values) for kind, values in rates.items()}}


def gil_share(dataset: Any) -> str:
    """The share of py-spy's looks at a plain loop in which it holds the GIL, and its standard error.

    py-spy needs a core to itself. Otherwise it gets to look when the loop yields, which is not at random.
    """
    if not SPY.exists():
        return "needs py-spy"

    def loop() -> None:
        for index in itertools.cycle(range(len(dataset))):
            dataset[index]

    process = multiprocessing.get_context("fork").Process(target=loop)
    process.start()
    try:
        time.sleep(0.5)
        options = [
            f"--pid={process.pid}",
            f"--rate={SPY_RATE}",
            f"--duration={SPY_SECONDS}",
            "--gil",
            "--idle",
        ]
        with tempfile.NamedTemporaryFile() as out:
            command = [SPY, "record", *options, "--format=raw", f"--output={out.name}"]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    finally:
        process.kill()
        process.join()
    held, errors = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", printed).groups())
    looks = SPY_RATE * SPY_SECONDS - errors
    share = held / looks
    return f"{share:.1%} ± {100 * math.sqrt(share * (1 - share) / looks):.1f}"


def share_outside_the_core(dataset: Any, batch: int, seconds: float = 3) -> str:
    """Of a helper's CPU time. It bounds the GIL's share from above, with collating and sending included."""
    if not core.BUILT:
        return "needs the core"
    decode, clocks = core.native.feed, multiprocessing.Array("d", 2)  # in the core, and in all

    def timed(*arguments: Any) -> Any:
        start = time.thread_time()
        result = decode(*arguments)
        clocks[:] = clocks[0] + time.thread_time() - start, time.process_time()
        return result

    with (
        mock.patch.object(core.native, "feed", timed),
        ClipLoader(dataset, batch, workers=1, multiprocessing_context="fork") as loader,
    ):
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        for _ in range(WARM):
            next(batches)
        before = clocks[:]
        for _ in batches:
            if clocks[1] > before[1] + seconds:
                break
        after = clocks[:]
    return f"{1 - (after[0] - before[0]) / (after[1] - before[1]):.1%}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    torch.set_num_threads(1)
    columns = {}
    for name, transcoded, batch, batches in CASES:
        r = measure(name, transcoded, batch, batches, options.media, options.rounds)
        workload = WORKLOADS[name]
        dataset = repeated(workload.dataset(workload.pack(options.media, transcode=transcoded)), 1000)
        columns[f"{name}, {'transcoded' if transcoded else 'default'}, batch {batch}"] = {
            "ClipLoader, 1 worker (clips/s)": r["one"],
            "ClipLoader, 2 workers": r["two"],
            "stock DataLoader, 2 workers": r["stock"],
            "fastest peer, same bitstream, stock DataLoader": f"{r['peer']:.1f} ({r['name']})",
            "ClipLoader over the peer": f"{r['two'] / r['peer']:.2f}x",
            "stock DataLoader over the peer": f"{r['stock'] / r['peer']:.2f}x",
            "2 workers over 1": f"{r['two'] / r['one']:.2f}x",
            "the same in 2 processes, which share no GIL": f"{r['apart'] / r['one']:.2f}x",
            "stock DataLoader over ClipLoader": f"{r['stock'] / r['two']:.2f}x",
            "1 worker beside a step in pure Python, over alone": f"{r['busy'] / r['one']:.2f}x",
            "share of a sample's time that holds the GIL": gil_share(dataset),
            "share of a helper's time outside the core": share_outside_the_core(dataset, batch),
        }
    rows = [[row, *(column[row] for column in columns.values())] for row in next(iter(columns.values()))]
    publish_measured("performance.md", "loaders", table(["", *columns], rows), options.docs)


if __name__ == "__main__":
    main()
