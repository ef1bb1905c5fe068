"""How batches cross between processes, under ClipLoader and under a stock DataLoader alike.

`serialize` pickles any value, but leaves its large tensors in the batch's slot, and `deserialize` makes views
of them on the other side. For that, both processes must have the slot: `SentSlots` says when to send it.
"""

from __future__ import annotations

import io
import pickle
import weakref
from typing import Any, NamedTuple

import torch

from .batch import MIN_SHARED_BYTES, Batch
from .collate import is_plain_tensor
from .pool import Lease, MemoryMap, OnRelease, Slot


class Serialized(NamedTuple):
    pickled: bytes
    flag: int | None  # the slot's flag that is set for the receiver; None if nothing was left in the slot
    slot_bytes: int  # how much of the slot the receiver must map


def serialize(value: Any, batch: Batch | None) -> Serialized:
    """Without a batch that has a slot, every tensor is copied."""
    file = io.BytesIO()
    pickler = _Pickler(file, batch)
    try:
        pickler.dump(value)
    except BaseException:
        if batch and batch.slot and pickler.flag:  # no receiver will clear it
            batch.slot.memory.flags[pickler.flag] = 0
        raise
    if batch and pickler.flag and batch.slot:
        return Serialized(file.getvalue(), pickler.flag, batch.slot.memory.num_bytes)
    return Serialized(file.getvalue(), None, 0)


def deserialize(
    serialized: Serialized, memory: MemoryMap | None = None, on_release: OnRelease | None = None
) -> Any:
    """`memory` is the receiver's map of the slot. `on_release` is called once nothing here refers to it."""
    lease = None
    if memory and serialized.flag:
        lease = Lease(memory, serialized.flag, on_release)
    elif on_release:
        on_release()
    return _Unpickler(serialized.pickled, memory, lease).load()


class SentSlots:
    """What one other process has of our slots. It keeps them mapped, which saves page faults."""

    def __init__(self) -> None:
        self._sent: weakref.WeakValueDictionary[int, MemoryMap] = weakref.WeakValueDictionary()

    def descriptor_to_send(self, slot: Slot) -> int | None:
        """The slot's descriptor if the slot is new to that process, or has grown since. Else None."""
        if self._sent.get(slot.number) is slot.memory:
            return None
        self._sent[slot.number] = slot.memory
        return slot.descriptor


class _SharedTensor(NamedTuple):
    slot_offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, memory: MemoryMap, lease: Lease) -> torch.Tensor:
        # With shape (2, 3) and strides (10, 1), the last element is number 1 * 10 + 2 * 1, so 13 are spanned.
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        array = lease.array(memory, self.slot_offset, (last + 1) * self.dtype.itemsize)
        return torch.from_numpy(array).view(self.dtype).as_strided(self.shape, self.strides)


class _CopiedTensor(NamedTuple):
    data: bytes
    dtype: torch.dtype
    shape: tuple[int, ...]

    def tensor(self) -> torch.Tensor:
        if not self.data:  # which `frombuffer` refuses
            return torch.empty(self.shape, dtype=self.dtype)
        return torch.frombuffer(bytearray(self.data), dtype=self.dtype).view(self.shape)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, batch: Batch | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._batch = batch
        self.flag: int | None = None

    def persistent_id(self, value: Any) -> _SharedTensor | _CopiedTensor | None:
        if not is_plain_tensor(value):
            return None
        if self._batch and value.nbytes >= MIN_SHARED_BYTES:
            self.flag = self.flag or self._batch.add_consumer()
            if self.flag:
                shared, offset = self._batch.move_to_slot(value)
                return _SharedTensor(offset, shared.dtype, tuple(shared.shape), shared.stride())
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.reshape(-1))
        return _CopiedTensor(flat.view(torch.uint8).numpy().tobytes(), value.dtype, tuple(value.shape))


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, memory: MemoryMap | None, lease: Lease | None) -> None:
        super().__init__(io.BytesIO(pickled))
        self._memory, self._lease = memory, lease

    def persistent_load(self, record: _SharedTensor | _CopiedTensor) -> torch.Tensor:
        if isinstance(record, _CopiedTensor):
            return record.tensor()
        assert self._memory and self._lease
        return record.view(self._memory, self._lease)
