"""The files of items that one run writes. On a disk that is one draft; volumes.py does the same for a URL."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from lmdbvid.format import manifest
from lmdbvid.format.column_writer import SealedColumns
from lmdbvid.format.manifest import Part
from lmdbvid.format.schema import Header
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import Pack
from lmdbvid.sources.item import Skipped

from .draft import Draft
from .removed_keys import Gone
from .transaction import Change, PackTransaction

T = TypeVar("T")


class Entry(NamedTuple, Generic[T]):
    """An item that is to be in the pack."""

    key: str
    label: int | str | None
    fingerprint: int  # it changes whenever the item's sources do
    content: T  # what a `Fill` makes the item from. It pickles
    held_bytes: int = 0  # of media that `content` has in itself


# Claims, and then adds or fails, each of the entries in the draft.
Fill = Callable[[Draft, Iterable[Entry[T] | Skipped]], None]


@dataclasses.dataclass(frozen=True)
class DraftSetup:
    path: Path  # in the transaction's work folder
    content_options: dict[str, Any]
    classes: ClassMap  # those that have their numbers already
    overwrite: bool  # as for a Draft
    shard: bool = False  # these two as for `Draft.seal`
    appended: bool = False
    label_names: Callable[[], set[str]] = set  # as a Source's


class Drafts:
    """`fill` it, `seal` it, and `publish` it. If the run stops, the next carries on.

    Attributes:
        last: The draft of the last file, which is sealed here and may then take splits.
        earlier: The files before that, which lie in the pack's folder, unlisted.
        classes: All class names, once it is sealed.
    """

    last: Draft

    def __init__(self, transaction: PackTransaction, setup: DraftSetup) -> None:
        self._transaction, self._setup = transaction, setup
        self.earlier: list[Part] = []
        self.classes = setup.classes

    def fill(
        self, entries: Iterable[Entry[T] | Skipped], fill: Fill[T], count_kept: Callable[[int], object]
    ) -> None:
        """`count_kept` is told of entries that `fill` is spared, since a stopped run has dealt with them."""
        self.last = Draft(self._setup.path, self._setup.content_options, overwrite=self._setup.overwrite)
        fill(self.last, entries)

    def is_empty(self) -> bool:
        return self.last.journal.is_empty() and not any(part["items"] for part in self.earlier)

    def skipped(self) -> Iterator[Skipped]:
        return self.last.journal.skipped()

    def seal(self, gone: Gone, *, replaces: str | None = None) -> Header:
        """Returns the last file's header."""
        setup, journal = self._setup, self.last.journal
        self.classes = self.classes.with_item_labels(journal.class_names(), journal.numbered_key())
        return self.last.seal(
            self.classes, replaces=replaces, shard=setup.shard, appended=setup.appended, **gone
        )

    def parts(self, header: Header) -> list[Part]:
        return [*self.earlier, manifest.part_of(str(self.last.path), header)]

    def snapshot(self, header: Header, *, after: Pack | None) -> Pack:
        return Pack.of_parts(self.parts(header), after=after, folder=self._transaction.pack)

    def hand_over(self, header: Header) -> list[Part]:
        """Leave a sealed shard where `finish` can take it. Returns its files, as a receipt names them."""
        return [manifest.part_of(self.last.path.name, header)]

    def publish(self, header: Header, columns: Sequence[SealedColumns]) -> None:
        """As the whole pack, or after its items if they are `appended`."""
        self._transaction.publish(
            Change(
                self.parts(header),
                manifest.splits_of(str(self.last.path), header),
                list(self.classes.names),
                replaces_pack=not self._setup.appended,
                columns=columns,
            )
        )

    def notes(self) -> list[str]:
        return []

    def discard(self) -> None:
        self.last.discard()

    def close(self) -> None:
        if hasattr(self, "last"):
            self.last.close()
