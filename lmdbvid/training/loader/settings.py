"""Noticing that a dataset was changed: helpers work on copies of it, and prefetch into the next epoch."""

from __future__ import annotations

from lmdbvid.training.dataset.transforms.runner import TransformRunner
from lmdbvid.training.dataset.windows import WindowIndex
from lmdbvid.training.dataset.wrappers import Parts, values_within

_CACHES = (TransformRunner, WindowIndex)  # whose insides change as samples are read
_SCALARS = (bool, int, float, str)


class Settings:
    """The given `options`, and the attributes of each lmdbvid dataset in `parts`, as they are now.

    That includes the attributes of its crop, of its transform, of the steps of that transform, and so on.
    """

    def __init__(self, parts: Parts, *options: object) -> None:
        self._values = [parts.dataset, *options]
        for ours in parts.ours:
            self._values += [ours, *values_within(ours, _CACHES)]

    def same_as(self, other: Settings) -> bool:
        if len(self._values) != len(other._values):
            return False
        return all(
            mine is theirs or (isinstance(mine, _SCALARS) and type(mine) is type(theirs) and mine == theirs)
            for mine, theirs in zip(self._values, other._values, strict=True)
        )
