"""Timesteps as in LeRobot: several cameras, and a window of its own for the actions.

python examples/lerobot.py episodes/ out.lmdb

Each folder of episodes/ holds top.mp4, wrist.mp4, state.npy and action.npy.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lmdbvid import Item, LMDBVideoDataset, Video, Windows, pack

CAMERAS = ["top", "wrist"]
OBSERVED, ACTED = [-0.1, 0.0], [0.0, 0.1, 0.2, 0.3]  # seconds from the timestep


def pack_episodes(folder: Path, output: str) -> None:
    episodes = (
        Item(
            episode.name,
            {camera: episode / f"{camera}.mp4" for camera in CAMERAS},
            arrays={name: np.load(episode / f"{name}.npy") for name in ("state", "action")},
        )
        for episode in sorted(folder.iterdir())
    )
    pack(episodes, output, strict=True)


def observed(video: Video, step: int, rng: np.random.Generator) -> list[int]:
    return [step + round(seconds * video.fps) for seconds in OBSERVED]


class Timesteps(LMDBVideoDataset):
    def __init__(self, path: str) -> None:
        super().__init__(path, frames=Windows(1, pick=observed), streams=CAMERAS, fields=["state"])

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample, episode = super().__getitem__(index), self.video(index)
        wanted = sample["start"] + np.array([round(seconds * episode.fps) for seconds in ACTED])
        inside = wanted.clip(0, episode.num_frames - 1)
        sample["action"] = torch.from_numpy(episode.read_array("action", inside))
        sample["action_is_pad"] = torch.from_numpy(wanted != inside)
        return sample


if __name__ == "__main__":
    pack_episodes(Path(sys.argv[1]), sys.argv[2])
    print({name: getattr(value, "shape", value) for name, value in Timesteps(sys.argv[2])[0].items()})
