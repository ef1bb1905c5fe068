"""A shuffle that is computed, not stored."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 64


def mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's hash. Unlike numpy's generators, it is the same in every release."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def stream(words: tuple[int, ...], positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    """The random numbers at `positions` of the stream that `words` name."""
    state = np.zeros(1, np.uint64)
    for word in words:
        state = mix(state ^ np.uint64(word % (1 << 64)))
    return mix(mix(positions.astype(np.uint64)) ^ state)


def permute(
    positions: NDArray[np.int64],
    size: int | NDArray[np.int64],
    words: tuple[int, ...],
    variants: NDArray[np.int64] | None = None,
) -> NDArray[np.int64]:
    """What lies at `positions` of a random permutation of range(size). `variants` choose one per position.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway: each round pairs all values up, and a
    coin per pair decides whether they change places. It is exact at any size, small ones included.
    """
    keys = stream(words, np.arange(2 * _ROUNDS))[:, None]
    if variants is not None:
        keys = mix(keys ^ mix(variants.astype(np.uint64)))
    pivots = (keys[:_ROUNDS] % np.asarray(size, np.uint64)).astype(np.int64)
    for pivot, key in zip(pivots, keys[_ROUNDS:], strict=True):
        partners = pivot - positions
        partners += size * (partners < 0)
        coins = mix(np.maximum(positions, partners).view(np.uint64) ^ key).view(np.int64)
        positions = np.where(coins < 0, partners, positions)
    return positions
