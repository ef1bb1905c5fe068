"""Packing shards on a Dask cluster. Workers write the pack, and read all media that is in files."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lmdbvid.errors import InputError, PackError
from lmdbvid.format.environments import MAX_OPEN
from lmdbvid.io.folder import Folder
from lmdbvid.io.locks import locked
from lmdbvid.io.urls import is_url
from lmdbvid.packs.pack import Pack
from lmdbvid.progress import Bar
from lmdbvid.sources.item import Item, check_item
from lmdbvid.sources.listed import ListedSource
from lmdbvid.sources.old_lmdb import OldLMDB
from lmdbvid.sources.shards.files import root_of
from lmdbvid.sources.source import Loaded
from lmdbvid.sources.spec import SourceSpec

from .build import skip_message
from .options import PackOptions
from .parts import Outline, PartNumber, Plan, publish_parts, seal_part
from .task_file import TaskFile
from .transaction import ITEMS_SUFFIX, Transaction, check_output

_SHARDS_PER_THREAD = 4  # so that the cluster stays busy until near the end
_MAX_DEFAULT_SHARDS = 1024
_MAX_ATTEMPTS = 3  # times that Dask may give up on a shard, each after several workers died under it


class _Task(NamedTuple):
    part: PartNumber
    file: TaskFile
    source_path: str | None  # a local one, which the worker must see


def create(
    output: Folder,
    source: ListedSource,
    spec: SourceSpec,
    options: PackOptions,
    scheduler: str,
    total: int | None,
    *,
    restore: bool,
) -> tuple[Pack, list[str]]:
    """Make a pack of `total` parts. Returns it, and notes."""
    check_output(output, overwrite=options.overwrite)
    with _connect(scheduler) as client:
        with (
            Transaction.begin(output, shared=True) as transaction,
            locked(transaction.work / "driver.lock", str(output.path)),
        ):
            transaction.check_writable()
            plan = Plan(transaction, source, spec, options, restore=restore)
            earlier_files = {name for name in transaction.shared.sizes() if name.endswith(ITEMS_SUFFIX)}
            total = total or _default_total(client, len(plan), earlier_files)
            tasks = [
                _write_task(transaction, PartNumber(number, total), plan.outline, entries, source)
                for number, (_, entries) in enumerate(plan.split(total))
            ]
            for name in earlier_files - {task.file.name for task in tasks}:
                transaction.shared.remove(name)
            _run_tasks(client, tasks, output.for_writing(), options)
        # It waits for any task that an earlier driver left running.
        with Transaction.begin(output, wait=True) as transaction:
            pack = publish_parts(transaction, total, source)
    if options.progress:
        for key, reason in pack.skipped():
            print(skip_message(key, reason), file=sys.stderr)
    return pack, [f"Packed in {total:,} shards.", *plan.kept_out.notes]


def _default_total(client: Any, num_items: int, task_files: set[str]) -> int:
    """As many shards as a stopped run had, or else enough for the cluster and the source."""
    if begun := [part.total for part in PartNumber.all_in(task_files, ITEMS_SUFFIX)]:
        return max(begun)
    return _enough_shards(num_items, threads=sum(client.nthreads().values()))


def _enough_shards(num_items: int, *, threads: int) -> int:
    """Enough for the threads that are there, and for those that a large source may yet attract.

    A shard is one task, and a cluster that adapts starts workers only for tasks that wait. The source asks
    for half its square root: 10 shards for 400 items, and 500 for a million.
    """
    for_source = math.isqrt(num_items) // 2
    if threads:  # the cluster may be complete, so it is not worth more files than a reader keeps open
        for_source = min(for_source, MAX_OPEN)
    wanted = max(for_source, _SHARDS_PER_THREAD * max(1, threads))
    return max(1, min(num_items, wanted, _MAX_DEFAULT_SHARDS))


def _write_task(
    transaction: Transaction,
    part: PartNumber,
    outline: Outline,
    entries: Iterator[Loaded],
    source: ListedSource,
) -> _Task:
    checked = (check_item(entry) if isinstance(entry, Item) else entry for entry in entries)
    file = TaskFile.write(transaction, part.name(), itertools.chain([outline], checked))
    return _Task(part, file, _local_folder_of(source))


def _local_folder_of(source: ListedSource) -> str | None:
    # The driver reads an older LMDB itself.
    if not source.location or is_url(source.location) or isinstance(source.inner, OldLMDB):
        return None
    return root_of(source.location)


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


def _run_tasks(client: Any, tasks: list[_Task], output: Folder, options: PackOptions) -> None:
    from distributed import CancelledError, KilledWorker, as_completed

    task_options = dataclasses.replace(options, progress=False)
    failed_attempts = Counter[PartNumber]()
    task_of_future = {}
    futures = as_completed(loop=client.loop)

    def submit(task: _Task) -> None:
        # Bound, or Dask would search the task's fields for work of its own.
        future = client.submit(functools.partial(part_task, task, output, task_options), pure=False)
        task_of_future[future.key] = task
        futures.add(future)

    for task in tasks:
        submit(task)
    with Bar("packing", options.progress, lambda: len(tasks), "shard") as bar:
        for future in futures:
            task = task_of_future.pop(future.key)
            try:
                future.result()
                bar.update()
            except KilledWorker as error:
                failed_attempts[task.part] += 1
                if failed_attempts[task.part] == _MAX_ATTEMPTS:
                    raise PackError(
                        f"Workers keep dying on shard {task.part} ({error}). Check their memory limit and "
                        "their logs; the same command then carries on."
                    ) from None
                submit(task)
            except CancelledError as error:
                raise PackError(
                    f"The cluster dropped its work ({error}). The same command carries on."
                ) from None
            future.release()  # or Dask would redo it when the worker that holds its result is lost


def part_task(task: _Task, output: Folder, options: PackOptions) -> None:
    """Runs on a Dask worker. Decoding has a process of its own there too, so no file can crash the worker."""
    for path in (task.source_path, None if output.is_remote else output.path):
        if path and not os.path.exists(path):
            raise PackError(
                f"A worker does not see {path}. Every worker needs the folders at the driver's paths; "
                "without a shared file system, use URLs."
            )
    with (
        Transaction.begin(output, shared=True, wait=True) as transaction,
        locked(transaction.work / task.part.name(".lock"), f"shard {task.part}", wait=True),
        task.file.read(transaction.shared) as values,
    ):
        seal_part(transaction, task.part, values, next(values), options)
