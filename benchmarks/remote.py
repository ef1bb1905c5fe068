"""Training from S3: a MinIO on this machine, behind a relay that adds latency: python -m benchmarks.remote"""

from __future__ import annotations

import math
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from torch.utils.data import DataLoader

from benchmarks.support import peers, remote_peers
from benchmarks.support.common import WORK, interleave, parser, publish_measured
from benchmarks.support.workloads import WORKLOADS, unpacked
from lmdbvid import ClipLoader, Item, LMDBVideoDataset, Segments, Store, pack
from lmdbvid.training.loader.remote import SAMPLES_AHEAD
from tools.sample_media import loop_video
from tools.support import minio
from tools.support.multiply import multiplied, sharded_pack
from tools.support.relay import Relay, relaying
from tools.support.report import table

DENSE = WORKLOADS["dense"]
BATCH = 16
DOLLARS_PER_MILLION_GETS = 0.40  # S3 Standard
PEER_PACKAGES = ("torchcodec", "s3fs", "pylance", "litdata")
LOCAL, STOCK_LOCAL, OURS = "`ClipLoader`, local", "stock DataLoader, local", "`ClipLoader`"


class Case(NamedTuple):
    name: str
    delay_ms: int | None
    loader: Callable[[], Any]
    versus: str  # the case whose rate this one's is divided by


class Epoch(NamedTuple):
    clips_per_second: float  # from the first batch to the last
    first_batch_seconds: float
    requests_per_clip: float
    bytes_per_clip: float


def built(path: Path, build: Callable[[Path], object]) -> Path:
    """Once, and in a child, so that this process stays small and safe to fork."""
    if not path.exists():
        print(f"Building {path}", file=sys.stderr)
        shutil.rmtree(unfinished := path.with_suffix(".unfinished"), ignore_errors=True)
        with ProcessPoolExecutor(1) as child:
            child.submit(build, unfinished).result()
        unfinished.rename(path)
    return path


def build_million(path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        multiplied(Store(sharded_pack(scratch, shards=1, each=256)), path, 1_000_000)


def build_hour(few: Store, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        hour = loop_video(unpacked(few)[0], Path(scratch, "hour.mp4"), round(3600 / few[0].duration))
        pack([Item("hour", hour)], path, audio=False, strict=True)


def run_epoch(case: Case, relay: Relay) -> Epoch:
    relay.delay_seconds = (case.delay_ms or 0) / 1000
    loader = case.loader()
    # A ClipLoader fetches on into the next epoch, which is not this one's cost.
    last_counted = len(loader) * BATCH - SAMPLES_AHEAD if isinstance(loader, ClipLoader) else math.inf
    relay.reset_counts()
    start, arrivals, clips = time.perf_counter(), [], 0
    for batch in loader:
        arrivals.append(time.perf_counter())
        assert batch["video"].shape == (BATCH, 16, 224, 224, 3)
        batch["video"].flatten()[::4096].sum()  # touch each page, as a copy to the GPU would
        clips += BATCH
        if clips <= last_counted:
            requests, size = relay.requests, relay.bytes
    if isinstance(loader, ClipLoader):
        loader.close()
    print(f"{case.name}: {clips} clips in {arrivals[-1] - start:.1f} s", file=sys.stderr)
    rate = (clips - BATCH) / (arrivals[-1] - arrivals[0])
    return Epoch(rate, arrivals[0] - start, requests / clips, size / clips)


def our_cases(path: Path, url: str, cache: Path) -> list[Case]:
    def ours(location: Path | str, **options: Any) -> Any:
        return ClipLoader(DENSE.dataset(Store(location, **options)), BATCH, shuffle=True, workers=1)

    def stock(location: Path | str) -> Any:
        return DataLoader(DENSE.dataset(Store(location)), BATCH, shuffle=True, num_workers=1)

    def through_empty_cache() -> Any:
        shutil.rmtree(cache, ignore_errors=True)
        return ours(url, cache_dir=cache)

    return [
        Case(LOCAL, None, partial(ours, path), LOCAL),
        Case(OURS, 30, partial(ours, url), LOCAL),
        Case(OURS, 100, partial(ours, url), LOCAL),
        Case(f"{OURS}, filling a cache", 30, through_empty_cache, LOCAL),
        Case(f"{OURS}, that epoch again from the cache", 30, partial(ours, url, cache_dir=cache), LOCAL),
        Case(STOCK_LOCAL, None, partial(stock, path), STOCK_LOCAL),
        Case("stock DataLoader", 30, partial(stock, url), STOCK_LOCAL),
    ]


def peer_cases(few: Store, like: LMDBVideoDataset, url: str) -> list[Case]:
    files = unpacked(few)
    settings = [decode for (name, _), decode in peers.video_peers().items() if name == "torchcodec"]
    serve = {decode: lambda r, decode=decode: decode(str(files[r.item]), r) for decode in settings}
    times = interleave(serve, [DENSE.request(few, n) for n in range(len(few))])
    fastest = min(times, key=times.__getitem__)

    def loader(source: Any) -> Any:
        return DataLoader(remote_peers.PeerEpoch(source, url, like, fastest), BATCH, num_workers=1)

    return [Case(name, 30, partial(loader, source), LOCAL) for name, source in remote_peers.PEERS.items()]


def race(cases: list[Case], relay: Relay, rounds: int) -> str:
    epochs = [[run_epoch(case, relay) for case in cases] for _ in range(rounds)]
    names, rows = [case.name for case in cases], []
    for number, case in enumerate(cases):
        median = Epoch(*map(statistics.median, zip(*(round_[number] for round_ in epochs), strict=True)))
        versus = names.index(case.versus)
        ratio = statistics.median(r[number].clips_per_second / r[versus].clips_per_second for r in epochs)
        row = [case.name, "", median.clips_per_second, "", median.first_batch_seconds, "", "", ""]
        if case.delay_ms is not None:
            row[1], row[3] = f"{case.delay_ms} ms", f"{ratio:.2f}x"
            dollars = median.requests_per_clip * DOLLARS_PER_MILLION_GETS
            row[5:] = median.requests_per_clip, round(median.bytes_per_clip / 1000), f"${dollars:.2f}"
        rows.append(row)
    head = ["", "latency", "clips/s", "over local", "first batch, s", "requests a clip", "kB a clip"]
    return table([*head, "a million clips"], rows)


def through_failures(path: Path, url: str, server: minio.Minio, relay: Relay) -> str:
    def digests(location: Path | str) -> Iterator[int]:
        loader = ClipLoader(DENSE.dataset(Store(location)), BATCH, shuffle=True, workers=1)
        with closing(loader):
            for number, batch in enumerate(loader):
                if location == url and number == len(loader) // 2:
                    server.restart()
                yield xxhash.xxh3_64_intdigest(batch["video"].numpy())

    relay.delay_seconds, relay.failure_rate = 0.03, 0.05
    relay.reset_counts()
    same = [remote == local for remote, local in zip(list(digests(url)), digests(path), strict=True)]
    relay.failure_rate = 0
    return (
        f"With {relay.failures} of {relay.requests:,} requests failing, and the server killed and restarted "
        f"in mid-epoch, {sum(same)} of {len(same)} batches were identical to those of a local copy."
    )


def first_sample(path: Path, url: str, relay: Relay, index: int, **options: Any) -> list[Any]:
    """Opening included. Nothing of this pack is in memory yet."""

    def read(location: Path | str) -> Any:
        torch.manual_seed(0)
        return LMDBVideoDataset(location, **options)[index]["video"]

    relay.delay_seconds = 0.03
    relay.reset_counts()
    start = time.perf_counter()
    frames = read(url)
    seconds = time.perf_counter() - start
    assert np.array_equal(frames, read(path))
    size = sum(file.stat().st_size for file in path.iterdir())
    return [
        round(size / 1e6),
        relay.requests,
        round(relay.bytes / 1000),
        f"{relay.bytes / size:.2%}",
        seconds,
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=5)
    arguments.add_argument(
        "--clips", type=int, default=640, help=f"in an epoch: a multiple of {BATCH}, over {SAMPLES_AHEAD}"
    )
    options = arguments.parse_args()
    if not minio.program():
        sys.exit("This needs MinIO: run `make .minio`.")
    torch.set_num_threads(1)
    few = DENSE.pack(options.media, transcode=True)
    folder, files = few.path.parent, unpacked(few)
    # Each video is stored many times over, so that no epoch reads the same bytes twice.
    epoch = built(folder / f"epoch-{options.clips}.lmdb", partial(multiplied, few, count=options.clips))
    hour = built(WORK / f"remote-hour-{DENSE.files(options.media)[0].stem}.lmdb", partial(build_hour, few))
    million = built(WORK / "remote-million.lmdb", build_million)
    repeated = [files[n % len(files)] for n in range(options.clips)]
    layouts = built(folder / f"peers-{options.clips}", partial(remote_peers.write_layouts, repeated))
    with (
        tempfile.TemporaryDirectory(dir=WORK) as scratch,
        minio.Minio(Path(scratch, "minio")) as server,
        relaying(server.port) as relay,
    ):
        minio.isolate(relay.url)
        bucket = server.new_bucket()
        urls = {
            path: server.upload(path, f"{bucket}/{path.name}") for path in (epoch, hour, million, layouts)
        }
        os.sync()  # or writing them back would take from the first round
        cases = our_cases(epoch, urls[epoch], Path(scratch, "cache"))
        cases += peer_cases(few, DENSE.dataset(Store(epoch)), urls[layouts])
        speed = race(cases, relay, options.rounds)
        speed += "\n\n" + through_failures(epoch, urls[epoch], server, relay)
        rows = [
            ["one of a million images", *first_sample(million, urls[million], relay, 654_321)],
            ["16 frames spread over an hour", *first_sample(hour, urls[hour], relay, 0, frames=Segments(16))],
        ]
    versions = ", ".join(f"{name} {version(name)}" for name in PEER_PACKAGES)
    publish_measured("performance.md", "remote", speed, options.docs, versions)
    head = ["opening a pack and reading", "pack, MB", "requests", "kB", "of the pack", "seconds at 30 ms"]
    publish_measured("performance.md", "first-sample", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
