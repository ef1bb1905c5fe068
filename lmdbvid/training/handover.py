"""Passing tensors between processes: large ones by their place in a slot, small ones by value."""

from __future__ import annotations

import os
import threading
import uuid
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import torch

from .pool import Lease, Mapping, Pool, Slot

_WORKER_SLOTS = 16  # at most; a worker makes only as many as are in use at once


class Place(NamedTuple):
    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    def tensor(self, mapping: Mapping, lease: Lease) -> torch.Tensor:
        memory = torch.from_numpy(lease.array(mapping, self.offset, self.size))
        return memory.view(self.dtype).as_strided(self.shape, self.strides)


def by_value(tensor: torch.Tensor) -> tuple[Any, ...]:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return _from_bytes, (flat.view(torch.uint8).numpy().tobytes(), tensor.dtype, tuple(tensor.shape))


def _from_bytes(data: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return (
        torch.frombuffer(bytearray(data), dtype=dtype).view(shape)
        if data
        else torch.empty(shape, dtype=dtype)
    )


class _WorkerPool(Pool):
    """The slots of one worker of a stock DataLoader."""

    def __init__(self) -> None:
        super().__init__(_WORKER_SLOTS)
        self.name = uuid.uuid4().int
        self.lifeline: int | None = None


_worker: _WorkerPool | None = None
_received: dict[int, dict[int, Mapping]] = {}  # in the training process: by worker, then by slot


def worker_slot() -> Slot | None:
    global _worker
    if _worker is None:
        _worker = _WorkerPool()
    try:
        return _worker.take()
    except OSError:  # out of descriptors; the plain way is slower, but works
        return None


def by_reference(slot: Slot, cell: int, place: Place) -> tuple[Any, ...]:
    """From a DataLoader's worker. A descriptor goes along only if the slot is new, or has grown."""
    assert _worker is not None
    descriptor = lifeline = None
    if slot.announced < slot.mapping.size:
        descriptor, slot.announced = DupFd(slot.descriptor), slot.mapping.size
    if _worker.lifeline is None:
        theirs, _worker.lifeline = os.pipe()
        lifeline = DupFd(theirs)
        os.close(theirs)
    return _receive, (_worker.name, lifeline, slot.number, descriptor, cell, place)


def _receive(
    worker: int, lifeline: Any, number: int, descriptor: Any, cell: int, place: Place
) -> torch.Tensor:
    if lifeline:
        _received[worker] = {}
    mappings = _received.get(worker)
    if mappings is None:
        raise ConnectionResetError("The DataLoader worker that made this batch has ended.")
    if lifeline:
        threading.Thread(target=_forget_at_exit, args=(worker, lifeline.detach()), daemon=True).start()
    if descriptor:
        mappings[number] = Slot(number, descriptor.detach()).mapping
    return place.tensor(mappings[number], Lease(mappings[number], cell))


def _forget_at_exit(worker: int, lifeline: int) -> None:
    with open(lifeline, "rb", buffering=0) as pipe:
        pipe.read()  # returns when the worker is gone
    del _received[worker]


def _after_fork() -> None:
    global _worker
    _worker = None
    _received.clear()


os.register_at_fork(after_in_child=_after_fork)
