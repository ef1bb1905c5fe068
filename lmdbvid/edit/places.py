"""Naming the place of a pack that is being written, and looking after what its writers leave there."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

from lmdbvid.errors import PackError, StorageError
from lmdbvid.format.manifest import Part
from lmdbvid.io import paths

from .transaction import RECEIPT_SUFFIX, PackTransaction, open_destination

NOTE_SUFFIX = ".volume"  # of the file that says what an uploaded volume holds
ITEMS_SUFFIX = ".items"  # of the file in which a Dask driver leaves a shard's items for its task

Output = Path | str  # a folder's real path, or a URL, whose text has no secrets


def output_of(location: str | os.PathLike[str]) -> Output:
    named = paths.named(location)
    path = open_destination(named).pack.path
    return path if isinstance(path, Path) else named


def check_present(transaction: PackTransaction, parts: Iterable[Part], remedy: str) -> None:
    """No lock guards the files that were uploaded ahead, and whoever overwrites the pack removes them."""
    uploaded = [part["file"] for part in parts if not os.path.isabs(part["file"])]
    if uploaded and (present := transaction.pack.sizes()) is not None:
        for name in uploaded:
            if name not in present:
                raise PackError(f"{transaction.pack.path_of(name)} was removed after its upload. {remedy}")


def tidy(transaction: PackTransaction, names: list[str] | None = None) -> None:
    """After publishing, remove these from unfinished/, or all that packers leave there.

    Receipts go last, so that a `finish` that is stopped in here can tell that it has published.
    """
    try:
        if names is None:
            found = transaction.shared.names()
            suffixes = (NOTE_SUFFIX, ITEMS_SUFFIX, RECEIPT_SUFFIX)
            names = [name for suffix in suffixes for name in found if name.endswith(suffix)]
        transaction.shared.remove(names)
    except StorageError as error:
        warnings.warn(f"Files that the pack does not need were left in it: {error}", stacklevel=1)
