"""Make a small dataset, pack it, and read batches from it: make demo"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from torch.utils.data import DataLoader

from lmdbvid import Clip, LMDBVideoDataset, RandomResizedCrop

from .sample_media import make_dataset

FOLDER = Path("build/demo")


def lmdbvid(*arguments: str) -> None:
    print(f"\n$ lmdbvid {shlex.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "lmdbvid", *arguments], check=True)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    videos, packed = str(make_dataset(FOLDER / "videos")), str(FOLDER / "demo.lmdb")
    lmdbvid("pack", videos, packed)
    lmdbvid("info", packed)
    print()
    dataset = LMDBVideoDataset(packed, frames=Clip(16, stride=4), crop=RandomResizedCrop(224, flip=0.5))
    for batch in DataLoader(dataset, batch_size=4, shuffle=True, num_workers=2):
        print(tuple(batch["video"].shape), batch["video"].dtype, [dataset.classes[n] for n in batch["label"]])


if __name__ == "__main__":
    main()
