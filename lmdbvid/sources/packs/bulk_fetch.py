"""Fetching the items of a pack at a URL in large requests, where each would otherwise take a few."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator

from lmdbvid.errors import DamagedPackError
from lmdbvid.format.file import StoredBlob
from lmdbvid.packs.pack import Pack

_BATCH_BYTES = 32 << 20
_BATCH_ITEMS = 4096


def fetched_ahead(pack: Pack, items: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The same (number, key) pairs. Each item's bytes stay in memory until the next is asked for."""
    if not pack.folder.is_remote:
        yield from items
        return
    remaining = iter(items)
    while True:
        batch, blobs = _next_batch(pack, remaining)
        if not batch:
            return
        held = _hold(blobs)
        yield from batch
        del held


def _next_batch(
    pack: Pack, items: Iterator[tuple[int, str]]
) -> tuple[list[tuple[int, str]], list[StoredBlob]]:
    batch, blobs, num_bytes = [], [], 0
    for number, key in itertools.islice(items, _BATCH_ITEMS):
        batch.append((number, key))
        with contextlib.suppress(DamagedPackError):  # reading the item will say so
            if (blob := pack.item_rows.blob(number)).size <= _BATCH_BYTES:
                blobs.append(blob)
                num_bytes += blob.size
        if num_bytes >= _BATCH_BYTES:
            break
    return batch, blobs


def _hold(blobs: list[StoredBlob]) -> list[object]:
    held = []
    for file, in_file in itertools.groupby(blobs, lambda blob: blob.table.file):
        with contextlib.suppress(DamagedPackError):
            held.append(file.payload.hold(sorted((int(blob.row["position"]), blob.size) for blob in in_file)))
    return held
