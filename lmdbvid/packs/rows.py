"""All stored rows of a table, by position: the one place that knows where a field lies.

That may be a row's record, a side table of numbers, or a column of cells that updates wrote.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property
from lmdbvid.format.columns import CellKind, Column, ColumnFiles, value_of, values_of
from lmdbvid.format.file import StoredBlob
from lmdbvid.format.manifest import TableState
from lmdbvid.format.paging import runs_of
from lmdbvid.format.schema import ITEM_ROW, SPLIT_ROW, STAMPS_TABLE, Stamp
from lmdbvid.format.segment import Segment, starts_of
from lmdbvid.format.subset import Positions

Numbers = np.ma.MaskedArray[Any, np.dtype[Any]]

ABSENT: Any = object()  # what a row has for a field that it lacks; None is a value that was given
_NUMBER_TYPES = {CellKind.BOOL: np.bool_, CellKind.INT: np.int64, CellKind.FLOAT: np.float64}
_RECORDS_AT_ONCE = 256  # an item's may hold frame tables of 32 kB


class Rows:
    """It is immutable, and includes the rows that no split has any more."""

    def __init__(self, segments: list[Segment], files: ColumnFiles, state: TableState) -> None:
        self.segments, self.files, self.state = segments, files, state
        self.starts = starts_of(segments)
        self.are_items = not state["segments"]
        self._dtype = ITEM_ROW if self.are_items else SPLIT_ROW
        self._columns = {name: Column(files, info) for name, info in state["columns"].items()}
        self._labels = Column(files, state["labels"]) if "labels" in state else None
        self._replaced = Column(files, state["replaced"]) if "replaced" in state else None

    def __len__(self) -> int:
        return self.starts[-1]

    def locate(self, position: int) -> tuple[Segment, int]:
        """The segment that holds a row, and its position there."""
        number = bisect.bisect_right(self.starts, position) - 1
        return self.segments[number], position - self.starts[number]

    def by_segment(self, positions: Positions) -> Iterator[tuple[Segment, slice, Positions]]:
        """Each run of these that lies in one segment, and its positions there."""
        if len(self.segments) == 1:
            yield self.segments[0], slice(None), positions
            return
        for number, run in runs_of(np.searchsorted(self.starts, positions, "right") - 1):
            yield self.segments[number], run, positions[run] - self.starts[number]

    def stored_at(self, positions: Positions) -> Positions:
        """Where their bytes lie: elsewhere only for an item whose file was packed again."""
        if not self._replaced:
            return positions
        cells = self._replaced.take(positions)
        return np.where(cells["holds"], cells["value"], positions)

    # One row

    def blob(self, position: int) -> StoredBlob:
        if self._replaced and (cell := self._replaced.cell(position)).holds:
            position = cell.value
        segment, place = self.locate(position)
        return segment.stored.blob(place)

    def updated(self, name: str, position: int) -> Any:
        """What an update gave a row for this field, or ABSENT."""
        if name not in self._columns:
            return ABSENT
        cell = self._columns[name].cell(position)
        return value_of(cell, self.files) if cell.holds else ABSENT

    def updates(self, position: int) -> dict[str, Any]:
        values = {name: self.updated(name, position) for name in self._columns}
        return {name: value for name, value in values.items() if value is not ABSENT}

    def updated_label(self, position: int) -> int | None:
        cell = self._labels.cell(position) if self._labels else None
        return cell.value if cell and cell.holds else None

    # Many rows. Rising positions read each page once

    def take(self, positions: Positions) -> NDArray[np.void]:
        """The fixed columns: those of ITEM_ROW, or of SPLIT_ROW."""
        parts = [
            self._known_columns(segment.stored.take(places))
            for segment, _, places in self.by_segment(self.stored_at(positions))
        ]
        rows = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, self._dtype), *parts])
        if self._labels:
            cells = self._labels.take(positions)
            rows["label"] = np.where(cells["holds"], cells["value"], rows["label"])
        return rows

    def _known_columns(self, rows: NDArray[np.void]) -> NDArray[np.void]:
        return rows if rows.dtype == self._dtype else rows[list(self._dtype.names or ())].astype(self._dtype)

    def items_of(self, positions: Positions) -> NDArray[np.int64]:
        """The number of each row's first medium."""
        return positions if self.are_items else self.take(positions)["item"]

    def row_ids(self, positions: Positions) -> NDArray[np.int64]:
        """They rise with the position."""
        ids = np.empty(len(positions), np.int64)
        for segment, run, places in self.by_segment(positions):
            ids[run] = segment.row_ids(places)
        return ids

    def records(self, positions: Positions) -> list[dict[Any, Any]]:
        """The fields as they were first given. An item's are its `meta`."""
        found = []
        for segment, _, places in self.by_segment(self.stored_at(positions)):
            step = _RECORDS_AT_ONCE if self.are_items else max(1, len(places))
            for start in range(0, len(places), step):
                records = segment.stored.records_of(segment.stored.take(places[start : start + step]))
                found += [record["meta"] for record in records] if self.are_items else records
        return found

    def stamps(self, positions: Positions) -> list[Stamp]:
        """Of items."""
        stamps = []
        for segment, _, places in self.by_segment(self.stored_at(positions)):
            file = segment.stored.file
            if STAMPS_TABLE in file.header["tables"]:
                stamps += [Stamp(*row) for row in file.table(STAMPS_TABLE).take(places).tolist()]
            else:
                stamps += [Stamp()] * len(places)
        return stamps

    @cached_property
    def meta_names(self) -> set[str] | None:
        """Those that the items' `meta` have. None unless every file lists them."""
        lists = [segment.stored.file.header["about"].get("meta_names") for segment in self.segments]
        return None if None in lists else {name for names in lists for name in names or []}

    def _may_be_in_records(self, name: str, segment: Segment) -> bool:
        if self.are_items:
            return self.meta_names is None or name in self.meta_names
        return name in segment.fields

    def may_have(self, name: str) -> bool:
        return name in self._columns or any(self._may_be_in_records(name, one) for one in self.segments)

    def values(self, names: Sequence[str], positions: Positions) -> dict[str, list[Any]]:
        """Each field's values: plain data, None, an ArrayRef, or ABSENT. Records are read only if need be."""
        values = {name: [ABSENT] * len(positions) for name in names}
        for segment, run, places in self.by_segment(positions):
            records = None
            for name, column in values.items():
                if (numbers := segment.numbers(name)) is not None:
                    column[run] = numbers.take(places)["value"].tolist()
                elif self._may_be_in_records(name, segment):
                    records = records or self.records(positions[run])
                    column[run] = [record.get(name, ABSENT) for record in records]
        for name in self._columns.keys() & values.keys():
            cells, column = self._columns[name].take(positions), values[name]
            written = np.flatnonzero(cells["holds"])
            for place, value in zip(written.tolist(), values_of(cells[written], self.files), strict=True):
                column[place] = value
        return values

    def sizes(self, name: str, positions: Positions) -> NDArray[np.int64]:
        """About how many bytes `values` holds for each row."""
        sizes = np.zeros(len(positions), np.int64)
        if name in self._columns and CellKind.PLAIN in self._columns[name].info["holds"]:
            sizes += self._columns[name].take(positions)["size"]
        if any(self._may_be_in_records(name, segment) for segment in self.segments):
            sizes += self.take(positions)["record"]
        return sizes

    def number_type(self, name: str) -> np.dtype[Any] | None:
        """The type that `numbers` gives; None if the field is not known to hold numbers alone."""
        types: list[Any] = []
        for segment in self.segments:
            if (numbers := segment.numbers(name)) is not None:
                types.append(numbers.dtype["value"])
            elif self._may_be_in_records(name, segment):
                return None
        if name in self._columns:
            holds = set(self._columns[name].info["holds"]) - {CellKind.NULL}
            if not holds <= _NUMBER_TYPES.keys():
                return None
            types += [_NUMBER_TYPES[CellKind(kind)] for kind in holds]
        return np.result_type(*set(types)) if types else None

    def numbers(self, name: str, positions: Positions) -> Numbers:
        """A field that has a `number_type`, without any record. Null and absent values are masked."""
        data, is_missing = np.zeros(len(positions), self.number_type(name)), np.ones(len(positions), bool)
        for segment, run, places in self.by_segment(positions):
            if (stored := segment.numbers(name)) is not None:
                data[run], is_missing[run] = stored.take(places)["value"], False
        if name in self._columns:
            cells = self._columns[name].take(positions)
            holds, bits = cells["holds"].copy(), cells["value"].copy()
            np.copyto(data, bits, "unsafe", where=(holds == CellKind.INT) | (holds == CellKind.BOOL))
            np.copyto(data, bits.view(np.float64), "unsafe", where=holds == CellKind.FLOAT)
            is_missing = np.where(holds == CellKind.NOTHING, is_missing, holds == CellKind.NULL)
        return np.ma.MaskedArray(data, is_missing)

    # Finding rows

    def positions_of_row_ids(self, row_ids: NDArray[np.int64]) -> Positions:
        """-1 for an id that it does not have."""
        positions = np.full(len(row_ids), -1)
        numbers = np.searchsorted([segment.first_row_id for segment in self.segments], row_ids, "right") - 1
        for number in np.unique(numbers[numbers >= 0]).tolist():
            places = self.segments[number].positions_of_row_ids(row_ids[numbers == number])
            positions[numbers == number] = np.where(places < 0, -1, self.starts[number] + places)
        return positions

    def using(self, items: NDArray[np.int64]) -> Positions:
        """The rows that have one of these as any of their media, rising."""
        items = np.unique(items)
        if self.are_items:
            return items[items < len(self)]
        pairs = zip(self.segments, self.starts, strict=False)
        return np.unique(np.concatenate([start + segment.uses(items)[:, 1] for segment, start in pairs]))
