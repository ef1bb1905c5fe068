"""A user's program against release f55f876. program_f55f876.json is what it printed under that release."""

import hashlib
import json
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset

import lmdbvid
from lmdbvid import CenterCrop, Clip, RandomCrop, RandomResizedCrop, Resize, Segments, Windows

PACKS = Path(__file__).parent / "format1"


def digest(pixels):
    return hashlib.sha256(np.ascontiguousarray(pixels)).hexdigest()[:12]


def libraries():
    """How PyAV and Pillow round here. Other processors and versions differ, and so give other pixels."""
    planes = (np.arange(96 * 64) * 7919 % 251).astype(np.uint8).reshape(96, 64)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    rgb = av.video.reformatter.VideoReformatter().reformat(frame, format="rgb24", threads=1).to_ndarray()
    resized = Image.fromarray(rgb).resize((23, 29), Image.Resampling.BICUBIC)
    return [av.ffmpeg_version_info.split(".")[0], digest(rgb), digest(resized)]


def pixels():
    found = {}
    for video in lmdbvid.Store(PACKS / "single"):
        for name in video.streams:
            stream = video.stream(name)
            frames = [stream.num_frames - 1, 0, stream.num_frames // 2]
            box = (1, 3, stream.height // 2, stream.width // 2 + 1)
            found[ascii(f"{video.key}/{name}")] = [
                digest(stream.read(frames)),
                digest(stream.read(frames, crop=box, flip=True)),
                digest(stream.read(frames, crop=box, size=(13, 17), exact=True)),
                digest(stream.read(frames, size=40, interpolation="bicubic", exact=True, flip=True)),
            ]
    for name, crop in [
        ("centre", CenterCrop(12, short_side=15, exact=True, flip=0.5)),
        ("cut", RandomCrop(7)),
    ]:
        dataset = videos(frames=Clip(3, stride=2), crop=crop)
        found[name] = [digest(batch["video"].numpy()) for batch in loader(dataset, seed=1)]
    return found


def videos(**options):
    store = lmdbvid.Store(PACKS / "single")
    dataset = lmdbvid.LMDBVideoDataset(store, seed=7, **options)
    if isinstance(options["frames"], Windows):
        return Subset(dataset, range(0, len(dataset), 37))
    return Subset(dataset, [row for row in range(len(dataset)) if dataset.video(row).num_frames])


def loader(dataset, seed):
    sampler = lmdbvid.EpochSampler(dataset, seed=seed)
    sampler.set_epoch(2)
    return DataLoader(dataset, sampler=sampler)


def described(batch):
    names = ("label", "index", "frame_indices", "flip", "start", "is_pad")
    rounded = {name: batch[name].double().round(decimals=4).tolist() for name in ("timestamps", "crop")}
    return {"key": batch["key"], **{name: batch[name].tolist() for name in names if name in batch}, **rounded}


def samples():
    requests = {
        "clip": {"frames": Clip(3, stride=2), "crop": RandomResizedCrop(8, flip=0.5)},
        "by time": {
            "frames": Clip(3, fps=4, short="loop"),
            "crop": RandomCrop(8, short_side=(9, 14), views=2),
        },
        "segments": {"frames": Segments(3), "crop": Resize((6, 10), flip=0.5)},
        "views": {"frames": Clip(2, views=2), "crop": CenterCrop(8, short_side=10, views=3)},
        "windows": {"frames": Windows(3, stride=2, step=2, pad=True), "crop": RandomResizedCrop(8)},
    }
    found = {name: [*map(described, loader(videos(**options), seed=3))] for name, options in requests.items()}
    with lmdbvid.ClipLoader(videos(**requests["clip"]), 2, shuffle=True, seed=5, processes=0) as clips:
        found["two epochs"] = [described(batch) for _ in range(2) for batch in clips]
    return found


def orders():
    dataset = lmdbvid.LMDBVideoDataset(PACKS / "single")
    both = ConcatDataset([dataset, range(50)])
    buckets = lmdbvid.Buckets({(1, 16, 16): 2, (8, 16, 24): 3})
    samplers = {
        "epoch": lmdbvid.EpochSampler(100, seed=4, rank=1, world_size=3),
        "by label": lmdbvid.WeightedSampler(dataset, by="label", seed=2, num_samples=60),
        "by dataset": lmdbvid.WeightedSampler(both, by="dataset", weights=[3, 1], num_samples=40),
        "buckets": lmdbvid.BucketSampler(dataset, buckets, seed=6),
    }
    found = {}
    for name, sampler in samplers.items():
        sampler.set_epoch(3)
        found[name] = [list(sampler), sampler.state_dict()]
    return found


def rows():
    found = {}
    for name in ("single", "parts"):
        store = lmdbvid.Store(PACKS / name)
        for split in [None, *store.splits]:
            table = store if split is None else store.split(split)
            found[f"{name}/{split}"] = [[v.key, v.label, v.first_frame, v.num_frames] for v in table]
    return found


def main():
    parts = {"libraries": libraries, "pixels": pixels, "rows": rows, "orders": orders, "samples": samples}
    json.dump({name: part() for name, part in parts.items()}, sys.stdout, separators=(",", ":"))


if __name__ == "__main__":
    main()
