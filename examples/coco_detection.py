"""COCO detection: ragged boxes that follow the crop and the flip.

lmdbvid pack train2017/ out.lmdb --annotations instances_train2017.json
python examples/coco_detection.py out.lmdb
"""

import sys
from typing import Any

import torch

from lmdbvid import ClipLoader, LMDBVideoDataset, RandomResizedCrop


def target(sample: dict[str, Any]) -> dict[str, Any]:
    """Boxes as (left, top, right, bottom) in the cropped image."""
    (top, left, height, width), (rows, columns) = sample["crop"].tolist(), sample["video"].shape[-2:]
    boxes = torch.tensor(sample["boxes"], dtype=torch.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    boxes = ((boxes - torch.tensor([left, top] * 2)) / torch.tensor([width, height] * 2)).clamp(0, 1)
    if sample["flip"]:
        boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    visible = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return {
        "image_id": sample["image_id"],
        "boxes": boxes[visible] * torch.tensor([columns, rows] * 2),
        "labels": torch.tensor(sample["categories"], dtype=torch.int64)[visible],
    }


def collate(samples: list[dict[str, Any]]) -> tuple[torch.Tensor, list[dict[str, Any]]]:
    return torch.stack([sample["video"][0] for sample in samples]), [target(sample) for sample in samples]


def loader(path: str) -> ClipLoader:
    crop = RandomResizedCrop(320, scale=(0.5, 1), flip=0.5)
    dataset = LMDBVideoDataset(path, crop=crop, fields=["image_id", "boxes", "categories"])
    return ClipLoader(dataset, 2, shuffle=True, collate_fn=collate)


if __name__ == "__main__":
    for images, targets in loader(sys.argv[1]):
        print(tuple(images.shape), [len(one["boxes"]) for one in targets])
