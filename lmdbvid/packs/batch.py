"""A table's rows, a batch at a time and by column. Only what is asked for is read."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property
from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.schema import NO_ITEM
from lmdbvid.format.subset import Positions, Subset
from lmdbvid.io.memory import in_background

from .item import key_fraction
from .rows import Numbers
from .table import LABELS, Table, all_labels, class_name, item_at, labels_of
from .words import words_of_rows

NUMBER_BATCH_ROWS = 1 << 17
VALUE_BATCH_ROWS = 1 << 11  # where values are Python's objects, of any size
_REMOTE_BATCH_ROWS = 1 << 14
_REMOTE_META_BATCH_ROWS = 128  # an item's `meta` lies with its media, so each may cost a request
_REMOTE_BATCHES_AT_ONCE = 8

_Thing = TypeVar("_Thing")
_Result = TypeVar("_Result")

BUILT_IN_NUMBERS: dict[str, np.dtype[Any]] = {
    **dict.fromkeys(["row_id", "first_frame", "label", "num_frames", "height", "width"], np.dtype(np.int64)),
    **dict.fromkeys(["fps", "seconds", "key_fraction"], np.dtype(np.float64)),
}


def batches(table: Table, batch_rows: int, subset: Subset | None = None) -> Iterator[Batch]:
    """Of all its rows, or of those that a condition has left."""
    return (
        Batch(table, positions)
        for positions in (table.subset if subset is None else subset).batches(batch_rows)
    )


def read_batches(
    table: Table, read: Callable[[Batch], _Result], *, has_objects: bool, subset: Subset | None = None
) -> Iterator[_Result]:
    """What `read` gives for each batch."""
    batch_rows = VALUE_BATCH_ROWS if has_objects else NUMBER_BATCH_ROWS
    if table.pack.folder.is_remote:
        has_meta = has_objects and table.pack.item_rows.meta_names != set()
        batch_rows = min(batch_rows, _REMOTE_META_BATCH_ROWS if has_meta else _REMOTE_BATCH_ROWS)
    return read_ahead(table, read, batches(table, batch_rows, subset), _REMOTE_BATCHES_AT_ONCE)


def read_ahead(
    table: Table, read: Callable[[_Thing], _Result], things: Iterable[_Thing], at_once: int
) -> Iterator[_Result]:
    """Like `map`. At a URL most of the time goes in waiting, so there it reads several at once."""
    if not table.pack.folder.is_remote:
        yield from map(read, things)
        return
    ahead = deque[Future[_Result]]()
    for thing in things:
        ahead.append(in_background(functools.partial(read, thing)))
        if len(ahead) == at_once:
            yield ahead.popleft().result()
    yield from (future.result() for future in ahead)


def number_type(table: Table, field: str) -> np.dtype[Any] | None:
    """The type that `Batch.numbers` gives, if that has all of this field's values."""
    dtype = table.rows.number_type(field)
    if dtype is None or not table.inherits(field):
        return dtype
    has_gaps = any(np.ma.is_masked(batch.numbers(field)) for batch in batches(table, NUMBER_BATCH_ROWS))
    return None if has_gaps else dtype


class Batch:
    def __init__(self, table: Table, positions: Positions) -> None:
        self._table, self._pack, self.positions = table, table.pack, positions

    @cached_property
    def _fixed(self) -> NDArray[np.void]:
        return self._table.rows.take(self.positions)

    @cached_property
    def items(self) -> NDArray[np.int64]:
        return self.positions if self._table.rows.are_items else self._fixed["item"]

    def _by_item(self, read: Callable[[int], Any]) -> list[Any]:
        """A value for each row, or None without media. Rising items read each page once."""
        items, places = np.unique(self.items, return_inverse=True)
        values = [None if item == NO_ITEM else read(item) for item in items.tolist()]
        return [values[place] for place in places.tolist()]

    @cached_property
    def keys(self) -> list[str | None]:
        return self._by_item(self._pack.key_of)

    def built_in_numbers(self, name: str) -> NDArray[Any]:
        if name == "row_id":
            return self._table.rows.row_ids(self.positions)
        if name == "key_fraction":
            ids = self.built_in_numbers("row_id").tolist()
            return np.array([key_fraction(key or str(n)) for key, n in zip(self.keys, ids, strict=True)])
        if name == "first_frame" and self._table.rows.are_items:
            return np.zeros_like(self.positions)
        return self._fixed["first" if name == "first_frame" else name].astype(BUILT_IN_NUMBERS[name])

    def built_in_objects(self, name: str) -> Sequence[Any]:
        if name == "key":
            return self.keys
        if name == "media_hash":
            return self._by_item(lambda item: item_at(self._pack, item).media_hash())
        labels = self._fixed["label"].tolist()
        if name == LABELS:
            return list(map(labels_of, labels))
        return [None if label < 0 else class_name(label, self._table.classes) for label in labels]

    def all_labels(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The labels of all rows, one after another, and where each row's start and the last one's end."""
        first = self.built_in_numbers("label")
        if (first < 0).all() or not self._table.rows.may_have(LABELS):
            labels, counts = first[first >= 0], first >= 0
        else:
            by_row = list(map(all_labels, first.tolist(), self.unopened_values([LABELS])[LABELS]))
            labels = np.array([label for own in by_row for label in own], np.int64)
            counts = np.array([len(own) for own in by_row])
        return labels, np.append(0, counts.cumsum())

    def all_words(self, fields: Sequence[str]) -> list[str]:
        """Those of each row's key, these fields and its classes."""
        values = self.unopened_values([*fields, LABELS])
        first, listed = self.built_in_numbers("label"), values.pop(LABELS)
        columns = [self.keys, *values.values()]
        if (first >= 0).any():
            by_row = map(all_labels, first.tolist(), listed)
            columns.append([[class_name(label, self._table.classes) for label in own] for own in by_row])
        return words_of_rows(columns)

    def numbers(self, field: str) -> Numbers:
        """Of a field that has a `number_type`."""
        return self._table.rows.numbers(field, self.positions)

    def unopened_values(self, fields: Sequence[str]) -> dict[str, list[Any]]:
        """As in `video.meta`, but arrays are ArrayRefs."""
        return self._table.values(fields, self.positions)

    def values(self, fields: Sequence[str]) -> dict[str, list[Any]]:
        """Plain data, None, a ColumnArray, or ABSENT."""
        files = self._pack.column_files
        return {
            field: [value.open(files) if type(value) is ArrayRef else value for value in column]
            for field, column in self.unopened_values(fields).items()
        }
