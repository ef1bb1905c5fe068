"""Where the time of a sample goes, on this pack and this machine."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

import numpy as np

from ..blob import Blob, Extent
from ..compat import cores
from ..errors import InputError
from ..media.convert import Converter
from ..media.read import pictures
from ..media.track import frame_table
from ..storage.summary import WORTH_TRANSCODING
from ..store.store import Store
from .crops import Crop, RandomResizedCrop
from .pickers import Clip

_STAGES = ("read", "decode", "convert")


class _Stopwatch(Blob):
    """Books the time since the last lap to a stage. As a blob, it books each fetch to reading."""

    blob: Blob

    def __init__(self) -> None:
        self.spent: dict[str, float] = dict.fromkeys(_STAGES, 0.0)
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.spent[stage] += now - self._last
        self._last = now

    def fetch(self, offset: int, size: int) -> bytes:
        self.lap("decode")
        data = self.blob.fetch(offset, size)
        self.lap("read")
        return data

    def recover(self, extent: Extent) -> bytes:
        return self.blob.recover(extent)


def profile(store: Store, *, frames: int | None, stride: int, size: int, seconds: float) -> dict[str, Any]:
    """Read random clips on one thread for this long."""
    if not any(page["num_frames"].any() for page in store._pages()):
        raise InputError(f"{store.path} holds audio files alone, and this measures reading frames.")
    frames = frames or (16 if store._snapshot.has_videos() else 1)
    picker, cropper = Clip(frames, stride=stride), RandomResizedCrop(size, scale=(0.3, 1))
    rng, out, watch = np.random.default_rng(), np.empty((size, size, 3), np.uint8), _Stopwatch()
    totals: Counter[str] = Counter()
    while sum(watch.spent.values()) < seconds or not totals:
        video = store[int(rng.integers(len(store)))]
        watch.lap("read")
        if not video.num_frames:
            continue
        track, crop, watch.blob = video._track, cropper(video, rng), video._blob
        assert isinstance(crop, Crop)
        view = video._view(crop.box, crop.size, False, "bilinear", False)
        converter = Converter((video.height, video.width), track["orientation"], view)
        for _, picture in pictures(
            track, frame_table(track, watch), watch, np.unique(picker(video, rng)), [converter]
        ):
            watch.lap("decode")
            converter.write(picture, out)
            watch.lap("convert")
        costly, large = track["decodes"] > WORTH_TRANSCODING, min(video.height, video.width) > 1.6 * size
        totals.update(clips=1, costly=costly, large=large)
    total = sum(watch.spent.values())
    shares = {stage: spent / total for stage, spent in watch.spent.items()}
    return {
        "request": f"{frames} frames at stride {stride}, with a random resized crop to {size}",
        "clips": totals["clips"],
        "clips_per_second_per_core": totals["clips"] / total,
        "cores": cores(),
        "milliseconds": {stage: 1000 * spent / totals["clips"] for stage, spent in watch.spent.items()},
        "advice": _advice(shares, totals, size),
    }


def _advice(shares: dict[str, float], totals: Counter[str], size: int) -> list[str]:
    advice = []
    if shares["read"] > 0.25:
        advice.append("Storage is slow: use more workers than cores, or copy the pack to a local SSD.")
    if totals["costly"] > totals["clips"] / 2:
        advice.append("Most decoding goes to frames that you did not ask for: pack with --transcode.")
    if totals["large"] > totals["clips"] / 2:
        advice.append(
            f"Frames are much larger than the crop: pack with --transcode --short-side {size * 8 // 7}."
        )
    return advice or ["This pack suits the request. For more clips per second, use more cores."]
