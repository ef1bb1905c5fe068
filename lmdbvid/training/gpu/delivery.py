"""Bringing a batch onto its device."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from lmdbvid.errors import InputError
from lmdbvid.training.batches.collate import is_plain_tensor

_BUFFERS = 2  # one is filled while the other is copied
_ALIGNMENT = 256
_SINGLE_PRECISION = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def resolve(device: str | int | torch.device | None) -> torch.device:
    try:
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cpu")
    except (RuntimeError, TypeError):
        raise InputError(
            f"device must be one of torch's, such as 'cpu', 'cuda:1' or 'mps', not {device!r}."
        ) from None
    if device.type != "cuda":
        _check_usable(device)
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"{device} is asked for, and torch finds {torch.cuda.device_count()} GPUs: there is no driver, "
            "or this is torch's CPU build. Leave out device= and decoder= to work on the CPU."
        )
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def _check_usable(device: torch.device) -> None:
    try:
        torch.empty(1, dtype=torch.uint8, device=device)
    except Exception as error:  # each backend has its own kind
        raise InputError(
            f"{device} is asked for, and this torch cannot use it. Leave out device= to work on the CPU."
        ) from error


class Mover:
    """Copies batches to any device but a CUDA one. It waits for each copy, since the batch is then reused."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._narrowed = {} if _has_float64(device) else _SINGLE_PRECISION

    def __call__(self, batch: Any) -> Any:
        return tree_map(self._move, batch)

    def _move(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) and leaf.dtype in self._narrowed:
            leaf = leaf.to(self._narrowed[leaf.dtype])
        return leaf.to(self._device) if hasattr(leaf, "to") else leaf  # a tensor, or a tokenizer's output


def _has_float64(device: torch.device) -> bool:
    """Apple's mps has none, and every batch has some: its timestamps."""
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except (RuntimeError, TypeError):
        return False
    return True


class _Copy(NamedTuple):
    """A batch on its way to the GPU."""

    buffer: torch.Tensor
    done: torch.cuda.Event


class Uploader:
    """Copies batches to a GPU on a side stream, through pinned buffers that stay in here."""

    def __init__(self, device: torch.device) -> None:
        self._device, self.stream = device, torch.cuda.Stream(device)
        self._in_flight: deque[_Copy] = deque()

    def __call__(self, batch: Any) -> Any:
        leaves, structure = tree_flatten(batch)
        offsets, size = {}, 0  # in the pinned buffer, by leaf
        for number, leaf in enumerate(leaves):
            if is_plain_tensor(leaf):
                offsets[number] = size
                size += math.ceil(leaf.nbytes / _ALIGNMENT) * _ALIGNMENT
            elif hasattr(leaf, "to") and getattr(leaf, "is_cpu", True):  # such as BoundingBoxes
                leaves[number] = leaf.to(self._device)
        buffer = self._free_buffer(size)
        model_stream = torch.cuda.current_stream(self._device)
        model_stream.wait_stream(torch.cuda.default_stream(self._device))  # where NVDEC's threads work
        with torch.cuda.stream(self.stream):
            for number, offset in offsets.items():
                pinned = _copy_into(buffer[offset:], leaves[number])
                leaves[number] = pinned.to(self._device, non_blocking=True, copy=True)
            done = self.stream.record_event()
        self._in_flight.append(_Copy(buffer, done))
        model_stream.wait_event(done)
        for leaf in leaves:
            if isinstance(leaf, torch.Tensor) and leaf.device.type == self._device.type:
                leaf.record_stream(model_stream)  # or its memory could be reused while the model reads it
        return tree_unflatten(leaves, structure)

    def _free_buffer(self, size: int) -> torch.Tensor:
        if len(self._in_flight) == _BUFFERS:
            oldest = self._in_flight.popleft()
            oldest.done.synchronize()
            if len(oldest.buffer) >= size:
                return oldest.buffer
        return pinned_bytes(size)


def _copy_into(buffer: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    strides = torch.empty_like(tensor, device="meta").stride()  # dense, and still channels-last
    return buffer[: tensor.nbytes].view(tensor.dtype).as_strided(tensor.shape, strides).copy_(tensor)


def pinned_bytes(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)
