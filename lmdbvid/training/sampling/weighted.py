"""Epochs in which groups have chosen shares: a mix of packs, or balanced classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.training.dataset.dataset import LMDBVideoDataset
from lmdbvid.training.dataset.seeds import Draw
from lmdbvid.training.dataset.wrappers import Parts

from .permutation import permute, random_numbers
from .sampler import ResumableSampler

_FRACTION_BITS = 32  # few enough that sums of fractions are exact in a float


class _Tickets(NamedTuple):
    """How one epoch is divided into whole numbers of draws."""

    edges: NDArray[np.int64]  # group g owns the tickets from edges[g] up to edges[g + 1]
    earlier_draws: NDArray[np.int64]  # each group's, in all epochs before this one


class WeightedSampler(ResumableSampler[int]):
    """Gives each group its share of every epoch. A group repeats a sample only after using all of them.

    A share that is not a whole number is rounded up in some epochs and down in others, so that it evens out.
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
        # Rows are counted group after group. `_rows_by_group` turns that count into an index, if they differ.
        self._rows_by_group: NDArray[Any] | None = None
        if checks.choice("by", by, ("dataset", "label")) == "label":
            labels = Parts(dataset).values_by_index(_labels)
            group_ids, self._group_sizes = np.unique(labels, return_counts=True)
            self._rows_by_group = np.argsort(labels, kind="stable").astype(np.min_scalar_type(len(labels)))
        elif isinstance(dataset, ConcatDataset):
            self._group_sizes = np.diff([0, *dataset.cumulative_sizes])
            group_ids = np.arange(len(self._group_sizes))
        else:
            raise InputError("by='dataset' needs a torch.utils.data.ConcatDataset.")
        self._group_starts = np.cumsum(self._group_sizes) - self._group_sizes
        self._shares = _shares(weights, by, group_ids, self._group_sizes)
        if num_samples is None:
            size = int(self._group_sizes.sum())
        else:
            size = checks.whole("num_samples", num_samples)
        self._latest_tickets: dict[tuple[int, int], _Tickets] = {}  # one entry, by seed and epoch
        super().__init__(size, dataset, shuffle=True, seed=seed, even=True, rank=rank, world_size=world_size)

    def _tickets_of(self, epoch: int) -> _Tickets:
        tickets = self._latest_tickets.get((self.seed, epoch))
        if tickets is None:
            tickets = _divide_epoch(self._shares, self.size, self.seed, epoch)
            self._latest_tickets = {(self.seed, epoch): tickets}
        return tickets

    def _steps_at(self, epoch: int, positions: NDArray[np.int64]) -> Iterator[Draw]:
        """Each position gets a shuffled ticket, and each group owns a range of the tickets.

        A group's draws are counted on through the epochs, and each pass over its rows is shuffled anew. Say
        a group of 25 rows owns tickets 10 to 39, so it has 30 draws per epoch. Ticket 17 of epoch 2 is then
        its draw 2 * 30 + 7 = 67, which is place 17 of pass 2, since 67 = 2 * 25 + 17.
        """
        tickets = permute(positions, self.size, (self.seed, epoch))
        edges, earlier_draws = self._tickets_of(epoch)
        groups = np.searchsorted(edges, tickets, "right") - 1
        group_sizes = self._group_sizes[groups]
        draws = earlier_draws[groups] + tickets - edges[groups]
        passes, places = np.divmod(draws, group_sizes)
        pass_seeds = passes * len(self._group_sizes) + groups  # one for each pass of each group
        indices = self._group_starts[groups] + permute(places, group_sizes, (self.seed,), pass_seeds)
        if self._rows_by_group is not None:
            indices = self._rows_by_group[indices]
        # With the pass among its seeds, a row that comes twice in an epoch gets other frames and crops.
        for index, pass_number in zip(indices.tolist(), passes.tolist(), strict=True):
            yield self._parts.draw(index, (self.seed, epoch, pass_number))


def _divide_epoch(shares: NDArray[np.float64], size: int, seed: int, epoch: int) -> _Tickets:
    """Each group gets its share of `size`, rounded up in some epochs and down in the others.

    Three equal shares of 4 tickets have the exact edges [0, 1.33, 2.67, 4]. Each epoch adds its own offset to
    them, and rounds down. An offset of 0.1 gives the groups 1, 1 and 2 tickets; 0.6 gives 1, 2 and 1; and
    0.85 gives 2, 1 and 1.
    """
    totals = np.cumsum(np.append(0.0, shares))
    exact_edges = totals / totals[-1] * size
    whole = np.floor(exact_edges).astype(np.int64)
    fractions = np.round((exact_edges - whole) * 2**_FRACTION_BITS) / 2**_FRACTION_BITS

    def summed_edges(first_epoch: int, num_epochs: int) -> NDArray[np.int64]:
        # The offsets of n such epochs lie 1/n apart, and the sum of floor(x + i/n) is floor(n * x).
        lowest_offset = _offset(seed, first_epoch) % (1 / num_epochs)
        summed_fractions = np.floor(num_epochs * (fractions + lowest_offset)).astype(np.int64)
        summed: NDArray[np.int64] = num_epochs * whole + summed_fractions
        return summed

    # The epochs before epoch 13 are summed as three runs: 8 from epoch 0, 4 from epoch 8, and 1 from 12.
    earlier_edges, first_epoch = np.zeros_like(whole), 0
    while first_epoch < epoch:
        num_epochs = 1 << ((epoch - first_epoch).bit_length() - 1)
        earlier_edges += summed_edges(first_epoch, num_epochs)
        first_epoch += num_epochs
    return _Tickets(summed_edges(epoch, 1), np.diff(earlier_edges))


def _offset(seed: int, epoch: int) -> float:
    """Van der Corput's sequence, which covers 0 to 1 evenly at any length: 0, 1/2, 1/4, 3/4, 1/8 and so on.

    It is the epoch's bits in reverse, after the binary point. The seed flips some of them.
    """
    bits = (epoch ^ int(random_numbers((seed,), 1)[0])) % (1 << _FRACTION_BITS)
    return int(f"{bits:0{_FRACTION_BITS}b}"[::-1], 2) / (1 << _FRACTION_BITS)


def _shares(
    weights: Sequence[float] | None, by: str, group_ids: NDArray[np.int64], group_sizes: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Each group's weight, or 0 for an empty group. A group's id is its label, or its part's number."""
    if weights is None:
        shares = np.ones(len(group_ids))
    else:
        too_few = group_ids.min() < 0 or group_ids.max() >= len(weights)
        too_many = by == "dataset" and len(weights) > len(group_ids)  # a class, though, may have no rows
        if too_few or too_many:
            raise InputError(
                f"There are {len(weights)} weights, for {by}s from {group_ids.min()} to {group_ids.max()}."
            )
        shares = np.asarray(weights, float)[group_ids]
    all_finite = np.isfinite(shares).all()
    shares[group_sizes == 0] = 0
    if not (all_finite and shares.min() >= 0 and shares.max() > 0):
        raise InputError(f"weights must be 0 or more, and not all 0, unlike {weights!r:.80}.")
    return shares


def _labels(dataset: Dataset[Any]) -> NDArray[np.int64]:
    if isinstance(dataset, LMDBVideoDataset):
        labels: NDArray[np.int64] = np.concatenate([page["label"].copy() for page in dataset.row_pages()])
        return np.asarray(dataset.relabelled(labels))
    if hasattr(dataset, "targets"):
        return np.asarray(dataset.targets, np.int64)
    raise InputError(
        f"by='label' needs an lmdbvid dataset, or one with `targets`, not {type(dataset).__name__}."
    )
