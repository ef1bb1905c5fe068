"""Where a ClipLoader's crews run: in helper processes, or in the training process."""

from __future__ import annotations

import contextlib
import gc
import io
import math
import os
import pickle
import queue
import random
import signal
import threading
import traceback
from collections.abc import Callable
from multiprocessing import current_process, reduction
from multiprocessing.connection import Connection
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from ..errors import LMDBVidError
from .batch import Batch, is_plain
from .crew import Collate, Crew, Order
from .handover import Place, by_value
from .nvdec import Nvdec
from .pool import Lease, Mapping, Slot

Answer = tuple[int, Any, BaseException | None]  # number, batch, error
Released = Callable[[], None]

_POLL_SECONDS = 0.5
_NAME = "lmdbvid-helper"


def in_worker() -> bool:
    """Whether this process serves a DataLoader or a ClipLoader."""
    return get_worker_info() is not None or current_process().name == _NAME


class Helper(Protocol):
    def submit(self, number: int, order: Order, slot: Slot) -> None: ...

    def cancel(self, before: int) -> None:
        """Hurry the jobs below this number. Each is still answered."""

    def receive(self) -> Answer: ...

    def interrupt(self) -> None:
        """Make it drop its work, and any call to it return."""

    def stop(self) -> None: ...


class LocalHelper:
    def __init__(
        self, dataset: Dataset[Any], collate: Collate, threads: int, released: Released, nvdec: Nvdec | None
    ) -> None:
        answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._crew = Crew(
            dataset, collate, threads, lambda n, _, result, error: answers.put((n, result, error))
        )
        self._answers, self._released, self._nvdec = answers, released, nvdec

    def submit(self, number: int, order: Order, slot: Slot) -> None:
        self._crew.submit(number, order, Batch(len(order), slot, self._released, self._nvdec))

    def cancel(self, before: int) -> None:
        self._crew.wanted_from = before

    def receive(self) -> Answer:
        return self._answers.get()

    def interrupt(self) -> None:
        self._crew.wanted_from = math.inf

    def stop(self) -> None:
        self._crew.stop()


class ProcessHelper:
    def __init__(
        self,
        dataset: Dataset[Any],
        collate: Collate,
        threads: int,
        released: Released,
        context: Any,
        seed: int,
    ) -> None:
        self._connection, theirs = context.Pipe()
        self._released = released
        self._slots: dict[int, Slot] = {}  # by job
        inherited = self._connection if context.get_start_method() == "fork" else None
        self._process = context.Process(
            target=_serve,
            args=(theirs, inherited, dataset, collate, threads, seed),
            name=_NAME,
            daemon=True,
        )
        with theirs:
            self._process.start()

    def submit(self, number: int, order: Order, slot: Slot) -> None:
        self._slots[number] = slot
        with contextlib.suppress(OSError):  # `receive` reports a death
            self._connection.send((number, order, slot.number))
            reduction.send_handle(self._connection, slot.descriptor, self._process.pid)

    def cancel(self, before: int) -> None:
        with contextlib.suppress(OSError):
            self._connection.send(before)

    def receive(self) -> Answer:
        try:
            while not self._connection.poll(_POLL_SECONDS):
                if not self._process.is_alive():  # its own children may hold the socket open
                    raise EOFError
            number, size, data, error = self._connection.recv()
        except (EOFError, OSError):
            self._process.join(5)
            status = self._process.exitcode or 0
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise LMDBVidError(
                f"ClipLoader's helper process died ({how}). If it was killed, the host may be out of memory: "
                "lower batch_size or prefetch. With processes=0 a crash shows where it happens."
            ) from None
        slot = self._slots.pop(number)
        if data is None:
            return number, None, error
        mapping = slot.map(size)
        return number, _Unpickler(data, mapping, Lease(mapping, 1, self._released)).load(), None

    def interrupt(self) -> None:
        self._process.kill()  # it has nothing to save, and may be deep in a long decode

    def stop(self) -> None:
        self._process.join()  # and no `close`, which would race with multiprocessing's own tidying
        self._connection.close()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, batch: Batch) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._batch = batch

    def persistent_id(self, value: Any) -> Any:
        return (self._batch.share(value) or by_value(value)) if is_plain(value) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, mapping: Mapping, lease: Lease) -> None:
        super().__init__(io.BytesIO(data))
        self._mapping, self._lease = mapping, lease

    def persistent_load(self, what: Any) -> Any:
        return what.tensor(self._mapping, self._lease) if isinstance(what, Place) else what[0](*what[1])


def _serve(
    connection: Connection,
    inherited: Connection | None,
    dataset: Dataset[Any],
    collate: Collate,
    threads: int,
    seed: int,
) -> None:
    """The helper process."""
    if inherited:
        inherited.close()  # or the trainer's death would not close the socket
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the trainer's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not a checkpointing handler that came with the fork
    gc.freeze()  # collecting what came with the fork would copy its pages, and can wait on lost threads
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % (1 << 32))
    outbox: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
    crew = Crew(dataset, collate, threads, lambda *answer: outbox.put(_message(*answer)))
    threading.Thread(target=_listen, args=(connection, crew), daemon=True).start()
    with contextlib.suppress(OSError):
        while True:
            connection.send(outbox.get())


def _listen(connection: Connection, crew: Crew) -> None:
    slots: dict[int, Slot] = {}
    parent = os.getppid()
    try:
        while os.getppid() == parent:  # other children of the trainer may hold its end open
            if not connection.poll(_POLL_SECONDS):
                continue
            message = connection.recv()
            if isinstance(message, int):
                crew.wanted_from = message
                continue
            number, order, place = message
            descriptor = reduction.recv_handle(connection)
            if place in slots and os.path.sameopenfile(descriptor, slots[place].descriptor):
                os.close(descriptor)  # keeping the mapping saves faulting every page in again
            else:
                slots[place] = Slot(place, descriptor)
            crew.submit(number, order, Batch(len(order), slots[place]))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _message(number: int, batch: Batch, result: Any, error: BaseException | None) -> tuple[Any, ...]:
    assert batch.slot
    if error is None:
        try:
            file = io.BytesIO()
            _Pickler(file, batch).dump(result)
            batch.hold()
            return number, batch.slot.mapping.size, file.getvalue(), None
        except Exception as failure:
            error = failure
    error.add_note("In ClipLoader's helper process:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = LMDBVidError("".join(traceback.format_exception_only(error)))
    traceback.clear_frames(error.__traceback__)  # they hold the batch
    return number, 0, None, portable
