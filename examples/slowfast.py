"""SlowFast's training samples and its 10x3 test, with its own frame formula and resize.

python examples/slowfast.py out.lmdb
"""

import sys
from dataclasses import dataclass

import numpy as np
import torch

from lmdbvid import CenterCrop, ClipLoader, LMDBVideoDataset, RandomCrop, Video


@dataclass
class SlowFastFrames:
    length: int = 32
    stride: int = 2
    target_fps: float = 30
    views: int | None = None

    def __call__(self, video: Video, rng: np.random.Generator) -> np.ndarray:
        span = self.length * self.stride * video.fps / self.target_fps
        room = max(video.num_frames - span, 0)
        starts = room * np.arange(self.views) / self.views if self.views else rng.uniform(0, room)
        frames = np.linspace(starts, starts + span - 1, self.length, axis=-1)
        return frames.clip(0, video.num_frames - 1).astype(int)


def pathways(video: torch.Tensor) -> list[torch.Tensor]:
    fast = (video / 255 - 0.45) / 0.225
    return [fast[:, torch.linspace(0, fast.shape[1] - 1, fast.shape[1] // 4).long()], fast]


def train_set(path: str) -> LMDBVideoDataset:
    crop = RandomCrop(224, short_side=(256, 320), flip=0.5, antialias=False)
    return LMDBVideoDataset(path, frames=SlowFastFrames(), crop=crop, transform=pathways, layout="CTHW")


def evaluation_set(path: str, size: int = 256) -> LMDBVideoDataset:
    """All 30 views of a video are one sample, from one decode."""
    crop = CenterCrop(size, views=3, antialias=False)
    return LMDBVideoDataset(path, frames=SlowFastFrames(views=10), crop=crop, layout="CTHW")


if __name__ == "__main__":
    slow, fast = ClipLoader(train_set(sys.argv[1]), 2, shuffle=True).peek()["video"]
    print("train", tuple(slow.shape), tuple(fast.shape))
    print("test", tuple(evaluation_set(sys.argv[1])[0]["video"].shape))
