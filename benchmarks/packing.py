"""What packing costs, against decoding the same files: python -m benchmarks.packing"""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
from PIL import Image

from benchmarks.support.common import WORK, parser, publish_measured
from benchmarks.support.workloads import WORKLOADS
from lmdbvid import Item, pack
from tools.support.report import table


def timed(work: Callable[[], Any]) -> tuple[float, float]:
    """(CPU, wall) seconds, with every worker's start-up."""
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    work()
    return sum(os.times()[:4]) - cpu, time.perf_counter() - wall


def decode_videos(files: list[Path]) -> None:
    for path in files:
        with av.open(str(path)) as container:
            container.streams.video[0].thread_count = 1
            for _ in container.decode(video=0):
                pass


def decode_images(files: list[Path]) -> None:
    for path in files:
        with Image.open(path) as image:
            image.load()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    small = WORKLOADS["dense"].files(options.media)
    videos = [*WORKLOADS["sparse"].files(options.media), *small]
    photos = WORKLOADS["image"].files(options.media) * 400
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:

        def packer(files: list[Path], **keywords: Any) -> Callable[[], Any]:
            items = [Item(str(n), path) for n, path in enumerate(files)]
            return lambda: pack(items, Path(scratch, "a.lmdb"), overwrite=True, strict=True, **keywords)

        jobs = {
            "decode": lambda: decode_videos(videos),
            "one": packer(videos, workers=1),
            "silent": packer(videos, workers=1, audio=False),
            "two": packer(videos, workers=2),
            "small": packer(small, workers=1),
            "transcode": packer(small, workers=1, transcode=True),
            "lossless": packer(small, workers=1, transcode=True, codec="lossless"),
            "decode photos": lambda: decode_images(photos),
            "photos": packer(photos, workers=1),
        }
        rounds = [{name: timed(job) for name, job in jobs.items()} for _ in range(options.rounds)]
    cpu, wall = ({name: statistics.median(r[name][kind] for r in rounds) for name in jobs} for kind in (0, 1))
    rows = [
        [
            "Packing H.264, in CPU time of one plain decode of its pictures: without sound, with",
            f"{cpu['silent'] / cpu['decode']:.2f}x, {cpu['one'] / cpu['decode']:.2f}x",
        ],
        ["2 workers over 1, in wall time", f"{wall['one'] / wall['two']:.2f}x"],
        [
            "CPU seconds for a dense file: by default, with `--transcode`, with `--codec lossless`",
            ", ".join(f"{cpu[name] / len(small):.2f}" for name in ("small", "transcode", "lossless")),
        ],
        ["JPEGs packed per CPU second, driver included", f"{len(photos) / cpu['photos']:,.0f}"],
        ["JPEGs decoded by Pillow per CPU second", f"{len(photos) / cpu['decode photos']:,.0f}"],
    ]
    publish_measured("performance.md", "packing", table(["", "measured"], rows), options.docs)


if __name__ == "__main__":
    main()
