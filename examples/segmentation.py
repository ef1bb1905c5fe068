"""Video segmentation on DAVIS: masks keep their ids, and follow each clip's random crop and flip.

python examples/segmentation.py DAVIS/JPEGImages/480p DAVIS/Annotations/480p out.lmdb
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy

from lmdbvid import Clip, ClipLoader, Item, LMDBVideoDataset, RandomResizedCrop, Stream, pack

VOID = 255  # the id of pixels that have no label


def sequences(frames: Path, masks: Path) -> Iterator[Item]:
    for folder in sorted(frames.iterdir()):
        pictures, labels = sorted(folder.glob("*.jpg")), sorted((masks / folder.name).glob("*.png"))
        yield Item(folder.name, {"video": pictures, "mask": Stream(labels, raw=True)})


def clips(path: str | Path, size: int = 224, batch_size: int = 4) -> ClipLoader:
    """Batches of normalised floats, (B, 3, T, H, W), and of uint8 ids, (B, 1, T, H, W)."""
    crop = RandomResizedCrop(size, scale=(0.3, 1), flip=0.5)
    dataset = LMDBVideoDataset(path, frames=Clip(4), crop=crop, streams=["video", "mask"], layout="CTHW")
    return ClipLoader(dataset, batch_size, shuffle=True, mean=0.45, std=0.225)


def train(loader: ClipLoader, num_ids: int, epochs: int) -> torch.nn.Module:
    model = torch.nn.Conv3d(3, num_ids, (1, 3, 3), padding=(0, 1, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(epochs):
        for batch in loader:
            loss = cross_entropy(model(batch["video"]), batch["mask"][:, 0].long(), ignore_index=VOID)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    return model


if __name__ == "__main__":
    frames, masks, output = map(Path, sys.argv[1:])
    # Only the pictures are shrunk and re-encoded.
    print(pack(sequences(frames, masks), output, transcode=True, short_side=256, source_fps=24))
    train(clips(output), num_ids=11, epochs=3)
