"""A shuffle that is computed, not stored."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 64


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's hash. Unlike numpy's generators, it is the same in every release."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def random_numbers(seeds: tuple[int, ...], count: int) -> NDArray[np.uint64]:
    state = np.zeros(1, np.uint64)
    for seed in seeds:
        state = _mix(state ^ np.uint64(seed % (1 << 64)))
    return _mix(_mix(np.arange(count, dtype=np.uint64)) ^ state)


def permute(
    positions: NDArray[np.int64],
    size: int | NDArray[np.int64],
    seeds: tuple[int, ...],
    own_seeds: NDArray[np.int64] | None = None,
) -> NDArray[np.int64]:
    """What lies at `positions` of a random permutation of range(size).

    Each position may be of another permutation, by having its own size, and one more seed in `own_seeds`.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway: each round pairs all values up, and a
    coin per pair decides whether they change places. It is exact at any size, small ones included.
    The partner of x is (pivot - x) % size. With size 5 and pivot 1, the pairs are (0, 1), (2, 4) and (3, 3).
    Both partners see the same coin, since it is a hash of the larger.
    """
    keys = random_numbers(seeds, 2 * _ROUNDS)[:, None]
    if own_seeds is not None:
        keys = _mix(keys ^ _mix(own_seeds.astype(np.uint64)))
    pivots = (keys[:_ROUNDS] % np.asarray(size, np.uint64)).astype(np.int64)
    for pivot, coin_key in zip(pivots, keys[_ROUNDS:], strict=True):
        partners = pivot - positions
        partners += size * (partners < 0)  # % size, at a fraction of the cost
        coins = _mix(np.maximum(positions, partners).view(np.uint64) ^ coin_key).view(np.int64)
        positions = np.where(coins < 0, partners, positions)
    return positions
