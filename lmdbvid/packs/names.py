"""What a table calls its columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.lists.row import BUILT_IN, CLASH_PREFIX

from .batch import Source
from .cell_types import as_unicode

CLASS_NAME = "class_name"  # a column only for those who name it, and only if no field has that name
_NAMES_SHOWN = 60


class TableColumn(NamedTuple):
    name: str
    field: str | None = None  # None for one of ours


class ColumnNames:
    """No two differ only by case, which SQL ignores. Ours come first, then the split's, then `meta`'s.

    In an older pack only the items' records tell the names in `meta`, so those are looked at last.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._listed = _with_fields([TableColumn(name) for name in BUILT_IN], source.listed_fields)

    @cached_property
    def default(self) -> list[TableColumn]:
        listed = set(self._source.listed_fields)
        return _with_fields(self._listed, [name for name in self._source.meta_names() if name not in listed])

    def find(self, name: str) -> TableColumn | None:
        """In any case."""
        return next((column for column in self._all() if column.name.lower() == name.lower()), None)

    def field_spelled(self, name: str, spelling: Callable[[str], str]) -> str | None:
        """The field whose column has this name, once `spelling` has changed it as a list's reader does."""
        return next((column.field for column in self._all() if spelling(column.name) == name), None)

    def _all(self) -> Iterator[TableColumn]:
        yield from self._listed
        yield from self.default
        yield TableColumn(CLASS_NAME)

    def require(self, name: str) -> TableColumn:
        column = self.find(name) if isinstance(name, str) else None
        if column is None:
            raise InputError(f"{self._source.title} has no column {name!r}. {self.describe()}")
        return column._replace(name=name)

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
            and column.name.lower() != as_unicode(column.field).lower()
            and names & {column.name.lower(), column.field.lower()}
        ]


def _with_fields(columns: list[TableColumn], fields: list[str]) -> list[TableColumn]:
    """A field whose name is free keeps it, even if that is "field_key" and another field is "key"."""
    taken = {"", *(column.name.lower() for column in columns)}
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
