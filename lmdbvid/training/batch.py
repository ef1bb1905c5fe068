"""Decoding samples straight into their rows of a batch, so that collating them copies nothing."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from ..errors import InputError
from . import handover, seeding
from .nvdec import Nvdec
from .pool import CELLS, Lease, Slot

SMALL = 32 << 10  # smaller tensors travel by value, so that keeping labels does not hold a whole batch

_thread = threading.local()


class _Region(NamedTuple):
    memory: NDArray[np.uint8]
    address: int
    offset: int  # in the slot


class Batch:
    """The memory of one batch: a slot if it is to cross to another process, else the heap."""

    def __init__(
        self,
        size: int,
        slot: Slot | None = None,
        released: Callable[[], None] | None = None,
        nvdec: Nvdec | None = None,
    ) -> None:
        self.size, self.nvdec = size, nvdec
        self._slot, self._lease = slot, slot and Lease(slot.mapping, 0, released)
        self._lock = threading.RLock()
        self._regions: list[_Region] = []
        self._fields: dict[str, NDArray[np.uint8]] = {}
        self._end = CELLS
        self._holders = 0

    @property
    def slot(self) -> Slot | None:
        """In a DataLoader's worker, one is taken when it is first needed."""
        if self._slot is None and get_worker_info() and (slot := handover.worker_slot()):
            self._slot, self._lease = slot, Lease(slot.mapping, 0)
        return self._slot

    def fetch(self, dataset: Dataset[Any], index: int, row: int) -> Any:
        """`dataset[index]`, with `buffer` handing out this row meanwhile."""
        outer, _thread.place = getattr(_thread, "place", None), (self, row, set())
        try:
            sample = dataset[index]
        finally:
            _thread.place = outer
        return self.adopt(sample) if type(sample) is dict else sample

    def adopt(self, sample: dict[str, Any]) -> dict[str, Any]:
        return {k: self.tag(v, k, sample.get("key")) if is_plain(v) else v for k, v in sample.items()}

    def row(self, field: str, row: int, shape: tuple[int, ...]) -> NDArray[np.uint8] | None:
        """The first row to arrive sets the field's shape; one of another shape has no place."""
        with self._lock:
            if field not in self._fields:
                self._fields[field] = self.allocate(self.size * math.prod(shape)).reshape(self.size, *shape)
        rows = self._fields[field]
        return rows[row] if rows.shape[1:] == shape else None

    def allocate(self, size: int) -> NDArray[np.uint8]:
        with self._lock:
            offset, self._end = self._end, self._end + size + -size % 64
            if self.slot and self._lease:
                memory = self._lease.array(self.slot.map(self._end), offset, size)
            else:
                memory = np.empty(size, np.uint8)
            self._regions.append(_Region(memory, memory.ctypes.data, offset))
        return memory

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL:
            return torch.empty(shape, dtype=dtype)
        return torch.from_numpy(self.allocate(size)).view(dtype).view(*shape)

    def _region_of(self, tensor: torch.Tensor) -> _Region | None:
        address = tensor.data_ptr()
        return next((r for r in self._regions if r.address <= address < r.address + len(r.memory)), None)

    def stack(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        """A view if the rows still lie where they were decoded, else a copy in this batch's memory."""
        first = rows[0]
        if len(rows) == self.size and first.dtype == torch.uint8 and (region := self._region_of(first)):
            step, start = len(region.memory) // self.size, first.data_ptr()
            like = (first.dtype, first.stride())
            if all(
                r.data_ptr() == start + i * step and (r.dtype, r.stride()) == like for i, r in enumerate(rows)
            ):
                whole = torch.from_numpy(region.memory)
                return whole.as_strided(
                    (len(rows), *first.shape), (step, *first.stride()), start - region.address
                )
        if any(row.dtype != first.dtype or not is_plain(row) for row in rows):
            return torch.stack(list(rows))
        # In the rows' own order of axes, which keeps channels-last, and makes each copy one memcpy.
        order = sorted(range(first.ndim), key=lambda axis: -first.stride()[axis])
        out = self.empty((len(rows), *(first.shape[axis] for axis in order)), first.dtype)
        torch.stack([row.permute(order) for row in rows] if first.ndim > 1 else list(rows), out=out)
        return out.permute(0, *(1 + order.index(axis) for axis in range(first.ndim)))

    def share(self, tensor: torch.Tensor) -> handover.Place | None:
        """Where a tensor lies in the slot, after copying it there if need be. None for a small one."""
        if tensor.nbytes < SMALL or not self.slot:
            return None
        if not (region := self._region_of(tensor)):
            return self.share(self.empty(tensor.shape, tensor.dtype).copy_(tensor))
        offset = region.offset + tensor.data_ptr() - region.address
        return handover.Place(offset, tensor.dtype, tuple(tensor.shape), tensor.stride())

    def hold(self) -> int | None:
        """Set a byte of the slot's header for a consumer to clear; None if there are no more."""
        if not self.slot or self._holders == CELLS - 1:
            return None
        self._holders += 1
        self.slot.mapping.cells[self._holders] = 1
        return self._holders

    def tag(self, tensor: torch.Tensor, field: object = None, key: object = None) -> BatchTensor:
        tagged = tensor.as_subclass(BatchTensor)
        tagged.origin = (self, field, key)
        return tagged


class BatchTensor(torch.Tensor):
    """A tensor whose type steers torch's collation and pickling to its batch. Any result of it is plain."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    origin: tuple[Batch, object, object]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()


class Ragged(list[Any]):
    """A sample's list, which is batched as it is: torch would transpose lists, or refuse unequal ones."""


def is_plain(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, BatchTensor)
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_quantized or value.is_nested)
    )


def buffer(field: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Memory for the sample in hand: its row of a batch, if it is part of one."""
    place = getattr(_thread, "place", None)
    if place and field not in place[2]:  # a subclass may read twice for one sample
        batch, row, taken = place
        taken.add(field)
        memory: NDArray[np.uint8] | None = batch.row(field, row, shape)
        if memory is not None:
            return memory
    return np.empty(shape, np.uint8)


def nvdec() -> Nvdec | None:
    """The GPU decoder of the batch in hand. Only a ClipLoader in the training process ever gives it one."""
    place = getattr(_thread, "place", None)
    return place[0].nvdec if place else None


def fetch_all(dataset: Dataset[Any], indices: Sequence[int]) -> list[Any]:
    """The samples of one batch of a stock DataLoader."""
    batch = Batch(len(indices))
    samples = [batch.fetch(dataset, index, row) for row, index in enumerate(indices)]
    seeding.forget()
    return samples


def adopt_stray(sample: dict[str, Any]) -> dict[str, Any]:
    """A sample that a worker fetched alone, as through a ConcatDataset, still crosses in a recycled slot."""
    return Batch(0).adopt(sample) if get_worker_info() and not getattr(_thread, "place", None) else sample


def _collate(rows: Sequence[BatchTensor], *, collate_fn_map: Any = None) -> torch.Tensor:
    batch, field, key = rows[0].origin
    for row in rows:
        if row.shape != rows[0].shape:
            other = row.origin[2] if isinstance(row, BatchTensor) else None
            raise InputError(
                f"Cannot batch {field!r}: it has shape {tuple(rows[0].shape)} for {key!r} and "
                f"{tuple(row.shape)} for {other!r}. Give the dataset one size with crop= (such as crop=224) "
                "and one length with frames= and Audio(seconds=), or give the loader a collate_fn."
            )
    stacked = batch.stack(rows)
    return batch.tag(stacked) if get_worker_info() and is_plain(stacked) else stacked


def _reduce(tensor: BatchTensor) -> tuple[Any, ...]:
    """How a DataLoader's worker sends a tensor."""
    batch = tensor.origin[0]
    place = batch.share(tensor) if get_worker_info() else None
    if place and batch.slot and (cell := batch.hold()):
        return handover.by_reference(batch.slot, cell, place)
    return handover.by_value(tensor)


default_collate_fn_map[BatchTensor] = _collate
default_collate_fn_map[Ragged] = lambda rows, collate_fn_map=None: [list(row) for row in rows]
ForkingPickler.register(BatchTensor, _reduce)
