"""Conversations about videos and images, as in Qwen-VL, in batches of like length.

A row may have a "video", a list of "images", both or neither. Videos give two frames a second, within a
budget of pixels.

lmdbvid pack videos/ out.lmdb --annotations conversations.jsonl
python examples/video_language.py out.lmdb
"""

import math
import sys
from collections.abc import Iterator

import numpy as np

from lmdbvid import ClipLoader, Crop, LMDBVideoDataset, Video

PATCH = 28
MOST_PIXELS, MOST_PIXELS_IN_ALL = 768 * PATCH**2, 24576 * PATCH**2


def frame_count(video: Video) -> int:
    if video.num_frames == 1:
        return 1
    return int(min(max(video.num_frames / video.fps * 2, 4), 768, video.num_frames) // 2 * 2)


def frames(video: Video, rng: np.random.Generator) -> np.ndarray:
    """A row with a start and an end arrives here already cut to them."""
    return np.linspace(0, video.num_frames - 1, frame_count(video)).round().astype(int)


def crop(video: Video, rng: np.random.Generator) -> Crop:
    budget = min(MOST_PIXELS, MOST_PIXELS_IN_ALL * 2 / frame_count(video))
    scale = math.sqrt(budget / (video.height * video.width))
    sides = (video.height, video.width)
    height, width = (
        PATCH * max(1, round(s / PATCH) if scale >= 1 else int(s * scale / PATCH)) for s in sides
    )
    return Crop((0, 0, *sides), (height, width), interpolation="bicubic")


def length_of(row: Video) -> int:
    """Roughly in tokens. It decodes nothing."""
    words = sum(len(turn["value"].split()) for turn in row.meta["conversations"])
    video, images = row.media["video"], row.media["images"]
    assert isinstance(images, list) and not isinstance(video, list)
    return words + 64 * (len(images) + (frame_count(video) if video else 0))


class ByLength:
    """A batch sampler. It resumes, since its order depends on the epoch alone."""

    def __init__(self, lengths: list[int], batch_size: int, rank: int = 0, world_size: int = 1) -> None:
        self.lengths, self.batch_size, self.rank, self.world_size = lengths, batch_size, rank, world_size
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self.lengths) / self.batch_size / self.world_size)

    def __iter__(self) -> Iterator[list[int]]:
        rng = np.random.default_rng(self.epoch)
        rows = np.argsort(self.lengths * rng.uniform(0.9, 1.1, len(self.lengths)))
        # Neighbours go to the ranks of one step, so that none waits. The last step repeats a few rows.
        steps = np.pad(rows, (0, -len(rows) % (self.batch_size * self.world_size)), "reflect")
        for step in rng.permutation(steps.reshape(len(self), self.world_size, self.batch_size)):
            yield step[self.rank].tolist()


def loader(path: str) -> ClipLoader:
    dataset = LMDBVideoDataset(
        path, frames=frames, crop=crop, streams=["video", "images"], fields=["conversations"]
    )
    lengths = [length_of(dataset.video(index)) for index in range(len(dataset))]
    return ClipLoader(dataset, batch_sampler=ByLength(lengths, 2), collate_fn=list)


if __name__ == "__main__":
    for sample in loader(sys.argv[1]).peek():
        print(
            sample["video_timestamps"],
            [tuple(image.shape) for image in sample["images"]],
            sample["conversations"],
        )
