"""The failures that lmdbvid ends, each beside the usual recipe: python benchmarks/memory.py [PART ...]

All parts together need 10 GB of memory and 25 GB of disk. Their packs stay under build/bench. With --docs,
the parts that are not named keep the results that memory.json holds.
"""

from __future__ import annotations

import ctypes
import gc
import io
import itertools
import json
import pickle
import statistics
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import av
import lmdb
import numpy as np
import psutil
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks.support import peers
from benchmarks.support.common import OURS, THEIRS, WORK, figure, parser, publish_measured, save
from benchmarks.support.loose import LooseFiles, repeated
from benchmarks.support.meter import Meter, peak, watch
from benchmarks.support.workloads import WORKLOADS, unpacked
from lmdbvid import ClipLoader, EpochSampler, Item, LMDBVideoDataset, Store, Windows, pack
from lmdbvid.edit.workers.job import pack_item
from lmdbvid.format.spool import Spool
from lmdbvid.media.reading import parking
from tools.sample_media import loop_video, panning, scene, write_video
from tools.support.report import table

FOLDER = WORK / "memory"
PUBLISHED = Path(__file__).with_suffix(".json")
COUNTS = (10_000, 1_000_000)
PACKED_IN_FULL = (10_000, 100_000)  # decoding a million would take most of an hour
WORKERS = (2, 8, 32)


def made(path: Path, make: Any) -> Path:
    if not (path / "data.mdb" if path.suffix == ".lmdb" else path).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def whole_video(source: Path, packed: Path | None) -> None:
    if packed:
        for _ in range(5):
            Store(packed)[0].read(range(300, 364, 4))
    else:
        with av.open(str(source)) as container:
            stream = container.streams.video[0]
            video = np.empty((stream.frames, stream.height, stream.width, 3), np.uint8)
            for row, frame in zip(video, container.decode(stream), strict=True):
                row[...] = frame.to_ndarray(format="rgb24")
            video[300:364:4].copy()


def part_whole_video(media: Path | None) -> dict[str, Any]:
    short = made(
        FOLDER / "1080p.mp4",
        lambda p: write_video(p, panning(60, (1080, 1920)), options={"preset": "veryfast"}),
    )
    source = made(FOLDER / "1080p-20s.mp4", lambda path: loop_video(short, path, 10))
    packed = made(FOLDER / "1080p.lmdb", lambda path: pack([Item("a", source)], path))
    usual, ours = (peak(watch(whole_video, source, path, every=0.02)[1]).total for path in (None, packed))
    return {
        "bars": ["whole-video: 16 frames of 20 s of 1080p", "whole-video read", usual, ours],
        "rows": [
            [
                "Peak for 16 frames of 20 s of 1080p",
                f"{ours:,.0f} MB",
                f"{usual:,.0f} MB, reading the whole video",
            ]
        ],
    }


def tiny_clip() -> Path:
    return made(FOLDER / "tiny.mp4", lambda path: write_video(path, panning(2, (32, 32))))


def pack_many(count: int, path: Path) -> None:
    data = tiny_clip().read_bytes()
    pack((Item(f"class{n % 400}/{n:011d}.mp4", data, n % 400) for n in range(count)), path, overwrite=True)


def read_many(path: Path) -> tuple[float, float]:
    """Milliseconds to open and read one sample, and MB after 20,000 random reads."""
    start = time.perf_counter()
    dataset = LMDBVideoDataset(path, frames=2)
    dataset[len(dataset) // 2]
    opening = 1000 * (time.perf_counter() - start)
    for index in np.random.default_rng(0).integers(0, len(dataset), 20_000).tolist():
        dataset[index]
    return opening, Meter().read().total


def open_containers(path: Path, count: int) -> float:
    """MB for each file that is kept open, with its decoder."""
    data, before, kept = path.read_bytes(), Meter().read().total, []
    for _ in range(count):
        kept.append(av.open(io.BytesIO(data)))
        kept[-1].streams.video[0].thread_count = 1
        next(kept[-1].decode(video=0))
    return (Meter().read().total - before) / count


def part_many_clips(media: Path | None) -> dict[str, Any]:
    tiny_clip()
    packer = [peak(watch(pack_many, n, FOLDER / f"{n}.lmdb", every=0.5)[1]).total for n in PACKED_IN_FULL]
    driver = [peak(watch(pack_many_quickly, FOLDER / f"{n}.lmdb", n, every=0.5)[1]).total for n in COUNTS]
    (open_few, few), (open_many, many) = (watch(read_many, FOLDER / f"{n}.lmdb")[0] for n in COUNTS)
    each = watch(open_containers, WORKLOADS["dense"].files(media)[0], 2000)[0]
    return {
        "bars": ["many-clips: 2,000 open; 1,000,000 packed", "a container per file", few + 2000 * each, many],
        "rows": [
            [
                "A reader after 20,000 random reads, of 10,000 and of 1,000,000 clips",
                f"{few:.1f} and {many:.1f} MB",
                f"{each:.1f} MB more for each open container",
            ],
            ["Opening and the first sample, at both sizes", f"{open_few:.1f} and {open_many:.1f} ms", ""],
            [
                "The packer's main process at both sizes, with one clip of each class decoded for all",
                "{:,.0f} and {:,.0f} MB".format(*driver),
                "",
            ],
            ["With its workers, for 10,000 and 100,000 clips", "{:,.0f} and {:,.0f} MB".format(*packer), ""],
        ],
    }


class KeyList(torch.utils.data.Dataset):
    """folder2lmdb's dataset."""

    def __init__(self, path: Path) -> None:
        self.path, self.env = str(path), None
        with lmdb.open(self.path, readonly=True, lock=False) as env, env.begin() as txn:
            self.keys = pickle.loads(txn.get(b"__keys__"))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> torch.Tensor:
        self.env = self.env or lmdb.open(self.path, readonly=True, lock=False, readahead=False)
        with self.env.begin() as txn:
            data = pickle.loads(txn.get(self.keys[index]))[0]
        return torch.from_numpy(
            np.stack(
                [f.to_ndarray(format="rgb24", threads=1) for f in peers.seek_frames(io.BytesIO(data), [0, 1])]
            )
        )


def write_key_list(path: Path) -> None:
    value = pickle.dumps((tiny_clip().read_bytes(), 0))
    keys = sorted(b"class%d/%011d.mp4" % (n % 400, n) for n in range(COUNTS[1]))
    with lmdb.open(str(path), map_size=1 << 36, sync=False) as env:
        for start in range(0, len(keys), 50_000):
            with env.begin(write=True) as txn:
                txn.cursor().putmulti((key, value) for key in keys[start : start + 50_000])
        with env.begin(write=True) as txn:
            txn.put(b"__keys__", pickle.dumps(keys))


def pack_many_quickly(path: Path, count: int = COUNTS[1]) -> None:
    """The items of `pack_many` are all alike, so it is enough to examine one of each class."""

    def once_per_class(items: Any, results: Any, *, setup: Any, **_: Any) -> None:
        examined = {}
        for item in items:
            if item.label not in examined:
                packed = pack_item(item, setup.settings, spool := Spool(io.BytesIO()))
                examined[item.label] = packed, [spool.fetch(0, spool.size)]
            results.add(item.key, *examined[item.label])

    with mock.patch("lmdbvid.edit.build.pack_in_workers", once_per_class):
        pack_many(count, path)


def read_with_workers(path: Path, usual: bool) -> None:
    """The loader is the same for both, so that only the datasets differ."""
    dataset = KeyList(path) if usual else LMDBVideoDataset(path, frames=2)
    loader = DataLoader(dataset, 100, shuffle=True, num_workers=4, multiprocessing_context="spawn")
    for _ in itertools.islice(loader, 200):
        pass


def part_key_list(media: Path | None) -> dict[str, Any]:
    old = made(FOLDER / "key-list.lmdb", write_key_list)
    new = made(FOLDER / f"{COUNTS[1]}.lmdb", pack_many_quickly)
    usual, ours = (peak(watch(read_with_workers, path, path == old, every=0.5)[1]) for path in (old, new))
    cells = [f"{usage.total:,.0f} MB (summed RSS {usage.rss:,.0f})" for usage in (ours, usual)]
    title = "key-list: 1,000,000 clips, a stock DataLoader of 4 spawned workers"
    row = "Peak on 1,000,000 clips, in a stock DataLoader of 4 spawned workers"
    return {
        "bars": [title, "LMDB with a key list", usual.total, ours.total],
        "rows": [[row, cells[0], f"{cells[1]}, with a key list"]],
    }


def start_epochs(usual: bool) -> float:
    sampler = (
        DistributedSampler(range(50_000_000), 8, 0)
        if usual
        else EpochSampler(50_000_000, rank=0, world_size=8)
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        start = time.perf_counter()
        next(iter(sampler))
        seconds = time.perf_counter() - start
        time.sleep(0.3)
    return seconds


def run_epochs(path: Path, stock: bool) -> tuple[float, int, float]:
    """Epoch 20's memory over epoch 2's, descriptors gained, and a late first batch over an ordinary one."""
    gc.disable()
    dataset, meter, marks, firsts, others = (
        repeated(WORKLOADS["dense"].dataset(Store(path)), 96),
        Meter(),
        [],
        [],
        [],
    )
    loader = (
        DataLoader(dataset, 8, True, num_workers=2, persistent_workers=True)
        if stock
        else ClipLoader(dataset, 8, shuffle=True, workers=2)
    )
    for epoch in range(1, 21):
        times = [time.perf_counter(), *(time.perf_counter() for _ in loader)]
        if epoch not in (1, 3):  # the first starts the workers, and the third follows a pause to measure
            firsts.append(times[1] - times[0])
            others.append((times[-1] - times[1]) / (len(times) - 2))
        if epoch in (2, 20):
            time.sleep(0.5)
            tree = [psutil.Process(), *psutil.Process().children()]
            marks.append((meter.read().total, sum(process.num_fds() for process in tree)))
    return (
        marks[1][0] / marks[0][0],
        marks[1][1] - marks[0][1],
        statistics.median(firsts) / statistics.median(others),
    )


def part_epoch_reset(media: Path | None) -> dict[str, Any]:
    (usual_seconds, usual), (seconds, ours) = (watch(start_epochs, usual) for usual in (True, False))
    usual, ours = peak(usual).total, peak(ours).total
    rows = [
        [
            "Starting an epoch of 50,000,000 samples, on each rank",
            f"{ours:,.0f} MB, {1000 * seconds:.0f} ms",
            f"{usual:,.0f} MB, {usual_seconds:.1f} s, with DistributedSampler",
        ]
    ]
    for name in ("ClipLoader", "stock DataLoader"):
        growth, descriptors, first = watch(
            run_epochs, WORKLOADS["dense"].pack(media, transcode=True).path, name != "ClipLoader", every=60
        )[0]
        result = f"{growth - 1:+.1%} memory, {descriptors:+d} descriptors; "
        result += f"a first batch takes {first:.1f} ordinary ones"
        rows.append([f"Epoch 20 against epoch 2, garbage collector off: {name}", result, ""])
    return {"bars": ["epoch-reset: 50,000,000 samples", "DistributedSampler", usual, ours], "rows": rows}


def read_through(path: Path) -> float:
    def resident() -> int:
        """Without the libraries, whose pages the kernel evicts as the pack streams through its cache."""
        return sum(m.rss for m in psutil.Process().memory_maps() if m.path[0] == "[" or ".lmdb" in m.path)

    store = Store(path)
    store[0].read()
    before = resident()
    for video in store:
        video.read()
    return (resident() - before) / 1e6


def part_large_pack(media: Path | None) -> dict[str, Any]:
    Image.fromarray(scene(182, 184, np.random.default_rng(0))).save(file := io.BytesIO(), "BMP")
    path = made(
        FOLDER / "10GB.lmdb", lambda path: pack((Item(str(n), file.getvalue()) for n in range(100_000)), path)
    )
    return {
        "rows": [
            [
                "Growth of a reader's RSS, libraries aside, over all of a 10 GB pack of 100,000 images",
                f"{watch(read_through, path)[0]:.0f} MB",
                "",
            ]
        ]
    }


def load_long(path: Path, workers: int, loose: bool, step_seconds: float = 0) -> None:
    dataset = WORKLOADS["long"].dataset(Store(path))
    if loose:
        loader = DataLoader(
            repeated(LooseFiles(unpacked(dataset.store), dataset, peers.pyav), 160),
            5,
            num_workers=workers,
            multiprocessing_context="fork",
        )
    else:
        loader = ClipLoader(repeated(dataset, 160), 5, workers=workers, multiprocessing_context="fork")
    for batch in loader:
        batch["video"].flatten()[::4096].sum()
        time.sleep(step_seconds)


def part_large_batches(media: Path | None) -> dict[str, Any]:
    path = WORKLOADS["long"].pack(media, transcode=True).path
    runs = [
        [peak(watch(load_long, path, workers, False, step_seconds)[1]).total for workers in (2, 8)]
        for step_seconds in (0, 0, 0, 0.05, 0.2, 0.2)
    ]
    ratios, usual = [eight / two for two, eight in runs], peak(watch(load_long, path, 8, True)[1]).total
    two, eight = np.max(runs, axis=0).tolist()
    cells = [
        f"{two:,.0f} and {eight:,.0f} MB ({min(ratios):.2f}x to {max(ratios):.2f}x, in 6 runs)",
        f"{usual:,.0f} MB with 8 stock workers on loose files ({usual / eight:.1f}x)",
    ]
    return {
        "bars": [
            "batches of 5 x 51 x 360 x 640: 8 threads of ClipLoader, or 8 processes",
            "stock DataLoader",
            usual,
            eight,
        ],
        "rows": [["ClipLoader's peak on the long workload at batch 5, with 2 and 8 workers", *cells]],
    }


def load_dense(path: Path, stock: bool, start_method: str, workers: int) -> None:
    """Enough batches for a stock worker to use all of its buffers, then a pause while prefetching ends."""
    batches = max(24, 4 * workers)
    dataset = repeated(WORKLOADS["dense"].dataset(Store(path)), 8 * 2 * batches)
    if stock:
        loader = DataLoader(dataset, 8, num_workers=workers, multiprocessing_context=start_method)
    else:
        loader = ClipLoader(dataset, 8, workers=workers, multiprocessing_context=start_method)
    for batch in itertools.islice(epoch := iter(loader), batches):
        batch["video"].flatten()[::4096].sum()
    time.sleep(1 + workers / 16)
    del epoch  # only now, since that ends a stock loader's workers


def part_workers(media: Path | None) -> dict[str, Any]:
    path, rows = WORKLOADS["dense"].pack(media, transcode=True).path, []
    for name, start_method in itertools.product(("ClipLoader", "stock DataLoader"), ("fork", "spawn")):
        case = (path, name != "ClipLoader", start_method)
        peaks = [peak(watch(load_dense, *case, workers, every=0.5)[1]).total for workers in WORKERS]
        rows.append([f"{name}, {start_method}", *peaks, (peaks[-1] - peaks[0]) / (WORKERS[-1] - WORKERS[0])])
    return {"table": table(["peak MB", *(f"{n} workers" for n in WORKERS), "each further worker"], rows)}


def parked(path: Path, crop: int | None, in_order: bool) -> float:
    """The most MB that one thread keeps between reads, over some windows of each of a few videos."""

    def in_use() -> float:
        ctypes.CDLL(None).malloc_trim(0)  # or glibc would keep what has been freed
        return Meter().read().private

    windows = Windows(16, step=8)
    dataset = LMDBVideoDataset(path, frames=windows, crop=crop)
    counts = windows.count(np.array([video.num_frames for video in dataset.store])).tolist()
    rng, usages = np.random.default_rng(0), []
    for item, window in itertools.product(range(min(6, len(counts))), range(5)):
        dataset[sum(counts[:item]) + window if in_order else int(rng.integers(len(dataset)))]
        usages.append(in_use())
    parking.clear()
    return max(usages) - in_use()


def part_parked(media: Path | None) -> dict[str, Any]:
    cases = {
        "dense's files, `crop=224`": ("dense", 224),
        "720p, `crop=224`": ("sparse", 224),
        "720p, whole frames": ("sparse", None),
    }
    rows = []
    for title, (name, crop) in cases.items():
        path = WORKLOADS[name].pack(media, transcode=False).path
        rows.append([title, *(watch(parked, path, crop, order, every=60)[0] for order in (True, False))])
    return {"table": table(["most MB that a worker keeps between samples", "in a sweep", "at random"], rows)}


PARTS = {
    name[5:].replace("_", "-"): part for name, part in list(globals().items()) if name.startswith("part_")
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}")
    options = arguments.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        arguments.error(f"there is no part {min(unknown)!r}, only {', '.join(PARTS)}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    by_part = json.loads(PUBLISHED.read_text()) if options.docs else {}
    for name in options.parts or PARTS:
        start = time.monotonic()
        by_part[name] = PARTS[name](options.media)
        print(f"{name} took {time.monotonic() - start:.0f} s.", flush=True)
        if options.docs:
            PUBLISHED.write_text(json.dumps(by_part, indent=1) + "\n")
        if "table" in by_part[name]:
            publish_measured("memory.md", name, by_part[name]["table"], options.docs)
    results = [by_part[name] for name in PARTS if name in by_part]
    if rows := [row for result in results for row in result.get("rows", [])]:
        publish_measured(
            "memory.md", "memory", table(["", "lmdbvid", "the usual recipe"], rows), options.docs
        )
    if bars := [result["bars"] for result in results if "bars" in result]:
        drawing, axes = figure(len(bars), 1, (7.5, 0.95 * len(bars)))
        for axis, (title, recipe, usual, ours) in zip(np.atleast_1d(axes), bars, strict=True):
            axis.bar_label(
                axis.barh([recipe, "lmdbvid"], [usual, ours], color=[THEIRS, OURS]),
                fmt="{:,.0f} MB",
                padding=3,
            )
            axis.set_title(title, loc="left", fontsize=9)
            axis.set(xticks=[], xlim=(0, 1.15 * max(bar[2] for bar in bars)))
            axis.spines["bottom"].set_visible(False)
        save(drawing, "memory.png", options.docs)


if __name__ == "__main__":
    main()
