"""What packing asks of a source. A new kind of source subclasses `Source`, in a module of its own."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.packs.pack import Pack, Tombstone

from .item import Item, Skipped, check_item
from .tables import NewTable


@dataclasses.dataclass(frozen=True)
class Unit:
    """An item, or a run of them, before it is loaded: what every part must know about those of all parts."""

    key: str
    label: int | str | None
    locator: Any  # something that pickles, from which the source can `load` it

    @classmethod
    def of(cls, item: Item | Skipped, locator: Any = None) -> Unit | Skipped:
        """It checks the item, so that every part refuses what one would. By default it holds the item."""
        if isinstance(item, Skipped):
            return item
        checked = check_item(item)
        return cls(checked.key, checked.label, checked if locator is None else locator)


class LazyItems(NamedTuple):
    """Many items, such as a tar's, that only the process that packs them reads. It pickles small."""

    read: Callable[[], Iterator[Item | Skipped]]


Loaded = Item | Skipped | LazyItems


def items_in(entries: Iterable[Loaded]) -> Iterator[Item | Skipped]:
    for entry in entries:
        yield from entry.read() if isinstance(entry, LazyItems) else [entry]


class OwnList(NamedTuple):
    """A list of annotations that comes with a source."""

    path: str
    folder: str  # the one that its paths are relative to, which also names its split; "" for the top
    split_of: Callable[[str], str | None]  # the split that a key's folder makes it


class ImportRequest(NamedTuple):
    """What `import` was asked for."""

    path: str  # absolute, or a URL; a file, a folder or a pattern
    frame_folders: bool = False
    raw: Sequence[str] = ()  # names of streams
    audio: bool = True
    label_column: str | None = None


class Source(ABC):
    """Items in a fixed order, and the tables that go with them.

    One run over everything iterates. To pack in parts, each part goes through all `units`, and loads its own.
    """

    location: str | None = None  # its path or URL, if it has one
    description = ""  # what `import` says that it recognised
    # Whether a list chooses and labels the items, for which they are gone through twice. If not, the items
    # are packed as they come, and a list only adds a split.
    follows_lists = False
    # Whether it is a pack, or was one. That is taken whole, and brings no removed item back.
    is_copy = False
    next_row_id = 0  # the ids below this one are taken

    @abstractmethod
    def units(self) -> Iterator[Unit | Skipped]: ...

    def load(self, unit: Unit) -> Loaded:
        loaded: Loaded = unit.locator
        return loaded

    def loaded(self, units: Iterable[Unit | Skipped]) -> Iterator[Loaded]:
        return (unit if isinstance(unit, Skipped) else self.load(unit) for unit in units)

    def __iter__(self) -> Iterator[Item | Skipped]:
        return items_in(self.loaded(self.units()))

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

    def split_names(self) -> list[str]:
        """Those that `tables` gives."""
        return []

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        """`pack` has the items by now, and `columns` takes the rows' arrays."""
        return iter(())

    def tombstones(self) -> Iterator[Tombstone]:
        """What was removed from it, and is to stay out of the new pack."""
        return iter(())

    def digest(self) -> int:
        """It changes if `tables` or `tombstones` would no longer fit the items that were packed."""
        return 0

    def required_options(self) -> dict[str, Any]:
        """Those of `pack` without which it would lose items."""
        return {}

    def notes(self) -> list[str]:
        """Advice for the user, once the source has been gone through."""
        return []

    def close(self) -> None:  # noqa: B027 (most hold nothing open)
        """Called by whoever opened it."""


class Items(Source):
    """The caller's own. Those of a generator come only once, so to be packed in parts they wait on disk."""

    def __init__(self, items: Iterable[Item | Skipped]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Item | Skipped]:
        return iter(self._items)

    def units(self) -> Iterator[Unit | Skipped]:
        is_indexed = isinstance(self._items, Sequence)
        return (Unit.of(item, index if is_indexed else None) for index, item in enumerate(self._items))

    def load(self, unit: Unit) -> Loaded:
        return self._items[unit.locator] if isinstance(self._items, Sequence) else super().load(unit)

    def count(self) -> int | None:
        return len(self._items) if isinstance(self._items, Sized) else None

    def label_names(self) -> set[str]:
        units = self.units() if isinstance(self._items, Sequence) else ()
        return {unit.label for unit in units if isinstance(unit, Unit) and isinstance(unit.label, str)}
