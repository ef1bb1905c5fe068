"""The four workloads: their files, their packs and their requests."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lmdbvid import Clip, Item, LMDBVideoDataset, RandomResizedCrop, Resize, Segments, Store, pack, unpack
from lmdbvid.training.crops import Cropper
from lmdbvid.training.pickers import Picker
from tools.sample_media import panning, scene, write_video

from .common import ROOT, WORK

MOST_FILES = 40


class Request(NamedTuple):
    item: int
    indices: list[int]  # rising
    box: tuple[int, int, int, int]
    size: tuple[int, int]
    whole: bool  # the box is the whole frame
    out: NDArray[np.uint8] | None = None  # a buffer to reuse, for those that can


@dataclass(frozen=True)
class Workload:
    name: str
    takes: Callable[[int, int], bool] | None  # of (short side, frames); None for images
    frames: Picker
    crop: Cropper
    short_side: int | None

    def files(self, media: Path | None) -> list[Path]:
        media = media or generated()
        if self.takes is None:
            photos = [*media.glob("image/imagenet_*"), *media.glob("image/coco_*")]
            found = sorted(photos or (p for p in media.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg")))
        else:
            folder = media / "footage" if (media / "footage").is_dir() else media
            videos = [p for p in sorted(folder.rglob("*")) if p.suffix.lower() in (".mp4", ".mov", ".m4v")][
                :1000
            ]
            found = [path for path in videos if self.takes(*_probe(path))]
            # A folder of the user's own need not have the sizes that the workload was defined on.
            found = found or [path for path in videos if _probe(path)[1] >= 64]
        if not found and media != generated():
            print(f"{media} has no files for the {self.name} workload, so it runs on generated ones.")
            return self.files(None)
        return found[:MOST_FILES]

    def pack(self, media: Path | None, *, transcode: bool) -> Store:
        """Made once for these files and this packing code."""
        files = self.files(media)
        code = [
            path.read_bytes()
            for layer in ("media", "storage", "packing")
            for path in sorted((ROOT / "lmdbvid" / layer).glob("*.py"))
        ]
        stamp = hashlib.sha1(repr([code, files, [f.stat().st_mtime for f in files]]).encode()).hexdigest()[:8]
        name = f"{self.name}-{'transcoded' if transcode else 'lossless'}"
        path = WORK / f"{name}-{stamp}" / "pack.lmdb"
        if not (path / "data.mdb").exists():
            for stale in WORK.glob(f"{name}-*"):
                shutil.rmtree(stale)
            items = [Item(f"{n}{file.suffix}", file) for n, file in enumerate(files)]
            pack(
                items,
                path,
                transcode=transcode,
                short_side=self.short_side if transcode else None,
                audio=False,  # sizes are compared with the source's video alone
                strict=True,
            )
        return Store(path)

    def dataset(self, store: Store) -> LMDBVideoDataset:
        return LMDBVideoDataset(store, frames=self.frames, crop=self.crop, layout="THWC")

    def request(self, store: Store, number: int) -> Request:
        """A number gives the same frames, and the same part of the picture, in a pack of any size."""
        rng, video = np.random.default_rng(number), store[number % len(store)]
        indices, crop = np.asarray(self.frames(video, rng)).tolist(), self.crop(video, rng)
        return Request(
            video.index, indices, crop.box, crop.size, crop.box == (0, 0, video.height, video.width)
        )


def unpacked(store: Store) -> list[Path]:
    """The pack's own bitstreams, as loose files."""
    folder = store.path.parent / "files"
    if not folder.exists():
        unpack(store.path, folder)
    return [folder / key for key in store.keys()]


@cache
def _probe(path: Path) -> tuple[int, int]:
    try:
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            return min(stream.height, stream.width), stream.frames
    except (av.FFmpegError, IndexError):
        return 0, 0


def generated() -> Path:
    folder = WORK / "media"
    if not (folder / "done").exists():
        for n, size in enumerate([(256, 340)] * 6 + [(720, 1280)] * 2):
            write_video(folder / f"{n}.mp4", panning(240, size, seed=n), options={"preset": "faster"})
            Image.fromarray(scene(375, 500, np.random.default_rng(n))).save(folder / f"{n}.jpg", quality=95)
        (folder / "done").touch()
    return folder


_CROP = RandomResizedCrop(224, scale=(0.3, 1))
WORKLOADS = {
    "dense": Workload(
        "dense", lambda side, frames: side <= 360 and frames >= 64, Clip(16, stride=4), _CROP, None
    ),
    "sparse": Workload("sparse", lambda side, frames: side == 720, Segments(8), _CROP, 256),
    "long": Workload("long", lambda side, frames: side == 720, Clip(51), Resize((360, 640)), 360),
    "image": Workload("image", None, Clip(1), RandomResizedCrop(224), 256),
}
