"""Giving mutated media files and lists to the packer."""

from __future__ import annotations

import json
import random
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from lmdbvid import LMDBVidError, Store, annotate, pack
from tools.sample_media import panning, write_video
from tools.support.packs import sources

from .common import Outcomes, in_a_child


def mutate(data: bytes, rng: random.Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5, 30])):
        size = len(changed) + 1
        at = rng.choice(
            [rng.randrange(size), rng.randrange(min(size, 700)), size - 1 - rng.randrange(min(size, 700))]
        )
        length = rng.choice([1, 1, 2, 4, 64])
        fills = [rng.randbytes(length), bytes(length), b"\xff" * length, b"\x7f\xff\xff\xff"]
        others = [
            b"",
            changed[at : at + length] * 3,
            rng.choice([b'"', b",", b"\n", b"[", b"-", b"1e999", b" "]),
        ]
        changed[at : at + length] = rng.choice(fills * 3 + others)
    return bytes(changed[: rng.randrange(len(changed) + 1)] if rng.random() < 0.1 else changed)


def _media_seeds(folder: Path) -> list[Path]:
    codecs = {"mp4": "libx264", "mkv": "libx265", "webm": "libvpx-vp9", "avi": "mpeg4", "ts": "mpeg2video"}
    options = {"mkv": {"x265-params": "log-level=none:pools=none"}}
    seeds = [
        write_video(
            folder / f"seed.{suffix}", panning(12, (64, 64)), codec=codec, options=options.get(suffix)
        )
        for suffix, codec in codecs.items()
    ]
    with av.open(str(seeds[0])) as silent, av.open(str(folder / "sound.mp4"), "w") as output:
        video, sound = (
            output.add_stream_from_template(silent.streams.video[0]),
            output.add_stream("aac", 16000),
        )
        for packet in (packet for packet in silent.demux() if packet.size):
            packet.stream = video
            output.mux(packet)
        for start in range(0, 6144, 1024):
            frame = av.AudioFrame.from_ndarray(
                np.sin(np.arange(2048, dtype="f4")).reshape(2, -1), "fltp", "stereo"
            )
            frame.sample_rate, frame.pts = 16000, start
            output.mux(sound.encode(frame))
    pictures = [Image.fromarray(pixels) for pixels in panning(3, (40, 48))]
    for suffix in ("jpg", "png", "bmp", "tiff"):
        pictures[0].save(folder / f"seed.{suffix}")
    for suffix in ("gif", "webp"):
        pictures[0].save(folder / f"seed.{suffix}", save_all=True, append_images=pictures[1:], duration=50)
    return sorted(folder.iterdir())


_LISTS = {
    "list.txt": "a/3.mp4 7\nb/1.mp4 0\nc/2.mp4 12\n",
    "dali.txt": "a/3.mp4 0 0.1 0.5\nb/1.mp4 1 0.2 -0.1\n",
    "table.csv": 'path,label,start,end,text\na/3.mp4,x,0.1,0.5,"one, two"\nb/1.mp4,y,,,three\n',
    "kinetics.csv": "label,youtube_id,time_start,time_end,split\nrun,3,0,10,val\nswim,1,417,427,val\n",
    "metadata.jsonl": '{"file_name": "a/3.mp4", "label": 3, "x": [{"y": null}]}\n{"file_name": "1"}\n',
    "ssv2.json": json.dumps([{"id": "1", "label": "a b", "template": "a [x]", "placeholders": ["b"]}] * 2),
    "coco.json": json.dumps(
        {
            "images": [{"id": 4, "file_name": "0.jpg"}],
            "annotations": [{"image_id": 4, "category_id": 13, "bbox": [5, 8, 40, 30]}],
            "categories": [{"id": 13, "name": "sign"}],
        }
    ),
}


def mutations(work: Path, count: int, rng: random.Random) -> Outcomes:
    """Half are media files, of which what is packed is then read; half are lists."""
    seeds, folder = _media_seeds(work / "seeds"), work / "mutated"
    for number in range(count // 2):
        seed, mode = seeds[number // 2 % len(seeds)], ("default", "--keep-damaged")[number % 2]
        (folder / mode).mkdir(parents=True, exist_ok=True)
        (folder / mode / f"{number}{seed.suffix}").write_bytes(mutate(seed.read_bytes(), rng))
    outcomes: Outcomes = {}
    for mode in ("default", "--keep-damaged"):
        report = pack(folder / mode, work / f"{mode}.lmdb", keep_damaged=mode != "default", progress=False)
        counts = outcomes[f"media files, {mode}"] = Counter(refused=report.num_skipped)
        for video in Store(report.path):
            counts["crash" if in_a_child(lambda video=video: _read(video)) else "taken"] += 1
    target, counts = pack(sources(work / "few", 4), work / "few.lmdb", progress=False).path, Counter()
    for number in range(count - count // 2):
        name = list(_LISTS)[number % len(_LISTS)]
        (work / name).write_bytes(mutate(_LISTS[name].encode(), rng))

        def take(name: str = name) -> int:
            try:
                annotate(target, work / name)
            except LMDBVidError as error:
                return 1 if name in str(error) else 2
            return int(not [video.meta for video in Store(target).split("default")]) * 2

        status = in_a_child(take)
        counts[{0: "taken", 1: "refused", -signal.SIGALRM: "hang"}.get(status, "crash")] += 1
        if status not in (0, 1):
            print(f"{name} ended with {status}: {(work / name).read_bytes()!r}", file=sys.stderr)
    return outcomes | {"lists": counts}


def _read(video: Any) -> int:
    warnings.simplefilter("ignore")
    for index in (0, video.num_frames // 2, -1):
        video.read([index], size=32)
    video.read_audio(seconds=0.3)
    return 0
