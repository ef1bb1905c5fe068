"""Writing a column file without the pack's lock, so that several ranks can compute their values at once."""

from __future__ import annotations

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from lmdbvid.errors import PackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ColumnFiles
from lmdbvid.format.schema import STAGING_FOLDER
from lmdbvid.io.causes import explaining_write_errors
from lmdbvid.io.locations import Location
from lmdbvid.io.locks import BusyError, locked

from .transaction import open_destination

_LOCK_FILE = "lock"


@contextlib.contextmanager
def staged_columns(location: Location) -> Iterator[ColumnWriter]:
    """A writer in a locked folder of its own. The next one clears away what a killed one leaves."""
    destination = open_destination(location)
    destination.check_writable()
    staging = destination.local_folder / STAGING_FOLDER
    with explaining_write_errors(destination.local_folder), contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, staging)
        own = _lock_new_folder(staging, cleanup)
        cleanup.callback(shutil.rmtree, own, ignore_errors=True)
        for other in staging.iterdir():
            if other != own:
                _remove_if_abandoned(other)
        yield cleanup.enter_context(contextlib.closing(ColumnWriter(own, ColumnFiles(destination.pack))))


def _lock_new_folder(staging: Path, held: contextlib.ExitStack) -> Path:
    while True:
        folder = staging / uuid.uuid4().hex
        with contextlib.suppress(FileExistsError):
            staging.mkdir()
        try:
            folder.mkdir()
            held.enter_context(locked(folder / _LOCK_FILE, str(folder)))
            return folder
        except (BusyError, FileNotFoundError):
            continue  # another writer took it for abandoned, or tidied `staging` away


def _remove_if_abandoned(folder: Path) -> None:
    with contextlib.suppress(PackError, OSError), locked(folder / _LOCK_FILE, str(folder)):
        shutil.rmtree(folder)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
