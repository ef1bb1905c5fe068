"""What the page searches, sorts and counts: a split's numbers, labels and text, a block of rows at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property
from lmdbvid.errors import DamagedPackError, InputError
from lmdbvid.format.columns import CellKind, ColumnArray
from lmdbvid.io.memory import in_background
from lmdbvid.lists.row import BUILT_IN, CLASH_PREFIX
from lmdbvid.packs.batch import BUILT_IN_NUMBERS, VALUE_BATCH_ROWS, Batch
from lmdbvid.packs.cell_types import as_number, as_unicode, is_null
from lmdbvid.packs.table import LABELS, Table

Floats = NDArray[np.float64]  # NaN where a row has no number

_BLOCK_ROWS = VALUE_BATCH_ROWS
_REMOTE_META_BLOCK_ROWS = 128  # an item's `meta` lies with its media, so each may cost a request
_SAMPLE_ROWS = 64
_MAX_KEPT_BYTES = 192 << 20
_MEASURES = ("seconds", "num_frames", "fps", "short_side", "height", "width")  # 0 means that there is none
_ROW_END, _VALUE_END = "\0", "\1"  # no search holds these, so none matches across two values

_Thing = TypeVar("_Thing")
_Result = TypeVar("_Result")


def fold(text: str) -> str:
    """Without differences of case, Unicode form and spacing."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(text.lower().split())


def texts_in(value: Any) -> Iterator[str]:
    """The value if it is text, and the text in its lists and dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for element in value.values() if isinstance(value, dict) else value:
            if isinstance(element, str | list | dict):
                yield from texts_in(element)


def all_labels(first: int, listed: Any) -> list[int]:
    """A row's classes. A field "labels" that does not start with the row's label means something else."""
    if type(listed) is list and len(listed) > 1 and listed[0] == first:
        return list(dict.fromkeys(label for label in listed if type(label) is int))
    return [first]


def _number(value: Any) -> float:
    if type(value) is ColumnArray:
        value = as_number(value)
    return float(value) if isinstance(value, int | float) else math.nan


class Labels(NamedTuple):
    """A pair for each label of each row. A row without any has the label -1."""

    places: NDArray[np.int64]  # of the rows, in their block
    labels: NDArray[np.int64]


class Columns:
    """It keeps what it has read up to a limit, so that a second search is quick, and costs no requests."""

    def __init__(self, table: Table) -> None:
        self.table, self._items = table, table.pack.item_rows
        self.has_meta = self._items.meta_names != set()
        self.is_remote = isinstance(table.pack.path, str)
        # Those of the rows and of their items, but for names that only the items' `meta` has.
        self.listed_fields = list(dict.fromkeys([*table.fields, *self._items.state["fields"]]))
        self.block_rows = _REMOTE_META_BLOCK_ROWS if self.is_remote and self.has_meta else _BLOCK_ROWS
        self.num_blocks = math.ceil(len(table) / self.block_rows)
        self._kept: dict[tuple[str, int], NDArray[Any]] = {}
        self._kept_bytes = 0

    def block(self, number: int) -> Block:
        first = number * self.block_rows
        return Block(self, range(first, min(first + self.block_rows, len(self.table))))

    def read_each(self, read: Callable[[_Thing], _Result], things: Sequence[_Thing]) -> list[_Result]:
        """At a URL most of the time goes in waiting, so they are read side by side."""
        if not self.is_remote:
            return [read(thing) for thing in things]
        reads = [in_background(functools.partial(read, thing)) for thing in things]
        return [future.result() for future in reads]

    def batch(self, rows: range) -> Batch:
        return Batch(self.table, self.table.subset.positions(np.arange(rows.start, rows.stop)))

    def kept(self, part: str, first_row: int, read: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Nothing is evicted: every pass goes from the start, and would evict what the next one needs."""
        array = self._kept.get((part, first_row))
        if array is None:
            array = read()
            if self._kept_bytes + array.nbytes <= _MAX_KEPT_BYTES:
                self._kept[part, first_row] = array
                self._kept_bytes += array.nbytes
        return array

    @property
    def numeric(self) -> list[str]:
        """The names of the columns of numbers, the split's own first."""
        return list(dict.fromkeys([*self.numeric_fields, *_MEASURES, *BUILT_IN_NUMBERS]))

    def require_numeric(self, name: str) -> None:
        if name not in self.numeric:
            raise InputError(f"{self.table.title} has no column of numbers called {name!r}.")

    @cached_property
    def numeric_fields(self) -> dict[str, str]:
        """Each field that may hold numbers, by its column's name. It reads only the first few rows."""
        fields = [*self.listed_fields, *sorted(self._items.meta_names or [], key=str)]
        samples: dict[str, list[Any]] = {}
        if len(self.table):
            batch = self.batch(range(min(_SAMPLE_ROWS, len(self.table))))
            with contextlib.suppress(DamagedPackError):  # those rows' cards will say so
                if self._items.meta_names is None:
                    fields += [name for meta in batch.metas() for name in meta]
                samples = batch.values(list(dict.fromkeys(fields)))
        by_name: dict[str, str] = {}
        for field in dict.fromkeys(fields):
            if isinstance(field, str) and self._may_hold_numbers(field, samples.get(field, [])):
                name = as_unicode(field)
                while name in by_name or name in BUILT_IN or name in _MEASURES:
                    name = CLASH_PREFIX + name
                by_name[name] = field
        return by_name

    def _may_hold_numbers(self, field: str, sample: list[Any]) -> bool:
        updates = self.table.rows.state["columns"].get(field) or self._items.state["columns"].get(field)
        if updates and {CellKind.BOOL, CellKind.INT, CellKind.FLOAT} & set(updates["holds"]):
            return True
        given = [value for value in sample if not is_null(value)]
        if given:
            return any(not math.isnan(_number(value)) for value in given)
        return not updates and field != LABELS  # later rows may have numbers

    def has_own_column(self, field: str) -> bool:
        """Whether its numbers can be read without any record."""
        return self.table.rows.number_type(field) is not None and not self.table.inherits(field)

    @cached_property
    def fields_in_records(self) -> list[str]:
        return [field for field in self.numeric_fields.values() if not self.has_own_column(field)]


class Block:
    """Consecutive rows. Each part of them is read when it is first asked for."""

    def __init__(self, columns: Columns, rows: range) -> None:
        self._columns, self.rows = columns, rows

    @cached_property
    def _batch(self) -> Batch:
        return self._columns.batch(self.rows)

    def numbers(self, name: str) -> Floats:
        return self._columns.kept(f"numbers {name}", self.rows.start, lambda: self._read_numbers(name))

    def _read_numbers(self, name: str) -> Floats:
        field = self._columns.numeric_fields.get(name)
        if field is None:
            return self._read_built_in(name)
        if self._columns.has_own_column(field):
            numbers = self._batch.numbers(field)
            return np.where(numbers.mask, np.nan, numbers.data.astype(np.float64))
        return np.array([_number(value) for value in self._values_in_records[field]])

    @cached_property
    def _values_in_records(self) -> dict[str, list[Any]]:
        return self._batch.values(self._columns.fields_in_records)

    def _read_built_in(self, name: str) -> Floats:
        read = self._batch.built_in_numbers
        numbers = np.minimum(read("height"), read("width")) if name == "short_side" else read(name)
        if name in _MEASURES:  # rounded, so that 29.97 finds 30000 / 1001
            return np.where(numbers > 0, numbers.round(3), np.nan)
        return numbers.astype(np.float64)

    def labels(self) -> Labels:
        return Labels(*self._columns.kept("labels", self.rows.start, self._read_labels))

    def _read_labels(self) -> NDArray[np.int64]:
        first = self._batch.built_in_numbers("label")
        if (first < 0).all() or not self._columns.table.rows.may_have(LABELS):
            return np.stack([np.arange(len(first)), first])
        listed = self._batch.unopened_values([LABELS])[LABELS]
        by_row = list(map(all_labels, first.tolist(), listed))
        places = np.repeat(np.arange(len(first)), [len(labels) for labels in by_row])
        return np.stack([places, np.array([label for labels in by_row for label in labels], np.int64)])

    def has_label(self, wanted: list[int]) -> NDArray[np.bool_]:
        found, pairs = np.zeros(len(self.rows), bool), self.labels()
        found[pairs.places[np.isin(pairs.labels, wanted)]] = True
        return found

    def has_text(self, folded: str) -> NDArray[np.bool_]:
        """Whether each row has this in its key or in a field."""
        wanted = folded.encode("utf-8", "surrogatepass")
        if wanted not in self._text:
            return np.zeros(len(self.rows), bool)
        return np.array([wanted in row for row in self._text.split(_ROW_END.encode())])

    @cached_property
    def _text(self) -> bytes:
        return self._columns.kept("text", self.rows.start, self._read_text).tobytes()

    def _read_text(self) -> NDArray[np.uint8]:
        columns, batch = self._columns, self._batch
        listed = columns.listed_fields
        fields = [field for field in listed if field != LABELS and not columns.has_own_column(field)]
        by_field: list[list[Any]] = [batch.keys, *batch.unopened_values(fields).values()]
        if columns.has_meta:  # a row's own field hides its item's of that name
            by_field.append([[meta[name] for name in meta if name not in listed] for meta in batch.metas()])
        texts = [[value if type(value) is str else _joined(value) for value in one] for one in by_field]
        rows = (_VALUE_END.join(row).replace(_ROW_END, _VALUE_END) for row in zip(*texts, strict=True))
        return np.frombuffer(fold(_ROW_END.join(rows)).encode("utf-8", "surrogatepass"), np.uint8)


def _joined(value: Any) -> str:
    return _VALUE_END.join(texts_in(value))
