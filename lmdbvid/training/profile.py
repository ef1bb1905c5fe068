"""Where the time of a sample goes on this pack and this machine, and which storage would be fastest."""

from __future__ import annotations

import math
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lmdbvid.compat import cores
from lmdbvid.errors import InputError, MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media import core
from lmdbvid.media.decode.plan import plan_frames
from lmdbvid.media.ingest.settings import Settings
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.reading import compiled
from lmdbvid.media.reading.canvas import Output, new_writer
from lmdbvid.media.reading.pictures import decode_pictures
from lmdbvid.media.reading.read import decode_into, iter_pixels
from lmdbvid.media.repack import repack_tracks
from lmdbvid.media.track import TrackReader
from lmdbvid.packs.store import Store
from lmdbvid.packs.video import Video, raw_of, reader_of
from lmdbvid.training.dataset.crops import Crop, RandomCrop, RandomResizedCrop
from lmdbvid.training.dataset.pickers import Clip

_FEWEST_TRIED_FRAMES, _MOST_TRIED_FRAMES = 50, 250  # of a video, that are stored in each other way
_TIMED_CLIPS = 4  # of each
_WORTH_REPACKING = 1.25  # times the speed
_AS_IT_IS = "as it is"


class _Request(NamedTuple):
    picker: Clip
    cropper: RandomCrop | RandomResizedCrop
    rng: np.random.Generator

    def output_for(self, video: Video) -> Output:
        frames = self.picker(video, self.rng).tolist()
        crop = self.cropper(video, self.rng)
        assert isinstance(crop, Crop)
        return Output(frames, crop, np.zeros((len(frames), *crop.shape, 3), np.uint8))


def profile(
    store: Store, *, frames: int | None, stride: int, size: int, patch: bool, seconds: float
) -> dict[str, Any]:
    """Read random clips on one thread for this long, and try other storage for as long again."""
    if not any(page["num_frames"].any() for page in store.row_table.pages()):
        raise InputError(f"{store.path} holds audio files alone, and this measures reading frames.")
    frames = frames or (16 if store.row_table.pack.has_videos() else 1)
    cropper = RandomCrop(size) if patch else RandomResizedCrop(size, scale=(0.3, 1))
    request = _Request(Clip(frames, stride=stride), cropper, np.random.default_rng())
    spent, clips = dict.fromkeys(("read", "decode", "convert"), 0.0), 0
    for video, finding_seconds in _random_videos(store, seconds, request.rng):
        spent["read"] += finding_seconds
        clips += 1
        for stage, stage_seconds in _time_stages(reader_of(video), request.output_for(video)).items():
            spent[stage] += stage_seconds
    total = sum(spent.values())
    videos = (video for video, _ in _random_videos(store, seconds, request.rng))
    storage = _compare_storage(videos, request, short_side=None if patch else size * 8 // 7)
    crop = f"a patch of {size}" if patch else f"a random resized crop to {size}"
    return {
        "request": f"{frames} frames at stride {stride}, with {crop}",
        "clips": clips,
        "clips_per_second_per_core": clips / total,
        "cores": cores(),
        "core": compiled.describe(),
        "milliseconds": {stage: 1000 * spent[stage] / clips for stage in spent},
        "storage": storage,
        "advice": _advice(spent["read"] / total, storage),
    }


def _random_videos(store: Store, seconds: float, rng: np.random.Generator) -> Iterator[tuple[Video, float]]:
    """At least one, each with the seconds that it took to find."""
    deadline, count = time.perf_counter() + seconds, 0
    while (began := time.perf_counter()) < deadline or not count:
        video = store[int(rng.integers(len(store)))]
        if raw_of(video):
            raise InputError(f"{video.key!r} begins with a raw stream, and this measures reading pictures.")
        if video.num_frames:
            count += 1
            yield video, time.perf_counter() - began


def _time_stages(reader: TrackReader, output: Output) -> dict[str, float]:
    """The stages run interleaved. So the plan is carried out up to each in turn, and the times subtracted."""
    plan = plan_frames(reader, output.frames)
    fetching = _seconds_for(reader.blob.read(extent for run in plan.runs() for extent in run.extents))
    decoding = _seconds_for(decode_pictures(plan, [new_writer(reader, output.spec, "u1")]))
    whole = _seconds_to_read(reader, output)
    return {"read": fetching, "decode": min(decoding, whole), "convert": max(0.0, whole - decoding)}


def _seconds_for(work: Iterable[object]) -> float:
    began = time.perf_counter()
    for _ in work:
        pass
    return time.perf_counter() - began


def _seconds_to_read(reader: TrackReader, output: Output) -> float:
    began = time.perf_counter()
    decode_into(reader, [output])
    return time.perf_counter() - began


def _ways_to_store(short_side: int | None) -> dict[str, Settings]:
    """By the flags of `import`. The first is what the others' quality is measured against."""
    shrink = f" --short-side {short_side}" if short_side else ""
    ways = {
        f"--transcode --codec {codec}{shrink}": Settings(True, short_side, codec=codec)
        for codec in ("lossless", "mpeg2", "h264")
    }
    return ways | {"--transcode --codec lossless": Settings(True, codec="lossless"), "": Settings()}


def _compare_storage(
    videos: Iterable[Video], request: _Request, short_side: int | None
) -> list[dict[str, Any]]:
    """Each way's speed and bytes as multiples of the pack's, and its PSNR or None, with the fastest first."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for video in videos:
        with tempfile.TemporaryFile() as scratch:
            by_way = _try_ways(video, request, _ways_to_store(short_side), Spool(scratch))
        for way, measured in by_way.items():
            totals[way].update(measured)
    own = totals.pop(_AS_IT_IS, Counter())
    found = [
        {
            "flags": way,
            "speed": own["seconds"] / total["seconds"],
            "bytes": total["bytes"] / own["bytes"],
            "shrinks": total["shrunk"] > 0,
            "psnr": 10 * np.log10(255**2 * total["items"] / total["error"]) if total["error"] else None,
        }
        for way, total in totals.items()
    ]
    return sorted(found, key=lambda way: -way["speed"])


def _try_ways(video: Video, request: _Request, ways: dict[str, Settings], spool: Spool) -> dict[str, Any]:
    """On the video's first frames. Nothing, if some way cannot hold them."""
    whole = reader_of(video)
    span = request.picker.length * (request.picker.stride or 1)
    count = min(whole.num_frames, max(span, _FEWEST_TRIED_FRAMES), _MOST_TRIED_FRAMES)
    start = TrackReader(whole.track | {"frames": count}, whole.blob)
    readers = {_AS_IT_IS: whole}
    try:
        for way, settings in ways.items():
            readers[way] = whole
            if _would_change(whole, settings):
                readers[way] = TrackReader(repack_tracks({"": start}, spool, settings)[""], spool)
    except MediaError:
        return {}
    found = {
        way: Counter({"items": 1, "bytes": _bytes_of(one, count), "shrunk": int(one.shape != whole.shape)})
        for way, one in readers.items()
    }
    for _ in range(_TIMED_CLIPS):
        anywhere, early = request.output_for(video), request.output_for(video.cut(0, count))
        seconds = {}
        for reader in dict.fromkeys(readers.values()):
            frames = (anywhere if reader is whole else early).frames
            output = anywhere._replace(frames=frames, spec=_scaled(anywhere.spec, whole.shape, reader.shape))
            seconds[reader] = _seconds_to_read(reader, output)
        for way, reader in readers.items():
            found[way].update({"seconds": seconds[reader]})
    exact = readers[next(iter(ways))]
    for way, settings in ways.items():
        if settings.transcode and readers[way].track["kind"] != "tiles" and readers[way].shape == exact.shape:
            found[way].update({"error": _squared_error(readers[way], exact)})
    return found


def _would_change(reader: TrackReader, settings: Settings) -> bool:
    if not settings.transcode:
        return reader.track["kind"] == "images" and "jpeg_index" not in reader.track
    shrinks = min(reader.shape) > (settings.short_side or math.inf)
    return shrinks or not (settings.codec == "lossless" and reader.track["kind"] == "tiles")


def _bytes_of(reader: TrackReader, num_packets: int) -> int:
    return int(reader.table.slice(0, min(num_packets, reader.track["packets"]))["size"].sum())


def _scaled(spec: FrameSpec, shape: tuple[int, int], new_shape: tuple[int, int]) -> FrameSpec:
    top, left, height, width = (
        n * new // old for n, new, old in zip(spec.box, new_shape * 2, shape * 2, strict=True)
    )
    return spec._replace(box=(top, left, max(height, 1), max(width, 1)))


def _squared_error(one: TrackReader, other: TrackReader) -> float:
    """The mean, in RGB, over some frames."""
    frames, spec = range(0, one.num_frames, 7), FrameSpec((0, 0, *one.shape))
    both = (iter_pixels(reader, frames, spec, np.dtype(np.uint8)) for reader in (one, other))
    errors = [np.square(a - b.astype(float)).mean() for (_, a), (_, b) in zip(*both, strict=True)]
    return float(np.mean(errors))


def _advice(read_share: float, storage: list[dict[str, Any]]) -> list[str]:
    advice = [] if core.BUILT else [core.NOT_BUILT]
    if read_share > 0.25:
        advice.append("Reading takes much of the time: if the storage is slow, use more workers than cores.")
    if storage and storage[0]["speed"] >= _WORTH_REPACKING:
        advice.append(f"The fastest storage for this: lmdbvid import OLD NEW {storage[0]['flags']}".rstrip())
    return advice or ["This pack suits the request. For more clips per second, use more cores."]
