"""Every window as a sample, as in DALI's `readers.video` (not its experimental reader).

lmdbvid pack videos/ out.lmdb --annotations file_list.txt --format dali
python examples/dali_windows.py out.lmdb
"""

import sys

from lmdbvid import ClipLoader, LMDBVideoDataset, Windows


def loader(path: str, sequence_length: int = 8, stride: int = 2, step: int | None = None) -> ClipLoader:
    windows = Windows(sequence_length, stride=stride, step=step)
    return ClipLoader(LMDBVideoDataset(path, frames=windows, crop=112, layout="THWC"), 4)


if __name__ == "__main__":
    for batch in loader(sys.argv[1]):
        print(tuple(batch["video"].shape), batch["key"], batch["start"].tolist())
