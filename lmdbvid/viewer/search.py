"""Finding the rows that the page's filters ask for, and their order, a short step at a time."""

from __future__ import annotations

import json
import math
import operator
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import DamagedPackError, InputError

from .columns import Block, Columns, Floats, fold

Mask = NDArray[np.bool_]
_Found = TypeVar("_Found")

NO_VALUE = "none"
MAX_SORTED_ROWS = 100_000
_STEP_SECONDS = 0.25  # an answer then has what is known, and the page asks again
_REMOTE_BLOCKS_AT_ONCE = 8
_COMPARISONS: dict[str, Callable[[Floats, float], Any]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "=": operator.eq,
}


class Condition(NamedTuple):
    column: str
    comparison: str
    value: float | None  # None finds the rows that have no number

    @classmethod
    def parse(cls, text: str) -> Condition:
        """From "motion >= 0.5" or "motion = none". It is read from the end, so a name may hold anything."""
        try:
            column, comparison, value = text.rsplit(" ", 2)
            if (comparison, value) == ("=", NO_VALUE):
                return cls(column, comparison, None)
            if comparison in _COMPARISONS and not math.isnan(float(value)):
                return cls(column, comparison, float(value))
        except ValueError:
            pass
        raise InputError(f"{text!r} is not a condition. One looks like 'seconds >= 2' or 'score = none'.")

    def holds(self, block: Block) -> Mask:
        numbers = block.numbers(self.column)
        if self.value is None:
            return np.isnan(numbers)
        return np.asarray(_COMPARISONS[self.comparison](numbers, self.value))


class Filter(NamedTuple):
    """A row must meet all of it."""

    find: str
    label: int | None
    conditions: tuple[Condition, ...]

    @classmethod
    def parse(cls, find: str, label: str, where: str) -> Filter:
        """`where` is a list of conditions, in JSON."""
        if not re.fullmatch(r"(-?\d{1,18})?", label):
            raise InputError(f"A class is given by its number, and not as {label!r}.")
        conditions = tuple(Condition.parse(str(text)) for text in json.loads(where or "[]"))
        return cls(find.strip(), int(label) if label else None, conditions)

    @property
    def terms(self) -> list[str]:
        """The folded words of `find`. Those within double quotes stay together."""
        found = re.findall(r'"([^"]*)"|(\S+)', re.sub(r"[\0\1]", " ", self.find))
        return [term for phrase, word in found if (term := fold(phrase or word.strip('"')))]


class Scan(ABC, Generic[_Found]):
    """A pass over the blocks, which runs only while someone asks, so that an abandoned one costs nothing."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.lock = threading.Lock()  # hold it from `advance` until the results are read
        self._blocks_done = 0
        self._damaged_rows = 0

    def advance(self) -> None:
        """By one block at least. If a read fails, the next call tries it again."""
        deadline = time.monotonic() + _STEP_SECONDS
        at_once = _REMOTE_BLOCKS_AT_ONCE if self.columns.is_remote else 1
        while numbers := range(self._blocks_done, self.columns.num_blocks)[:at_once]:
            blocks = [self.columns.block(number) for number in numbers]
            for block, found in zip(blocks, self.columns.read_each(self._try_read, blocks), strict=True):
                if found is None:
                    self._damaged_rows += len(block.rows)
                else:
                    self._add(block, found)
            self._blocks_done = numbers.stop
            if time.monotonic() > deadline:
                return

    def _try_read(self, block: Block) -> _Found | None:
        try:
            return self._read(block)
        except DamagedPackError:
            return None

    @abstractmethod
    def _read(self, block: Block) -> _Found:
        """It changes nothing, and may run on any thread."""

    @abstractmethod
    def _add(self, block: Block, found: _Found) -> None:
        """It reads nothing, and gets the blocks in order."""

    def progress(self) -> dict[str, int]:
        total = len(self.columns.table)
        scanned = min(total, self._blocks_done * self.columns.block_rows)
        return {"total": total, "scanned": scanned, "damaged": self._damaged_rows}


class Matcher:
    def __init__(self, columns: Columns, wanted: Filter) -> None:
        for condition in wanted.conditions:
            columns.require_numeric(condition.column)
        self._wanted = wanted
        names = [fold(name) for name in columns.table.classes] if wanted.terms else []
        self._labels_by_term = {
            term: [label for label, name in enumerate(names) if term in name] for term in wanted.terms
        }

    def matches(self, block: Block) -> Mask:
        """The cheapest tests come first, and a block that fails them is read no further."""
        found = np.ones(len(block.rows), bool)
        for condition in self._wanted.conditions:
            found &= condition.holds(block)
        if self._wanted.label is not None and found.any():
            found &= block.has_label([self._wanted.label])
        for term, labels in self._labels_by_term.items():
            if found.any():
                found &= block.has_text(term) | (block.has_label(labels) if labels else False)
        return found


class _BlockMatches(NamedTuple):
    first_row: int
    num_matches: int
    bits: NDArray[np.uint8]


class Search(Scan[Mask]):
    """The matches in the order of the split, at a bit for each row. The rows of an exact key come first."""

    def __init__(self, columns: Columns, wanted: Filter) -> None:
        super().__init__(columns)
        self._matcher = Matcher(columns, wanted)
        self._blocks: list[_BlockMatches] = []
        has_other_filters = wanted.label is not None or bool(wanted.conditions)
        self._exact = [] if has_other_filters else _rows_of_key(columns, wanted.find)
        self.num_matches = len(self._exact)
        self._is_every_row = not has_other_filters and not wanted.terms
        if self._is_every_row:
            self._blocks_done, self.num_matches = columns.num_blocks, len(columns.table)

    def _read(self, block: Block) -> Mask:
        return self._matcher.matches(block)

    def _add(self, block: Block, found: Mask) -> None:
        found[[row - block.rows.start for row in self._exact if row in block.rows]] = False
        if count := int(found.sum()):
            self._blocks.append(_BlockMatches(block.rows.start, count, np.packbits(found)))
            self.num_matches += count

    @property
    def num_listed(self) -> int:
        return self.num_matches

    def rows(self, start: int, count: int) -> list[int]:
        if self._is_every_row:
            return list(range(self.num_matches)[start : start + count])
        rows = self._exact[start : start + count]
        to_skip = max(0, start - len(self._exact))
        for block in self._blocks:
            if len(rows) < count and to_skip < block.num_matches:
                places = np.flatnonzero(np.unpackbits(block.bits))[to_skip:][: count - len(rows)]
                rows += (block.first_row + places).tolist()
            to_skip = max(0, to_skip - block.num_matches)
        return rows


class _Values(NamedTuple):
    rows: NDArray[np.int64]
    values: Floats  # negated, for a descending order


class SortedSearch(Scan[_Values]):
    """The first MAX_SORTED_ROWS matches by a column. Ties keep their order, and missing values come last."""

    def __init__(self, columns: Columns, wanted: Filter, column: str, *, descending: bool) -> None:
        super().__init__(columns)
        columns.require_numeric(column)
        self._matcher, self._column, self._sign = Matcher(columns, wanted), column, -1 if descending else 1
        self._parts = [_Values(np.empty(0, np.int64), np.empty(0))]
        self.num_matches = 0

    def _read(self, block: Block) -> _Values:
        places = np.flatnonzero(self._matcher.matches(block))
        values = block.numbers(self._column)[places] if len(places) else np.empty(0)
        return _Values(block.rows.start + places, self._sign * values)

    def _add(self, block: Block, found: _Values) -> None:
        self._parts.append(found)
        self.num_matches += len(found.rows)
        if len(self._parts) * self.columns.block_rows > 2 * MAX_SORTED_ROWS:
            self._keep_the_first()

    def _keep_the_first(self) -> None:
        rows = np.concatenate([part.rows for part in self._parts])
        values = np.concatenate([part.values for part in self._parts])
        order = np.argsort(values, kind="stable")[:MAX_SORTED_ROWS]
        self._parts = [_Values(rows[order], values[order])]

    @property
    def num_listed(self) -> int:
        return min(self.num_matches, MAX_SORTED_ROWS)

    def rows(self, start: int, count: int) -> list[int]:
        self._keep_the_first()
        rows: list[int] = self._parts[0].rows[start : start + count].tolist()
        return rows


def _rows_of_key(columns: Columns, key: str) -> list[int]:
    item = columns.table.pack.find(key) if key else None
    return [] if item is None else columns.table.rows_of_item(item)
