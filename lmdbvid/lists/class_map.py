"""Numbering classes: the one way that packs, splits and lists do it."""

from __future__ import annotations

from collections.abc import Iterable

from lmdbvid.compat import cached_property
from lmdbvid.errors import InputError
from lmdbvid.text import composed


class ClassMap:
    """Class names and their labels. It is immutable, and a map that grows from it keeps every number.

    Labels may have gaps, as UCF101's start at 1. A number that no class has gets an empty name.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = tuple(names)

    @cached_property
    def _labels(self) -> dict[str, int]:
        return {composed(name): label for label, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name != "" and composed(name) in self._labels

    def label_of(self, name: str) -> int:
        return self._labels[composed(name)]

    def name_of(self, label: int) -> str | None:
        """None if the label is -1, or a number without a name."""
        if 0 <= label < len(self.names) and self.names[label]:
            return self.names[label]
        return None

    def agrees_with(self, other: ClassMap) -> bool:
        """Whether one numbering is the other, or goes on from it."""
        return all(
            composed(mine) == composed(theirs) for mine, theirs in zip(self.names, other.names, strict=False)
        )

    def with_names(self, names: Iterable[str]) -> ClassMap:
        """New names follow the others, in sorted order: (b,) and {c, a, b} give (b, a, c)."""
        new = {composed(name): name for name in sorted(set(names)) if composed(name) not in self._labels}
        return ClassMap([*self.names, *sorted(new.values())]) if new else self

    def with_item_labels(self, names: set[str], numbered_key: str | None) -> ClassMap:
        """As `with_names`, for the names that items have as labels. `numbered_key` is any item with a number.

        Unless the classes were given, nothing says whether that number and a name mean one class.
        """
        if names and numbered_key and not self.names:
            raise InputError(
                f"Item {numbered_key!r} has a number as its label, and others have names such as "
                f"{min(names)!r}. Use one kind, or pass classes= to say which name has which number."
            )
        return self.with_names(names)

    def joined_with(self, *others: ClassMap) -> ClassMap:
        """One numbering for all. Where another disagrees, its new names follow in its own order."""
        joined = self
        for other in others:
            if joined.agrees_with(other):
                new_names = list(other.names[len(joined) :])
            else:
                new = {composed(name): name for name in other.names if name and name not in joined}
                new_names = list(new.values())
            joined = ClassMap([*joined.names, *new_names]) if new_names else joined
        return joined
