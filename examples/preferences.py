"""Preference pairs, as a reward model or DPO takes them: a prompt, and a better and a worse video for it.

lmdbvid pack videos/ out.lmdb --annotations pairs.csv --media-column chosen --media-column rejected
python examples/preferences.py out.lmdb
"""

import sys

from lmdbvid import ClipLoader, LMDBVideoDataset, Segments


def loader(path: str) -> ClipLoader:
    """The two may differ in length and shape, so each has its own frames, and its own crop."""
    dataset = LMDBVideoDataset(
        path, frames=Segments(8), crop=112, streams=["chosen", "rejected"], fields=["prompt"]
    )
    return ClipLoader(dataset, 2, shuffle=True)


if __name__ == "__main__":
    for batch in loader(sys.argv[1]):
        print(tuple(batch["chosen"].shape), tuple(batch["rejected"].shape), batch["prompt"])
