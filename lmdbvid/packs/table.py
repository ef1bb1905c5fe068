"""A split: the table that its list was written as, and all that has changed since."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property
from lmdbvid.format.columns import CellKind, Column, ColumnFiles, ColumnInfo, value_of, values_of
from lmdbvid.format.file import PackFile, StoredTable
from lmdbvid.format.manifest import SPLIT_PREFIX, UNMATCHED_PREFIX
from lmdbvid.format.paging import walk_pages
from lmdbvid.format.subset import Subset, SubsetInfo

Positions = NDArray[np.int64]
Numbers = np.ma.MaskedArray[Any, np.dtype[Any]]

ABSENT: Any = object()  # what a row has for a field that it lacks; None is a value that was given
_NUMBER_TYPES = {CellKind.BOOL: np.bool_, CellKind.INT: np.int64, CellKind.FLOAT: np.float64}


class About(TypedDict):
    classes: list[str]
    fields: list[str]
    recognised: str
    notes: list[str]
    rows_without_file: int
    files_without_row: int


class SideTables(TypedDict):
    """The names of tables that lie beside a split's own. Readers that do not know them lose nothing."""

    by_item: NotRequired[str]  # (item, position), sorted
    numbers: NotRequired[dict[str, str]]  # copies of the fields that are numbers in every row
    row_ids: NotRequired[str]  # unless they count up from `first_row_id`
    first_row_id: NotRequired[int]
    next_row_id: NotRequired[int]


class Revision(TypedDict):
    """All that has changed in a split. Columns count in the positions of the stored table."""

    stored_as: str  # the split whose table it is: another's, after `select`
    about: About
    next_row_id: int
    subset: SubsetInfo | None
    labels: ColumnInfo | None
    columns: dict[str, ColumnInfo]


def unchanged(file: PackFile, name: str) -> Revision:
    table = file.table(SPLIT_PREFIX + name)
    about: Any = dict(table.info["about"])
    next_row_id = about.pop("side", {}).get("next_row_id", len(table))
    return Revision(
        stored_as=name, about=about, next_row_id=next_row_id, subset=None, labels=None, columns={}
    )


class SplitTable:
    """It is immutable. A *row* counts as users do; a *position* counts in the stored table."""

    def __init__(self, file: PackFile, files: ColumnFiles, revision: Revision) -> None:
        self.files, self.revision, self.about = files, revision, revision["about"]
        self.stored = file.table(SPLIT_PREFIX + revision["stored_as"])
        self.subset = Subset(files, revision["subset"], len(self.stored))
        self._side: SideTables = self.stored.info["about"].get("side", {})
        self._labels = Column(files, revision["labels"]) if revision["labels"] else None
        self._columns = {name: Column(files, info) for name, info in revision["columns"].items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitTable, (self.stored.file, self.files, self.revision)

    def __len__(self) -> int:
        return len(self.subset)

    def unmatched(self) -> Iterator[tuple[str, str]]:
        """(name, reason) of each row without a file, and then of each file without a row."""
        return map(
            self.unmatched_at, range(self.about["rows_without_file"] + self.about["files_without_row"])
        )

    def unmatched_at(self, number: int) -> tuple[str, str]:
        name, reason = (
            self.stored.file.table(UNMATCHED_PREFIX + self.revision["stored_as"]).blob(number).record()
        )
        return name, reason

    # One row

    def row(self, row: int) -> StoredRow:
        return StoredRow(self, self.subset.position(row))

    def rows(self) -> Iterator[StoredRow]:
        return (StoredRow(self, position) for position in self.subset.each_position())

    def updated(self, name: str, position: int) -> Any:
        """What an update gave a row for this field, or ABSENT."""
        if name not in self._columns:
            return ABSENT
        cell = self._columns[name].cell(position)
        return value_of(cell, self.files) if cell.holds else ABSENT

    def updated_label(self, position: int) -> int | None:
        cell = self._labels.cell(position) if self._labels else None
        return cell.value if cell and cell.holds else None

    # Many rows

    def page_from(self, row: int) -> NDArray[np.void]:
        """The fixed columns of this row, and of those after it on its page."""
        return self._relabelled(*self.subset.page_from(row, self.stored.page_from))

    def pages(self) -> Iterator[NDArray[np.void]]:
        return walk_pages(self.page_from, len(self))

    def take(self, positions: Positions) -> NDArray[np.void]:
        """The fixed columns: those of `format.SPLIT_ROW`."""
        return self._relabelled(positions, self.stored.take(positions))

    def _relabelled(self, positions: Positions, rows: NDArray[np.void]) -> NDArray[np.void]:
        if self._labels:
            rows, cells = rows.copy(), self._labels.take(positions)
            rows["label"] = np.where(cells["holds"], cells["value"], rows["label"])
        return rows

    def row_ids(self, positions: Positions) -> NDArray[np.int64]:
        """They rise with the position."""
        if "row_ids" in self._side:
            return self._side_table(self._side["row_ids"]).take(positions)["value"]
        return positions + self._side.get("first_row_id", 0)

    def values(self, names: Sequence[str], positions: Positions) -> dict[str, list[Any]]:
        """Each field's values: plain data, None, an ArrayRef, or ABSENT. Records are read only if need be."""
        records: list[dict[str, Any]] | None = None
        values = {}
        for name in names:
            if name not in self._stored_fields:
                column = [ABSENT] * len(positions)
            elif (numbers := self._stored_numbers(name)) is not None:
                column = numbers.take(positions)["value"].tolist()
            else:
                records = records or self.stored.records_of(self.stored.take(positions))
                column = [record.get(name, ABSENT) for record in records]
            if name in self._columns:
                cells = self._columns[name].take(positions)
                written = np.flatnonzero(cells["holds"])
                for place, value in zip(written.tolist(), values_of(cells[written], self.files), strict=True):
                    column[place] = value
            values[name] = column
        return values

    def number_type(self, name: str) -> np.dtype[Any] | None:
        """The type that `numbers` gives; None if the field is not known to hold numbers alone."""
        types: list[Any] = []
        if name in self._stored_fields:
            if (numbers := self._stored_numbers(name)) is None:
                return None
            types.append(numbers.dtype["value"])
        if name in self._columns:
            holds = set(self._columns[name].info["holds"]) - {CellKind.NULL}
            if not holds <= _NUMBER_TYPES.keys():
                return None
            types += [_NUMBER_TYPES[CellKind(kind)] for kind in holds]
        return np.result_type(*types) if types else None

    def numbers(self, name: str, positions: Positions) -> Numbers:
        """A field that has a `number_type`, from its own column alone. Null and absent values are masked."""
        data, is_missing = np.zeros(len(positions), self.number_type(name)), np.ones(len(positions), bool)
        if (stored := self._stored_numbers(name)) is not None:
            data[:], is_missing[:] = stored.take(positions)["value"], False
        if name in self._columns:
            cells = self._columns[name].take(positions)
            holds, bits = cells["holds"].copy(), cells["value"].copy()
            np.copyto(data, bits, "unsafe", where=(holds == CellKind.INT) | (holds == CellKind.BOOL))
            np.copyto(data, bits.view(np.float64), "unsafe", where=holds == CellKind.FLOAT)
            is_missing = np.where(holds == CellKind.NOTHING, is_missing, holds == CellKind.NULL)
        return np.ma.MaskedArray(data, is_missing)

    # Finding rows

    def positions_of_row_ids(self, row_ids: NDArray[np.int64]) -> Positions:
        """-1 for an id that the split does not have."""
        if "row_ids" in self._side:
            positions = self._side_table(self._side["row_ids"]).search_sorted("value", row_ids)
        else:
            positions = row_ids - self._side.get("first_row_id", 0)
        is_there = self.subset.rows(positions) >= 0
        is_there[is_there] = self.row_ids(positions[is_there]) == row_ids[is_there]
        return np.where(is_there, positions, -1)

    def positions_of_items(self, items: NDArray[np.int64]) -> tuple[NDArray[np.int64], Positions]:
        """The item and the position of each row that points at one of these, sorted by both."""
        items = np.unique(items)
        if "by_item" in self._side:
            index = self._side_table(self._side["by_item"])
            starts, stops = index.search_sorted("item", items), index.search_sorted("item", items + 1)
            found = index.take(_ranges(starts, stops))
            found_items, positions = found["item"], found["position"]
        else:
            found_items, positions = self._scan_for_items(items)
        is_there = self.subset.rows(positions) >= 0
        return found_items[is_there], positions[is_there]

    def _scan_for_items(self, items: NDArray[np.int64]) -> tuple[NDArray[np.int64], Positions]:
        found = [np.empty((2, 0), np.int64)]
        for positions in self.subset.batches():
            own = self.stored.take(positions)["item"].astype(np.int64)
            found.append(np.stack([own, positions])[:, np.isin(own, items)])
        pairs = np.concatenate(found, axis=1)
        found_items, positions = pairs[:, np.argsort(pairs[0], kind="stable")]
        return found_items, positions

    @cached_property
    def _stored_fields(self) -> frozenset[str]:
        """Those that a record may have. An audio file's row has a span besides its list's fields."""
        return frozenset([*self.stored.info["about"]["fields"], "span"])

    def _stored_numbers(self, name: str) -> StoredTable | None:
        table_name = self._side.get("numbers", {}).get(name)
        return self._side_table(table_name) if table_name else None

    def _side_table(self, name: str) -> StoredTable:
        return self.stored.file.table(name)


def _ranges(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray[np.int64]:
    """The ranges, one after another: 2:4 and 7:8 give [2, 3, 7]."""
    lengths = stops - starts
    shifts = np.repeat(stops - lengths.cumsum(), lengths)
    rows: NDArray[np.int64] = np.arange(len(shifts)) + shifts
    return rows


class StoredRow:
    """One row of a split. It reads a field only when asked for it."""

    def __init__(self, split: SplitTable, position: int) -> None:
        self.split, self.position = split, position
        self._blob = split.stored.blob(position)
        self.columns = self._blob.row  # as stored: `label` has the label of today

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRow, (self.split, self.position)

    @property
    def label(self) -> int:
        label = self.split.updated_label(self.position)
        return int(self.columns["label"]) if label is None else label

    @property
    def row_id(self) -> int:
        return int(self.split.row_ids(np.array([self.position]))[0])

    @cached_property
    def record(self) -> dict[str, Any]:
        """The fields as the list gave them."""
        record: dict[str, Any] = self._blob.record()
        return record

    def get(self, name: str) -> Any:
        """Plain data, None, an ArrayRef, or ABSENT."""
        value = self.split.updated(name, self.position)
        return self.record.get(name, ABSENT) if value is ABSENT else value

    def fields(self) -> dict[str, Any]:
        """All that it has."""
        updates = {name: self.split.updated(name, self.position) for name in self.split.revision["columns"]}
        return self.record | {name: value for name, value in updates.items() if value is not ABSENT}
