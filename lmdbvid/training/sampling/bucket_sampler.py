"""Batches whose rows share a bucket."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from lmdbvid.errors import InputError
from lmdbvid.training.dataset.indexing import SeededIndex

from .buckets import Buckets, NoBucket
from .permutation import permute
from .rows import values_by_index
from .sampler import ResumableSampler

_SAME_RATE = 0.99  # 23.976 fps passes for 24
_ASSIGNED_ROW = np.dtype([("bucket", np.int32), ("repeats_frames", np.bool_)])


class BucketSampler(ResumableSampler[list[int]]):
    """Whole batches, each from one bucket: a DataLoader's `batch_sampler`, or a ClipLoader's `sampler`.

    It decodes nothing, so it also groups cached latents, given the `Buckets` that they were made with.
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
        assigned = values_by_index(dataset, lambda part: _assign_rows(part, buckets))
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
        super().__init__(
            size, dataset, shuffle=shuffle, seed=seed, even=even, rank=rank, world_size=world_size
        )

    def _steps_at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[list[int]]:
        """Batches are numbered bucket after bucket.

        With the edges [0, 3, 8], batch 5 is batch 2 of the second bucket. If its batches have 4 rows, those
        are the places 8 to 11 of that bucket's shuffled rows.
        """
        seeds = (self.seed, epoch)
        batch_numbers = permute(positions, self.size, seeds) if self.shuffle else positions
        for number in batch_numbers.tolist():
            bucket = int(np.searchsorted(self._batch_edges, number, "right")) - 1
            rows, batch_size = self._rows_of_bucket[bucket], self._batch_sizes[bucket]
            first = (number - int(self._batch_edges[bucket])) * batch_size
            places = np.arange(first, min(first + batch_size, len(rows)))
            if self.shuffle:
                places = permute(places, len(rows), (*seeds, bucket))
            yield [SeededIndex(index, seeds) for index in rows[places].tolist()]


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
            is_slower = page["fps"] < buckets.fps * _SAME_RATE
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
