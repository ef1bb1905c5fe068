"""Writing rows as a segment, with its side tables, and reading a segment's rows to write them again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched
from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.schema import BY_ITEM_ROW, MEDIA_KEY, NO_ITEM, SIDE_PREFIX, SPLIT_ROW
from lmdbvid.format.segment import Segment, SideTables
from lmdbvid.format.subset import Subset
from lmdbvid.format.writer import Writer
from lmdbvid.packs.table import MAIN_COLUMN, Media
from lmdbvid.scratch import DiskList, sorted_on_disk
from lmdbvid.sources.tables import Row

_BATCH_ROWS = 1024
_FIXED = list(Row._fields[:8])

TakeArrays = Callable[[str, dict[int, ArrayRef]], None]  # a field's, by position in the segment


class _SideBatch(NamedTuple):
    uses: list[tuple[int, int]]  # item and position
    row_ids: NDArray[np.int64]
    numbers: dict[str, NDArray[Any]]


class SegmentWriter:
    """Plain values go into the rows' records. Arrays need cells, so they go to `take_arrays`."""

    def __init__(
        self, writer: Writer, name: str, media_columns: Iterable[str], take_arrays: TakeArrays
    ) -> None:
        self._writer, self._name, self._take_arrays = writer, name, take_arrays
        self._media_columns = list(media_columns) or [MAIN_COLUMN]
        self._num_rows = 0
        self._fields: dict[str, None] = {}
        self._side: DiskList[_SideBatch] = DiskList()
        self._number_types: dict[str, np.dtype[Any]] | None = None  # of the fields that are numbers so far

    def write(self, rows: DiskList[Row], first_new_id: int, classes: list[str]) -> None:
        """Rows without an id get those from `first_new_id` on."""
        new_ids = itertools.count(first_new_id)
        pages = (self._page(batch, new_ids) for batch in rows.batches(_BATCH_ROWS))
        self._writer.add_pages(self._name, SPLIT_ROW, pages)
        self._writer.table_about(self._name).update(
            fields=list(self._fields), classes=classes, side=self._write_side_tables()
        )

    def _page(self, batch: list[Row], new_ids: Iterator[int]) -> NDArray[np.void]:
        fixed, uses = [], []
        arrays: dict[str, dict[int, ArrayRef]] = {}
        for position, row in enumerate(batch, self._num_rows):
            record: dict[Any, Any] = {}
            for name, value in row.fields.items():
                if isinstance(value, ArrayRef):
                    arrays.setdefault(name, {})[position] = value
                else:
                    record[name] = value
                    self._fields[name] = None
            if self._is_implied(row.media):
                uses += [] if row.item == NO_ITEM else [(row.item, position)]
            else:
                record[MEDIA_KEY] = row.media
                uses += [(item, position) for item in set(row.items())]
            fixed.append((*self._writer.append_record(record), *row[: len(_FIXED)]))
        for name, by_position in arrays.items():
            self._take_arrays(name, by_position)
        self._num_rows += len(batch)
        row_ids = np.array([next(new_ids) if row.row_id is None else row.row_id for row in batch], np.int64)
        self._side.append(_SideBatch(uses, row_ids, self._numbers(batch)))
        return np.array(fixed, SPLIT_ROW)

    def _is_implied(self, media: Media | None) -> bool:
        """Whether it is one item, in the first media column or in a lone one of another name."""
        if media is None:
            return True
        filled = [(column, cell) for column, cell in media.items() if cell is not None]
        return (
            len(filled) == 1 and isinstance(filled[0][1], int) and filled[0][0] not in self._media_columns[1:]
        )

    def _numbers(self, batch: list[Row]) -> dict[str, NDArray[Any]]:
        numbers, types = {}, self._number_types
        for name in batch[0].fields if types is None else types:
            values = _as_numbers([row.fields.get(name) for row in batch])
            if values is not None and (types is None or values.dtype == types[name]):
                numbers[name] = values
        self._number_types = {name: values.dtype for name, values in numbers.items()}
        return numbers

    def _write_side_tables(self) -> SideTables:
        names = (f"{SIDE_PREFIX}{self._name}:{number}" for number in itertools.count())
        side = SideTables(by_item=next(names), numbers={})
        pairs = batched(sorted_on_disk(use for batch in self._side for use in batch.uses), _BATCH_ROWS)
        self._writer.add_pages(
            side["by_item"], BY_ITEM_ROW, (np.array(batch, BY_ITEM_ROW) for batch in pairs)
        )
        for field, dtype in (self._number_types or {}).items():
            values = (batch.numbers[field] for batch in self._side)
            side["numbers"][field] = self._writer.add_column(next(names), dtype, values)
        side |= write_row_ids(self._writer, next(names), lambda: (batch.row_ids for batch in self._side))
        return side


def write_row_ids(
    writer: Writer, name: str, batches: Callable[[], Iterable[NDArray[np.int64]]]
) -> SideTables:
    """They rise. Only ids with gaps need a side table, which gets this name."""
    first_id, last_id, count = 0, -1, 0
    for row_ids in batches():
        first_id = first_id if count else int(row_ids[0])
        last_id, count = int(row_ids[-1]), count + len(row_ids)
    if last_id - first_id + 1 == count:
        return SideTables(first_row_id=first_id)
    return SideTables(first_row_id=first_id, row_ids=writer.add_column(name, np.dtype("<i8"), batches()))


def _as_numbers(values: list[Any]) -> NDArray[Any] | None:
    """None unless they are all of one type of number, so that the copy gives back exactly what was there."""
    types = set(map(type, values))
    if len(types) > 1 or not types <= {bool, int, float}:
        return None
    try:
        return np.array(values, np.int64 if int in types else None)
    except OverflowError:
        return None


def rows_as_stored(segment: Segment, items: Subset) -> Iterator[Row]:
    """Without any update. A row of a removed item keeps only its place and its media: it may be erased."""
    uses = segment.uses()
    gone: dict[int, list[int]] = {}
    for item, position in uses[np.isin(uses[:, 1], uses[~items.has(uses[:, 0]), 1])].tolist():
        gone.setdefault(position, []).append(item)
    for start in range(0, segment.rows, _BATCH_ROWS):
        positions = np.arange(start, min(start + _BATCH_ROWS, segment.rows))
        fixed, row_ids = segment.stored.take(positions), segment.row_ids(positions).tolist()
        for place, columns in enumerate(fixed[_FIXED].tolist()):
            if start + place in gone:
                yield Row._make((*columns, {}, {"": gone[start + place]}, row_ids[place]))
            else:
                (record,) = segment.stored.records_of(fixed[place : place + 1])
                media = record.pop(MEDIA_KEY, None)
                yield Row._make((*columns, record, media, row_ids[place]))
