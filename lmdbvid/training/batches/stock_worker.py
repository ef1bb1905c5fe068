"""Recycled slots for the workers of a stock DataLoader.

torch sends a worker's batches through a queue of its own, where all that we choose is how a BatchTensor is
pickled. So each worker has its own pool, and descriptors travel inside those pickles.
"""

from __future__ import annotations

import contextlib
import os
import threading
import uuid
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from .batch import Batch
from .collate import BatchTensor
from .pool import MemoryMap, Pool, Slot
from .transport import SentSlots, Serialized, deserialize, serialize

_MAX_SLOTS = 16  # a worker makes only as many as are in use at once


class StockBatch(Batch):
    """A batch of a stock DataLoader. In a worker it takes a slot when it first needs one."""

    @property
    def slot(self) -> Slot | None:
        if self._slot is None and get_worker_info():
            with contextlib.suppress(OSError):  # out of descriptors; the heap is slower, but works
                slot = _this_worker().pool.take()
                assert slot
                self._use(slot)
        return self._slot


class _SlotReference(NamedTuple):
    worker_id: int
    slot_number: int
    descriptor: Any  # a DupFd, if the training process does not have the slot yet
    exit_pipe: Any  # a DupFd, the first time: the reading end of a pipe that closes when the worker ends


class _Worker:
    def __init__(self) -> None:
        self.pool = Pool(_MAX_SLOTS)
        self._id = uuid.uuid4().int
        self._sent = SentSlots()
        self._exit_pipe: int | None = None  # the writing end, which is never written to

    def refer_to(self, slot: Slot) -> _SlotReference:
        descriptor = self._sent.descriptor_to_send(slot)
        exit_pipe = None
        if self._exit_pipe is None:
            reading_end, self._exit_pipe = os.pipe()
            exit_pipe = DupFd(reading_end)
            os.close(reading_end)
        return _SlotReference(
            self._id, slot.number, None if descriptor is None else DupFd(descriptor), exit_pipe
        )


_worker: _Worker | None = None  # in a worker
_received: dict[int, dict[int, MemoryMap]] = {}  # in the training process: by worker's id, then slot's number


def _this_worker() -> _Worker:
    global _worker
    if _worker is None:
        _worker = _Worker()
    return _worker


def _reduce(tensor: BatchTensor) -> tuple[Any, ...]:
    batch = tensor.batch if get_worker_info() else None
    serialized = serialize(tensor, batch)
    if batch and serialized.flag and batch.slot:
        return _rebuild, (serialized, _this_worker().refer_to(batch.slot))
    return deserialize, (serialized,)


def _rebuild(serialized: Serialized, slot: _SlotReference) -> Any:
    if slot.exit_pipe:
        _received[slot.worker_id] = {}
    maps = _received.get(slot.worker_id)
    if maps is None:
        raise ConnectionResetError("The DataLoader worker that made this batch has ended.")
    if slot.exit_pipe:
        arguments = (slot.worker_id, slot.exit_pipe.detach())
        threading.Thread(target=_drop_maps_when_worker_ends, args=arguments, daemon=True).start()
    if slot.descriptor:  # only the map is kept, so that many workers do not use up descriptors
        maps[slot.slot_number] = Slot(slot.slot_number, slot.descriptor.detach()).memory
    return deserialize(serialized, maps[slot.slot_number])


def _drop_maps_when_worker_ends(worker_id: int, exit_pipe: int) -> None:
    with open(exit_pipe, "rb", buffering=0) as pipe:
        pipe.read()  # returns when the worker is gone
    del _received[worker_id]


def _reset_after_fork() -> None:
    global _worker
    _worker = None
    _received.clear()


ForkingPickler.register(BatchTensor, _reduce)
os.register_at_fork(after_in_child=_reset_after_fork)
