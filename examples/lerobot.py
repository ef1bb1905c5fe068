"""Timesteps as in LeRobot: what the cameras saw just now, and a chunk of the actions that follow.

python examples/lerobot.py lerobot_dataset/ out.lmdb
"""

import sys

from lmdbvid import LMDBVideoDataset, Store, Windows, import_dataset

OBSERVED, ACTED = [-0.1, 0.0], [0.0, 0.1, 0.2, 0.3]  # seconds from the timestep, as in `delta_timestamps`


def timesteps(path: str, split: str | None = None) -> LMDBVideoDataset:
    """A sample for each frame. Each camera, the state and the action come with a mask, NAME_is_pad."""
    episode = Store(path)[0]
    observed = [round(seconds * episode.fps) for seconds in OBSERVED]
    offsets = dict.fromkeys([*episode.streams, "observation.state"], observed)
    offsets["action"] = [round(seconds * episode.fps) for seconds in ACTED]
    return LMDBVideoDataset(
        path,
        split=split,
        frames=Windows(1, offsets=offsets),
        streams=episode.streams,
        fields=["observation.state", "action", "task"],
    )


if __name__ == "__main__":
    print(import_dataset(sys.argv[1], sys.argv[2]))
    print({name: getattr(value, "shape", value) for name, value in timesteps(sys.argv[2])[0].items()})
