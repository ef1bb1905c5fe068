"""What a split for training shares with one that is held out."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Collection, Iterator
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import DamagedPackError
from lmdbvid.format.schema import NO_ITEM
from lmdbvid.lists.split_names import PURPOSE_WORD, TRAIN, purpose_of
from lmdbvid.scratch import sorted_on_disk

from .item import media_outline
from .pack import DEFAULT_SPLIT, Pack
from .table import Table, item_at

ItemMask = NDArray[np.bool_]  # by number

_MIX = np.uint64(0x9E3779B97F4A7C15)  # any large odd number


class Leak(TypedDict):
    splits: list[str]  # the one for training, and the one that is held out
    items: int  # that both have rows for
    identical_media: int  # distinct values of `media_hash` that both have, under one key or under several


def leaks(pack: Pack, among: Collection[str] | None = None) -> tuple[list[Leak], list[str]]:
    """Each pair that shares anything, and notes. `among` leaves out the pairs without one of those splits."""
    pairs = [pair for pair in _pairs(pack) if among is None or not set(pair).isdisjoint(among)]
    if not pairs:
        return [], []
    is_used = np.zeros(len(pack.item_rows), bool)
    for name in {name for pair in pairs for name in pair}:
        is_used |= items_used(pack.table(name))
    copies, found = Copies(pack, is_used), []
    for pair in pairs:
        one, other = (items_used(pack.table(name)) for name in pair)
        num_items = int(np.count_nonzero(one & other))
        if num_media := int(np.count_nonzero(copies.as_originals(one) & copies.as_originals(other))):
            found.append(Leak(splits=list(pair), items=num_items, identical_media=num_media))
    note = f"{copies.num_damaged:,} damaged items could not be compared; `lmdbvid verify` lists them."
    return found, [note] if copies.num_damaged else []


def leak_notes(pack: Pack, among: Collection[str]) -> list[str]:
    found, _ = leaks(pack, among)
    return [
        "The splits {!r} and {!r} leak: they share ".format(*leak["splits"])
        + f"{leak['items']:,} items, and {leak['identical_media']:,} identical media under any key. "
        "Divide the rows by `media_hash`."
        for leak in found
    ]


def _pairs(pack: Pack) -> Iterator[tuple[str, str]]:
    """The split "fold1_val" is held out from "fold1_train" if there is one, and else from all that train."""
    splits = pack.version["splits"]
    training = [name for name in splits if purpose_of(name) == TRAIN]
    by_rest: dict[str, list[str]] = {}
    for name in training:
        by_rest.setdefault(PURPOSE_WORD.sub("", name), []).append(name)
    for name, split in splits.items():
        if purpose_of(name) in (None, TRAIN):
            continue
        partners = by_rest.get(PURPOSE_WORD.sub("", name), training)
        if not training and DEFAULT_SPLIT in splits and splits[DEFAULT_SPLIT]["table"] != split["table"]:
            partners = [DEFAULT_SPLIT]  # which datasets read, and this was not selected from
        yield from ((partner, name) for partner in partners)


def items_used(table: Table) -> ItemMask:
    """As any medium of its rows."""
    rows, mask = table.rows, np.zeros(len(table.pack.item_rows), bool)
    for positions in table.subset.batches():
        items = rows.items_of(positions)
        mask[items[items != NO_ITEM]] = True
    if len(table.media_columns) > 1 or any(table.media_columns.values()):
        for segment, start in zip(rows.segments, rows.starts, strict=False):
            items, places = segment.uses().T
            mask[items[table.subset.has(start + places)]] = True
    return mask


def shapes_of(pack: Pack, numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    """From the index alone, a number that is equal for items with the same media, and seldom elsewhere."""
    rows = pack.item_rows.take(numbers)
    shapes: NDArray[np.uint64] = rows["size"] - rows["record"]
    for name in ("num_frames", "height", "width"):
        shapes = shapes * _MIX + rows[name]
    return shapes


class Copies:
    """The items whose media an earlier item has too. Each step reads more, of fewer items."""

    def __init__(self, pack: Pack, wanted: ItemMask) -> None:
        self._pack, self.num_damaged = pack, 0
        pairs = itertools.chain.from_iterable(self._copies(wanted))
        self._numbers, self._originals = np.fromiter(pairs, np.int64).reshape(-1, 2).T

    def _copies(self, wanted: ItemMask) -> Iterator[tuple[int, int]]:
        for _, alike in itertools.groupby(sorted_on_disk(self._outlines(wanted)), operator.itemgetter(0)):
            first_two = list(itertools.islice(alike, 2))
            if len(first_two) == 1:
                continue
            first_with_hash: dict[str, int] = {}
            for _, number in itertools.chain(first_two, alike):
                with self._counting_damage():
                    original = first_with_hash.setdefault(item_at(self._pack, number).media_hash(), number)
                    if original != number:
                        yield number, original

    def _outlines(self, wanted: ItemMask) -> Iterator[tuple[bytes, int]]:
        def batches() -> Iterator[NDArray[np.int64]]:
            return (numbers[wanted[numbers]] for numbers in self._pack.item_subset.batches())

        shapes = np.concatenate([np.empty(0, np.uint64), *(shapes_of(self._pack, n) for n in batches())])
        shapes.sort()
        repeated = np.unique(shapes[1:][shapes[1:] == shapes[:-1]])
        for numbers in batches():
            for number in numbers[np.isin(shapes_of(self._pack, numbers), repeated)].tolist():
                with self._counting_damage():
                    item = item_at(self._pack, number)
                    yield media_outline(item.record, item.blob), number

    @contextlib.contextmanager
    def _counting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedPackError:
            self.num_damaged += 1

    def as_originals(self, mask: ItemMask) -> ItemMask:
        """With the first item that has the same media in the place of each copy."""
        mask[self._originals[mask[self._numbers]]] = True
        mask[self._numbers] = False
        return mask
