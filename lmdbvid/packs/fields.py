"""The named values of one row: its item's `meta`, its list's fields, and what updates gave it since."""

from __future__ import annotations

from typing import Any, NamedTuple

from lmdbvid.format.columns import ArrayRef, ColumnArray

from .item import StoredItem
from .table import ABSENT, StoredRow


class Fields(NamedTuple):
    item: StoredItem
    row: StoredRow | None  # None for the item itself

    def get(self, name: str) -> Any:
        """Plain data, None, a ColumnArray, or ABSENT. It reads no other field's column."""
        value = ABSENT if self.row is None else self.row.get(name)
        return self.item.record["meta"].get(name, ABSENT) if value is ABSENT else self._opened(value)

    def all(self) -> dict[str, Any]:
        """With each array as a ColumnArray, which is not read yet."""
        own = {} if self.row is None else self.row.fields()
        return self.item.record["meta"] | {name: self._opened(value) for name, value in own.items()}

    def read_all(self) -> dict[str, Any]:
        """With each array in numpy."""
        fields = self.all().items()
        return {name: value.to_numpy() if isinstance(value, ColumnArray) else value for name, value in fields}

    def as_text(self) -> dict[str, str]:
        """For display. An array is described, and not read. A single label is left to the caller."""
        texts = {}
        for name, value in self.all().items():
            if isinstance(value, ColumnArray):
                texts[str(name)] = value.describe()
            elif name != "labels" or len(str(value).split()) > 1:
                texts[str(name)] = value if isinstance(value, str) else repr(value)
        return texts

    def _opened(self, value: Any) -> Any:
        return value.open(self.item.snapshot.column_files) if isinstance(value, ArrayRef) else value
