"""CPU time per sample on one core, beside the peers: python -m benchmarks.speed [WORKLOAD ...]"""

from __future__ import annotations

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.support import races, speed_report
from benchmarks.support.common import WORK, parser, publish_measured
from benchmarks.support.contenders import OURS, Contender, audition, take_turns
from benchmarks.support.quality import price, resize_psnr, size_over
from benchmarks.support.speed_report import Result, Times
from benchmarks.support.workloads import WORKLOADS, Workload, unpacked
from lmdbvid import Store


class Rules(NamedTuple):
    race: Callable[[Workload, Store, list[Path], int], races.Race]
    checked: int  # requests, which also choose each peer's setting
    timed: int  # further requests
    turn: int = 1  # short requests go several at a time, or each contender would run on another's caches
    usual_peer: str | None = None
    encodings: tuple[str, ...] = ("default", "transcoded", "lossless")
    resize_checked: int = 0  # requests that are compared with exact=True


ENCODINGS = {
    "default": {"transcode": False},
    "transcoded": {"transcode": True},
    "mpeg2": {"transcode": True, "codec": "mpeg2"},
    "lossless": {"transcode": True, "codec": "lossless"},
}
RULES = {
    "dense": Rules(races.clips, 12, 48, encodings=tuple(ENCODINGS), resize_checked=12),
    "sparse": Rules(races.clips, 2, 21, resize_checked=7),
    "long": Rules(races.clips, 2, 21),
    "sweep": Rules(races.sweeps, 2, 36, usual_peer="torchcodec", encodings=("default", "transcoded")),
    "timestep-128x128": Rules(races.timesteps, 40, 1200, 20, "torchcodec"),
    "timestep-128x128-batches": Rules(races.timestep_batches, 4, 48, 1, "torchcodec"),
    "timestep-640x480": Rules(races.timesteps, 8, 240, 5, "torchcodec"),
    "timestep-640x480-batches": Rules(races.timestep_batches, 2, 9, 1, "torchcodec", ("default", "lossless")),
    "image": Rules(races.clips, 44, 1320, 44, encodings=("default", "transcoded")),
    "patch": Rules(races.clips, 7, 126, 7, encodings=("default", "lossless")),
}
ROUNDS = 3  # the timed requests are split into so many, each of which goes round all files
WARM_UP = 4  # untimed requests: a thread takes its first reads for a sweep, and has its buffers to allocate


def workload_of(name: str) -> Workload:
    return WORKLOADS[name.removesuffix("-batches")]


def packs(name: str, options: argparse.Namespace) -> dict[str, Store]:
    encodings = [encoding for encoding in RULES[name].encodings if encoding in options.encodings]
    return {encoding: workload_of(name).pack(options.media, **ENCODINGS[encoding]) for encoding in encodings}


def warm(paths: list[Path]) -> None:
    """Read these files and folders, since the kernel's work on a cold one counts as CPU time."""
    for path in paths:
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            with open(file, "rb") as opened:
                while opened.read(1 << 20):
                    pass


def measure(name: str, stores: dict[str, Store], options: argparse.Namespace) -> Times:
    """No contender gets a request twice."""
    workload, rules = workload_of(name), RULES[name]
    checked = max(2, math.ceil(rules.checked * min(1, options.scale)))
    first, per_round = checked + WARM_UP, math.ceil(rules.timed * options.scale / ROUNDS)
    stop = first + ROUNDS * per_round
    contenders: dict[tuple[str, str], Contender] = {}
    paths: list[Path] = []
    for encoding, store in stores.items():
        files = unpacked(store) if encoding == "transcoded" else workload.files(options.media)
        paths += [store.path, *files]
        race = rules.race(workload, store, files, stop)
        entries = {(OURS, ""): race.ours}
        for (peer, setting), serve in race.peers.items() if encoding in ("default", "transcoded") else ():
            if not options.peers or peer in options.peers:
                entries[peer, setting] = Contender(serve)
        entered = audition(entries, [race.checker(number) for number in range(checked)])
        entered[OURS].seconds(range(checked, first))
        contenders |= {(encoding, who): contender for who, contender in entered.items()}
    times: Times = {encoding: {} for encoding in stores}
    for start in range(first, stop, per_round):
        numbers = range(start, start + per_round)
        warm(paths)
        for (encoding, who), seconds in take_turns(contenders, numbers, rules.turn).items():
            times[encoding].setdefault(who, []).append(1000 * seconds / sum(map(race.samples, numbers)))
    for contender in contenders.values():
        contender.close()
    return times


def run(name: str, options: argparse.Namespace) -> Result:
    workload, stores, start = workload_of(name), packs(name, options), time.monotonic()
    sources, prices = workload.files(options.media), {}
    for encoding, store in stores.items():
        if encoding == "lossless":
            prices[encoding] = f"{size_over(sources, store):.3g}x the bytes"
        elif encoding != "default":
            prices[encoding] = "{:.1f} dB, {:.2f}x the bytes".format(*price(sources, store))
    if options.packs_only:
        return Result({}, prices, {})
    times, resizing = measure(name, stores, options), {}
    count = math.ceil(RULES[name].resize_checked * options.scale)
    for encoding, store in stores.items():
        if count and encoding in ("default", "transcoded"):
            resizing[encoding] = resize_psnr(store, [workload.request(store, n) for n in range(count)])
    print(f"{name} took {time.monotonic() - start:.0f} s.", flush=True)
    return Result(times, prices, resizing)


def with_earlier(results: dict[str, Result]) -> dict[str, Result]:
    """These results, and for the other workloads those that last went into docs/ from this machine."""
    path = WORK / "speed.json"
    merged = (json.loads(path.read_text()) if path.exists() else {}) | results
    path.write_text(json.dumps(merged))
    return {name: Result(*merged[name]) for name in RULES if name in merged}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("workloads", nargs="*", help=f"some of {', '.join(RULES)}, or their beginnings")
    arguments.add_argument("--scale", type=float, default=1, help="multiplies the number of requests")
    arguments.add_argument("--peers", nargs="+", help="only these, such as torchcodec")
    arguments.add_argument("--encodings", nargs="+", choices=ENCODINGS, default=list(ENCODINGS))
    arguments.add_argument("--packs-only", action="store_true", help="make the packs, and time nothing")
    options = arguments.parse_args()
    for start in options.workloads:
        if not any(name.startswith(start) for name in RULES):
            arguments.error(f"there is no workload {start!r}, only {', '.join(RULES)}")
    torch.set_num_threads(1)
    # Once glibc has freed so large a block, as in any training process, it keeps smaller ones. Until then,
    # which contenders fault their frames in again for every sample depends on the order of allocations.
    bytearray(30 << 20)
    results = {name: run(name, options) for name in RULES if name.startswith(tuple(options.workloads) or "")}
    if options.packs_only:
        return
    if options.docs:
        results = with_earlier(results)
    rows = speed_report.rows(results, {name: rules.usual_peer for name, rules in RULES.items()})
    tables = (
        speed_report.ratios(rows),
        speed_report.storages(results, rows),
        speed_report.milliseconds(results),
        speed_report.resize_quality(results),
    )
    text = "\n\n".join(filter(None, tables))
    publish_measured("performance.md", "speed", text, options.docs, speed_report.versions())
    speed_report.chart(rows, options.docs)


if __name__ == "__main__":
    main()
