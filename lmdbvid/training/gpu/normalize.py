"""From a batch's pixels to the numbers that the model takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from lmdbvid.errors import InputError
from lmdbvid.training.dataset.dataset import LMDBVideoDataset
from lmdbvid.training.dataset.wrappers import Parts

Channels = float | Sequence[float] | None

_WHITE = {torch.uint8: 255, torch.uint16: 65535}
_HIGHEST_FLOAT = 16  # of pixels that count from 0 to 1, however they were brightened or normalised


class Normalizer:
    """Turns a batch's pixels into `(pixels / 255 - mean) / std`. Floats must count from 0 to 1.

    Raw streams are left alone.
    """

    def __init__(self, parts: Parts, dtype: torch.dtype | None, mean: Channels, std: Channels) -> None:
        self._dtype = torch.float32 if dtype is None else dtype
        if not (isinstance(self._dtype, torch.dtype) and self._dtype.is_floating_point):
            raise InputError(f"dtype must be a floating type, such as torch.bfloat16, not {dtype!r}.")
        self._mean, self._std = _channels("mean", mean, 0), _channels("std", std, 1)
        if not self._std.all():
            raise InputError(f"std must not be 0, unlike {std!r}.")
        dataset = next((ours for ours in parts.ours if isinstance(ours, LMDBVideoDataset)), None)
        self._names = ["video"] if dataset is None else dataset.pictures()
        self._layout: str = "TCHW" if dataset is None else dataset.layout

    def check(self, batch: Any) -> Any:
        """Before the batch goes to its device, where looking at a value would wait for the model."""
        if not (isinstance(batch, Mapping) and all(name in batch for name in self._names)):
            found = (
                f"have {list(batch)}" if isinstance(batch, Mapping) else f"are of type {type(batch).__name__}"
            )
            raise InputError(
                f"dtype, mean and std need batches that are dicts with the pixels as {self._names}, and "
                f"these {found}. Keep those names, or leave the options out and normalise in your loop."
            )
        for name in self._names:
            for pixels in tree_leaves(batch[name]):
                if pixels is not None:
                    self._check_pixels(pixels, name)
        return batch

    def _check_pixels(self, pixels: Any, name: str) -> None:
        axis = self._layout.index("C") - 4
        if not (isinstance(pixels, torch.Tensor) and pixels.ndim >= -axis and pixels.shape[axis] == 3):
            raise InputError(
                f"dtype, mean and std need {name!r} as a tensor in the dataset's layout, {self._layout}. "
                "If a transform changes that, normalise there."
            )
        if pixels.dtype not in _WHITE and pixels.numel() and (highest := pixels.amax()) > _HIGHEST_FLOAT:
            raise InputError(
                f"dtype, mean and std take pixels of {pixels.dtype} to count from 0 to 1, and {name!r} "
                f"reaches {highest:.0f}. In the transform, divide by 255, or return uint8."
            )

    def __call__(self, batch: Any) -> Any:
        return {**batch, **{name: self._apply(batch[name]) for name in self._names}}

    def _apply(self, pixels: Any) -> Any:
        if isinstance(pixels, list | tuple):  # ragged clips, or SlowFast's pathways
            return [self._apply(one) for one in pixels]
        if pixels is None:  # a media column without a medium
            return None
        axes_after = 3 - self._layout.index("C")
        self._mean, self._std = self._mean.to(pixels.device), self._std.to(pixels.device)
        mean, std = (values.view(3, *[1] * axes_after) for values in (self._mean, self._std))
        scale = 1 / (std * _WHITE.get(pixels.dtype, 1))
        if pixels.dtype == torch.uint16:  # which torch does not promote
            pixels = pixels.float()
        return torch.addcmul(-mean / std, pixels, scale).to(self._dtype)


def _channels(name: str, values: Channels, default: float) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(default if values is None else values, dtype=torch.float32).expand(3)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"{name} must be a number, or three for R, G and B, not {values!r}.") from None
    if name == "mean" and tensor.abs().max() > 1:
        raise InputError(f"mean and std are on the scale of 0 to 1, unlike {values!r}. Divide them by 255.")
    return tensor.contiguous()
