"""What it costs to show pictures as a viewer does: python -m benchmarks.colors"""

from __future__ import annotations

import itertools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import torch
from av.video.reformatter import VideoReformatter
from PIL import Image

from benchmarks.support.common import WORK, interleave, parser, publish_measured
from benchmarks.support.workloads import WORKLOADS, Workload
from lmdbvid import Item, Store, pack
from tools.support.colors import BT2020, HLG, PROFILES
from tools.support.report import table

DENSE, IMAGE = WORKLOADS["dense"], WORKLOADS["image"]
COLORS = ("shown", "stored")
HDR_FILES, HDR_FRAMES = 8, 96


def as_hdr(source: Path, path: Path) -> Path:
    """In HEVC of 10 bits, as phones record. Only the tags make it HLG, which costs the same to show."""
    with av.open(str(source)) as container, av.open(str(path), "w") as output:
        video, reformat = container.streams.video[0], VideoReformatter().reformat
        size = {"height": video.height // 2 * 2, "width": video.width // 2 * 2}
        options = {"preset": "veryfast", "crf": "23", "x265-params": "log-level=none:keyint=30"}
        stream = output.add_stream("libx265", 30, options, pix_fmt="yuv420p10le", **size)
        context = stream.codec_context
        context.color_primaries, context.color_trc, context.colorspace = BT2020, HLG, BT2020
        for number, frame in enumerate(itertools.islice(container.decode(video), HDR_FRAMES)):
            frame = reformat(frame, format="yuv420p10le", **size)
            frame.pts, frame.time_base, frame.pict_type = number, 1 / stream.codec_context.framerate, 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def with_profile(source: Path, path: Path) -> Path:
    Image.open(source).convert("RGB").save(path, quality=90, icc_profile=PROFILES["RGB"])
    return path


def converted_pack(files: list[Path], convert, name: str) -> Path:
    path = WORK / f"colors-{name}-{files[0].stem}" / "pack.lmdb"
    if not (path / "data.mdb").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        made = [convert(file, path.parent / f"{n}{file.suffix}") for n, file in enumerate(files)]
        pack([Item(file.name, file) for file in made], path, strict=True)
    return path


def sample_milliseconds(workload: Workload, path: Path, count: int) -> dict[str, float]:
    def reader(colors: str):
        dataset = workload.dataset(Store(path, colors=colors))
        return lambda number: (torch.default_generator.manual_seed(number), dataset[number % len(dataset)])

    return interleave({colors: reader(colors) for colors in COLORS}, range(count), rounds=7, turn=count // 4)


def first_sample_seconds(workload: Workload, path: Path, colors: str) -> float:
    dataset = workload.dataset(Store(path, colors=colors))
    torch.manual_seed(0)
    start = time.perf_counter()
    dataset[0]
    return time.perf_counter() - start


def in_new_process(workload: Workload, path: Path, colors: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(first_sample_seconds, workload, path, colors).result()


def main() -> None:
    options = parser(__doc__).parse_args()
    torch.set_num_threads(1)
    photos, clips = IMAGE.files(options.media), DENSE.files(options.media)[:HDR_FILES]
    plain = [file for file in photos if "icc_profile" not in Image.open(file).info]
    cases = {
        "dense, SDR": (DENSE, DENSE.pack(options.media, transcode=False).path, 40),
        "dense, HDR": (DENSE, converted_pack(clips, as_hdr, "hdr"), 40),
        "image, sRGB": (IMAGE, converted_pack(plain, lambda file, _: file, "plain"), 400),
        "image, Adobe RGB": (IMAGE, converted_pack(photos, with_profile, "profile"), 400),
    }
    rows = []
    for name, (workload, path, count) in cases.items():
        times = sample_milliseconds(workload, path, count)
        first = statistics.median(in_new_process(workload, path, "shown") for _ in range(3))
        rows.append([name, *times.values(), f"{times['shown'] / times['stored']:.2f}x", round(1000 * first)])
    head = ["", "CPU ms a sample", 'with `colors="stored"`', "ratio", "a process's first sample, ms"]
    publish_measured("performance.md", "colors", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
