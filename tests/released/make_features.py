"""How features/ was made, from generated media: python -m tests.released.make_features

Its packs use all that format 1 has gained since release f55f876. It refuses to run while that folder exists.
The expected pixels are from plain decodes, or are the very values that were packed.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from lmdbvid import Item, Stream, annotate, merge, pack, remove, select, unpack
from tests.media.test_container_crop import cropped_file
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, plain_decode
from tools.support.values import PALETTE, image_file, noise, video_file

FEATURES = Path(__file__).parent / "features"
SIZE = (16, 24)
ROWS = 300  # more than a page of cells


def pack_media(work, path):
    """Returns the pixels of each stream."""
    whole = encode(work / "long.mp4", frames=45, size=SIZE, options={"g": "15"})
    ids, depth = noise((6, *SIZE, 1), high=4), noise((12, *SIZE, 1), np.uint16)
    heights = np.linspace(-1, 1, 16 * 24, dtype=np.float32).reshape(1, *SIZE, 1)
    cropped, shown = cropped_file(work, "mp4")
    streams = {
        "video": Stream(whole, start=0.6, end=1.0),  # from the middle of a GOP
        "mask": Stream([image_file(frame, palette=PALETTE) for frame in ids], raw=True, fps=15),
        "depth": Stream(video_file(depth, "gray16le"), raw=True),
    }
    items = [
        Item("episode", streams, "a", {"task": "stack"}, {"action": np.arange(12, dtype="f4")}),
        Item("taken-down", image_bytes(size=SIZE), "b"),
        Item("heights", Stream(image_file(heights[0], "TIFF"), raw=True), "b"),
        Item("cropped", cropped, "a"),
    ]
    pack(items, work / "1", container_crop=True)
    pack([Item("mpeg2.mp4", whole, "b")], work / "2", transcode=True, codec="mpeg2")
    slow = {
        "video": whole,
        "depth": Stream(video_file(np.tile(depth, (4, 1, 1, 1))[:45], "gray16le"), raw=True),
    }
    pack([Item("thinned", slow, "b")], work / "3", transcode=True, fps=10)
    merge([work / name for name in "123"], path)
    unpack(work / "2", work / "unpacked")
    return {
        "episode/video": plain_decode(whole)[18:30],
        "episode/mask": ids,
        "episode/depth": depth,
        "heights/video": heights,
        "cropped/video": shown,
        "mpeg2.mp4/video": plain_decode(next((work / "unpacked").glob("mpeg2*"))),
        "thinned/depth": np.tile(depth, (4, 1, 1, 1))[:45:3],
    }


def curate(path):
    keys = ["episode", "taken-down", "mpeg2.mp4"]
    rows = [{"path": keys[n % 3], "label": "xy"[n % 2], "text": f"row {n}", "score": n} for n in range(ROWS)]
    annotate(path, rows[:2], split="clips")
    annotate(path, rows, split="clips")  # so its ids count from 2
    annotate(path, rows[:1], split="dropped")
    assert cli("drop-split", path, "dropped").exit_code == 0
    changes = [
        {"row_id": 2, "text": "mended", "is_good": True, "motion": 0.5, "tags": ["a", {"b": 1}]},
        {"row_id": 4, "text": None, "latent": torch.arange(6, dtype=torch.bfloat16).reshape(1, 2, 3)},
        {"row_id": 5, "label": "x"},
        {"row_id": 301, "score": -7, "latent": np.arange(4, dtype=np.float16)},
    ]
    for change in changes:
        annotate(path, [change], split="clips", update=True)
    select(path, "low", source="clips", where="score < 4")
    remove(path, ["taken-down"])


if __name__ == "__main__":
    FEATURES.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        np.savez_compressed(FEATURES / "content.npz", **pack_media(Path(scratch), FEATURES / "edited"))
    curate(FEATURES / "edited")
    merge([FEATURES / "edited"], FEATURES / "merged")
