"""The caller's own Items as a source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized

from lmdbvid.scratch import DiskList

from .item import Item, Skipped, check_item
from .source import Reference, Source


class ItemSequence(Source):
    """A list of Items, or any other Sequence. An item is found again by its index, so nothing is copied."""

    def __init__(self, items: Sequence[Item | Skipped]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Item | Skipped]:
        return iter(self._items)

    def references(self) -> Iterator[Reference | Skipped]:
        return (Reference.to(item, index) for index, item in enumerate(self._items))

    def load(self, locator: int) -> Item | Skipped:
        return self._items[locator]

    def count(self) -> int:
        return len(self._items)

    def label_names(self) -> set[str]:
        labels = (item.label for item in self.references() if isinstance(item, Reference))
        return {label for label in labels if isinstance(label, str)}


class ItemStream(Source):
    """Items that may come only once, as a generator's do.

    Which part an item belongs to depends on how many follow it. So to be split, they wait in a temporary
    file, from which a part reads back only its own.
    """

    def __init__(self, items: Iterable[Item | Skipped]) -> None:
        self._items = items
        self._waiting: DiskList[Item] | None = None

    def __iter__(self) -> Iterator[Item | Skipped]:
        return iter(self._items)

    def references(self) -> Iterator[Reference | Skipped]:
        self._waiting = DiskList()
        for item in self._items:
            if isinstance(item, Skipped):
                yield item
            else:
                checked = check_item(item)
                yield Reference.to(checked, self._waiting.append(checked))

    def load(self, locator: int) -> Item:
        assert self._waiting is not None
        return self._waiting.read_at(locator)

    def count(self) -> int | None:
        return len(self._items) if isinstance(self._items, Sized) else None
