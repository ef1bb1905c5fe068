"""CPU time as appends, classes, splits and versions grow: python -m benchmarks.growth

Work that grows linearly takes at most 10 times as long. It exits with status 1 if any takes over 15 times.
"""

from __future__ import annotations

import io
import itertools
import resource
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.support.common import parser, publish_measured
from lmdbvid import Item, Store, annotate, merge, pack, remove
from tools.support.report import table

MAX_RATIO = 15
REPEATS = 5
QUIET = {"workers": 1, "progress": False}

Action = Callable[[], object]


class Case(NamedTuple):
    grow: Action | None  # adds one append or split
    timed: dict[str, Action]


def cpu_seconds(action: Callable[[], object]) -> float:
    """Of this process, and of the packing processes that it starts."""

    def used() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    start = used()
    action()
    return used() - start


def tiny_png() -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "PNG")
    return file.getvalue()


def appends(folder: Path, count: int) -> Case:
    """Each brings two good files and a bad one. The keys' ranges overlap, so none rules out a file."""
    path, png, numbers = folder / "pack", tiny_png(), itertools.count()

    def append() -> None:
        n = next(numbers)
        items = [Item(f"{n}.png", png), Item(f"bad{n}.png", b"junk"), Item(f"z{n}.png", png)]
        assert pack(items, path, append=True, **QUIET).num_skipped == n + 1

    return Case(append, {"`info`": lambda: Store(path).info(), "one more": append})


def classes(folder: Path, count: int) -> Case:
    """Two packs that have no class in common."""
    names = {prefix: [f"{prefix}{n}" for n in range(count)] for prefix in "ab"}
    items = {prefix: [Item(prefix, tiny_png(), label=f"{prefix}1")] for prefix in "ab"}
    packs = [pack(items[prefix], folder / prefix, classes=names[prefix], **QUIET).path for prefix in "ab"]
    copies = (shutil.copytree(folder / "a", folder / f"copy{n}") for n in itertools.count())
    timed: dict[str, Action] = {
        "`merge`": lambda: merge(packs, folder / "merged", overwrite=True, progress=False),
        "an append": lambda: pack(items["b"], next(copies), classes=names["b"], append=True, **QUIET),
    }
    return Case(None, timed)


def splits(folder: Path, count: int) -> Case:
    path, merged, listing, numbers = (
        folder / "pack",
        folder / "merged",
        folder / "list.csv",
        itertools.count(),
    )
    pack([Item("0.png", tiny_png())], path, **QUIET)
    listing.write_text("path,label\n0.png,cat\n")

    def add_split() -> None:
        annotate(path, listing, split=str(next(numbers)))

    timed: dict[str, Action] = {
        "`merge`": lambda: merge([path, path], merged, overwrite=True, progress=False),
        "one more `annotate`": add_split,
        "`info` of the merged pack": lambda: Store(merged).info(),
    }
    return Case(add_split, timed)


def compare(small: Case, large: Case, count: int) -> dict[str, Any]:
    """Seconds at 1x and at 10x. The two take turns, since a machine's speed drifts."""
    seconds = {}
    if small.grow and large.grow:
        turns = [
            (cpu_seconds(small.grow), sum(cpu_seconds(large.grow) for _ in range(10))) for _ in range(count)
        ]
        if "one more" in small.timed:
            seconds["all of them"] = np.sum(turns, axis=0)
    for name in small.timed:
        turns = [(cpu_seconds(small.timed[name]), cpu_seconds(large.timed[name])) for _ in range(REPEATS)]
        seconds[name] = np.median(turns, axis=0)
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
            seconds = compare(measure(Path(small), count), measure(Path(large), 10 * count), count)
        for timed, (at_1x, at_10x) in seconds.items():
            ratio = at_10x / at_1x
            worst = max(worst, ratio)
            case = f"{count:,} and {10 * count:,} {things}"
            rows.append([case, timed, f"{at_1x:.3f}", f"{at_10x:.3f}", f"{ratio:.1f}x"])
    head = ["case", "timed", "CPU seconds at 1x", "at 10x", "ratio"]
    publish_measured("performance.md", "growth", table(head, rows), options.docs)
    with tempfile.TemporaryDirectory() as folder:
        head = ["", "after 10 versions", "after 1,000", "ratio"]
        publish_measured("performance.md", "versions", table(head, versions(Path(folder))), options.docs)
    if worst > MAX_RATIO:
        sys.exit(f"Something took {worst:.1f} times as long, and at most {MAX_RATIO} is allowed.")


if __name__ == "__main__":
    main()
