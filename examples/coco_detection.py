"""COCO detection: boxes that follow the crop and the flip.

lmdbvid pack train2017/ out.lmdb --annotations instances_train2017.json
python examples/coco_detection.py out.lmdb
"""

import sys
from typing import Any

import numpy as np

from lmdbvid import Boxes, ClipLoader, LMDBVideoDataset, RandomResizedCrop


def drop_unseen(sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """A box that the crop has cut away has no width or no height."""
    is_seen = (sample["boxes"][:, 2:] > 0).all(1)
    categories = [category for category, seen in zip(sample["categories"], is_seen, strict=True) if seen]
    return sample | {"video": sample["video"][0], "boxes": sample["boxes"][is_seen], "categories": categories}


def loader(path: str) -> ClipLoader:
    dataset = LMDBVideoDataset(
        path,
        crop=RandomResizedCrop(320, scale=(0.5, 1), flip=0.5),
        fields=["image_id", Boxes("boxes", format="xywh"), "categories"],
        sample_transform=drop_unseen,
    )
    return ClipLoader(dataset, 2, shuffle=True)


if __name__ == "__main__":
    for batch in loader(sys.argv[1]):
        print(tuple(batch["video"].shape), [len(boxes) for boxes in batch["boxes"]])
