"""A process of benchmarks/fixed_cost.py. It may have any release's lmdbvid, and none of this folder."""

from __future__ import annotations

import functools
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils.data import DataLoader

from lmdbvid import Clip, Item, LMDBVideoDataset, RandomResizedCrop, Windows, pack
from lmdbvid.media import core

NUM_ITEMS, NUM_SAMPLES, BATCH = 200, 320, 32
CAMERAS = ["top", "wrist"]


@functools.cache
def dataset_of(sample: str) -> LMDBVideoDataset:
    (file,), path = Path(sys.argv[1]).glob(f"{sample}.*"), Path(sys.argv[2], f"{sample}.lmdb")
    if sample == "timestep":
        arrays = {"action": np.zeros((100, 7), np.float32)}
        pack([Item(str(n), dict.fromkeys(CAMERAS, file), arrays=arrays) for n in range(NUM_ITEMS)], path)
        return LMDBVideoDataset(path, frames=Windows(2, step=1), streams=CAMERAS, fields=["action"])
    pack([Item(str(n), file, label=n % 3) for n in range(NUM_ITEMS)], path)
    frames = Clip(16) if sample == "clip" else 1
    return LMDBVideoDataset(path, frames=frames, crop=RandomResizedCrop(16, scale=(0.3, 1)))


def seconds_in_core(dataset: LMDBVideoDataset, indices: list[int]) -> float:
    """Of release 0.1, whose core does nothing but decode and paint."""
    seconds = 0.0

    def timed(function: Any, *arguments: Any) -> Any:
        nonlocal seconds
        start = time.perf_counter()
        result = function(*arguments)
        seconds += time.perf_counter() - start
        return result

    names = [name for name in dir(core.native) if name.startswith("decode") or name == "paint"]
    with mock.patch.multiple(
        core.native, **{n: functools.partial(timed, getattr(core.native, n)) for n in names}
    ):
        for index in indices:
            dataset[index]
    return seconds


def seconds(dataset: LMDBVideoDataset, indices: list[int], way: str) -> float:
    if way == "decoding":
        return seconds_in_core(dataset, indices)
    samples = (
        DataLoader(dataset, BATCH, sampler=indices) if way == "batches" else map(dataset.__getitem__, indices)
    )
    start = time.process_time()
    for _ in samples:
        pass
    return time.process_time() - start


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        sample, way = line.split()
        indices = np.random.default_rng(0).integers(len(dataset_of(sample)), size=NUM_SAMPLES).tolist()
        print(1e6 * seconds(dataset_of(sample), indices, way) / NUM_SAMPLES, flush=True)
