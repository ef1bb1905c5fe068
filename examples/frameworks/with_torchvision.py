"""torchvision's v2 transforms on each clip, then MixUp or CutMix on each batch.

python examples/frameworks/with_torchvision.py train.lmdb
"""

import sys
from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from lmdbvid import Clip, ClipLoader, LMDBVideoDataset, RandomResizedCrop


def make_loader(pack: str, workers: int = 4) -> ClipLoader:
    dataset = LMDBVideoDataset(
        pack,
        frames=Clip(4),
        crop=RandomResizedCrop(64, flip=0.5),  # lmdbvid's, which crops while it decodes
        transform=v2.Compose([v2.RandAugment(), v2.RandomErasing(0.25)]),  # on uint8 (T, C, H, W)
    )
    return ClipLoader(dataset, 4, shuffle=True, workers=workers, mean=0.45, std=0.225)


def mixed_batches(loader: ClipLoader, num_classes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """An epoch of clips (B, T, C, H, W), with each class's share of them (B, num_classes)."""
    mix = v2.RandomChoice([v2.MixUp(num_classes=num_classes), v2.CutMix(num_classes=num_classes)])
    for batch in loader:
        place = loader.state_dict()
        with torch.random.fork_rng(devices=[]):  # so that a resumed run mixes alike
            torch.default_generator.manual_seed(hash((place["seed"], place["epoch"], place["position"])))
            clips, shares = mix(tv_tensors.Video(batch["video"]), batch["label"])
        yield clips, shares


if __name__ == "__main__":
    classes = LMDBVideoDataset(sys.argv[1]).classes
    for clips, shares in mixed_batches(make_loader(sys.argv[1]), len(classes)):
        print(tuple(clips.shape), shares[0].tolist())
