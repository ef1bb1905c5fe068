"""Getting a SampleContext through `dataset[index]`, which has room for an index alone.

Between a loader and our dataset there may be any code: a Subset, a ConcatDataset, a user's subclass. So the
sampler's seeds travel inside the index, and the rest waits in a thread-local: `fetch` puts it there, and
`context_for` takes it out. All other code is handed its context as an argument.
"""

from __future__ import annotations

import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils.data import get_worker_info

from lmdbvid.io.prefetch import Prefetcher
from lmdbvid.training.batches.batch import BatchRow
from lmdbvid.training.batches.collate import tie_all_to_batch, tie_to_batch
from lmdbvid.training.batches.stock_worker import StockBatch

from .context import CPU_DECODER, Decoder, SampleContext, SampleSeeds
from .prefetch import Prefetching, remote_folder

Seeds = tuple[int, ...]  # such as the sampler's seed and the epoch
ReadCounts = dict[tuple[int, int], int]  # how often a dataset, by its id, has read an index

_Sample = TypeVar("_Sample")
_MAX_BORROWERS = 1 << 14  # more plain indices than any batch has


@dataclass
class _Origin:
    """A SeededIndex's seeds, in an object that can be referred to weakly, as an int cannot."""

    seeds: Seeds
    was_pickled: bool = False


class _FetchedBatch:
    """A batch of a stock DataLoader. `StackDataset` hands one to each of its datasets, which may repeat."""

    def __init__(self, indices: Sequence[int]) -> None:
        self._indices, self._contents = indices, list(indices)
        self.read_counts: list[ReadCounts] = [{} for _ in indices]  # of each row

    def is_of(self, indices: Sequence[int]) -> bool:
        """A batch sampler may fill one list again and again, so its contents must be the same objects too."""
        if indices is not self._indices or len(indices) != len(self._contents):
            return False
        return all(map(operator.is_, indices, self._contents))


class _ThreadState(threading.local):
    destination: BatchRow | None = None
    decoder: Decoder = CPU_DECODER
    latest_origin: weakref.ref[_Origin] | None = None
    latest_batch: _FetchedBatch | None = None
    reads_in_fetch: ReadCounts | None = None
    # Outside `fetch`, only a new origin shows that a new sample has begun.
    counted_origin: weakref.ref[_Origin] | None = None
    reads_under_origin: ReadCounts


_state = _ThreadState()


class SeededIndex(int):
    """An index that carries its sampler's seeds, so that the epoch reaches even persistent workers.

    Being an int, it passes through any wrapper, but `Subset` hands on a plain int of its own. So plain ints
    borrow the seeds of the last SeededIndex that their thread made or unpickled. That ends when it is freed
    or pickled for a worker, and at `stop_lending_seeds`.

    Reading one index again for the same sample gives other random choices. So a wrapper gets two views by
    reading twice, and `dataset[0]` varies although someone keeps a SeededIndex that it borrows from.
    """

    origin: _Origin

    def __new__(cls, index: int, seeds: Seeds) -> SeededIndex:
        self = super().__new__(cls, index)
        self.origin = _Origin(seeds)
        _state.latest_origin = weakref.ref(self.origin)
        return self

    @property
    def seeds(self) -> Seeds:
        return self.origin.seeds

    def __reduce__(self) -> tuple[Any, ...]:
        self.origin.was_pickled = True
        return SeededIndex, (int(self), self.seeds)

    def __sub__(self, other: int) -> SeededIndex:  # what ConcatDataset does to an index
        difference = int.__new__(SeededIndex, int(self) - other)
        difference.origin = self.origin
        return difference


def stop_lending_seeds() -> None:
    """Plain indices in this thread get fresh randomness again."""
    _state.latest_origin = None


def _origin_of(index: int) -> _Origin | None:
    if isinstance(index, SeededIndex):
        return index.origin
    origin = _state.latest_origin() if _state.latest_origin else None
    return origin if origin and not origin.was_pickled else None


def _count_read(origin: _Origin, dataset: object, index: int) -> int:
    """How often this dataset has read this index before, for the same sample."""
    counts = _state.reads_in_fetch
    if counts is None:
        if _state.counted_origin is None or _state.counted_origin() is not origin:
            _state.counted_origin, _state.reads_under_origin = weakref.ref(origin), {}
        counts = _state.reads_under_origin
        if len(counts) >= _MAX_BORROWERS:  # the origin is merely being kept, and the counts must not grow on
            stop_lending_seeds()
    key = (id(dataset), index)
    earlier_reads = counts.get(key, 0)
    counts[key] = earlier_reads + 1
    return earlier_reads


def seeds_from_sampler(index: int, dataset_seed: int, dataset: object) -> SampleSeeds | None:
    """None unless the index comes from one of our samplers. Each call counts as a read."""
    origin = _origin_of(index)
    if origin is None:
        return None
    number = int(index) % (1 << 64)
    return SampleSeeds([dataset_seed, number, *origin.seeds], _count_read(origin, dataset, number))


def _draw_seed(generator: torch.Generator | None = None) -> int:
    return int(torch.randint(1 << 62, (), generator=generator))


def context_for(index: int, dataset_seed: int, dataset: object = None) -> SampleContext:
    """Under one of our samplers, the seeds and the index fix its generator. Else torch's generator does."""
    seeds = seeds_from_sampler(index, dataset_seed, dataset)
    if seeds is None:
        numbers = [dataset_seed, int(index) % (1 << 64), _draw_seed()]
        seeds = SampleSeeds(numbers, from_sampler=False)
    return SampleContext(seeds, _state.destination, _state.decoder)


def fetch(
    dataset: Any,
    index: int,
    destination: BatchRow,
    decoder: Decoder,
    reads: ReadCounts | None = None,
) -> Any:
    """`dataset[index]`, during which any of our datasets uses this destination and decoder."""
    outer = _state.destination, _state.decoder, _state.reads_in_fetch
    _state.destination, _state.decoder = destination, decoder
    _state.reads_in_fetch = {} if reads is None else reads
    try:
        return dataset[index]
    finally:
        _state.destination, _state.decoder, _state.reads_in_fetch = outer


def fetch_stock_batch(dataset: Prefetching, indices: Sequence[int], *, draws_alone: bool) -> list[Any]:
    """The samples of one batch of a stock DataLoader. `draws_alone` is as for `read_batch`."""
    batch, fetched = StockBatch(len(indices)), _state.latest_batch
    if fetched is None or not fetched.is_of(indices):
        _state.latest_batch = fetched = _FetchedBatch(indices)

    def read_row(row: int) -> Any:
        return fetch(dataset, indices[row], BatchRow(batch, row), CPU_DECODER, fetched.read_counts[row])

    samples = read_batch(dataset, indices, read_row, draws_alone=draws_alone)
    stop_lending_seeds()
    return tie_all_to_batch(samples, batch)


def read_batch(
    dataset: Prefetching, indices: Sequence[int], read_row: Callable[[int], _Sample], *, draws_alone: bool
) -> list[_Sample]:
    """Each row in turn, on this thread. From a remote pack, the bytes of all are asked for at once.

    `draws_alone` says that nothing but `context_for` draws from torch, so that its draws can be foreseen.
    """
    if not remote_folder(dataset.rows):
        return [read_row(row) for row in range(len(indices))]
    twin, prefetcher = torch.Generator().set_state(torch.get_rng_state()), Prefetcher()
    try:
        prefetches, samples = [], []
        for index in indices:
            origin = _origin_of(index)
            seeds = origin.seeds if origin else (_draw_seed(twin),) if draws_alone else None
            prefetches.append(prefetcher.start(functools.partial(_prefetch, dataset, index, seeds)))
        for row, prefetch in enumerate(prefetches):
            prefetcher.wait(prefetch)
            samples.append(read_row(row))
            prefetcher.drop(prefetch)
        return samples
    finally:
        prefetcher.close()


def _prefetch(dataset: Prefetching, index: int, seeds: Seeds | None) -> None:
    dataset.prefetch_sample(operator.index(index), seeds)  # a subclass may take indices of any kind


def tie_if_fetched_alone(sample: dict[str, Any], context: SampleContext) -> dict[str, Any]:
    """A stock worker asks a ConcatDataset for one sample at a time. Those too cross in recycled slots."""
    if context.destination is None and get_worker_info():
        return tie_to_batch(sample, StockBatch(num_rows=0))
    return sample


os.register_at_fork(after_in_child=stop_lending_seeds)
