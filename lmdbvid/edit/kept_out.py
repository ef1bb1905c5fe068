"""Keeping what was removed from coming back with `pack --append`, `merge`, `import` or `copy`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from lmdbvid.errors import PackError
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack, Tombstone
from lmdbvid.packs.table import item_at
from lmdbvid.scratch import DiskList, DiskSet
from lmdbvid.sources.item import Item, Skipped, StoredCopy
from lmdbvid.sources.source import Unit

_Entry = TypeVar("_Entry", bound=Item | Skipped | Unit)

_OFFERED = "{count} items that were removed, such as {examples},"


class KeptOut:
    """The keys that were removed, and the media that were erased, from some packs."""

    def __init__(self, tombstones: Iterable[Tombstone], pack: Pack | None, *, restore: bool) -> None:
        """`pack` is one that is appended to or replaced. Its removals count too."""
        self._pack, self._restore = pack, restore
        if pack is not None:
            tombstones = itertools.chain(tombstones, pack.tombstones())
        seen = DiskSet()
        self.tombstones = DiskList(one for one in tombstones if seen.add(repr(one)))
        self._keys = DiskSet(one.key for one in self.tombstones)
        self.media = frozenset(() if restore else _media_of(self.tombstones))
        self._media_of_pack = functools.cache(lambda pack: frozenset(_media_of(pack.tombstones())))
        self.next_row_id = 0 if pack is None else pack.version["next_row_id"]  # which is never to go back
        self.notes = Notes()

    def filter(self, entries: Iterable[_Entry]) -> Iterator[_Entry]:
        for entry in entries:
            if not self.tombstones or not self._is_removed(entry):
                yield entry
            elif self._restore:
                self.notes.add(f"{_OFFERED} were let back in.", repr(entry.key))
                yield entry
            else:
                self.notes.add(
                    f"{_OFFERED} were left out. --restore-removed brings them back.", repr(entry.key)
                )

    def _is_removed(self, entry: Item | Skipped | Unit) -> bool:
        item = entry.locator if isinstance(entry, Unit) else entry
        if not isinstance(entry, Item | Skipped | Unit) or not isinstance(entry.key, str):
            return False  # packing it will say what is wrong
        if entry.key in self._keys:
            return True
        if not self.media or not isinstance(item, StoredCopy):
            return False
        # A copy that its own pack kept under another key, when it erased the first, was meant to stay.
        is_kept = self._pack is not None and self._pack.find(entry.key) is not None
        media = item_at(item.pack, item.number).media_hash()
        return media in self.media and not is_kept and media not in self._media_of_pack(item.pack)

    def lacking_in(self, pack: Pack) -> DiskList[Tombstone]:
        """Those for a new pack to record."""
        lacking = DiskList(one for one in self.tombstones if pack.find(one.key) is None)
        if len(lacking) < len(self.tombstones) and not self._restore:
            raise PackError(f"Items were removed while {pack.path} was being made from them. Run this again.")
        return lacking


def _media_of(tombstones: Iterable[Tombstone]) -> Iterator[str]:
    return (one.media_hash for one in tombstones if one.media_hash)
