"""From a batch's pixels to the numbers that the model takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from lmdbvid.errors import InputError
from lmdbvid.training.dataset.dataset import LMDBVideoDataset

Channels = float | Sequence[float] | None


class Normalizer:
    """Turns a batch's pixels into `(pixels / 255 - mean) / std`. Floats are not divided by 255.

    Raw streams are left alone.
    """

    def __init__(self, dataset: Any, dtype: torch.dtype | None, mean: Channels, std: Channels) -> None:
        self._dtype = torch.float32 if dtype is None else dtype
        if not (isinstance(self._dtype, torch.dtype) and self._dtype.is_floating_point):
            raise InputError(f"dtype must be a floating type, such as torch.bfloat16, not {dtype!r}.")
        self._mean, self._std = _channels("mean", mean, 0), _channels("std", std, 1)
        if not self._std.all():
            raise InputError(f"std must not be 0, unlike {std!r}.")
        while not isinstance(dataset, LMDBVideoDataset) and (inner := _wrapped(dataset)) is not None:
            dataset = inner
        self._fields = getattr(dataset, "streams", None) or ("video",)
        raw_names = dataset.raw_streams() if isinstance(dataset, LMDBVideoDataset) else []
        self._fields = [name for name in self._fields if name not in raw_names]
        self._layout: str = getattr(dataset, "layout", "TCHW")

    def __call__(self, batch: Any) -> Any:
        if not (isinstance(batch, Mapping) and all(name in batch for name in self._fields)):
            raise InputError(
                f"dtype, mean and std need batches that are dicts with {list(self._fields)}. "
                "They apply to pixels alone, so leave them out with frames=0."
            )
        return {**batch, **{name: self._apply(batch[name], name) for name in self._fields}}

    def _apply(self, pixels: Any, name: str) -> Any:
        if isinstance(pixels, list | tuple):  # ragged clips, or SlowFast's pathways
            return [self._apply(one, name) for one in pixels]
        axes_after = 3 - self._layout.index("C")
        if not (
            isinstance(pixels, torch.Tensor)
            and pixels.ndim > axes_after
            and pixels.shape[-1 - axes_after] == 3
        ):
            raise InputError(
                f"dtype, mean and std need {name!r} as a tensor in the dataset's layout, {self._layout}. "
                "If a transform changes that, normalise there."
            )
        self._mean, self._std = self._mean.to(pixels.device), self._std.to(pixels.device)
        mean, std = (values.view(3, *[1] * axes_after) for values in (self._mean, self._std))
        scale = 1 / (std * (255 if pixels.dtype == torch.uint8 else 1))
        return torch.addcmul(-mean / std, pixels, scale).to(self._dtype)


def _wrapped(dataset: Any) -> Any:
    """What a Subset or the like holds, or the first part of a ConcatDataset; None if it is no wrapper."""
    if hasattr(dataset, "dataset"):
        return dataset.dataset
    return next(iter(getattr(dataset, "datasets", ())), None)


def _channels(name: str, values: Channels, default: float) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(default if values is None else values, dtype=torch.float32).expand(3)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"{name} must be a number, or three for R, G and B, not {values!r}.") from None
    if name == "mean" and tensor.abs().max() > 1:
        raise InputError(f"mean and std are on the scale of 0 to 1, unlike {values!r}. Divide them by 255.")
    return tensor.contiguous()
