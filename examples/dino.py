"""DINO's multi-crop: two large and eight small views of one clip, from one decode.

python examples/dino.py out.lmdb
"""

import sys

import numpy as np
import torch

from lmdbvid import Clip, ClipLoader, LMDBVideoDataset, RandomResizedCrop, View


def change_colours(clip: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """It is called for each view in turn, so each gets colours of its own."""
    pixels = (clip / 255 * rng.uniform(0.6, 1.4)).clamp(0, 1)
    return pixels.mean(1, keepdim=True).expand_as(pixels) if rng.random() < 0.2 else pixels


def loader(path: str) -> ClipLoader:
    """Batches of "global", (B, 2, T, 3, 224, 224), and "local", (B, 8, T, 3, 96, 96)."""
    large = RandomResizedCrop(224, scale=(0.4, 1), views=2, flip=0.5)
    small = RandomResizedCrop(96, scale=(0.05, 0.4), views=8, flip=0.5)
    views = {
        "global": View("video", crop=large, transform=change_colours),
        "local": View("video", crop=small, transform=change_colours),
    }
    dataset = LMDBVideoDataset(path, frames=Clip(4, stride=4), streams=views)
    return ClipLoader(dataset, 2, shuffle=True, mean=0.45, std=0.225)


if __name__ == "__main__":
    batch = loader(sys.argv[1]).peek()
    print(tuple(batch["global"].shape), tuple(batch["local"].shape))
