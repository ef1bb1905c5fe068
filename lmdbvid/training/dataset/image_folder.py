"""A pack in place of torchvision's ImageFolder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import Dataset

from lmdbvid.errors import InputError
from lmdbvid.media import core
from lmdbvid.media.decode.cursor import ranges_to_read
from lmdbvid.packs.store import Store, training_rows
from lmdbvid.packs.video import plan_of, raw_of

from . import prefetch
from .indexing import read_batch, seeds_from_sampler
from .transforms.torch_random import seeded_torch


class LMDBImageFolder(Dataset[tuple[Any, Any]]):
    """(RGB PIL image, label) through `transform` and `target_transform`. A video gives its first frame."""

    def __init__(
        self,
        path: str | os.PathLike[str] | Store,
        transform: Callable[[Image.Image], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        *,
        split: str | None = None,
    ) -> None:
        core.warn_if_not_built()  # here, and not in every worker
        self.rows = training_rows(path if isinstance(path, Store) else Store(path), split)
        self.transform, self.target_transform = transform, target_transform

    @property
    def classes(self) -> list[str]:
        return self.rows.classes

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes) if name}

    @property
    def targets(self) -> NDArray[np.int64]:
        return self.rows.columns("label")["label"]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        video = self.rows[index]
        if raw_of(video):
            raise InputError(f"{video.key!r} is a raw stream, and no picture. Read it with LMDBVideoDataset.")
        image = Image.fromarray(video.read([0])[0])
        seeds = seeds_from_sampler(index, 0, self) if self.transform or self.target_transform else None
        with seeded_torch(seeds.torch_seed()) if seeds else contextlib.nullcontext():
            return (
                self.transform(image) if self.transform else image,
                self.target_transform(video.label) if self.target_transform else video.label,
            )

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[tuple[Any, Any]]] | None:
        """What a DataLoader calls, if there is one: that bypasses a wrapper which forwards all attributes."""
        return self._read_batch if prefetch.remote_folder(self.rows) else None

    def _read_batch(self, indices: Sequence[int]) -> list[tuple[Any, Any]]:
        return read_batch(self, indices, lambda row: self[indices[row]], draws_alone=False)

    def prefetch_sample(self, index: int, seeds: Sequence[int] | None) -> None:
        """For the rest of lmdbvid: ask for the bytes that `__getitem__` will."""
        video = self.rows[index]
        prefetch.fetch_ranges(video, ranges_to_read(plan_of(video, [[0]]), may_sweep=False))
