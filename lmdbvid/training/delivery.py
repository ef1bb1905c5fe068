"""The last step of a batch: onto its device, and into the numbers that the model takes."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..errors import InputError
from .dataset import LMDBVideoDataset

Channels = float | Sequence[float] | None

_BUFFERS = 2  # one is filled while the other is copied
_ALIGNMENT = 256


def resolve(device: str | int | torch.device | None) -> torch.device:
    try:
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cpu")
    except (RuntimeError, TypeError):
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError("device must be 'cpu', 'cuda' or such as 'cuda:1'. Use .to() for others.")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"{device} is asked for, and torch finds {torch.cuda.device_count()} GPUs: there is no driver, "
            "or this is torch's CPU build. Leave out device= and decoder= to work on the CPU."
        )
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


class Uploader:
    """Copies batches to a GPU on a side stream, through pinned buffers that stay in here."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._in_flight: deque[tuple[torch.Tensor, Any]] = deque()  # each buffer, and its copy's event

    def __call__(self, batch: Any) -> Any:
        leaves, structure = tree_flatten(batch)
        places, size = {}, 0
        for number, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.layout is torch.strided:
                places[number], size = size, size + leaf.nbytes + -leaf.nbytes % _ALIGNMENT
            elif not isinstance(leaf, torch.Tensor) or leaf.is_cpu:
                leaves[number] = leaf.to(self._device) if hasattr(leaf, "to") else leaf
        buffer, consumer = self._buffer(size), torch.cuda.current_stream(self._device)
        consumer.wait_stream(torch.cuda.default_stream(self._device))  # where NVDEC's threads work
        with torch.cuda.stream(self._stream):
            for number, start in places.items():
                leaf = leaves[number]
                strides = torch.empty_like(leaf, device="meta").stride()  # keeps channels-last
                pinned = buffer[start : start + leaf.nbytes].view(leaf.dtype).as_strided(leaf.shape, strides)
                leaves[number] = pinned.copy_(leaf).to(self._device, non_blocking=True, copy=True)
            copied = self._stream.record_event()
        self._in_flight.append((buffer, copied))
        consumer.wait_event(copied)
        for leaf in leaves:
            if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
                leaf.record_stream(consumer)  # or its memory could be reused while the model reads it
        return tree_unflatten(leaves, structure)

    def _buffer(self, size: int) -> torch.Tensor:
        if len(self._in_flight) == _BUFFERS:
            buffer, copied = self._in_flight.popleft()
            copied.synchronize()
            if len(buffer) >= size:
                return buffer
        return pinned_bytes(size)


def pinned_bytes(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


class Normalizer:
    """Turns a batch's pixels into `(pixels / 255 - mean) / std`. Floats are not divided by 255."""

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
        self._layout: str = getattr(dataset, "layout", "TCHW")

    def __call__(self, batch: Any) -> Any:
        if not (isinstance(batch, Mapping) and all(name in batch for name in self._fields)):
            raise InputError(f"dtype, mean and std need batches that are dicts with {list(self._fields)}.")
        return {**batch, **{name: self._apply(batch[name], name) for name in self._fields}}

    def _apply(self, pixels: Any, name: str) -> Any:
        if isinstance(pixels, list | tuple):  # ragged clips, or SlowFast's pathways
            return [self._apply(one, name) for one in pixels]
        after = 3 - self._layout.index("C")
        if not (isinstance(pixels, torch.Tensor) and pixels.ndim > after and pixels.shape[-1 - after] == 3):
            raise InputError(
                f"dtype, mean and std need {name!r} as a tensor in the dataset's layout, {self._layout}. "
                "If a transform changes that, normalise there."
            )
        self._mean, self._std = self._mean.to(pixels.device), self._std.to(pixels.device)
        mean, std = (values.view(3, *[1] * after) for values in (self._mean, self._std))
        scale = 1 / (std * (255 if pixels.dtype == torch.uint8 else 1))
        return torch.addcmul(-mean / std, pixels, scale).to(self._dtype)


def _wrapped(dataset: Any) -> Any:
    return getattr(dataset, "dataset", next(iter(getattr(dataset, "datasets", ())), None))


def _channels(name: str, values: Channels, default: float) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(default if values is None else values, dtype=torch.float32).expand(3)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"{name} must be a number, or three for R, G and B, not {values!r}.") from None
    if name == "mean" and tensor.abs().max() > 1:
        raise InputError(f"mean and std are on the scale of 0 to 1, unlike {values!r}. Divide them by 255.")
    return tensor.contiguous()
