"""LQ and GT pairs as in BasicSR's REDS: the same frames, matching patches, and no resampling.

python examples/basicsr.py lq/ gt/ out.lmdb

Both folders hold a folder of PNG frames for each clip. They are packed byte for byte.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from lmdbvid import Item, LMDBVideoDataset, RandomCrop, Video, Windows, pack

LENGTH, STRIDES = 5, [1, 2]


def pack_pairs(lq: Path, gt: Path, output: str) -> None:
    names = sorted(clip.name for clip in gt.iterdir())
    frames = ({"lq": sorted((lq / name).iterdir()), "gt": sorted((gt / name).iterdir())} for name in names)
    pack(map(Item, names, frames), output, strict=True)


def neighbours(video: Video, start: int, rng: np.random.Generator) -> np.ndarray:
    frames = start + np.arange(LENGTH) * rng.choice(STRIDES)
    return frames[::-1] if rng.random() < 0.5 else frames


def augment(video: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Both streams get the same random numbers."""
    video = video.flip(-2) if rng.random() < 0.5 else video
    return (video.transpose(-1, -2) if rng.random() < 0.5 else video) / 255


def pairs(path: str, patch: int = 64) -> LMDBVideoDataset:
    windows = Windows(LENGTH, stride=max(STRIDES), step=1, pick=neighbours)
    crop = RandomCrop(patch, flip=0.5)  # of the first stream; the other's is scaled to match
    return LMDBVideoDataset(path, frames=windows, crop=crop, streams=["lq", "gt"], transform=augment)


if __name__ == "__main__":
    pack_pairs(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
    sample = pairs(sys.argv[3])[0]
    print(sample["key"], tuple(sample["lq"].shape), tuple(sample["gt"].shape))
