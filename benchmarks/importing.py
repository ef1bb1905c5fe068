"""What importing costs, against packing the same media from a folder: python -m benchmarks.importing"""

from __future__ import annotations

import io
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.common import WORK, parser, publish_measured
from benchmarks.support.meter import Meter
from benchmarks.support.workloads import WORKLOADS
from tools.support.report import table

Files = list[Path]


def write_tar(path: Path, files: Files) -> None:
    """As img2dataset does: three members for each sample, and a fractional time that needs a PAX header."""
    options = {"mode": "w:gz", "compresslevel": 1} if path.suffix == ".tgz" else {"mode": "w"}
    with tarfile.open(path, **options) as tar:
        for number, file in enumerate(files):
            about = json.dumps({"key": f"{number:09}", "url": file.name, "status": "success"})
            members = {file.suffix: file.read_bytes(), ".json": about.encode(), ".txt": b"a caption"}
            for suffix, data in sorted(members.items()):
                info = tarfile.TarInfo(f"{number:09}{suffix}")
                info.size, info.mtime = len(data), 0.5
                tar.addfile(info, io.BytesIO(data))


def write_parquet(path: Path, files: Files) -> None:
    media = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    columns = {"media": media, "label": [0] * len(files), "text": ["a caption"] * len(files)}
    # Without a dictionary, which would store a repeated file once.
    pq.write_table(pa.table(columns), path, row_group_size=100, use_dictionary=False)


LAYOUTS: dict[str, tuple[str, Callable[[Path, Files], None]]] = {
    "tar": (".tar", write_tar),
    "gzipped tar": (".tgz", write_tar),
    "Parquet": (".parquet", write_parquet),
}


def make_shards(folder: Path, layout: str, files: Files, count: int) -> Path:
    """Links to one shard of these files."""
    suffix, write = LAYOUTS[layout]
    folder.mkdir()
    first = folder / f"train-00000{suffix}"
    write(first, files)
    for number in range(1, count):
        (folder / f"train-{number:05}{suffix}").hardlink_to(first)
    return folder


def make_folder(folder: Path, files: Files) -> Path:
    folder.mkdir()
    for number, file in enumerate(files):
        (folder / f"{number:09}{file.suffix}").symlink_to(file.resolve())
    return folder


def command_line(command: str, source: Path, output: Path) -> list[str]:
    options = ["--overwrite", "--strict", "--workers", "1"]
    return [sys.executable, "-m", "lmdbvid", command, str(source), str(output), *options]


def cpu_seconds(command: str, source: Path, output: Path) -> float:
    """Of the whole command, with its start-up and its worker."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command_line(command, source, output), check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def cpu_ratios(work: Path, files: Files, shards: int, rounds: int) -> dict[str, float]:
    """By layout, in the median round."""
    work.mkdir()
    folder = make_folder(work / "folder", files * shards)
    sources = {layout: make_shards(work / layout, layout, files, shards) for layout in LAYOUTS}
    ratios: dict[str, list[float]] = {layout: [] for layout in LAYOUTS}
    for _ in range(rounds):
        packing = cpu_seconds("pack", folder, work / "a.lmdb")
        for layout, source in sources.items():
            ratios[layout].append(cpu_seconds("import", source, work / "a.lmdb") / packing)
    return {layout: statistics.median(found) for layout, found in ratios.items()}


def peak_megabytes(work: Path, layout: str, files: Files, shards: int) -> float:
    source = make_shards(work / f"{layout}-{shards}", layout, files, shards)
    meter, peak = Meter(), 0.0
    with subprocess.Popen(command_line("import", source, work / "a.lmdb"), stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, meter.read(with_self=False).private)
            time.sleep(0.1)
    if run.returncode:
        raise SystemExit(f"Importing {source} failed.")
    return peak


def repeated(files: Files, count: int) -> Files:
    return list(itertools.islice(itertools.cycle(files), count))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, help="default: 1, or 5 with --docs")
    arguments.add_argument("--photos", type=int, default=80, help="in each of 10 shards")
    arguments.add_argument("--videos", type=int, default=1, help="in each of 2 shards")
    options = arguments.parse_args()
    photos = repeated(WORKLOADS["image"].files(options.media), options.photos)
    videos = repeated(WORKLOADS["dense"].files(options.media), options.videos)
    rounds = options.rounds or (5 if options.docs else 1)
    few_photos = photos[: max(1, options.photos // 6)]  # even 10 shards should fill the writer's buffer
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        work = Path(scratch)
        for_photos = cpu_ratios(work / "photos", photos, 10, rounds)
        for_videos = cpu_ratios(work / "videos", videos, 2, rounds)
        rows = [
            [
                layout,
                f"{for_photos[layout]:.2f}x",
                f"{for_videos[layout]:.2f}x",
                *(f"{peak_megabytes(work, layout, few_photos, shards):.0f}" for shards in (10, 100)),
            ]
            for layout in LAYOUTS
        ]
    head = ["", f"CPU, {10 * len(photos):,} JPEGs", f"CPU, {2 * len(videos)} videos"]
    text = table([*head, "peak MB, 10 shards", "100 shards"], rows)
    publish_measured("performance.md", "importing", text, options.docs)


if __name__ == "__main__":
    main()
