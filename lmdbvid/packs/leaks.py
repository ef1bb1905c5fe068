"""What splits have in common, which is how training data leaks into validation."""

from __future__ import annotations

import array
import contextlib
import itertools
import math
import operator
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import DamagedPackError
from lmdbvid.scratch import DiskList, sorted_on_disk

from .built_in import media_hash, media_outline
from .item import StoredItem
from .pack import Pack

_BLOCK_ITEMS = 1 << 20  # every split's bits for this many are in memory together: 128 kB each

ItemMask = NDArray[np.bool_]  # by number


class Shared(TypedDict):
    splits: list[str]  # two
    items: int  # that both have rows for
    identical_media: int  # distinct values of `media_hash` that both have, under one key or under several


def shared_by_splits(snapshot: Pack) -> tuple[list[Shared], list[str]]:
    """Each pair of splits that shares anything, and notes."""
    names = list(snapshot.manifest["splits"])
    if len(names) < 2:
        return [], []
    items, media = _Overlaps(), _Overlaps()
    is_in_a_split = np.zeros(snapshot.items.num_stored, bool)
    for name in names:
        mask = _items_of(snapshot, name)
        items.add(mask)
        is_in_a_split |= mask
    copies = _Copies(snapshot, is_in_a_split)
    for mask in items.masks():
        media.add(copies.as_originals(mask))
    pairs = zip(itertools.combinations(names, 2), items.counts(), media.counts(), strict=True)
    shared = [
        Shared(splits=list(pair), items=num_items, identical_media=num_media)
        for pair, num_items, num_media in pairs
        if num_media
    ]
    note = f"{copies.num_damaged:,} damaged items could not be compared; `lmdbvid verify` lists them."
    return shared, [note] if copies.num_damaged else []


def _items_of(snapshot: Pack, name: str) -> ItemMask:
    mask, split = np.zeros(snapshot.items.num_stored, bool), snapshot.split(name)
    for positions in split.subset.batches():
        mask[split.stored.take(positions)["item"]] = True
    return mask


class _Overlaps:
    """Sets of items, kept on disk as bits, and the size of each pair's intersection."""

    def __init__(self) -> None:
        self._spill: DiskList[bytes] = DiskList()
        self._offsets: list[list[int]] = []  # by set, and by block

    def add(self, mask: ItemMask) -> None:
        blocks = (mask[start : start + _BLOCK_ITEMS] for start in range(0, len(mask), _BLOCK_ITEMS))
        self._offsets.append([self._spill.append(np.packbits(block).tobytes()) for block in blocks])

    def masks(self) -> Iterator[ItemMask]:
        """Each is filled up to a multiple of 8."""
        for offsets in self._offsets:
            bits = b"".join(map(self._spill.read_at, offsets))
            yield np.unpackbits(np.frombuffer(bits, np.uint8)).view(bool)

    def counts(self) -> list[int]:
        """For each pair of sets, in the order of `itertools.combinations`."""
        counts = np.zeros(math.comb(len(self._offsets), 2), np.int64)
        for offsets in zip(*self._offsets, strict=True):
            sets = [int.from_bytes(self._spill.read_at(offset)) for offset in offsets]
            counts += [(a & b).bit_count() for a, b in itertools.combinations(sets, 2)]
        return list(counts.tolist())


class _Copies:
    """The items whose media an earlier item has too. Packets are read only where outlines are equal."""

    def __init__(self, snapshot: Pack, wanted: ItemMask) -> None:
        self._snapshot, self.num_damaged = snapshot, 0
        copies, originals = array.array("q"), array.array("q")
        for _, alike in itertools.groupby(sorted_on_disk(self._outlines(wanted)), operator.itemgetter(0)):
            first_two = list(itertools.islice(alike, 2))
            if len(first_two) == 1:
                continue
            first_with_hash: dict[str, int] = {}
            for _, item in itertools.chain(first_two, alike):
                with self._counting_damage():
                    original = first_with_hash.setdefault(media_hash(StoredItem(snapshot, item)), item)
                    if original != item:
                        copies.append(item)
                        originals.append(original)
        self._copies, self._originals = np.asarray(copies), np.asarray(originals)

    def _outlines(self, wanted: ItemMask) -> Iterator[tuple[bytes, int]]:
        for items in self._snapshot.items.batches():
            for item in items[wanted[items]].tolist():
                with self._counting_damage():
                    yield media_outline(StoredItem(self._snapshot, item)), item

    @contextlib.contextmanager
    def _counting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedPackError:
            self.num_damaged += 1

    def as_originals(self, mask: ItemMask) -> ItemMask:
        """With the first item that has the same media in the place of each copy."""
        mask[self._originals[mask[self._copies]]] = True
        mask[self._copies] = False
        return mask
