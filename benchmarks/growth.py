"""CPU time as appends, classes, splits and versions grow: python -m benchmarks.growth

Work that grows linearly takes at most 10 times as long. It exits with status 1 if any takes over 15 times.
"""

from __future__ import annotations

import io
import itertools
import resource
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support.common import parser, publish_measured
from lmdbvid import Item, Store, annotate, merge, pack, remove
from tools.support.report import table

MAX_RATIO = 15
REPEATS = 3
QUIET = {"workers": 1, "progress": False}

Seconds = dict[str, float]  # by what was timed


def cpu_seconds(action: Callable[[], object]) -> float:
    """Of this process, and of the packing processes that it starts."""

    def used() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    start = used()
    action()
    return used() - start


def median_seconds(action: Callable[[], object]) -> float:
    return statistics.median(cpu_seconds(action) for _ in range(REPEATS))


def tiny_png() -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "PNG")
    return file.getvalue()


def appends(folder: Path, count: int) -> Seconds:
    """Each brings two good files and a bad one. The keys' ranges overlap, so none rules out a file."""
    path, png, each = folder / "pack", tiny_png(), []
    for n in range(count):
        items = [Item(f"{n}.png", png), Item(f"bad{n}.png", b"junk"), Item(f"z{n}.png", png)]
        each.append(cpu_seconds(partial(pack, items, path, append=True, **QUIET)))
    assert Store(path).info()["num_skipped"] == count
    return {
        "all of them": sum(each),
        "one more": statistics.median(each[-REPEATS:]),
        "`info`": median_seconds(lambda: Store(path).info()),
    }


def classes(folder: Path, count: int) -> Seconds:
    """Two packs that have no class in common."""
    names = {prefix: [f"{prefix}{n}" for n in range(count)] for prefix in "ab"}
    items = {prefix: [Item(prefix, tiny_png(), label=f"{prefix}1")] for prefix in "ab"}
    for prefix in "ab":
        pack(items[prefix], folder / prefix, classes=names[prefix], **QUIET)
    copies = (shutil.copytree(folder / "a", folder / f"copy{n}") for n in itertools.count())
    seconds = {
        "`merge`": median_seconds(
            lambda: merge([folder / "a", folder / "b"], folder / "merged", overwrite=True, progress=False)
        ),
        "an append": median_seconds(
            lambda: pack(items["b"], next(copies), classes=names["b"], append=True, **QUIET)
        ),
    }
    assert len(Store(folder / "merged").classes) == 2 * count
    return seconds


def splits(folder: Path, count: int) -> Seconds:
    path, merged, listing = folder / "pack", folder / "merged", folder / "list.csv"
    pack([Item("0.png", tiny_png())], path, **QUIET)
    listing.write_text("path,label\n0.png,cat\n")
    each = [cpu_seconds(partial(annotate, path, listing, split=str(n))) for n in range(count)]
    seconds = {
        "`merge`": median_seconds(lambda: merge([path, path], merged, overwrite=True, progress=False)),
        "one more `annotate`": statistics.median(each[-REPEATS:]),
        "`info` of the merged pack": median_seconds(lambda: Store(merged).info()),
    }
    assert len(Store(merged).splits) == count
    return seconds


def versions(folder: Path) -> list[list[object]]:
    """Each is an update of 100 rows among 10,000. The two packs take turns, at their last few versions."""
    early, late, png = folder / "early", folder / "late", tiny_png()
    for first in range(0, 1000, 100):
        pack(
            [Item(f"{n}.png", png + bytes(n)) for n in range(first, first + 100)], early, append=True, **QUIET
        )
    annotate(early, ({"path": f"{n % 1000}.png"} for n in range(10_000)))
    ids, rng = Store(early).split("default").columns("row_id")["row_id"], np.random.default_rng(0)

    def update(path: Path) -> None:
        rows = [{"row_id": n, "text": f"take {rng.random()}"} for n in rng.choice(ids, 100)]
        annotate(path, rows, update=True)

    def sizes(path: Path) -> dict[str, int]:
        return {file.name: file.stat().st_size for file in path.iterdir()}

    def kilobytes_written(path: Path, action: Callable[[], object]) -> float:
        old = sizes(path).keys() - {"manifest.msgpack"}
        action()
        return sum(size for name, size in sizes(path).items() if name not in old) / 1000

    shutil.copytree(early, late)
    while Store(late).version < 1000:
        update(late)
    measures: dict[str, Callable[[Path], float]] = {
        "an update, ms": lambda path: 1000 * cpu_seconds(partial(update, path)),
        "an update, kB written": lambda path: kilobytes_written(path, partial(update, path)),
        "opening it and a row, ms": lambda path: (
            1000 * cpu_seconds(lambda: Store(path).split("default")[7].meta)
        ),
        "opening version 3, ms": lambda path: 1000 * cpu_seconds(lambda: Store(path, version=3)[7].meta),
    }
    rows: list[list[object]] = []
    for name, measure in measures.items():
        first, second = np.median([[measure(early), measure(late)] for _ in range(5)], axis=0)
        rows.append([name, f"{first:.1f}", f"{second:.1f}", f"{second / first:.2f}x"])
    cells = []
    for path in (early, late):
        before = sizes(path)
        seconds = cpu_seconds(partial(remove, path, ["7.png"], erase=True))
        cells.append(f"{len(before.keys() - sizes(path).keys())} of {len(before):,} files, {seconds:.2f} s")
    return [*rows, ["`remove --erase` of one item rewrites", *cells, ""]]


def main() -> None:
    options = parser(__doc__).parse_args()
    cases = [(appends, 30, "appends that skip a file"), (classes, 10_000, "classes"), (splits, 20, "splits")]
    rows, worst = [], 0.0
    for measure, count, things in cases:
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            at_1x, at_10x = measure(Path(small), count), measure(Path(large), 10 * count)
        for timed in at_1x:
            ratio = at_10x[timed] / at_1x[timed]
            worst = max(worst, ratio)
            case = f"{count:,} and {10 * count:,} {things}"
            rows.append([case, timed, f"{at_1x[timed]:.3f}", f"{at_10x[timed]:.3f}", f"{ratio:.1f}x"])
    head = ["case", "timed", "CPU seconds at 1x", "at 10x", "ratio"]
    publish_measured("scale.md", "growth", table(head, rows), options.docs)
    with tempfile.TemporaryDirectory() as folder:
        head = ["", "after 10 versions", "after 1,000", "ratio"]
        publish_measured("scale.md", "versions", table(head, versions(Path(folder))), options.docs)
    if worst > MAX_RATIO:
        sys.exit(f"Something took {worst:.1f} times as long, and at most {MAX_RATIO} is allowed.")


if __name__ == "__main__":
    main()
