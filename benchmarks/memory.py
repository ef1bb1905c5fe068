"""The failures that lmdbvid ends, each beside the usual recipe: python benchmarks/memory.py [PART ...]

It needs 12 GB of memory and 25 GB of disk, and keeps its packs under build/bench.
"""

from __future__ import annotations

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

import av
import lmdb
import numpy as np
import psutil
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from benchmarks import peers
from benchmarks.common import OURS, THEIRS, WORK, figure, parser, publish_measured, save, table
from benchmarks.loose import LooseFiles, repeated
from benchmarks.meter import Meter, peak, watch
from benchmarks.workloads import WORKLOADS, unpacked
from lmdbvid import ClipLoader, EpochSampler, Item, LMDBVideoDataset, Store, pack
from tools.sample_media import loop_video, panning, scene, write_video

FOLDER = WORK / "memory"
COUNTS = (10_000, 1_000_000)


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
            np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])[
                300:364:4
            ].copy()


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
    packer = [peak(watch(pack_many, n, FOLDER / f"{n}.lmdb", every=0.5)[1]).total for n in COUNTS]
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
            ["The packer's peak, at both sizes", f"{packer[0]:,.0f} and {packer[1]:,.0f} MB", ""],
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
    value, keys = (
        pickle.dumps((tiny_clip().read_bytes(), 0)),
        [b"class%d/%011d.mp4" % (n % 400, n) for n in range(COUNTS[1])],
    )
    with lmdb.open(str(path), map_size=1 << 36, sync=False) as env:
        for start in range(0, len(keys), 50_000):
            with env.begin(write=True) as txn:
                txn.cursor().putmulti((key, value) for key in sorted(keys)[start : start + 50_000])
        with env.begin(write=True) as txn:
            txn.put(b"__keys__", pickle.dumps(keys))


def read_with_workers(path: Path, usual: bool) -> None:
    if usual:
        loader = DataLoader(KeyList(path), 100, shuffle=True, num_workers=4)
    else:
        loader = ClipLoader(LMDBVideoDataset(path, frames=2), 100, shuffle=True, workers=4)
    for _ in itertools.islice(loader, 200):
        pass


def part_key_list(media: Path | None) -> dict[str, Any]:
    old = made(FOLDER / "key-list.lmdb", write_key_list)
    new = made(FOLDER / f"{COUNTS[1]}.lmdb", lambda path: pack_many(COUNTS[1], path))
    usual, ours = (peak(watch(read_with_workers, path, path == old)[1]) for path in (old, new))
    cells = [f"{usage.total:,.0f} MB (summed RSS {usage.rss:,.0f})" for usage in (ours, usual)]
    return {
        "bars": [
            "key-list: 1,000,000 clips, 4 spawned workers",
            "LMDB with a key list",
            usual.total,
            ours.total,
        ],
        "rows": [
            ["Peak with 4 spawned workers on 1,000,000 clips", cells[0], f"{cells[1]}, with a key list"]
        ],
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


def load_long(path: Path, workers: int, loose: bool) -> None:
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


def part_workers(media: Path | None) -> dict[str, Any]:
    path = WORKLOADS["long"].pack(media, transcode=True).path
    two, eight, usual = (
        peak(watch(load_long, path, *case)[1]).total for case in ((2, False), (8, False), (8, True))
    )
    cells = [
        f"{two:,.0f} and {eight:,.0f} MB ({eight / two:.2f}x)",
        f"{usual:,.0f} MB with 8 stock workers on loose files ({usual / eight:.1f}x)",
    ]
    return {
        "bars": ["8 workers, batches of 5 x 51 x 360 x 640", "stock DataLoader", usual, eight],
        "rows": [["Peak on the long workload at batch 5, with 2 and 8 workers", *cells]],
    }


PARTS = {
    name[5:].replace("_", "-"): part for name, part in list(globals().items()) if name.startswith("part_")
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "parts", nargs="*", help=f"some of {', '.join(PARTS)}; the others keep their last result"
    )
    options = arguments.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in options.parts or PARTS:
        (FOLDER / f"{name}.json").write_text(json.dumps(PARTS[name](options.media)))
    results = [json.loads(path.read_text()) for name in PARTS if (path := FOLDER / f"{name}.json").exists()]
    text = table(["", "lmdbvid", "the usual recipe"], [row for result in results for row in result["rows"]])
    publish_measured("memory.md", "memory", text, options.docs)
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
