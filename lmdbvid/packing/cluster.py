"""Packing shards on a Dask cluster. Workers read the sources and write the pack; the driver only waits."""

from __future__ import annotations

import dataclasses
import itertools
import pickle
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError, PackError
from ..progress import Bar
from ..sources.selection import Selection
from ..spill import unpickle_all
from ..storage.snapshot import Snapshot
from . import shards
from .fill import Run, skip_line
from .shards import Order, Shard
from .workspace import check_replaceable, locked, workspace

_SHARDS_PER_THREAD = 4  # so that the cluster stays busy until near the end
_MOST_SHARDS = 1024  # unless more are asked for
_LOSSES = 3  # times that Dask may give up on a shard, each after several workers died under it
_ITEMS = ".items"


def create(selection: Selection, output: Path, run: Run, scheduler: str, total: int | None) -> list[str]:
    check_replaceable(output, overwrite=run.restart)
    with _connect(scheduler) as client:
        with workspace(output, shared=True) as work, locked(work / "driver.lock", str(output)):
            order = Order(selection, run)
            threads = max(1, sum(client.nthreads().values()))
            begun = [shard.total for shard in shards.shards_in(work, _ITEMS)]
            total = total or max(
                begun, default=max(1, min(len(order), _SHARDS_PER_THREAD * threads, _MOST_SHARDS))
            )
            for shard, length, items in order.slices(total):
                _write_items(shard.path(work, _ITEMS), itertools.chain([(order.whole, length)], items))
            _run(client, total, work, run)
        with workspace(output, wait=True) as work:  # for any task that an earlier driver left running
            shards.publish(work, total)
    if run.progress:
        for key, reason in Snapshot(output).skipped():
            print(skip_line(key, reason), file=sys.stderr)
    return [f"Packed in {total:,} shards."]


def _write_items(path: Path, values: Iterable[Any]) -> None:
    # Renamed into place, since a task of an earlier driver may be reading the old one.
    with open(draft := path.with_suffix(".items-new"), "wb") as file:
        for value in values:
            pickle.dump(value, file)
    draft.replace(path)


@contextmanager
def _connect(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs the extra: pip install 'lmdbvid[dask]'") from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PackError(
            f"No Dask scheduler answers at {scheduler} ({error}). Give its address as tcp://host:8786."
        ) from None
    with client:
        yield client


def _run(client: Any, total: int, work: Path, run: Run) -> None:
    from distributed import CancelledError, KilledWorker, as_completed

    quiet, losses = dataclasses.replace(run, progress=False), Counter[Shard]()
    running, pending = {}, as_completed(loop=client.loop)

    def submit(shard: Shard) -> None:
        future = client.submit(pack_shard, shard, work, quiet, pure=False)
        running[future.key] = shard
        pending.add(future)

    for number in range(total):
        submit(Shard(number, total))
    with Bar("packing", run.progress, lambda: total, "shard") as bar:
        for future in pending:
            shard = running.pop(future.key)
            try:
                future.result()
                bar.update()
            except KilledWorker as error:
                losses[shard] += 1
                if losses[shard] == _LOSSES:
                    raise PackError(
                        f"Workers keep dying on shard {shard} ({error}). Check their memory limit and their "
                        "logs; the same command then carries on."
                    ) from None
                submit(shard)
            except CancelledError as error:
                raise PackError(
                    f"The cluster dropped its work ({error}). The same command carries on."
                ) from None
            future.release()  # or Dask would redo it when the worker that holds its result is lost


def pack_shard(shard: Shard, work: Path, run: Run) -> None:
    """The task. Decoding runs in a process of its own, as on one machine, so no file can crash the worker."""
    if not shard.path(work, _ITEMS).exists():
        raise PackError(
            f"A worker does not see {work}. Every worker needs the folders at the driver's paths."
        )
    with (
        workspace(work.parent, shared=True, wait=True),
        locked(shard.path(work, ".lock"), f"shard {shard}", wait=True),
        open(shard.path(work, _ITEMS), "rb") as file,
    ):
        values = unpickle_all(file)
        whole, length = next(values)
        shards.seal(shard, values, length, whole, work, run)
