"""What a table calls its columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.lists.columns import normal
from lmdbvid.lists.row import BUILT_IN, CLASH_PREFIX

from .batch import VALUE_BATCH_ROWS
from .cell_types import as_unicode
from .table import LABELS, Table

CLASS_NAME = "class_name"  # like LABELS, a column for those who name it, unless a field has that name
ALL_WORDS, ALL_CLASSES = "all_words", "all_classes"  # for those who name them too, as the viewer does
_NAMES_SHOWN = 60


class TableColumn(NamedTuple):
    name: str
    field: str | None = None  # None for one of ours

    @property
    def built_in(self) -> str:
        """Its name, however the user spelled it."""
        return normal(self.name)


class ColumnNames:
    """No two differ only by case, which SQL ignores. Ours come first, then the split's, then `meta`'s.

    In an older pack only the items' records tell the names in `meta`, so those are looked at last.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._listed = _with_fields([TableColumn(name) for name in BUILT_IN], table.fields)

    @cached_property
    def default(self) -> list[TableColumn]:
        listed = set(self._table.fields)
        return _with_fields(self._listed, [name for name in self._item_fields() if name not in listed])

    def _item_fields(self) -> list[str]:
        """Of all the pack's items, so that its splits agree on their columns."""
        items = self._table.pack.items
        names = items.rows.meta_names
        if names is None:
            metas = (items.rows.records(numbers) for numbers in items.subset.batches(VALUE_BATCH_ROWS))
            names = {name for batch in metas for meta in batch for name in meta}
        return sorted(name for name in {*names, *items.fields} if isinstance(name, str))

    def find(self, name: str) -> TableColumn | None:
        """In any case, or else by any name that a list's column is read as: "CLIP Score" is "clip_score"."""
        for spelling in (str.lower, normal):
            for column in self._all():
                if spelling(column.name) == spelling(name):
                    return column._replace(name=name)
        return None

    def has_field(self, name: str) -> bool:
        """Of exactly this name."""
        return any(column.field == name for column in self._all())

    def _all(self) -> Iterator[TableColumn]:
        yield from self._listed
        yield from (TableColumn(ALL_WORDS), TableColumn(ALL_CLASSES))
        yield from self.default
        yield from (TableColumn(CLASS_NAME), TableColumn(LABELS))

    def require(self, name: str) -> TableColumn:
        column = self.find(name) if isinstance(name, str) else None
        if column is None:
            raise InputError(f"{self._table.title} has no column {name!r}. {self.describe()}")
        return column

    def describe(self) -> str:
        names = list(dict.fromkeys(column.name for column in self._all()))
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        return f"The columns are {', '.join(names[:_NAMES_SHOWN])}{more}."

    def notes(self, used: Iterable[TableColumn]) -> list[str]:
        """Of each renamed field that is among these columns, or that one of them may be mistaken for."""
        used = list(used)
        names = {column.name.lower() for column in used}
        return [
            f"The field {column.field!r} is the column {column.name!r}, since another column has its name."
            for column in dict.fromkeys([*self._listed, *used])
            if column.field is not None
            and normal(column.name) != normal(as_unicode(column.field))
            and names & {column.name.lower(), column.field.lower()}
        ]


def _with_fields(columns: list[TableColumn], fields: list[str]) -> list[TableColumn]:
    """A field whose name is free keeps it, even if that is "field_key" and another field is "key"."""
    taken = {"", ALL_WORDS, ALL_CLASSES, *(column.name.lower() for column in columns)}
    names: dict[str, str] = {}
    for field in fields:
        if (name := as_unicode(field)).lower() not in taken:
            names[field] = name
            taken.add(name.lower())
    for field in fields:
        if field not in names:
            name = as_unicode(field)
            while name.lower() in taken:
                name = CLASH_PREFIX + name
            names[field] = name
            taken.add(name.lower())
    return [*columns, *(TableColumn(names[field], field) for field in fields)]
