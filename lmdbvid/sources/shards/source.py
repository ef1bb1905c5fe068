"""A source whose unit is a shard: only the process that packs a shard reads it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.lists.split_names import PURPOSE_BY_WORD, PURPOSE_WORD
from lmdbvid.packs.pack import Pack
from lmdbvid.sources.item import Item, Skipped
from lmdbvid.sources.source import LazyItems, Source, Unit
from lmdbvid.sources.tables import NewTable, split_of_items

from .files import ShardFile

# It pickles small. Each key is "SHARD/...", and each label a number or one of the source's classes,
# since parts agree on keys and classes without seeing each other's samples.
ReadShard = Callable[[ShardFile], Iterator[Item | Skipped]]


class ShardedSource(Source):
    def __init__(
        self,
        shards: list[ShardFile],
        read: ReadShard,
        *,
        layout: str,
        classes: Iterable[str] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.description = f"{layout}, in {len(shards):,} file{'s' if len(shards) > 1 else ''}"
        self._shards, self._read = shards, read
        self._classes, self._notes = list(classes), list(notes)
        self._split_by_shard = {shard.name: place_of(shard.name).split for shard in shards}

    def units(self) -> Iterator[Unit]:
        return (Unit(shard.name, None, shard) for shard in self._shards)

    def load(self, unit: Unit) -> LazyItems:
        return LazyItems(functools.partial(self._read, unit.locator))

    def classes(self) -> list[str]:
        return self._classes

    def notes(self) -> list[str]:
        return self._notes

    def split_names(self) -> list[str]:
        return list(dict.fromkeys(name for name in self._split_by_shard.values() if name))

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        for name in self.split_names():
            yield split_of_items(pack, name, "the shards' names", functools.partial(self._is_in, name))

    def _is_in(self, split: str, key: str) -> bool:
        while key and key not in self._split_by_shard:
            key = key.rpartition("/")[0]
        return self._split_by_shard.get(key) == split


_NUMBERED = re.compile(r"(?P<split>[^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*$")


class ShardPlace(NamedTuple):
    config: str  # the rest of the name that tells datasets apart, as a glob
    split: str | None


def place_of(name: str) -> ShardPlace:
    """The config and the split that a shard's name gives.

    "en/extra-00000-of-00002" is the split "extra" of "en/*", and "en/val/0001" the "validation" of that.
    "data/fr_train" is the split "train" of "data/fr_*", and "data/0001" has no split.
    """
    numbered = _NUMBERED.search(name)
    words = list(PURPOSE_WORD.finditer(name))
    # In train/data-00000-of-00002 the folder is the split.
    if numbered and (not words or words[-1].start() >= numbered.start()):
        return ShardPlace(f"{name[: numbered.start()]}*", numbered["split"])
    if words:
        return ShardPlace(f"{name[: words[-1].start()]}*", PURPOSE_BY_WORD[words[-1][1].lower()])
    return ShardPlace(f"{name[: name.rfind('/') + 1]}*", None)
