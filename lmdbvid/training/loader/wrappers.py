"""Seeing through the datasets that wrap ours."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sized
from typing import Any

from torch.utils.data import ConcatDataset, Dataset, StackDataset, Subset

from lmdbvid.training.dataset.dataset import LMDBVideoDataset
from lmdbvid.training.dataset.image_folder import LMDBImageFolder

OurDataset = LMDBVideoDataset | LMDBImageFolder


def unwrapped(dataset: Any, index: int) -> tuple[Any, int]:
    """The dataset within any Subsets and ConcatDatasets that `dataset[index]` asks, and for which index."""
    if isinstance(dataset, Subset) and 0 <= index < len(dataset.indices):
        inner = dataset.indices[index]
        if hasattr(inner, "__index__"):
            return unwrapped(dataset.dataset, int(inner))
    if isinstance(dataset, ConcatDataset) and 0 <= index < dataset.cumulative_sizes[-1]:
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        first = dataset.cumulative_sizes[part - 1] if part else 0
        return unwrapped(dataset.datasets[part], index - first)
    return dataset, index


def likely_reads(dataset: Any, index: int) -> Iterator[tuple[OurDataset, int]]:
    """Any other wrapper is taken to hand its index on to each dataset of its own length that it has."""
    dataset, index = unwrapped(dataset, index)
    if isinstance(dataset, OurDataset):
        yield dataset, index
        return
    members = dataset.datasets if isinstance(dataset, StackDataset) else vars(dataset)
    for member in list(members.values() if isinstance(members, dict) else members):
        if isinstance(member, Dataset) and isinstance(member, Sized) and len(member) == len(dataset):
            yield from likely_reads(member, index)
