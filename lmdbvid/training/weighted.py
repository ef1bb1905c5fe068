"""Epochs in which groups have chosen shares: a mix of packs, or balanced classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, Subset

from .. import checks
from ..errors import InputError
from .dataset import LMDBVideoDataset
from .permutation import permute
from .sampler import Schedule
from .seeding import Draw


class WeightedSampler(Schedule[int]):
    """Gives each group its exact share of every epoch. A group repeats a sample only after using all of them.

    The other arguments are those of `EpochSampler`.

    Args:
        by: "dataset" groups by the parts of a ConcatDataset, in constant memory. "label" groups by class,
            and holds 4 bytes per row.
        weights: The groups' shares, by part or by label. The default is equal shares.
        num_samples: The length of an epoch over all ranks. The default is the dataset's.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        *,
        by: Literal["dataset", "label"],
        weights: Sequence[float] | None = None,
        num_samples: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._order: NDArray[Any] | None = None
        if checks.choice("by", by, ("dataset", "label")) == "label":
            labels = _labels(dataset)
            names, self._sizes = np.unique(labels, return_counts=True)
            self._order = np.argsort(labels, kind="stable").astype(np.min_scalar_type(len(labels)))
        elif isinstance(dataset, ConcatDataset):
            self._sizes = np.diff([0, *dataset.cumulative_sizes])
            names = np.arange(len(self._sizes))
        else:
            raise InputError("by='dataset' needs a torch.utils.data.ConcatDataset.")
        if weights is not None and (
            names.min() < 0 or names.max() >= len(weights) or (by == "dataset" and len(weights) > len(names))
        ):
            raise InputError(
                f"There are {len(weights)} weights, for {by}s from {names.min()} to {names.max()}."
            )
        shares = (np.ones(len(names)) if weights is None else np.asarray(weights, float)[names]) * (
            self._sizes > 0
        )
        if not (np.isfinite(shares).all() and shares.min() >= 0 < shares.max()):
            raise InputError(f"weights must be 0 or more, and not all 0, unlike {weights!r:.80}.")
        size = int(self._sizes.sum()) if num_samples is None else checks.whole("num_samples", num_samples)
        self._edges = np.rint(np.cumsum([0, *shares]) / shares.sum() * size).astype(np.int64)
        self._firsts = np.cumsum(self._sizes) - self._sizes
        super().__init__(size, shuffle=True, seed=seed, even=True, rank=rank, world_size=world_size)

    def _at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[int]:
        slots = permute(positions, self.size, (self.seed, epoch))
        groups = np.searchsorted(self._edges, slots, "right") - 1
        # A group's draws are counted on through the epochs, and each round through it is shuffled anew.
        draws = epoch * np.diff(self._edges)[groups] + slots - self._edges[groups]
        rounds, places = np.divmod(draws, self._sizes[groups])
        indices = self._firsts[groups] + permute(
            places, self._sizes[groups], (self.seed,), rounds * len(self._sizes) + groups
        )
        indices = indices if self._order is None else self._order[indices]
        return (
            Draw(i, (self.seed, epoch, r)) for i, r in zip(indices.tolist(), rounds.tolist(), strict=True)
        )


def _labels(dataset: Dataset[Any]) -> NDArray[np.int64]:
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([_labels(part) for part in dataset.datasets])
    if isinstance(dataset, Subset):
        return _labels(dataset.dataset).take(np.asarray(dataset.indices, np.int64))
    if isinstance(dataset, LMDBVideoDataset):
        return np.concatenate([page["label"].copy() for page in dataset._row_pages()])
    if hasattr(dataset, "targets"):
        return np.asarray(dataset.targets, np.int64)
    raise InputError(
        f"by='label' needs an lmdbvid dataset, or one with `targets`, not {type(dataset).__name__}."
    )
