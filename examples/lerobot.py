"""A LeRobot policy's samples: what each camera saw just now, and a chunk of the actions that follow.

python examples/lerobot.py lerobot_dataset/ out.lmdb
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lmdbvid import ClipLoader, LMDBVideoDataset, RandomResizedCrop, Store, View, Windows, import_dataset

OBSERVED, ACTED = [-0.1, 0.0], [0.0, 0.1, 0.2, 0.3]  # seconds from the timestep, as in `delta_timestamps`


def brighten(clip: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    return (clip / 255 * rng.uniform(0.8, 1.2)).clamp(0, 1)


def add_noise(clip: torch.Tensor) -> torch.Tensor:
    return (clip / 255 + 0.01 * torch.randn(clip.shape)).clamp(0, 1)


@dataclass
class NormalizeActions:
    mean: torch.Tensor
    std: torch.Tensor

    def __call__(self, sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        return sample | {"action": ((sample["action"] - self.mean) / self.std).float()}


def normalizer(store: Store) -> NormalizeActions:
    actions = torch.from_numpy(np.concatenate([episode.read_array("action") for episode in store]))
    return NormalizeActions(actions.mean(0), actions.std(0).clamp(min=1e-6))


def timesteps(path: str, top: str, wrist: str) -> LMDBVideoDataset:
    """A sample for each frame. Each camera and the action come with a mask, NAME_is_pad."""
    store = Store(path)
    observed, acted = ([round(seconds * store[0].fps) for seconds in times] for times in (OBSERVED, ACTED))
    wide = RandomResizedCrop((96, 128), scale=(0.8, 1), ratio=(4 / 3, 4 / 3))
    square = RandomResizedCrop(64, scale=(0.7, 1), ratio=(1, 1))
    return LMDBVideoDataset(
        store,
        split="train",
        frames=Windows(1, offsets={"top": observed, "wrist": observed, "action": acted}),
        streams={
            "top": View(top, crop=wide, transform=brighten),
            "wrist": View(wrist, crop=square, transform=add_noise),
        },
        fields=["action", "task"],
        sample_transform=normalizer(store),
    )


def loader(path: str, top: str, wrist: str) -> ClipLoader:
    return ClipLoader(timesteps(path, top, wrist), 4, shuffle=True)


if __name__ == "__main__":
    print(import_dataset(sys.argv[1], sys.argv[2]))
    batch = loader(sys.argv[2], *Store(sys.argv[2])[0].streams[:2]).peek()
    print({name: tuple(value.shape) for name, value in batch.items() if isinstance(value, torch.Tensor)})
