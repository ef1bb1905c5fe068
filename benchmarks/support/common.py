"""What the benchmarks share: arguments, timing, and writing their results into docs/."""

from __future__ import annotations

import argparse
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from lmdbvid.media.reading import parking
from tools.support.report import DOCS, publish

ROOT = Path(__file__).resolve().parents[2]
WORK = Path(os.environ.get("LMDBVID_BENCH", ROOT / "build" / "bench"))
OURS, THEIRS = "#0b6e99", "#9a9a9a"

K = TypeVar("K")
R = TypeVar("R")


def parser(description: str | None) -> argparse.ArgumentParser:
    corpus = Path(os.environ.get("LMDBVID_CORPUS", ROOT.parent / "shared" / "media"))
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "--media",
        type=Path,
        default=corpus if corpus.is_dir() else None,
        help="a folder of videos and JPEGs; default: the corpus, or generated ones",
    )
    result.add_argument("--docs", action="store_true", help="write the results into docs/")
    return result


def interleave(
    contenders: Mapping[K, Callable[[R], object]],
    requests: Sequence[R],
    *,
    rounds: int = 3,
    turn: int = 1,
    clock: Callable[[], float] = time.process_time,
) -> dict[K, float]:
    """Milliseconds per request, in the median round. All take `turn` requests in turn, so noise hits all."""
    totals = {name: [0.0] * rounds for name in contenders}
    for round_ in range(rounds):
        parking.clear()  # of the pixels that the round before has left
        for first in range(0, len(requests), turn):
            for name, serve in contenders.items():
                start = clock()
                for request in requests[first : first + turn]:
                    serve(request)
                totals[name][round_] += clock() - start
    return {name: 1000 * statistics.median(times) / len(requests) for name, times in totals.items()}


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = name[1] if name else platform.machine()
    return f"{cpu}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"


def publish_measured(page: str, name: str, text: str, write: bool, *details: str) -> None:
    """`publish`, for figures that depend on the machine."""
    publish(page, name, f"{text}\n\nMeasured on {'; '.join([machine(), *details])}.", write)


def figure(rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    pyplot.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "font.size": 9})
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)


def save(drawing: Any, name: str, write: bool) -> None:
    path = (DOCS / "img" if write else WORK) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    drawing.savefig(path, dpi=110)
    print(f"Drew {path}", file=sys.stderr)
