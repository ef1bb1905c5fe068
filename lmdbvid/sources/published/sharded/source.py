"""A source whose unit is a shard: only the process that packs a shard reads it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

from lmdbvid.sources.item import Item, Skipped
from lmdbvid.sources.source import OwnSplit, Reference, Source, SourcePart, Unread
from lmdbvid.spill import Spill

from .files import ShardFile
from .split_names import place_of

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

    def __iter__(self) -> Iterator[Item | Skipped]:
        for shard in self._shards:
            yield from self._read(shard)

    def references(self) -> Iterator[Reference]:
        return (Reference(shard.name, None, shard) for shard in self._shards)

    def load(self, locator: ShardFile) -> Unread:
        return Unread(functools.partial(self._read, locator))

    def split(self, references: Spill[Reference | Skipped], total: int) -> Iterator[SourcePart]:
        return (part._replace(length=None) for part in super().split(references, total))

    def classes(self) -> list[str]:
        return self._classes

    def notes(self) -> list[str]:
        return self._notes

    def own_splits(self) -> list[OwnSplit]:
        names = dict.fromkeys(name for name in self._split_by_shard.values() if name)
        return [OwnSplit(name, "the shards' names", functools.partial(self._is_in, name)) for name in names]

    def _is_in(self, split: str, key: str) -> bool:
        while key and key not in self._split_by_shard:
            key = key.rpartition("/")[0]
        return self._split_by_shard.get(key) == split
