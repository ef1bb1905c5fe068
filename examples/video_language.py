"""Two frames a second within a pixel budget, as in Qwen-VL. Many rows may share a video.

lmdbvid pack videos/ out.lmdb --annotations conversations.jsonl
python examples/video_language.py out.lmdb
"""

import math
import sys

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


def loader(path: str) -> ClipLoader:
    dataset = LMDBVideoDataset(path, frames=frames, crop=crop, fields=["conversations"])
    return ClipLoader(dataset, 2, collate_fn=list)


if __name__ == "__main__":
    for sample in next(iter(loader(sys.argv[1]))):
        print(tuple(sample["video"].shape), sample["timestamps"].tolist(), sample["conversations"])
