"""The memory of one batch. Samples are read into its rows, so that stacking them copies nothing."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .pool import FORKED_FLAG, HEADER_BYTES, PRODUCER_FLAG, Lease, OnRelease, Slot

# Smaller tensors stay out of the batch's memory, so that keeping labels does not hold a whole batch.
MIN_SHARED_BYTES = 32 << 10
_ALIGNMENT_BYTES = 64


class _Region(NamedTuple):
    """One allocation."""

    array: NDArray[np.uint8]
    address: int
    slot_offset: int | None  # None on the heap


def _is_its_bytes(tensor: torch.Tensor) -> bool:
    """`conj()`, for one, changes no byte, but sets a flag that a new view of those bytes would lack."""
    return tensor.dtype is torch.uint8 or not (tensor.is_conj() or tensor.is_neg() or tensor.requires_grad)


class Batch:
    """Allocates from a slot if it has one, and else from the heap. Several threads may fill it at once."""

    def __init__(self, num_rows: int, slot: Slot | None = None, on_release: OnRelease | None = None) -> None:
        self.num_rows = num_rows
        self._slot: Slot | None = None
        self._lease: Lease | None = None
        self._lock = threading.RLock()
        self._regions: list[_Region] = []
        self._fields: dict[str, NDArray[np.uint8]] = {}
        self._next_offset = HEADER_BYTES
        self._last_flag = PRODUCER_FLAG
        if slot:
            self._use(slot, on_release)

    def _use(self, slot: Slot, on_release: OnRelease | None = None) -> None:
        self._slot = slot
        self._lease = Lease(slot.memory, PRODUCER_FLAG, on_release)

    @property
    def slot(self) -> Slot | None:
        return self._slot

    def row(self, field: str, row: int, shape: tuple[int, ...]) -> NDArray[np.uint8] | None:
        """The first row to arrive sets the field's shape. One of another shape gets None."""
        with self._lock:
            if field not in self._fields:
                array = self._allocate(self.num_rows * math.prod(shape))
                self._fields[field] = array.reshape(self.num_rows, *shape)
        rows = self._fields[field]
        return rows[row] if rows.shape[1:] == shape else None

    def _allocate(self, num_bytes: int) -> NDArray[np.uint8]:
        with self._lock:
            offset = None
            if self.slot and self._lease:
                offset = self._next_offset
                self._next_offset += math.ceil(num_bytes / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
                array = self._lease.array(self.slot.map_at_least(self._next_offset), offset, num_bytes)
            else:
                array = np.empty(num_bytes, np.uint8)
            self._regions.append(_Region(array, array.ctypes.data, offset))
        return array

    def _empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        num_bytes = math.prod(shape) * dtype.itemsize
        if num_bytes < MIN_SHARED_BYTES:
            return torch.empty(shape, dtype=dtype)
        return torch.from_numpy(self._allocate(num_bytes)).view(dtype).view(*shape)

    def _region_of(self, tensor: torch.Tensor) -> _Region | None:
        address = tensor.data_ptr()
        for region in self._regions:
            if region.address <= address < region.address + len(region.array):
                return region
        return None

    def view_of_rows(self, rows: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """The rows as one tensor, if all of them still lie where they were decoded, in order."""
        first = rows[0]
        region = self._region_of(first) if len(rows) == self.num_rows else None
        if not region:
            return None
        row_bytes = len(region.array) // self.num_rows
        start = first.data_ptr()
        strides = first.stride()
        for number, row in enumerate(rows):
            in_place = row.data_ptr() == start + number * row_bytes
            if not in_place or row.dtype != first.dtype or row.stride() != strides or not _is_its_bytes(row):
                return None
        itemsize, offset = first.dtype.itemsize, start - region.address
        if row_bytes % itemsize or offset % itemsize:
            return None
        whole = torch.from_numpy(region.array[: row_bytes * len(rows)]).view(first.dtype)
        shape = (len(rows), *first.shape)
        return whole.as_strided(shape, (row_bytes // itemsize, *strides), offset // itemsize)

    def copy_of_rows(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        """The rows stacked in this batch's memory.

        Their axes keep their order in memory, which keeps channels-last and makes each row one memcpy. For
        (T, C, H, W) rows that lie as (T, H, W, C), `order` is [0, 2, 3, 1].
        """
        first = rows[0]
        order = sorted(range(first.ndim), key=lambda axis: -first.stride()[axis])
        out = self._empty((len(rows), *(first.shape[axis] for axis in order)), first.dtype)
        torch.stack([row.permute(order) for row in rows] if first.ndim > 1 else list(rows), out=out)
        return out.permute(0, *(1 + order.index(axis) for axis in range(first.ndim)))

    def move_to_slot(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        """The tensor, or a copy if it is not in the slot yet, and its offset there. It must not be small."""
        region = self._region_of(tensor)
        if not region or region.slot_offset is None or not _is_its_bytes(tensor):
            tensor = self._empty(tensor.shape, tensor.dtype).copy_(tensor)
            region = self._region_of(tensor)
        assert region and region.slot_offset is not None
        return tensor, region.slot_offset + tensor.data_ptr() - region.address

    def add_consumer(self) -> int | None:
        """Set a flag of the slot for a consumer to clear. None without a slot, or when all flags are used."""
        if not self.slot or self._last_flag + 1 == FORKED_FLAG:
            return None
        self._last_flag += 1
        self.slot.memory.flags[self._last_flag] = 1
        return self._last_flag


class BatchRow:
    """One sample's part of a batch."""

    def __init__(self, batch: Batch, row: int) -> None:
        self.batch, self._row = batch, row
        self._claimed: set[str] = set()

    def claim(self, field: str, shape: tuple[int, ...]) -> NDArray[np.uint8] | None:
        """The field's memory, but only once: a subclass may read twice for one sample."""
        if field in self._claimed:
            return None
        self._claimed.add(field)
        return self.batch.row(field, self._row, shape)
