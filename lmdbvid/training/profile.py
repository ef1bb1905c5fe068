"""Where the time of a sample goes, on this pack and this machine."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from lmdbvid.compat import cores
from lmdbvid.errors import InputError
from lmdbvid.media import core
from lmdbvid.media.decode import compiled
from lmdbvid.media.decode.canvas import Output
from lmdbvid.media.decode.pictures import decode_pictures
from lmdbvid.media.decode.plan import Plan, plan_frames
from lmdbvid.media.decode.read import decode_into
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.packs.info import WORTH_TRANSCODING
from lmdbvid.packs.store import Store
from lmdbvid.packs.video import raw_of, reader_of
from lmdbvid.training.dataset.crops import Crop, RandomResizedCrop
from lmdbvid.training.dataset.pickers import Clip


def profile(store: Store, *, frames: int | None, stride: int, size: int, seconds: float) -> dict[str, Any]:
    """Read random clips on one thread for this long."""
    if not any(page["num_frames"].any() for page in store.row_table.pages()):
        raise InputError(f"{store.path} holds audio files alone, and this measures reading frames.")
    frames = frames or (16 if store.row_table.pack.has_videos() else 1)
    picker, cropper = Clip(frames, stride=stride), RandomResizedCrop(size, scale=(0.3, 1))
    rng, deadline = np.random.default_rng(), time.perf_counter() + seconds
    spent = dict.fromkeys(("read", "decode", "convert"), 0.0)
    totals: Counter[str] = Counter()
    while time.perf_counter() < deadline or not totals:
        began = time.perf_counter()
        video = store[int(rng.integers(len(store)))]
        if not video.num_frames:
            continue
        if raw_of(video):
            raise InputError(f"{video.key!r} begins with a raw stream, and this measures reading pictures.")
        plan, crop = plan_frames(reader_of(video), picker(video, rng).tolist()), cropper(video, rng)
        assert isinstance(crop, Crop)
        spent["read"] += time.perf_counter() - began
        for stage, stage_seconds in _time_stages(plan, crop).items():
            spent[stage] += stage_seconds
        costly = plan.reader.track["decodes"] > WORTH_TRANSCODING
        totals.update(clips=1, costly=costly, large=min(video.height, video.width) > 1.6 * size)
    total = sum(spent.values())
    return {
        "request": f"{frames} frames at stride {stride}, with a random resized crop to {size}",
        "clips": totals["clips"],
        "clips_per_second_per_core": totals["clips"] / total,
        "cores": cores(),
        "core": compiled.describe(),
        "milliseconds": {stage: 1000 * spent[stage] / totals["clips"] for stage in spent},
        "advice": _advice({stage: spent[stage] / total for stage in spent}, totals, size),
    }


def _time_stages(plan: Plan, spec: FrameSpec) -> dict[str, float]:
    """The stages run interleaved. So the plan is carried out up to each in turn, and the times subtracted."""
    out = np.zeros((len(plan.frames), *spec.shape, 3), np.uint8)
    fetching = _seconds_for(plan.reader.blob.read(extent for run in plan.runs() for extent in run.extents))
    decoding = _seconds_for(decode_pictures(plan, [Converter(plan.reader.track, spec)]))
    began = time.perf_counter()
    decode_into(plan.reader, [Output(plan.frames, spec, out)])
    whole = time.perf_counter() - began
    return {"read": fetching, "decode": min(decoding, whole), "convert": max(0.0, whole - decoding)}


def _seconds_for(work: Iterable[object]) -> float:
    began = time.perf_counter()
    for _ in work:
        pass
    return time.perf_counter() - began


def _advice(shares: dict[str, float], totals: Counter[str], size: int) -> list[str]:
    advice = [] if core.BUILT else [core.NOT_BUILT]
    if shares["read"] > 0.25:
        advice.append("Storage is slow: use more workers than cores, or copy the pack to a local SSD.")
    if totals["costly"] > totals["clips"] / 2:
        advice.append("Most decoding goes to frames that you did not ask for: pack with --transcode.")
    if totals["large"] > totals["clips"] / 2:
        advice.append(
            f"Frames are much larger than the crop: pack with --transcode --short-side {size * 8 // 7}."
        )
    return advice or ["This pack suits the request. For more clips per second, use more cores."]
