"""Whole numbers of draws in each epoch, for groups whose shares of an epoch are not whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .permutation import random_numbers

_FRACTION_BITS = 32  # few enough that sums of fractions are exact in a float


class Tickets(NamedTuple):
    """How one epoch is divided."""

    edges: NDArray[np.int64]  # group g owns the tickets from edges[g] up to edges[g + 1]
    earlier_draws: NDArray[np.int64]  # each group's, in all epochs before this one


def divide_epoch(shares: NDArray[np.float64], size: int, seed: int, epoch: int) -> Tickets:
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
        summed: NDArray[np.int64] = num_epochs * whole + np.floor(
            num_epochs * (fractions + lowest_offset)
        ).astype(np.int64)
        return summed

    # The epochs before epoch 13 are summed as three runs: 8 from epoch 0, 4 from epoch 8, and 1 from 12.
    earlier_edges, first_epoch = np.zeros_like(whole), 0
    while first_epoch < epoch:
        num_epochs = 1 << ((epoch - first_epoch).bit_length() - 1)
        earlier_edges += summed_edges(first_epoch, num_epochs)
        first_epoch += num_epochs
    return Tickets(summed_edges(epoch, 1), np.diff(earlier_edges))


def _offset(seed: int, epoch: int) -> float:
    """Van der Corput's sequence, which covers 0 to 1 evenly at any length: 0, 1/2, 1/4, 3/4, 1/8 and so on.

    It is the epoch's bits in reverse, after the binary point. The seed flips some of them.
    """
    bits = (epoch ^ int(random_numbers((seed,), 1)[0])) % (1 << _FRACTION_BITS)
    return int(f"{bits:0{_FRACTION_BITS}b}"[::-1], 2) / (1 << _FRACTION_BITS)
