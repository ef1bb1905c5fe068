"""Tracking on MOTChallenge: each frame has its own number of boxes, which follow the crop and the flip.

python examples/tracking.py MOT17/train/ out.lmdb
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lmdbvid import Boxes, Clip, ClipLoader, Item, LMDBVideoDataset, RandomResizedCrop, pack


def sequences(root: Path) -> Iterator[Item]:
    """A line of gt.txt begins with the frame, an id and a box. Frames and pixels count from 1."""
    for folder in sorted(root.iterdir()):
        frames = sorted((folder / "img1").iterdir())
        lines = np.loadtxt(folder / "gt" / "gt.txt", delimiter=",", ndmin=2)
        by_frame = [lines[lines[:, 0] == number + 1] for number in range(len(frames))]
        boxes = [rows[:, 2:6] - [1, 1, 0, 0] for rows in by_frame]
        ids = [rows[:, 1].astype(np.int64) for rows in by_frame]
        yield Item(folder.name, frames, arrays={"boxes": boxes, "ids": ids})


def loader(path: str | Path) -> ClipLoader:
    """`batch["boxes"][sample][frame]` is (N, 4), and `batch["ids"][sample][frame]` is (N,)."""
    dataset = LMDBVideoDataset(
        path,
        frames=Clip(4, stride=2),
        crop=RandomResizedCrop((192, 256), scale=(0.5, 1), ratio=(4 / 3, 4 / 3), flip=0.5),
        fields=[Boxes("boxes", format="xywh"), "ids"],
    )
    return ClipLoader(dataset, 2, shuffle=True)


if __name__ == "__main__":
    print(pack(sequences(Path(sys.argv[1])), sys.argv[2], transcode=True, short_side=512))
    batch = loader(sys.argv[2]).peek()
    print(tuple(batch["video"].shape), [[len(boxes) for boxes in clip] for clip in batch["boxes"]])
