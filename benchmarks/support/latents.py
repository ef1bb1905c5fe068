"""Latents of 1 MB from a pack and from .npy files, through the same loaders."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.support.common import interleave
from lmdbvid import ClipLoader, LMDBVideoDataset, Store, annotate

SHAPE = (16, 8, 64, 64)  # of float16
BATCH_SIZE = 8
WORKERS = 2


class NpyFiles(Dataset):
    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"latent": torch.from_numpy(np.load(self.files[index])), "index": index}


def both_datasets(path: Path, split: str, count: int) -> tuple[Dataset, Dataset]:
    """The same latents in `split`, which has `count` rows, and in files beside the pack."""
    files = [path.parent / f"{row}.npy" for row in range(count)]
    latent = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float16)
    for row, file in enumerate(files):
        np.save(file, np.roll(latent, row))
    row_ids = Store(path).split(split).columns("row_id")["row_id"]
    rows = ({"row_id": n, "latent": np.load(file)} for n, file in zip(row_ids, files, strict=True))
    annotate(path, rows, split=split, update=True)
    ours, theirs = LMDBVideoDataset(path, split=split, frames=0, fields=["latent"]), NpyFiles(files)
    assert torch.equal(ours[count - 1]["latent"], theirs[count - 1]["latent"])
    return ours, theirs


def one_epoch(loader: Any, _: object = None) -> None:
    """It reads a byte of each page, since a batch that nobody touches is never even mapped."""
    for batch in loader:
        batch["latent"].numpy().reshape(-1).view(np.uint8)[::4096].sum()


def race(path: Path, split: str, count: int) -> list[list[Any]]:
    """For each loader: latents per second from the pack, from the files, and the ratio."""
    ours, theirs = both_datasets(path, split, count)
    in_loop = partial(DataLoader, batch_size=BATCH_SIZE, shuffle=True)
    in_workers = partial(in_loop, num_workers=WORKERS, persistent_workers=True)
    clip_loader = partial(ClipLoader, batch_size=BATCH_SIZE, shuffle=True, workers=WORKERS)
    cases = {
        "DataLoader without workers": (in_loop, in_loop),
        f"DataLoader with {WORKERS} workers": (in_workers, in_workers),
        f"`ClipLoader` against that DataLoader, {WORKERS} workers": (clip_loader, in_workers),
    }
    rows = []
    for name, (our_loader, their_loader) in cases.items():
        epochs = {
            "ours": partial(one_epoch, our_loader(ours)),
            "theirs": partial(one_epoch, their_loader(theirs)),
        }
        for epoch in epochs.values():  # which starts the workers
            epoch()
        ms = interleave(epochs, [None], rounds=5, clock=time.perf_counter)
        rows.append([name, *(1000 * count / one for one in ms.values()), f"{ms['theirs'] / ms['ours']:.1f}x"])
    return rows
