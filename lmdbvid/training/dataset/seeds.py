"""What a sample's random choices follow."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmdbvid.compat import cached_property


class Draw(NamedTuple):
    """One sample of an epoch, as a sampler gives it."""

    index: Any  # in the outermost dataset. Only a sampler of the user's gives anything but an int
    seeds: tuple[int, ...]  # such as the sampler's seed and the epoch
    is_repeat: bool = False  # whether wrappers may lead an earlier index to the same sample
    inner_indices: tuple[int, ...] = ()  # which wrappers are expected to turn it into


def seed_of(draws: Sequence[Draw], purpose: str) -> int:
    """For the user's code around our datasets: a wrapper, or a collate_fn."""
    return _hashed(
        f"{purpose} {[(draw.index if type(draw.index) is int else 0, draw.seeds) for draw in draws]}"
    )


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest(), "little")


class SampleSeeds:
    """All that decides the random choices of one read of one of our datasets."""

    def __init__(self, numbers: list[int], earlier_reads: int = 0, purpose: str = "") -> None:
        """`earlier_reads` are of this index, by a wrapper that reads it several times for one sample."""
        self._numbers, self._earlier_reads, self._purpose = numbers, earlier_reads, purpose

    @classmethod
    def of(cls, draw: Draw, dataset_seed: int, index: int, earlier_reads: int = 0) -> SampleSeeds:
        numbers = [dataset_seed, int(index) % (1 << 64), *draw.seeds]
        return cls([*numbers, draw.index + 1] if draw.is_repeat else numbers, earlier_reads)

    def branch(self, purpose: str) -> SampleSeeds:
        """For choices that must not move the others, such as those of a view."""
        purpose = f"{self._purpose}/{purpose}"
        return SampleSeeds(self._numbers, self._earlier_reads, purpose)

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeding it is slow, and a plain window makes no choice."""
        key = [self._earlier_reads] if self._earlier_reads or self._purpose else []
        if self._purpose:
            key.append(zlib.crc32(self._purpose.encode()))
        # numpy makes these words of a list too, but slowly.
        words = b"".join(
            [n.to_bytes(-(-n.bit_length() // 32) * 4 or 4, "little") for n in map(int, self._numbers)]
        )
        sequence = np.random.SeedSequence(np.frombuffer(words, np.uint32), spawn_key=key)
        return np.random.Generator(np.random.PCG64(sequence))

    def afresh(self) -> SampleSeeds:
        """With an `rng` from which nothing has been drawn."""
        return SampleSeeds(self._numbers, self._earlier_reads, self._purpose)

    @property
    def global_seed(self) -> int:
        """For `generators`. It is a hash, and not a draw, so that it does not move `rng`."""
        return _hashed(f"{[int(number) for number in self._numbers]} {self._earlier_reads}{self._purpose}")
