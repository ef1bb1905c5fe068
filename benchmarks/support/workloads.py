"""The workloads: their files, their packs and their requests."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from lmdbvid import (
    CenterCrop,
    Clip,
    Item,
    LMDBVideoDataset,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Segments,
    Store,
    Windows,
    pack,
    unpack,
)
from lmdbvid.compat import batched
from lmdbvid.training.dataset.crops import Cropper
from lmdbvid.training.dataset.pickers import Picker
from tools.sample_media import panning, scene, write_video

from .common import ROOT, WORK

MOST_FILES = 40
CAMERAS, ARRAY = ("top", "wrist"), "action"
EPISODE_FRAMES, FOLDER_FRAMES = 100, 20
_LEROBOT_OPTIONS = {"g": "2", "crf": "30", "preset": "12"}


class Request(NamedTuple):
    item: int
    indices: list[int]  # rising
    box: tuple[int, int, int, int]
    size: tuple[int, int]
    whole: bool  # the box is the whole frame
    out: NDArray[np.uint8] | None = None  # a buffer to reuse, for those that can


@dataclass(frozen=True)
class Workload:
    name: str  # of its packs
    takes: Callable[[int, int], bool] | None  # of (short side, frames); None for images
    frames: Picker | Windows
    crop: Cropper | None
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

    def items(self, files: list[Path]) -> list[Item]:
        return [Item(f"{n}{file.suffix}", file) for n, file in enumerate(files)]

    def pack(self, media: Path | None, *, transcode: bool, **options: Any) -> Store:
        """Made once for these files, these options, and the code that decides a pack's bytes."""
        files = self.files(media)
        is_shrunk = transcode and options.get("codec") != "lossless"
        options |= {"transcode": transcode, "short_side": self.short_side if is_shrunk else None}
        code = [path.read_bytes() for path in sorted((ROOT / "lmdbvid" / "media" / "ingest").rglob("*.py"))]
        stamp = _stamp(files, code, sorted(options.items()))
        path = WORK / f"{self.name}-{'transcoded' if transcode else 'default'}-{stamp}" / "pack.lmdb"
        if not (path / "data.mdb").exists():
            # Without sound, since sizes are compared with the source's video alone.
            pack(self.items(files), path, audio=False, strict=True, **options)
        return Store(path)

    def dataset(self, store: Store) -> LMDBVideoDataset:
        return LMDBVideoDataset(store, frames=self.frames, crop=self.crop, layout="THWC")

    def request(self, store: Store, number: int) -> Request:
        """A number gives the same frames, and the same part of the picture, in a pack of any size."""
        rng, video = np.random.default_rng(number), store[number % len(store)]
        indices, crop = np.asarray(self.frames(video, rng)).tolist(), self.crop(video, rng)
        return Request(
            video.index, indices, crop.box, crop.shape, crop.box == (0, 0, video.height, video.width)
        )


@dataclass(frozen=True)
class Episodes(Workload):
    """As LeRobot records them by default: AV1, with a keyframe every 2 frames. Each video is a camera."""

    size: tuple[int, int]  # height, width

    def files(self, media: Path | None) -> list[Path]:
        """Each episode's cameras, side by side."""
        sources = super().files(media)
        folder = WORK / f"{self.name}-av1-{_stamp(sources, self.size, EPISODE_FRAMES)}"
        paths = [folder / f"{n}.mp4" for n in range(len(CAMERAS) * max(1, len(sources) // len(CAMERAS)))]
        for source, path in zip(itertools.cycle(sources), paths):
            if not path.exists():
                self._record(source, path.with_suffix(f".{os.getpid()}.mp4")).rename(path)
        return paths

    def _record(self, source: Path, path: Path) -> Path:
        (height, width), reformat = self.size, VideoReformatter().reformat
        os.environ.setdefault("SVT_LOG", "1")  # only errors
        with av.open(str(source)) as container:
            pictures = (
                reformat(frame, width, height, "rgb24", interpolation="BICUBIC").to_ndarray()
                for frame in container.decode(video=0)
            )
            frames = itertools.islice(itertools.cycle(pictures), EPISODE_FRAMES)
            return write_video(path, frames, codec="libsvtav1", options=_LEROBOT_OPTIONS)

    def items(self, files: list[Path]) -> list[Item]:
        actions = np.random.default_rng(0).random((len(files), EPISODE_FRAMES, 7), np.float32)
        return [
            Item(f"episode-{n}", dict(zip(CAMERAS, cameras, strict=True)), arrays={ARRAY: actions[n]})
            for n, cameras in enumerate(batched(files, len(CAMERAS)))
        ]

    def dataset(self, store: Store) -> LMDBVideoDataset:
        return LMDBVideoDataset(store, frames=self.frames, streams=CAMERAS, fields=[ARRAY], layout="THWC")


class FrameFolders(Workload):
    """As restoration datasets come: a folder of PNGs for each clip, at BasicSR's compression level of 1."""

    def files(self, media: Path | None) -> list[Path]:
        sources = super().files(media)
        root = WORK / f"{self.name}-png-{_stamp(sources, FOLDER_FRAMES)}"
        folders = [root / str(n) for n in range(len(sources))]
        for source, folder in zip(sources, folders, strict=True):
            if not folder.exists():
                partial = folder.with_suffix(f".{os.getpid()}")
                partial.mkdir(parents=True)
                with av.open(str(source)) as container:
                    for n, frame in enumerate(itertools.islice(container.decode(video=0), FOLDER_FRAMES)):
                        frame.to_image().save(partial / f"{n:08}.png", compress_level=1)
                partial.rename(folder)
        return folders

    def items(self, files: list[Path]) -> list[Item]:
        return [Item(folder.name, sorted(folder.iterdir())) for folder in files]


def _stamp(files: list[Path], *more: object) -> str:
    facts = [files, [file.stat().st_mtime for file in files], more]
    return hashlib.sha1(repr(facts).encode()).hexdigest()[:8]


def unpacked(store: Store) -> list[Path]:
    """The pack's own bitstreams, as loose files: one for each item, or for each camera."""
    folder = store.path.parent / "files"
    if not folder.exists():
        unpack(store.path, folder)
    if len(store[0].streams) > 1:
        return [folder / key / camera for key in store.keys() for camera in CAMERAS]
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


def _is_small(side: int, frames: int) -> bool:
    return side <= 360 and frames >= 64


def _is_720p(side: int, frames: int) -> bool:
    return side == 720


def _fills_an_episode(side: int, frames: int) -> bool:
    return frames >= EPISODE_FRAMES


_CROP = RandomResizedCrop(224, scale=(0.3, 1))
_STEPS = Windows(2, step=1)
WORKLOADS = {
    "dense": Workload("dense", _is_small, Clip(16, stride=4), _CROP, None),
    "sparse": Workload("sparse", _is_720p, Segments(8), _CROP, 256),
    "long": Workload("long", _is_720p, Clip(51), Resize((360, 640)), 360),
    "sweep": Workload("dense", _is_small, Windows(16, step=8), CenterCrop(224), None),
    "timestep-128x128": Episodes("timestep-128x128", _fills_an_episode, _STEPS, None, None, (128, 128)),
    "timestep-640x480": Episodes("timestep-640x480", _fills_an_episode, _STEPS, None, None, (480, 640)),
    "image": Workload("image", None, Clip(1), RandomResizedCrop(224), 256),
    "patch": FrameFolders("patch", _is_720p, Clip(5), RandomCrop(256), None),
}
