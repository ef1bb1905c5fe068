"""What packing asks of a source. A new kind of source subclasses `Source`, in a module of its own."""

from __future__ import annotations

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lmdbvid.scratch import DiskList

from .item import Item, Skipped, check_item


@dataclasses.dataclass(frozen=True)
class Reference:
    """An item without its media: what every part must know about the items of all parts."""

    key: str
    label: int | str | None
    locator: Any  # something small that pickles, from which the source can `load` the item

    @classmethod
    def to(cls, item: Item | Skipped, locator: Any) -> Reference | Skipped:
        """It checks the item, so that every part refuses what one of them would."""
        if isinstance(item, Skipped):
            return item
        checked = check_item(item)
        return cls(checked.key, checked.label, locator)


class LazyItems(NamedTuple):
    """Many items, such as a tar's, that only the process that packs them reads. It pickles small."""

    read: Callable[[], Iterator[Item | Skipped]]


class SourcePart(NamedTuple):
    length: int | None  # None if some are `LazyItems`
    entries: Iterator[Item | Skipped | LazyItems]  # each is loaded when it is reached

    def items(self) -> Iterator[Item | Skipped]:
        for entry in self.entries:
            yield from entry.read() if isinstance(entry, LazyItems) else [entry]


class OwnList(NamedTuple):
    """A list of annotations that comes with a source."""

    path: str
    folder: str  # the one that its paths are relative to, which also names its split; "" for the top


class OwnSplit(NamedTuple):
    """Some of a source's items, as a split. It is written once all are packed, perhaps by `finish`."""

    name: str
    recognised: str  # where it comes from, for "Split 'train', read as ..."
    has_key: Callable[[str], bool]


class Source(ABC):
    """Items in a fixed order.

    One run over everything iterates. To pack in parts, each part takes the `references` to all items, and
    `split`s them; only its own are loaded.
    """

    # The path from which another process can open the same source, if there is one.
    location: str | None = None
    # Whether a list chooses and labels the items, for which they are gone through twice. If not, the items
    # are packed as they come, and a list only adds a split.
    follows_lists = False
    # What `import` says that it recognised, and the plain data from which it opens the source again.
    description = ""
    request: dict[str, Any] | None = None
    # The pack that it is, if any. What was removed from that stays removed from the copy.
    copy_of: str | None = None

    @abstractmethod
    def __iter__(self) -> Iterator[Item | Skipped]: ...

    @abstractmethod
    def references(self) -> Iterator[Reference | Skipped]:
        """One for each item, in the same order, or one for each run of them that loads as `LazyItems`."""

    @abstractmethod
    def load(self, locator: Any) -> Item | Skipped | LazyItems:
        """The item behind a reference."""

    def split(self, references: DiskList[Reference | Skipped], total: int) -> Iterator[SourcePart]:
        """Consecutive slices. What is not taken from one before the next is asked for is never loaded.

        Part n starts at n * len // total: 10 items in 4 parts start at 0, 2, 5 and 7.
        """
        remaining = iter(references)
        starts = (number * len(references) // total for number in range(total + 1))
        for start, stop in itertools.pairwise(starts):
            in_part = itertools.islice(remaining, stop - start)
            yield SourcePart(stop - start, map(self._resolve, in_part))
            for _ in in_part:
                pass

    def _resolve(self, reference: Reference | Skipped) -> Item | Skipped | LazyItems:
        item = reference if isinstance(reference, Skipped) else self.load(reference.locator)
        if isinstance(item, Item) and isinstance(reference, Reference):
            return dataclasses.replace(item, label=reference.label)  # which a list may have given it
        return item

    def count(self) -> int | None:
        """How many items there are, if that can be known without using them up."""
        return None

    def classes(self) -> list[str]:
        """Class names that have their numbers before any item is seen."""
        return []

    def label_names(self) -> set[str]:
        """The further class names that its items have, if those can be known without using them up."""
        return set()

    def own_lists(self) -> Iterator[OwnList]:
        return iter(())

    def own_splits(self) -> list[OwnSplit]:
        """Only a source that `import` opened can have any, since `finish` must open it again."""
        return []

    def restored_split_names(self) -> list[str]:
        """Those of a `RestoringSource`, which stages its splits itself."""
        return []

    def path_of(self, key: str) -> str | None:
        """The absolute path of the file that has this key, if keys stand for files."""
        return None

    def notes(self) -> list[str]:
        """Advice for the user, once the source has been gone through."""
        return []

    def close(self) -> None:  # noqa: B027 (most hold nothing open)
        """Called by whoever opened it."""
