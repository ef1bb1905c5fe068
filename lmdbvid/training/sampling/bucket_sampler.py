"""Batches whose rows share a bucket."""

from __future__ import annotations

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from lmdbvid.errors import InputError
from lmdbvid.training.dataset.pickers import SAME_RATE
from lmdbvid.training.dataset.seeds import Draw
from lmdbvid.training.dataset.wrappers import Parts

from .buckets import Buckets, NoBucket
from .permutation import permute
from .sampler import Cursor, ResumableSampler

_BLOCK_BATCHES = 1024  # how many are computed at once
_RANKS_FROM = "ranks_from_"  # in a state, followed by a position
_ASSIGNED_ROW = np.dtype([("bucket", np.int32), ("repeats_frames", np.bool_)])


class BucketSampler(ResumableSampler[list[int]]):
    """Whole batches, each from one bucket: a DataLoader's `batch_sampler`, or a ClipLoader's `sampler`.

    It decodes nothing, so it also groups cached latents, given the `Buckets` that they were made with.
    At each step all ranks get the same bucket, but for the last few batches of each, which end the epoch.
    It holds 4 bytes per row. The other arguments are those of `EpochSampler`, and count batches.

    Args:
        dataset: An `LMDBVideoDataset`, or any nesting of them in `Subset` and `ConcatDataset`.
        drop_last: Leave out each bucket's last batch if it is not full.

    Attributes:
        left_out: How many rows have no bucket. A warning says why.
    """

    yields_batches = True

    def __init__(
        self,
        dataset: Dataset[Any],
        buckets: Buckets,
        *,
        drop_last: bool = False,
        shuffle: bool = True,
        seed: int = 0,
        even: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        assigned = Parts(dataset).values_by_index(lambda part: _assign_rows(part, buckets))
        bucket_of_row = assigned["bucket"]
        row_dtype = np.min_scalar_type(len(bucket_of_row))
        self._rows_of_bucket = [
            np.flatnonzero(bucket_of_row == bucket).astype(row_dtype) for bucket in range(len(buckets.shapes))
        ]
        self._batch_sizes = buckets.batch_sizes
        self.left_out = int(np.count_nonzero(bucket_of_row < 0))
        for note in _notes(assigned, buckets):
            warnings.warn(note, stacklevel=2)
        rounded = math.floor if drop_last else math.ceil
        batch_counts = [
            rounded(len(rows) / batch_size)
            for rows, batch_size in zip(self._rows_of_bucket, self._batch_sizes, strict=True)
        ]
        never_batched = sum(
            len(rows) for rows, count in zip(self._rows_of_bucket, batch_counts, strict=True) if count == 0
        )
        if never_batched:
            warnings.warn(
                f"{never_batched:,} rows are in buckets that cannot fill one batch, so drop_last leaves them "
                "out of every epoch. Lower those buckets' batch sizes.",
                stacklevel=2,
            )
        self._batch_edges = np.cumsum([0, *batch_counts])
        size = int(self._batch_edges[-1])
        self._loaded_ranks: dict[int, int] = {}
        super().__init__(
            size, dataset, shuffle=shuffle, seed=seed, even=even, rank=rank, world_size=world_size
        )

    def _ranks_by_position(self, cursor: Cursor) -> dict[int, int]:
        """How many ranks the epoch has had from each position on. A resumed run may have changed that."""
        history = {0: 1} | self._loaded_ranks if cursor.start else {0: 1}
        if history[max(history)] != self.ranks.world_size:
            history[cursor.start] = self.ranks.world_size
        return history

    def steps(self, cursor: Cursor) -> Iterator[list[Draw]]:
        """Each change of the number of ranks groups anew what was left of the order before it."""
        order, passed = self._shuffled(cursor.epoch), 0
        for position, world_size in sorted(self._ranks_by_position(cursor).items()):
            order = _in_groups(itertools.islice(order, position - passed, None), world_size)
            passed = position
        positions = self.positions(cursor.start)[cursor.steps_done :]
        if positions:
            own = itertools.islice(
                self._padded(order), positions.start - passed, positions.stop - passed, positions.step
            )
            yield from (self._batch(cursor.epoch, *batch) for batch in own)

    def _shuffled(self, epoch: int) -> Iterator[tuple[int, int]]:
        """Each batch's bucket, and its number in that. With the edges [0, 3, 8], batch 5 is (1, 2)."""
        for first in range(0, self.size, _BLOCK_BATCHES):
            numbers = np.arange(first, min(first + _BLOCK_BATCHES, self.size))
            if self.shuffle:
                numbers = permute(numbers, self.size, (self.seed, epoch))
            buckets = np.searchsorted(self._batch_edges, numbers, "right") - 1
            yield from zip(buckets.tolist(), (numbers - self._batch_edges[buckets]).tolist(), strict=True)

    def _padded(self, order: Iterator[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Ranks that would have no batch in the last step repeat others of the last bucket."""
        bucket = number = 0
        for bucket, number in order:
            yield bucket, number
        num_batches = int(self._batch_edges[bucket + 1] - self._batch_edges[bucket])
        yield from ((bucket, later % num_batches) for later in itertools.count(number + 1))

    def _batch(self, epoch: int, bucket: int, number: int) -> list[Draw]:
        """With 4 rows to a batch, batch 2 has the places 8 to 11 of its bucket's shuffled rows."""
        seeds, rows, batch_size = (self.seed, epoch), self._rows_of_bucket[bucket], self._batch_sizes[bucket]
        places = np.arange(number * batch_size, min((number + 1) * batch_size, len(rows)))
        if self.shuffle:
            places = permute(places, len(rows), (*seeds, bucket))
        return [self._parts.draw(index, seeds) for index in rows[places].tolist()]

    def state_at(self, cursor: Cursor) -> dict[str, int]:
        history = self._ranks_by_position(cursor).items()
        ranks = {
            f"{_RANKS_FROM}{position}": count for position, count in history if (position, count) != (0, 1)
        }
        return super().state_at(cursor) | ranks

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        names = (name for name in state if name.startswith(_RANKS_FROM))
        self._loaded_ranks = {int(name.removeprefix(_RANKS_FROM)): int(state[name]) for name in names}


def _in_groups(batches: Iterator[tuple[int, int]], world_size: int) -> Iterator[tuple[int, int]]:
    """A batch waits until its bucket has one for every rank. Those that wait in vain come last."""
    waiting = defaultdict(list)
    for batch in batches:
        waiting[batch[0]].append(batch)
        if len(waiting[batch[0]]) == world_size:
            yield from waiting.pop(batch[0])
    # Only the last step can be filled up with its own bucket, so the one that lacks most comes last.
    for left_over in sorted(waiting.values(), key=len, reverse=True):
        yield from left_over


def _assign_rows(dataset: Any, buckets: Buckets) -> NDArray[np.void]:
    """An `_ASSIGNED_ROW` for each row."""
    if not hasattr(dataset, "row_pages"):
        raise InputError(
            "BucketSampler needs an LMDBVideoDataset, or a Subset or ConcatDataset of them, not "
            f"{type(dataset).__name__}. If that wraps one and keeps its indices, pass the one inside."
        )
    buckets_of_clips = [number for number, (frames, _, _) in enumerate(buckets.shapes) if frames > 1]
    first, pages = 0, []
    for page in dataset.row_pages():
        rows = np.zeros(len(page), _ASSIGNED_ROW)
        rows["bucket"] = buckets.buckets_of_page(page, first, dataset.video)
        if buckets.fps is not None:
            is_slower = page["fps"] < buckets.fps * (1 - SAME_RATE)
            rows["repeats_frames"] = is_slower & np.isin(rows["bucket"], buckets_of_clips)
        pages.append(rows)
        first += len(page)
    return np.concatenate(pages)


def _notes(assigned: NDArray[np.void], buckets: Buckets) -> Iterator[str]:
    for why in NoBucket:
        if count := np.count_nonzero(assigned["bucket"] == why):
            yield f"{count:,} rows are {buckets.reason(why)}, and are left out."
    if count := np.count_nonzero(assigned["repeats_frames"]):
        yield (
            f"{count:,} rows have fewer than {buckets.fps:g} frames a second, so their clips repeat frames. "
            "Lower fps=, or leave them out."
        )
