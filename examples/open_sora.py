"""Buckets with captions, as in Open-Sora: images and videos of many shapes, each batch of one shape.

lmdbvid pack videos/ out.lmdb --annotations data.csv
python examples/open_sora.py out.lmdb
"""

import sys
from collections.abc import Iterator

import torch

from lmdbvid import Buckets, BucketSampler, ClipLoader, LMDBVideoDataset

# (frames, height, width): batch size
SHAPES = {(1, 256, 256): 16, (17, 192, 336): 4, (17, 336, 192): 4, (33, 192, 336): 2, (33, 336, 192): 2}


def batches(path: str) -> Iterator[tuple[torch.Tensor, list[str]]]:
    buckets = Buckets(SHAPES, antialias=False)
    dataset = LMDBVideoDataset(path, frames=buckets.frames, crop=buckets.crop, layout="CTHW", fields=["text"])
    for batch in ClipLoader(dataset, sampler=BucketSampler(dataset, buckets)):
        yield batch["video"] / 127.5 - 1, batch["text"]  # on a GPU, convert after the copy


if __name__ == "__main__":
    for video, captions in batches(sys.argv[1]):
        print(tuple(video.shape), captions[0])
