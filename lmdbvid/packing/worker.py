"""A packing process. It takes jobs from the socket that it is given, and answers each in turn."""

from __future__ import annotations

import errno
import os
import queue
import signal
import sys
import tempfile
import threading
import warnings
from multiprocessing.connection import Connection
from typing import BinaryIO, cast

from ..blob import READ_BYTES, Spool
from ..errors import MediaError
from .job import Job, Packed, run

_SPOOL_IN_MEMORY = 16 << 20
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    settings, scratch, patience = connection.recv()
    warnings.simplefilter("ignore")  # what matters becomes a skip, with a reason
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, jobs), daemon=True).start()
    connection.send(None)

    def tick() -> None:
        # The signal's default action ends the process even inside a decoder that never returns.
        signal.alarm(patience)

    while True:
        job = jobs.get()
        with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY, dir=scratch) as file:
            spool = Spool(cast(BinaryIO, file), tick)
            tick()
            answer: Packed | str | OSError
            try:
                answer = run(job, settings, spool)
            except Exception as error:
                answer = _verdict(error)
            signal.alarm(0)
            connection.send(answer)
            if isinstance(answer, Packed):
                file.seek(0)
                for start in range(0, answer.size, READ_BYTES):
                    connection.send_bytes(file.read(min(READ_BYTES, answer.size - start)))


def _verdict(error: Exception) -> str | OSError:
    """The reason to skip this item, or an error that is not the item's fault."""
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        return OSError(error.errno, error.strerror)
    return (
        str(error)
        if isinstance(error, MediaError)
        else f"it cannot be read ({type(error).__name__}: {error})"
    )


def _listen(connection: Connection, jobs: queue.SimpleQueue[Job]) -> None:
    # Always reading means that the driver never blocks on us, and that we notice when it is gone.
    try:
        while True:
            jobs.put(connection.recv())
    finally:
        os._exit(0)
