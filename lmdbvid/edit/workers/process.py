"""What runs in a worker process.

Over the socket that it is given, it receives a `Setup`, sends None to say that it has started, and then
receives items. It answers each in turn with one of:

- a `Packed`, followed by the blob in pieces;
- a string, which is the reason to skip the item;
- an OSError or a StorageError that is not the item's fault, and ends the run.
"""

from __future__ import annotations

import math
import os
import queue
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import BinaryIO, NamedTuple, cast

from lmdbvid.errors import MediaError, StorageError
from lmdbvid.format.blob import READ_BYTES
from lmdbvid.format.spool import Spool
from lmdbvid.io import retry
from lmdbvid.io.causes import is_full_disk
from lmdbvid.media.ingest.settings import Settings
from lmdbvid.sources.item import CheckedItem

from .fetch import Fetcher
from .job import Packed, pack_item

_SPOOL_BYTES_IN_MEMORY = 16 << 20


class Setup(NamedTuple):
    settings: Settings
    scratch_folder: str
    erased_media: frozenset[str]
    timeout_seconds: int = 0  # without one packet or frame getting done


def main(pack_item: Callable[..., Packed] = pack_item) -> None:
    connection = Connection(int(sys.argv[1]))
    setup: Setup = connection.recv()
    warnings.simplefilter("ignore")  # what matters becomes a skip, with a reason
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    items: queue.SimpleQueue[CheckedItem] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(connection, items), daemon=True).start()
    connection.send(None)

    def restart_timeout() -> None:
        # The signal's default action ends the process even inside a decoder that never returns.
        signal.alarm(setup.timeout_seconds)

    def extend_timeout(pause_seconds: float) -> None:
        if signal.alarm(0):  # a pack at a URL is read as it is decoded, and waiting for its store is no hang
            signal.alarm(setup.timeout_seconds + math.ceil(pause_seconds))

    retry.pause_listeners.append(extend_timeout)
    fetcher = Fetcher(setup.scratch_folder)
    while True:
        item = items.get()
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY, dir=setup.scratch_folder) as file:
            spool = Spool(cast(BinaryIO, file), restart_timeout, setup.scratch_folder)
            answer: Packed | str | OSError | StorageError
            try:
                item = fetcher.with_local_media(item)
                restart_timeout()
                answer = pack_item(item, setup.settings, spool, setup.erased_media)
            except Exception as error:
                answer = _answer_for(error)
            signal.alarm(0)
            connection.send(answer)
            if isinstance(answer, Packed):
                for offset in range(0, answer.blob_bytes, READ_BYTES):
                    connection.send_bytes(spool.fetch(offset, min(READ_BYTES, answer.blob_bytes - offset)))


def _answer_for(error: Exception) -> str | OSError | StorageError:
    if isinstance(error, StorageError):
        return error
    if isinstance(error, OSError) and is_full_disk(error):
        return OSError(error.errno, error.strerror)
    if isinstance(error, MediaError):
        return str(error)
    return f"it cannot be read ({type(error).__name__}: {error})"


def _receive(connection: Connection, items: queue.SimpleQueue[CheckedItem]) -> None:
    # Always reading means that the driver never blocks on us, and that we notice when it is gone.
    try:
        while True:
            items.put(connection.recv())
    finally:
        os._exit(0)
