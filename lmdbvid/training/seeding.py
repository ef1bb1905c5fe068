"""Where a sample's randomness comes from."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

import numpy as np
import torch

_thread = threading.local()


class _Salt:
    def __init__(self, words: tuple[int, ...]) -> None:
        self.words = words
        self.sent = False


class Draw(int):
    """An index that knows the epoch that it was drawn in, so that it reaches persistent workers.

    Being an int, it passes through any wrapper, but `Subset` hands on an int of its own. So a Draw also
    speaks for plain indices in the thread that made or unpickled it, until it is served or sent away.
    """

    salt: _Salt

    def __new__(cls, index: int, words: tuple[int, ...]) -> Draw:
        self = super().__new__(cls, index)
        self.salt = _Salt(words)
        _thread.latest = weakref.ref(self.salt)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self.salt.sent = True
        return Draw, (int(self), self.salt.words)

    def __sub__(self, other: int) -> Draw:  # what ConcatDataset does to an index
        difference = int.__new__(Draw, int(self) - other)
        difference.salt = self.salt
        return difference


def generator(index: int, seed: int) -> np.random.Generator:
    """Fixed by seed, epoch and index under an EpochSampler; otherwise drawn afresh from torch's seed."""
    latest = getattr(_thread, "latest", None)
    if isinstance(index, Draw):
        words = index.salt.words
    elif latest and (salt := latest()) and not salt.sent:
        words = salt.words
    else:
        words = (int(torch.randint(1 << 62, ())),)
    return np.random.Generator(np.random.PCG64([seed, int(index) % (1 << 64), *words]))


def forget() -> None:
    """Plain indices in this thread are fresh again."""
    _thread.latest = None


os.register_at_fork(after_in_child=forget)
