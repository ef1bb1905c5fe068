"""A value for each sample of a dataset, which may be made of Subsets and ConcatDatasets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Dataset, Subset


def values_by_index(
    dataset: Dataset[Any], values_of_part: Callable[[Dataset[Any]], NDArray[Any]]
) -> NDArray[Any]:
    """`values_of_part` of each innermost dataset, arranged as `dataset` arranges their samples."""
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([values_by_index(part, values_of_part) for part in dataset.datasets])
    if isinstance(dataset, Subset):
        return values_by_index(dataset.dataset, values_of_part).take(np.asarray(dataset.indices, np.int64))
    return values_of_part(dataset)
