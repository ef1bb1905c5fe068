"""Worker threads in a helper process: first the training process's side, then the helper's."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing.process
import os
import pickle
import secrets
import signal
import socket
import threading
import traceback
from collections.abc import Iterator
from multiprocessing import current_process
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch.utils.data import default_collate, get_worker_info

from lmdbvid.errors import LMDBVidError
from lmdbvid.training import generators
from lmdbvid.training.batches.batch import Batch
from lmdbvid.training.batches.pool import OnRelease, Slot
from lmdbvid.training.batches.transport import SentSlots, deserialize, serialize
from lmdbvid.training.dataset.wrappers import Parts

from .producer import Collate, Job, Result
from .remote import TrafficMeter
from .threads import WorkerThreads

PROCESS_NAME = "lmdbvid-helper"
_POLL_SECONDS = 0.5


def in_worker_process() -> bool:
    """Whether this process serves a DataLoader or a ClipLoader."""
    return get_worker_info() is not None or current_process().name == PROCESS_NAME


def _disown_helpers() -> None:
    """After `os.fork`, multiprocessing takes the parent's helpers for the child's, and ends them at exit."""
    children: set[multiprocessing.process.BaseProcess] = getattr(multiprocessing.process, "_children", set())
    children -= {child for child in children if child.name == PROCESS_NAME}


os.register_at_fork(after_in_child=_disown_helpers)


class _Announce(NamedTuple):
    job: Job


class _Submit(NamedTuple):
    job: Job
    slot_number: int
    descriptor_follows: bool


class _Cancel(NamedTuple):
    below: int


@contextlib.contextmanager
def _socket_of(connection: Connection) -> Iterator[socket.socket]:
    """It takes no further descriptor, of which there may be none left."""
    channel = socket.socket(fileno=connection.fileno())
    try:
        channel.setblocking(True)  # which a default timeout would have changed for the connection too
        yield channel
    finally:
        channel.detach()


def _send_descriptor(connection: Connection, descriptor: int) -> None:
    """Not multiprocessing's `send_handle`: on macOS and from Python 3.14, that waits for a byte in reply.

    Results come back over the same socket, so the thread that reads those could take the byte.
    """
    with _socket_of(connection) as channel:
        socket.send_fds(channel, [b"d"], [descriptor])


def _receive_descriptor(connection: Connection) -> int:
    with _socket_of(connection) as channel:
        message, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not message:
        raise EOFError
    if not descriptors:
        raise LMDBVidError("ClipLoader's helper process has too many open files. Raise `ulimit -n`.")
    return descriptors[0]


class ProcessProducer:
    """The slots belong to the training process, so that all its helpers share a few."""

    def __init__(
        self,
        parts: Parts,
        collate: Collate,
        num_threads: int,
        on_release: OnRelease,
        context: Any,
    ) -> None:
        self._connection, helpers_end = context.Pipe()
        self._on_release = on_release
        self._sent = SentSlots()
        self._slot_of_job: dict[int, Slot] = {}
        self._start_method: str = context.get_start_method()
        self._has_answered = False
        inherited_end = self._connection if self._start_method == "fork" else None
        self._process = context.Process(
            target=_run_helper,
            args=(helpers_end, inherited_end, parts, collate, num_threads),
            name=PROCESS_NAME,
            daemon=True,
        )
        with helpers_end:
            try:
                self._process.start()
            except (EOFError, ConnectionError) as error:  # it ended before it had read its arguments
                raise self._failed_start(type(error).__name__) from error

    def announce(self, job: Job) -> None:
        with contextlib.suppress(ConnectionError):
            self._connection.send(_Announce(job))

    def submit(self, job: Job, slot: Slot) -> None:
        self._slot_of_job[job.number] = slot
        descriptor = self._sent.descriptor_to_send(slot)
        with contextlib.suppress(ConnectionError):  # `receive` reports a death
            self._connection.send(_Submit(job, slot.number, descriptor is not None))
            if descriptor is not None:
                _send_descriptor(self._connection, descriptor)

    def cancel(self, below: int) -> None:
        with contextlib.suppress(ConnectionError):
            self._connection.send(_Cancel(below))

    def receive(self) -> Result:
        try:
            while not self._connection.poll(_POLL_SECONDS):
                if not self._process.is_alive():  # its own children may hold the socket open
                    raise EOFError
            result: Result = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        self._has_answered = True
        slot = self._slot_of_job.pop(result.number)
        if result.value is None:
            return result
        memory = slot.map_at_least(result.value.slot_bytes)
        return result._replace(value=deserialize(result.value, memory, self._on_release))

    def _death(self) -> LMDBVidError:
        self._process.join(5)
        status = self._process.exitcode or 0
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if status >= 0 and self._start_method != "fork" and not self._has_answered:
            return self._failed_start(f"exit status {status}")
        return LMDBVidError(
            f"ClipLoader's helper process died ({how}). If it was killed, the host may be out of memory: "
            "lower batch_size or prefetch. With processes=0 a crash shows where it happens."
        )

    def _failed_start(self, how: str) -> LMDBVidError:
        return LMDBVidError(
            f"ClipLoader's helper process died as it started ({how}); its own error is printed above. Under "
            f"the start method {self._start_method!r} it imports your script, so put the script's work under "
            '`if __name__ == "__main__":`, and define datasets and transforms outside that block. '
            "processes=0 needs neither."
        )

    def interrupt(self) -> None:
        self._process.kill()  # it has nothing to save, and may be deep in a long decode

    def join(self) -> None:
        self._process.join()  # and no `close`, which would race with multiprocessing's own tidying
        self._connection.close()


def _run_helper(
    connection: Connection,
    inherited_end: Connection | None,
    parts: Parts,
    collate: Collate,
    num_threads: int,
) -> None:
    if inherited_end:
        inherited_end.close()  # or the trainer's death would not close the socket
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the trainer's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not a checkpointing handler that came with the fork
    runs_user_code = parts.has_user_wrapper or any(one.runs_user_code for one in parts.ours)
    if runs_user_code or collate is not default_collate:
        generators.redirect()  # now, since it cannot see what is frozen
    gc.freeze()  # collecting what came with the fork would copy its pages, and can wait on lost threads
    torch.set_num_threads(1)
    generators.reseed(secrets.randbits(56))  # for threads that the user's code starts, which no seed reaches
    meter = TrafficMeter(parts)
    threads = WorkerThreads(parts, collate, num_threads, make_sendable=_sendable)
    threading.Thread(target=_listen, args=(connection, threads), daemon=True).start()
    with contextlib.suppress(OSError):
        while True:
            connection.send(threads.receive()._replace(traffic=meter.since_last_time()))


def _listen(connection: Connection, threads: WorkerThreads) -> None:
    """Passes the trainer's requests on, and ends the process when the trainer is gone."""
    slots: dict[int, Slot] = {}
    trainer_pid = os.getppid()
    try:
        while os.getppid() == trainer_pid:  # other children of the trainer may hold its end open
            if not connection.poll(_POLL_SECONDS):
                continue
            match connection.recv():
                case _Cancel(below):
                    threads.cancel(below)
                case _Announce(job):
                    threads.announce(job)
                case _Submit(job, slot_number, descriptor_follows):
                    if descriptor_follows:
                        slots[slot_number] = Slot(slot_number, _receive_descriptor(connection))
                    threads.submit(job, slots[slot_number])
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _sendable(result: Result, batch: Batch) -> Result:
    """The result with its value serialized, or else with an error that is sure to pickle."""
    error = result.error
    if error is None:
        try:
            return result._replace(value=serialize(result.value, batch))
        except Exception as failure:
            error = failure
    error.add_note("In ClipLoader's helper process:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        picklable = pickle.loads(pickle.dumps(error))
    except Exception:
        picklable = LMDBVidError("".join(traceback.format_exception_only(error)))
    traceback.clear_frames(error.__traceback__)  # they hold the batch
    return Result(result.number, None, picklable)
