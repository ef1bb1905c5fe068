"""Batches of random clips as numpy arrays, for JAX or anything else. It never imports torch.

python examples/frameworks/with_numpy.py train.lmdb
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid import Store, Video

FRAMES, SIZE = 8, 64


def read_clip(video: Video, rng: np.random.Generator, out: NDArray[np.uint8]) -> None:
    start = rng.integers(max(1, video.num_frames - FRAMES + 1))
    frames = np.minimum(start + np.arange(FRAMES), video.num_frames - 1)  # a short video repeats its last
    side = min(video.height, video.width)
    top, left = rng.integers(video.height - side + 1), rng.integers(video.width - side + 1)
    video.read(frames, crop=(int(top), int(left), side, side), size=SIZE, out=out)


def batches(
    store: Store, batch_size: int, epoch: int, *, first_step: int = 0, rank: int = 0, world_size: int = 1
) -> Iterator[dict[str, NDArray[Any]]]:
    """One rank's whole batches of an epoch. To resume, pass the number that it has had as `first_step`."""
    order = np.random.default_rng(epoch).permutation(len(store))
    num_steps = len(store) // (world_size * batch_size)
    steps = order[: num_steps * world_size * batch_size].reshape(num_steps, world_size, batch_size)
    with ThreadPoolExecutor(4) as threads:  # decoding releases the GIL
        for indices in steps[first_step:, rank]:
            videos = [store[int(index)] for index in indices]
            rngs = [np.random.default_rng([epoch, index]) for index in indices]
            clips = np.empty((batch_size, FRAMES, SIZE, SIZE, 3), np.uint8)
            list(threads.map(read_clip, videos, rngs, clips))
            yield {"video": clips, "label": np.array([video.label for video in videos]), "index": indices}


if __name__ == "__main__":
    for batch in batches(Store(sys.argv[1]), batch_size=2, epoch=0):
        print(batch["video"].shape, batch["label"])
