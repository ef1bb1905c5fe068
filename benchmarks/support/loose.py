"""The usual recipe: a dataset that seeks in loose files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from lmdbvid import LMDBVideoDataset
from lmdbvid.training.dataset.seeds import Draw, SampleSeeds
from lmdbvid.training.dataset.stock import SeededIndex, context_of_lone

from .workloads import Request


class LooseFiles(torch.utils.data.Dataset):
    """The samples of `like`, through `peer`. It is told each file's length and size, and returns uint8."""

    def __init__(
        self, files: list[Path], like: LMDBVideoDataset, peer: Callable[[Any, Request], Any]
    ) -> None:
        self.files, self.peer, self.frames, self.crop = [str(f) for f in files], peer, like.frames, like.crop
        names = ("key", "label", "num_frames", "height", "width", "true_size", "fps")
        self.videos = [
            SimpleNamespace(**{name: getattr(video, name) for name in names}) for video in like.store
        ]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        draw = context_of_lone(index, self).draw or Draw(index, (int(torch.randint(1 << 62, ())),))
        video, rng = self.videos[index], SampleSeeds.of(draw, 0, index).rng
        indices, crop = self.frames(video, rng).tolist(), self.crop(video, rng)
        request = Request(index, indices, crop.box, crop.size, crop.box == (0, 0, video.height, video.width))
        return {"video": torch.as_tensor(self.peer(self.files[index], request)), "label": video.label}


def repeated(dataset: Any, length: int) -> torch.utils.data.Dataset:
    """An epoch of this length from a few files. Its frames and crops are the same in every loader."""
    return torch.utils.data.Subset(
        dataset, [SeededIndex(Draw(n % len(dataset), (n,))) for n in range(length)]
    )
