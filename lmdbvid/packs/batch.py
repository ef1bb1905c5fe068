"""The rows of a split, or a pack's items, a batch at a time. Only what is asked for is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property
from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.file import StoredTable
from lmdbvid.format.paging import runs_of

from .built_in import key_fraction, media_hash
from .item import StoredItem
from .pack import Pack
from .rows import RowTable, SplitRows, class_name
from .table import ABSENT, Numbers, Positions

NUMBER_BATCH_ROWS = 1 << 17
VALUE_BATCH_ROWS = 1 << 11  # where values are Python's objects, of any size
_ITEM_RECORDS_AT_ONCE = 256  # each may hold frame tables of 32 kB

Mask = NDArray[np.bool_]  # by position


class Source:
    """A *position* counts in the split's stored table; for the items, it is the item's number."""

    def __init__(self, rows: RowTable) -> None:
        self.snapshot, self.classes = rows.snapshot, rows.classes
        self.split = rows.table if isinstance(rows, SplitRows) else None
        self.subset = self.snapshot.items if self.split is None else self.split.subset
        self.title = f"The split {rows.name!r}" if isinstance(rows, SplitRows) else str(self.snapshot.path)
        self.listed_fields: list[str] = []
        if self.split is not None:
            self.listed_fields = [
                *dict.fromkeys([*self.split.about["fields"], *self.split.revision["columns"]])
            ]

    def batches(self, batch_rows: int, keep: Mask | None = None) -> Iterator[Batch]:
        for positions in self.subset.batches(NUMBER_BATCH_ROWS):
            kept = positions if keep is None else positions[keep[positions]]
            for start in range(0, len(kept), batch_rows):
                yield Batch(self, kept[start : start + batch_rows])

    def number_type(self, field: str) -> np.dtype[Any] | None:
        """The type that `Batch.numbers` gives, if that has all of this field's values."""
        dtype = None if self.split is None else self.split.number_type(field)
        if dtype is None or not self.may_be_in_meta(field):
            return dtype
        has_gaps = any(np.ma.is_masked(batch.numbers(field)) for batch in self.batches(NUMBER_BATCH_ROWS))
        return None if has_gaps else dtype

    @cached_property
    def meta_names_in_headers(self) -> set[str] | None:
        """None unless every file lists them."""
        lists = [file.header["about"].get("meta_names") for file in self.snapshot.files]
        return None if None in lists else {name for names in lists for name in names or []}

    def may_be_in_meta(self, field: str) -> bool:
        return self.meta_names_in_headers is None or field in self.meta_names_in_headers

    def meta_names(self) -> list[str]:
        """Of all the pack's items, so that its splits agree on their columns."""
        names = self.meta_names_in_headers
        if names is None:
            batches = self.snapshot.items.batches(VALUE_BATCH_ROWS)
            names = {name for items in batches for meta in _metas(self.snapshot, items) for name in meta}
        return sorted(name for name in names if isinstance(name, str))


class Batch:
    def __init__(self, source: Source, positions: Positions) -> None:
        self._source, self._snapshot, self._split = source, source.snapshot, source.split
        self.positions = positions

    @cached_property
    def _fixed(self) -> dict[str, NDArray[Any]]:
        names = ["label", "num_frames", "height", "width", "fps", "seconds"]
        if self._split is not None:
            rows = self._split.take(self.positions)
            return {name: rows[name] for name in [*names, "item", "first"]}
        parts = [table.take(rows) for table, rows in _by_file(self._snapshot, self.positions)]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in names}
        return columns | {"item": self.positions, "first": np.zeros_like(self.positions)}

    @cached_property
    def items(self) -> NDArray[np.int64]:
        return self.positions if self._split is None else self._fixed["item"].astype(np.int64)

    @cached_property
    def _distinct_items(self) -> tuple[list[int], list[int]]:
        """Rising, which reads each page once, and then the place among them of each row's item."""
        items, places = np.unique(self.items, return_inverse=True)
        return items.tolist(), places.tolist()

    def _by_row(self, by_distinct_item: list[Any]) -> list[Any]:
        return [by_distinct_item[place] for place in self._distinct_items[1]]

    @cached_property
    def keys(self) -> list[str]:
        return self._by_row([self._snapshot.key_of(item) for item in self._distinct_items[0]])

    def built_in_numbers(self, name: str) -> NDArray[Any]:
        if name == "row_id":
            return self.positions if self._split is None else self._split.row_ids(self.positions)
        if name == "key_fraction":
            return np.array([key_fraction(key) for key in self.keys])
        return self._fixed["first" if name == "first_frame" else name].astype(BUILT_IN_NUMBERS[name])

    def built_in_texts(self, name: str) -> Sequence[str | None]:
        if name == "key":
            return self.keys
        if name == "media_hash":
            items = self._distinct_items[0]
            return self._by_row([media_hash(StoredItem(self._snapshot, item)) for item in items])
        labels = self._fixed["label"].tolist()
        return [None if label < 0 else class_name(label, self._source.classes) for label in labels]

    def numbers(self, field: str) -> Numbers:
        """Of a field that has a `number_type`."""
        assert self._split is not None
        return self._split.numbers(field, self.positions)

    def unopened_values(self, fields: Sequence[str]) -> dict[str, list[Any]]:
        """As in `video.meta`: the row's own value, or else its item's. Arrays are ArrayRefs."""
        if self._split is None:
            values = {field: [ABSENT] * len(self.positions) for field in fields}
        else:
            values = self._split.values(fields, self.positions)
        for field, column in values.items():
            if self._source.may_be_in_meta(field) and any(value is ABSENT for value in column):
                pairs = zip(column, self.metas, strict=True)
                values[field] = [meta.get(field, ABSENT) if own is ABSENT else own for own, meta in pairs]
        return values

    def values(self, fields: Sequence[str]) -> dict[str, list[Any]]:
        """Plain data, None, a ColumnArray, or ABSENT."""
        files = self._snapshot.column_files
        return {
            field: [value.open(files) if type(value) is ArrayRef else value for value in column]
            for field, column in self.unopened_values(fields).items()
        }

    @cached_property
    def metas(self) -> list[dict[str, Any]]:
        return self._by_row(list(_metas(self._snapshot, np.array(self._distinct_items[0]))))


BUILT_IN_NUMBERS: dict[str, np.dtype[Any]] = {
    **dict.fromkeys(["row_id", "first_frame", "label", "num_frames", "height", "width"], np.dtype(np.int64)),
    **dict.fromkeys(["fps", "seconds", "key_fraction"], np.dtype(np.float64)),
}


def _by_file(snapshot: Pack, items: NDArray[np.int64]) -> Iterator[tuple[StoredTable, NDArray[np.int64]]]:
    """The table of each run of these items, and their rows there."""
    starts = np.cumsum([0, *(part["items"] for part in snapshot.manifest["parts"])])
    for file, run in runs_of(np.searchsorted(starts, items, "right") - 1):
        yield snapshot.files[file].table("items"), items[run] - starts[file]


def _metas(snapshot: Pack, items: NDArray[np.int64]) -> Iterator[dict[str, Any]]:
    for table, rows in _by_file(snapshot, items):
        for start in range(0, len(rows), _ITEM_RECORDS_AT_ONCE):
            for record in table.records_of(table.take(rows[start : start + _ITEM_RECORDS_AT_ONCE])):
                yield record["meta"]
