"""The items, or a split: a view of some of a table's rows. A row without a field has its item's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property
from lmdbvid.format.columns import ArrayRef, ColumnArray
from lmdbvid.format.manifest import ITEMS, SplitState
from lmdbvid.format.paging import walk_pages
from lmdbvid.format.schema import MEDIA_KEY, NO_ITEM, STRETCHED, Flag
from lmdbvid.format.subset import Positions, Subset

from .item import NoItem, StoredItem, key_fraction
from .rows import ABSENT, Rows

if TYPE_CHECKING:
    from .pack import Pack

Media = dict[str, int | list[int] | None]  # items' numbers, by column

LABELS = "labels"  # the field with all of a row's labels
MAIN_COLUMN = "video"  # the media column of rows whose list did not name one
_PAGE_ROWS = 64


def class_name(label: int, classes: Sequence[str]) -> str:
    """Its number, if it has no name."""
    return classes[label] if 0 <= label < len(classes) and classes[label] else str(label)


def labels_of(label: int) -> list[int]:
    """All labels of a row that has no field for them."""
    return [label] if label >= 0 else []


def all_labels(first: int, listed: Any) -> list[int]:
    """A row's classes. A field "labels" that does not start with the row's label means something else."""
    if type(listed) is list and len(listed) > 1 and listed[0] == first:
        return list(dict.fromkeys(label for label in listed if type(label) is int and label >= 0))
    return labels_of(first)


class Table:
    """It is immutable, and holds nothing per row. A *row* counts as users do, and a *position* in `rows`."""

    def __init__(self, pack: Pack, name: str | None) -> None:
        """`name` is a split's, or None for the items."""
        self.pack, self.name = pack, name

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.pack, self.name)

    @property
    def split(self) -> SplitState | None:
        return None if self.name is None else self.pack.version["splits"][self.name]

    @property
    def key(self) -> str:
        """That of its rows among the version's tables. Selections have their source's."""
        return self.split["table"] if self.split else ITEMS

    @cached_property
    def rows(self) -> Rows:
        return self.pack.rows(self.key)

    @cached_property
    def subset(self) -> Subset:
        if self.split is None:
            return self.pack.item_subset
        subset, gone = Subset.open(self.pack.column_files, self.split["subset"]), self.pack.removed_since
        return subset.changed([self.rows.using(gone)], False) if len(gone) else subset

    @cached_property
    def classes(self) -> list[str]:
        """The names that its labels count in."""
        return classes_of(self.rows, self.pack)

    @property
    def fields(self) -> list[str]:
        """Those that lists and updates gave its own rows."""
        return self.rows.state["fields"]

    @property
    def media_columns(self) -> dict[str, bool]:
        """Whether each holds lists."""
        return self.rows.state.get("media_columns", {MAIN_COLUMN: False})

    @property
    def title(self) -> str:
        return str(self.pack.path) if self.name is None else f"The split {self.name!r}"

    def __len__(self) -> int:
        return len(self.subset)

    def row(self, row: int) -> StoredRow:
        return StoredRow(self, self.subset.position(row))

    def __iter__(self) -> Iterator[StoredRow]:
        return (StoredRow(self, position) for position in self.subset)

    def page_from(self, row: int) -> NDArray[np.void]:
        """The fixed columns of this row, and of those after it on its stored page."""
        positions = self.subset.positions(np.arange(row, min(row + 2 * _PAGE_ROWS, len(self))))
        segment, place = self.rows.locate(int(positions[0]))
        page_rows = segment.stored.info["page_rows"]
        rest_of_page = min(page_rows - place % page_rows, segment.rows - place)
        return self.rows.take(positions[positions < positions[0] + rest_of_page])

    def pages(self) -> Iterator[NDArray[np.void]]:
        return walk_pages(self.page_from, len(self))

    def with_true_widths(self, page: NDArray[np.void], first_row: int) -> NDArray[np.void]:
        """One of `pages`, in which pixels that are not square count as they are shown."""
        if STRETCHED not in self.pack.manifest["features"]:
            return page
        items = self.rows.items_of(self.subset.positions(first_row + np.arange(len(page))))
        distinct, page = np.unique(items[items != NO_ITEM]), page.copy()
        stretched = distinct[self.pack.item_rows.take(distinct)["flags"] & Flag.STRETCHED != 0]
        for place in np.flatnonzero(np.isin(items, stretched)).tolist():
            page["width"][place] = item_at(self.pack, int(items[place])).indexed_size[1]
        return page

    def rows_of_item(self, number: int) -> list[int]:
        """Those that have it as their first medium."""
        positions = self.rows.using(np.array([number]))
        rows = self.subset.rows(positions[self.rows.items_of(positions) == number])
        found: list[int] = rows[rows >= 0].tolist()
        return found

    def inherits(self, field: str) -> bool:
        """Whether a row that lacks this field may get it from its item."""
        return not self.rows.are_items and self.pack.item_rows.may_have(field)

    def values(self, fields: Sequence[str], positions: Positions) -> dict[str, list[Any]]:
        """Each field's values: plain data, None, an ArrayRef, or ABSENT."""
        values = self.rows.values(fields, positions)
        wanted = [
            field
            for field, column in values.items()
            if self.inherits(field) and any(value is ABSENT for value in column)
        ]
        if wanted:
            own_items = self.rows.items_of(positions)
            items = np.unique(own_items[own_items != NO_ITEM])
            for field, inherited in self.pack.item_rows.values(wanted, items).items():
                by_item = dict(zip(items.tolist(), inherited, strict=True))
                pairs = zip(values[field], own_items.tolist(), strict=True)
                values[field] = [by_item.get(item, ABSENT) if own is ABSENT else own for own, item in pairs]
        if LABELS in values and LABELS in self.fields and self.rows.are_items:  # an update gave some theirs
            pairs = zip(values[LABELS], self.rows.take(positions)["label"].tolist(), strict=True)
            values[LABELS] = [labels_of(label) if own is ABSENT else own for own, label in pairs]
        return values

    def unmatched(self) -> Iterator[tuple[str, str]]:
        """(name, reason) of each row of its list without a file, and then of each file without a row."""
        about = self.split["about"] if self.split else None
        return map(
            self.unmatched_at, range(about["rows_without_file"] + about["files_without_row"] if about else 0)
        )

    def unmatched_at(self, number: int) -> tuple[str, str]:
        assert self.split
        file_id, table = self.split["unmatched"]
        name, reason = self.pack.files.lmdb(file_id).table(table).blob(number).record()
        return name, reason


def classes_of(rows: Rows, pack: Pack) -> list[str]:
    if rows.are_items:
        return pack.classes
    return (
        rows.state["classes"]
        if "classes" in rows.state
        else rows.segments[-1].stored.info["about"]["classes"]
    )


def item_at(pack: Pack, number: int) -> StoredItem:
    return (
        NoItem() if number == NO_ITEM else StoredItem(pack.item_rows.blob(number), number, shows=pack.shows)
    )


class StoredRow:
    """One row. It reads a field only when asked for it."""

    def __init__(self, table: Table, position: int) -> None:
        self.table, self.position, self._rows = table, position, table.rows
        self._blob = self._rows.blob(position)
        self.columns = self._blob.row  # as stored: `label` has the label of today
        self.is_item = self._rows.are_items
        self.item_number = position if self.is_item else int(self.columns["item"])  # of its first medium

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRow, (self.table, self.position)

    @cached_property
    def item(self) -> StoredItem:
        if self.is_item:
            return StoredItem(self._blob, self.position, shows=self.table.pack.shows)
        return item_at(self.table.pack, self.item_number)

    @property
    def first_frame(self) -> int:
        return 0 if self.is_item else int(self.columns["first"])

    @cached_property
    def label(self) -> int:
        label = self._rows.updated_label(self.position)
        return int(self.columns["label"]) if label is None else label

    @property
    def row_id(self) -> int:
        segment, place = self._rows.locate(self.position)
        return segment.row_id(place)

    @cached_property
    def record(self) -> dict[Any, Any]:
        """The fields as they were first given, and perhaps the row's media."""
        record: dict[Any, Any] = self.item.record["meta"] if self.is_item else self._blob.record()
        return record

    def media(self) -> Media:
        columns = self.table.media_columns
        own = None if self.is_item else self.record.get(MEDIA_KEY)
        if own is None:
            own = {next(iter(columns)): self.item_number}
        return {column: own.get(column, [] if has_lists else None) for column, has_lists in columns.items()}

    def own_fields(self) -> dict[str, Any]:
        """Without its item's. Arrays are ArrayRefs."""
        fields = self.record | self._rows.updates(self.position)
        if not self.is_item:
            fields.pop(MEDIA_KEY, None)
        return fields

    def _layers(self) -> Iterator[tuple[Rows, int]]:
        yield self._rows, self.position
        if not self.is_item and self.item_number != NO_ITEM:
            yield self.table.pack.item_rows, self.item_number

    def get(self, name: str) -> Any:
        """Plain data, None, a ColumnArray, or ABSENT. It reads no other field's column."""
        value = self._rows.updated(name, self.position)
        if value is ABSENT:
            value = self.record.get(name, ABSENT)
        if value is ABSENT and not self.is_item and self.item_number != NO_ITEM:
            value = self.table.pack.item_rows.updated(name, self.item_number)
            if value is ABSENT:
                value = self.item.record["meta"].get(name, ABSENT)
        return self._opened(value)

    def was_cleared(self, name: str) -> bool:
        """Whether an update gave it None. One in a list or in `meta` is a value like any other."""
        return any(rows.updated(name, position) is None for rows, position in self._layers())

    def fields(self) -> dict[str, Any]:
        """All that it has, with each array as a ColumnArray, which is not read yet."""
        fields = self.own_fields()
        if not self.is_item and self.item_number != NO_ITEM:
            fields = self.item.record["meta"] | self.table.pack.item_rows.updates(self.item_number) | fields
        return {name: self._opened(value) for name, value in fields.items()}

    def _opened(self, value: Any) -> Any:
        return value.open(self._rows.files) if isinstance(value, ArrayRef) else value

    def texts(self) -> dict[str, str]:
        """Its fields for display. An array is described, and not read. A single label is left out."""
        texts = {}
        for name, value in self.fields().items():
            if isinstance(value, ColumnArray):
                texts[str(name)] = value.describe()
            elif name != LABELS or len(str(value).split()) > 1:
                texts[str(name)] = value if isinstance(value, str) else repr(value)
        return texts

    def built_in(self, name: str) -> Any:
        """What `table()` has for it in one of the columns that every row has."""
        if name in ("row_id", "first_frame", "label"):
            return getattr(self, name)
        if name == "key":
            return self.item.key
        if name == "key_fraction":
            return key_fraction(self.item.key or str(self.row_id))
        if name == "media_hash":
            return self.item.media_hash() if self.item.key else None
        return self.columns[name].item()
