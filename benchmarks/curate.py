"""Updating, selecting from, exporting and reading a split, at two sizes: python -m benchmarks.curate

Each video has ten rows, as its scenes would. The packs are made once, and stay under build/bench. Each step
runs in a fresh process, on files that are in the page cache.
"""

from __future__ import annotations

import io
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa

import lmdbvid  # by attribute, so that only the steps that need torch load it
from benchmarks.support.common import WORK, interleave, parser, publish_measured
from benchmarks.support.meter import Meter, watch
from lmdbvid.cli import main as command_line
from lmdbvid.edit.workers.job import pack_item
from lmdbvid.format.blob import checksum
from lmdbvid.format.schema import dumps, loads
from lmdbvid.format.spool import Spool
from tools.sample_media import panning, write_video
from tools.support.report import table

FOLDER = WORK / "curate"
SPLIT = "clips"
SCENES = 10  # of each video
FILTER = "motion > 0.5 AND aesthetic > 0.4"  # a column of the list, and one of an update
FIELDS = ["aesthetic", "text", "row_id"]
UPDATES, UPDATED_ROWS = 200, 100
READS = 20_000

Figures = dict[str, str]  # by the heading of their row


def key_of(video: int) -> str:
    return f"{video:09d}.mp4"


def _examine_only_the_first(items: Any, results: Any, *, setup: Any, **_: Any) -> None:
    """In place of the packer's workers. The videos differ only in the key in their records."""
    first = None
    for item in items:
        if first is None:
            first = pack_item(item, setup.settings, spool := Spool(io.BytesIO()))
            blob = spool.fetch(0, spool.size)
            body, fields = blob[: -first.record_bytes], loads(blob[-first.record_bytes :])
        record = dumps(fields | {"key": item.key})
        assert len(record) == first.record_bytes
        results.add(item.key, first._replace(record_checksum=checksum(record)), [body, record])


def scene_list(count: int) -> Iterator[dict[str, Any]]:
    for row, motion in enumerate(np.random.default_rng(0).random(count).tolist()):
        video, scene = divmod(row, SCENES)
        yield {"path": key_of(video), "start_frame": scene, "end_frame": scene + 1, "motion": motion}


def made_pack(count: int) -> Path:
    path = FOLDER / f"{count}.lmdb"
    if not path.exists() or SPLIT not in lmdbvid.Store(path).splits:
        data = write_video(FOLDER / f"{count}.mp4", panning(SCENES, (32, 32))).read_bytes()
        items = (lmdbvid.Item(key_of(video), data) for video in range(count // SCENES))
        with mock.patch("lmdbvid.edit.build.pack_in_workers", _examine_only_the_first):
            lmdbvid.pack(items, path, overwrite=True, progress=False)
        lmdbvid.annotate(path, scene_list(count), split=SPLIT)
    return path


def row_ids(count: int) -> range:
    """They follow those of the videos."""
    return range(count // SCENES, count // SCENES + count)


def update(path: Path, rows: Any) -> None:
    lmdbvid.annotate(path, rows, split=SPLIT, update=True)


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_and_peak(action: Callable[[], object]) -> str:
    """The peak is that of this process's whole life, imports included."""
    seconds = seconds_of(action)
    peak_kb = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    return f"{seconds:.2f} s, {int(peak_kb) * 1024 / 1e6:.0f} MB"


def write_numbers(path: Path, count: int) -> Figures:
    scores = pa.table(
        {
            "row_id": np.arange(count) + row_ids(count).start,
            "aesthetic": np.random.default_rng(1).random(count),
        }
    )
    return {"Writing a column of numbers, from Arrow": time_and_peak(partial(update, path, scores))}


def write_captions(path: Path, count: int) -> Figures:
    rows = ({"row_id": row, "text": f"A slow pan over scene {row}, in soft light."} for row in row_ids(count))
    return {"Writing a column of captions, from dicts": time_and_peak(partial(update, path, rows))}


def select(path: Path, name: str) -> None:
    lmdbvid.select(path, name, source=SPLIT, where=FILTER)


def select_once(path: Path, count: int) -> Figures:
    return {"`select` on two numeric columns": time_and_peak(partial(select, path, "good"))}


def export(path: Path, count: int) -> Figures:
    arguments = ["export", str(path), str(path.with_name("all.parquet")), "--split", SPLIT]
    return {"`export` to Parquet": time_and_peak(partial(command_line, arguments, standalone_mode=False))}


def select_against_duckdb(path: Path, count: int) -> Figures:
    """From what `export` wrote. DuckDB gets a file of `row_id` and the two columns alone."""
    whole, narrow, kept = (path.with_name(f"{name}.parquet") for name in ("all", "narrow", "kept"))
    duckdb.read_parquet(str(whole)).select("row_id, motion, aesthetic").write_parquet(str(narrow))
    names = (f"good{n}" for n in range(100))
    contenders = {
        "ours": lambda _: select(path, next(names)),
        "theirs": lambda _: duckdb.read_parquet(str(narrow)).filter(FILTER).write_parquet(str(kept)),
    }
    ours, theirs = interleave(contenders, [None], rounds=5, clock=time.perf_counter).values()
    assert len(lmdbvid.Store(path).split("good0")) == len(duckdb.read_parquet(str(kept)))
    figure = f"{ours:.0f} and {theirs:.0f} ms: {ours / theirs:.1f}x"
    return {"The same `select` again, and DuckDB from Parquet to Parquet": figure}


def small_updates(path: Path, count: int) -> Figures:
    """Half go by `row_id` and half by path, in turn. Each changes both columns that a sample reads."""
    rng, by_id, by_path = np.random.default_rng(2), [], []
    before = lmdbvid.LMDBVideoDataset(path, split=SPLIT, frames=0, fields=FIELDS)
    for number in range(UPDATES // 2):
        values = {"aesthetic": rng.random(), "text": f"A slow pan, as update {number} has it, in soft light."}
        rows = rng.choice(count, UPDATED_ROWS, replace=False).tolist()
        by_id.append(
            seconds_of(partial(update, path, [{"row_id": row_ids(count)[row]} | values for row in rows]))
        )
        videos = rng.choice(count // SCENES, UPDATED_ROWS // SCENES, replace=False).tolist()
        by_path.append(seconds_of(partial(update, path, [{"path": key_of(n)} | values for n in videos])))
    after = lmdbvid.LMDBVideoDataset(path, split=SPLIT, frames=0, fields=FIELDS)
    assert before[rows[0]]["text"] != after[rows[0]]["text"]

    # The fields are timed alone too, since the rest of a sample would hide a change in them.
    indices = rng.integers(0, count, 3000).tolist()
    readers = {"before": field_reader(before, indices), "after": field_reader(after, indices)}
    old, new = (1000 * ms for ms in interleave(readers, indices, turn=100).values())
    samples = {"before": before.__getitem__, "after": after.__getitem__}
    old_sample, new_sample = (1000 * ms for ms in interleave(samples, indices, turn=100).values())
    return {
        f"Updating {UPDATED_ROWS} rows by `row_id`": f"{1000 * statistics.median(by_id):.0f} ms",
        f"Updating {UPDATED_ROWS} rows by path": f"{1000 * statistics.median(by_path):.0f} ms",
        f"A score and a caption, before and after {UPDATES} updates": change(old, new),
        "A whole sample with them, at `frames=0`": change(old_sample, new_sample),
    }


def field_reader(dataset: Any, indices: list[int]) -> Callable[[int], object]:
    fields = {index: dataset.video(index).row for index in indices}
    return lambda index: (fields[index].get("aesthetic"), fields[index].get("text"))


def change(old_microseconds: float, new_microseconds: float) -> str:
    return f"{old_microseconds:.0f} and {new_microseconds:.0f} µs: {new_microseconds / old_microseconds:.2f}x"


def reader_memory(path: Path, count: int) -> Figures:
    dataset, sizes = lmdbvid.LMDBVideoDataset(path, split=SPLIT, frames=0, fields=FIELDS), []
    for indices in np.random.default_rng(3).integers(0, count, (2, READS)).tolist():
        for index in indices:
            dataset[index]
        sizes.append(f"{Meter().read().private:.1f}")
    return {f"A reader after {READS:,} and {2 * READS:,} random samples": " and ".join(sizes) + " MB"}


def write_pairs(path: Path, count: int) -> Figures:
    pairs = np.random.default_rng(4).integers(0, count // SCENES, (count, 2))
    rows = ({"chosen": key_of(one), "rejected": key_of(other)} for one, other in pairs)
    action = partial(lmdbvid.annotate, path, rows, split="pairs", media_columns=["chosen", "rejected"])
    return {"Writing a split whose rows have two media each": time_and_peak(action)}


def pair_reader_memory(path: Path, count: int) -> Figures:
    pairs, sizes = lmdbvid.Store(path).split("pairs"), []
    for indices in np.random.default_rng(5).integers(0, count, (2, READS)).tolist():
        for index in indices:
            assert len([video.read([0]) for video in pairs[index].media.values()]) == 2
        sizes.append(f"{Meter().read().private:.1f}")
    return {"A reader of both, without torch, after as many": " and ".join(sizes) + " MB"}


STEPS = (
    write_numbers,
    write_captions,
    select_once,
    export,
    select_against_duckdb,
    small_updates,
    reader_memory,
    write_pairs,
    pair_reader_memory,
)


def read_latents(path: Path, count: int) -> list[list[Any]]:
    from benchmarks.support import latents

    return latents.race(path, SPLIT, count)


def on_a_copy(steps: Any, count: int) -> list[Any]:
    """The result of each step, which works on what the one before it left."""
    source = made_pack(count)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        path = shutil.copytree(source, Path(folder) / "pack.lmdb")
        return [watch(step, path, count, every=1)[0] for step in steps]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000], help="the sizes")
    arguments.add_argument("--latents", type=int, default=1000, help="how many; a multiple of 10")
    options, rows = arguments.parse_args(), {}
    for count in options.rows:
        for figures in on_a_copy(STEPS, count):
            for heading, figure in figures.items():
                rows.setdefault(heading, [heading]).append(figure)
    head = ["", *(f"{count:,} rows" for count in options.rows)]
    publish_measured("performance.md", "curate", table(head, rows.values()), options.docs)
    head = ["latents of 1 MB per second", "from a pack", "from `.npy` files", "ratio"]
    (race,) = on_a_copy([read_latents], options.latents)
    publish_measured("performance.md", "latents", table(head, race), options.docs)


if __name__ == "__main__":
    main()
