"""What the server of `lmdbvid view` takes on a large pack, on disk and at a URL: python -m benchmarks.viewing

The pack is that of benchmarks.curate, with a score and a caption for each row.
"""

from __future__ import annotations

import importlib
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import curate
from benchmarks.support.common import parser, publish_measured
from benchmarks.support.meter import peak, watch
from lmdbvid import Store
from lmdbvid.viewer.queries import Queries
from tools.support.report import table
from tools.support.web import serving

DELAY_SECONDS = 0.02


class Cost(NamedTuple):
    seconds: float
    longest_step_seconds: float
    fetched_mb: float


def use(location: str) -> dict[str, Cost]:
    """What a visitor does, in this order. Like the page, it asks again until all rows are scanned."""
    importlib.import_module(
        "pyarrow.dataset"
    )  # DuckDB's first use would, and with it pandas, if that is there
    store = Store(location)
    queries, costs = Queries(store.split(curate.SPLIT).row_table), {}
    actions = {
        "a page of cards, without their pictures": queries.rows,
        "the first sort by a column": lambda: queries.rows(sort="aesthetic"),
        "the first search": lambda: queries.rows(find="scene 777"),
        "a later search, for other words": lambda: queries.rows(find="soft 4242"),
        "the first count for the bars": queries.bars,
        "the bars of a search that all rows match": lambda: queries.bars(find="soft"),
    }
    for name, ask in actions.items():
        bytes_before, steps, is_done = store.stats()["bytes"], [], False
        while not is_done:
            start = time.perf_counter()
            answer = ask()
            steps.append(time.perf_counter() - start)
            is_done = answer["scanned"] == answer["total"]
        costs[name] = Cost(sum(steps), max(steps), (store.stats()["bytes"] - bytes_before) / 1e6)
    return costs


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=1_000_000)
    options = arguments.parse_args()
    source = curate.made_pack(options.rows)
    with tempfile.TemporaryDirectory(dir=curate.FOLDER) as folder, serving(folder) as web:
        path = shutil.copytree(source, Path(folder) / "pack")
        curate.write_numbers(path, options.rows)
        curate.write_captions(path, options.rows)
        web.interfere = lambda handler: time.sleep(DELAY_SECONDS)
        on_disk, disk_trace = watch(use, str(path))
        at_url, url_trace = watch(use, f"{web.url}/pack")
    rows = [
        [name, f"{local.seconds:.2f} s", f"{far.seconds:.2f} s", f"{far.fetched_mb:.0f} MB"]
        for (name, local), far in zip(on_disk.items(), at_url.values(), strict=True)
    ]
    longest = [max(cost.longest_step_seconds for cost in costs.values()) for costs in (on_disk, at_url)]
    rows.append(["the longest wait for an answer", *(f"{seconds:.2f} s" for seconds in longest), "-"])
    rows.append(["peak memory", *(f"{peak(trace).total:.0f} MB" for trace in (disk_trace, url_trace)), "-"])
    head = [f"{options.rows:,} rows", "on disk", "at a URL", "fetched"]
    publish_measured("performance.md", "viewing", table(head, rows), options.docs)


if __name__ == "__main__":
    main()
