"""Noticing that a dataset was changed: helpers work on copies of it, and prefetch into the next epoch."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from torch.utils.data import ConcatDataset

from lmdbvid.packs.store import Videos
from lmdbvid.training.dataset.windows import WindowIndex

from .wrappers import OurDataset

# The insides of the first two change as samples are read, and so does the one attribute.
_NOT_LOOKED_INTO = (Videos, WindowIndex, type, types.ModuleType)
_CACHE_ATTRIBUTE = "_transform_runner"
_SCALARS = (bool, int, float, str)
# A longer list or dict is data, and not a setting. These limits keep the work independent of the data's size.
_MAX_ITEMS = 256
_MAX_VALUES = 10_000


class Settings:
    """The given `options`, and the attributes of each lmdbvid dataset in `dataset`, as they are now.

    That includes the attributes of its crop, of its transform, of the steps of that transform, and so on.
    """

    def __init__(self, dataset: object, *options: object) -> None:
        self._values = [dataset, *options]
        for ours in find_our_datasets(dataset):
            self._values += _values_within(ours)

    def same_as(self, other: Settings) -> bool:
        if len(self._values) != len(other._values):
            return False
        return all(
            mine is theirs or (isinstance(mine, _SCALARS) and type(mine) is type(theirs) and mine == theirs)
            for mine, theirs in zip(self._values, other._values, strict=True)
        )


def find_our_datasets(dataset: object) -> list[OurDataset]:
    if isinstance(dataset, ConcatDataset):  # which may have any number of parts
        return [ours for part in dataset.datasets for ours in find_our_datasets(part)]
    found: list[OurDataset] = []
    for value in _values_within(dataset):
        if isinstance(value, OurDataset):
            found.append(value)
        elif isinstance(value, ConcatDataset):
            found += [part for part in value.datasets if isinstance(part, OurDataset)]
    return found


def _values_within(root: object) -> list[object]:
    """`root` and what can be reached from it, nearest first."""
    values, waiting, seen = [root], deque([root]), {id(root)}
    while waiting and len(values) < _MAX_VALUES:
        for value in _members(waiting.popleft()):
            values.append(value)
            if id(value) not in seen:
                seen.add(id(value))
                waiting.append(value)
    return values


def _members(value: Any) -> Iterable[object]:
    if isinstance(value, _NOT_LOOKED_INTO):
        return ()
    if isinstance(value, list | tuple | dict):
        if len(value) > _MAX_ITEMS:
            return ()
        return list(value.values() if isinstance(value, dict) else value)
    attributes = dict(getattr(value, "__dict__", {}))
    attributes.pop(_CACHE_ATTRIBUTE, None)
    return attributes.values()
