"""Counting the rows that match a filter: by class, and by each column of numbers."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from .columns import Block, Columns, Floats
from .describe import label_text, number_text
from .search import NO_VALUE, Filter, Matcher, Scan

_MAX_CLASSES = 10_000
_MAX_FIELDS = 32
_MAX_BARS = 12
_MAX_BINS = 1000
_BINS_PER_BAR = (1, 2, 5, 10, 20, 50, 100, 200)
_DIGITS = 12  # of a bin's number, which a float must hold exactly
_USUAL_EDGES = {  # these span orders of magnitude, so that even bars would put nearly all in the first
    "seconds": (0, 1, 2, 5, 10, 20, 60, 300, 1800),
    "num_frames": (1, 2, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384),
    "fps": (0, 10, 20, 25, 29, 31, 50, 61, 121),
    "short_side": (0, 128, 224, 256, 360, 480, 720, 1080, 2160),
}
_MIN_USUAL_BARS = 3


class Bar(TypedDict):
    name: str
    count: int
    where: list[str]  # the conditions that give exactly its rows


class _Matches(NamedTuple):
    labels: list[int]
    numbers: dict[str, Floats]  # by column


class Summary(Scan[_Matches]):
    def __init__(self, columns: Columns, wanted: Filter) -> None:
        super().__init__(columns)
        self._matcher = Matcher(columns, wanted)
        fields = list(columns.numeric_fields)
        self._histograms = {name: _Histogram(name) for name in [*fields[:_MAX_FIELDS], *_USUAL_EDGES]}
        self._fields_left_out = len(fields[_MAX_FIELDS:])
        self._rows_by_label = Counter[int]()

    def _read(self, block: Block) -> _Matches:
        found = self._matcher.matches(block)
        if not found.any():
            return _Matches([], {})
        pairs = block.labels()
        numbers = {name: block.numbers(name)[found] for name in self._histograms}
        return _Matches(pairs.labels[found[pairs.places]].tolist(), numbers)

    def _add(self, block: Block, found: _Matches) -> None:
        self._rows_by_label.update(found.labels)
        for name, values in found.numbers.items():
            self._histograms[name].add(values)

    def answer(self) -> dict[str, Any]:
        classes = self.columns.table.classes
        bars_by_column = {name: histogram.bars() for name, histogram in self._histograms.items()}
        return {
            "classes": [
                {"label": str(label), "name": label_text(label, classes), "count": count}
                for label, count in self._rows_by_label.most_common(_MAX_CLASSES)
            ],
            "classes_left_out": max(0, len(self._rows_by_label) - _MAX_CLASSES),
            "histograms": [{"column": name, "bars": bars} for name, bars in bars_by_column.items() if bars],
            "fields_left_out": self._fields_left_out,
        }


class _Histogram:
    """One pass cannot know which bars will suit the values, so it counts in three ways, and chooses last."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._missing = 0
        self._infinite = Counter[float]()
        self._by_value = Counter[float]()  # given up once it has more than _MAX_BARS
        self._usual_edges: Sequence[float] = _USUAL_EDGES.get(column, ())
        self._by_usual_edge = np.zeros(len(self._usual_edges), np.int64)
        self._bins = _DecimalBins()

    def add(self, values: Floats) -> None:
        self._missing += int(np.isnan(values).sum())
        self._infinite.update(values[np.isinf(values)].tolist())
        finite = values[np.isfinite(values)]
        if not len(finite):
            return
        if len(self._by_value) <= _MAX_BARS:
            distinct, counts = np.unique(finite, return_counts=True)
            self._by_value.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        if self._usual_edges:
            bars = np.searchsorted(self._usual_edges, finite, "right") - 1
            self._by_usual_edge += np.bincount(bars, minlength=len(self._usual_edges))
        self._bins.add(finite)

    def bars(self) -> list[Bar]:
        """None, if no row has a number."""
        if len(self._by_value) <= _MAX_BARS:
            bars = self._value_bars(self._by_value)
        elif np.count_nonzero(self._by_usual_edge) >= _MIN_USUAL_BARS:
            bars = self._range_bars([*self._usual_edges, math.inf], self._by_usual_edge)
        else:
            bars = self._range_bars(*self._bins.edges_and_counts())
        bars += self._value_bars(self._infinite)
        if bars and self._missing:
            bars.append(Bar(name=NO_VALUE, count=self._missing, where=[f"{self._column} = {NO_VALUE}"]))
        return bars

    def _value_bars(self, counts: Counter[float]) -> list[Bar]:
        return [
            Bar(name=number_text(value), count=count, where=[f"{self._column} = {_exactly(value)}"])
            for value, count in sorted(counts.items())
        ]

    def _range_bars(self, edges: Sequence[float], counts: NDArray[np.int64]) -> list[Bar]:
        """Without the empty bars at either end."""
        bars = []
        for (low, high), count in zip(itertools.pairwise(edges), counts.tolist(), strict=True):
            start, end = _exactly(low), _exactly(high)
            name = f"{start} or more" if high == math.inf else f"{start} to <{end}"
            where = [f"{self._column} >= {start}", f"{self._column} < {end}"]
            bars.append(Bar(name=name, count=count, where=where))
        used = np.flatnonzero(counts)
        return bars[used[0] : used[-1] + 1]


class _DecimalBins:
    """Bin n counts the values from n * 10**exponent up to the next. Ten become one as the range grows.

    With an exponent of -2, 0.347 is in bin 34. When the exponent becomes -1, that joins bin 3.
    """

    def __init__(self) -> None:
        self._low, self._high = math.inf, -math.inf
        self._exponent = -22  # the last power of ten that a float holds exactly
        self._first_bin = 0
        self._counts = np.zeros(0, np.int64)

    def add(self, values: Floats) -> None:
        self._low, self._high = min(self._low, float(values.min())), max(self._high, float(values.max()))
        largest = max(abs(self._low), abs(self._high))
        narrowest = max(self._high / _MAX_BINS - self._low / _MAX_BINS, largest / 10**_DIGITS)
        old_bins = self._first_bin + np.arange(len(self._counts))
        while 10.0**self._exponent < narrowest:
            self._exponent += 1
            old_bins //= 10
        bins = np.concatenate([old_bins, self._bins_of(values)])
        weights = np.concatenate([self._counts, np.ones(len(values))])
        self._first_bin = int(bins.min())
        self._counts = np.bincount(bins - self._first_bin, weights).astype(np.int64)

    def _bins_of(self, values: Floats) -> NDArray[np.int64]:
        """Dividing may miss by one: 0.3 / 0.1 is below 3. The edges decide, as they do in a condition."""
        bins = np.floor(values / 10.0**self._exponent).astype(np.int64)
        bins -= self._edges(bins) > values
        bins += self._edges(bins + 1) <= values
        return bins

    def _edges(self, bins: NDArray[np.int64]) -> Floats:
        power: float = 10.0 ** abs(self._exponent)
        with np.errstate(over="ignore"):
            return np.asarray(bins / power if self._exponent < 0 else bins * power, np.float64)

    def edges_and_counts(self) -> tuple[list[float], NDArray[np.int64]]:
        """Of the narrowest round bars that are few enough."""
        bins = self._first_bin + np.arange(len(self._counts))
        width = next(width for width in _BINS_PER_BAR if bins[-1] // width - bins[0] // width < _MAX_BARS)
        bars = bins // width
        counts = np.bincount(bars - bars[0], self._counts).astype(np.int64)
        return self._edges(np.arange(bars[0], bars[-1] + 2) * width).tolist(), counts


def _exactly(value: float) -> str:
    return repr(value).removesuffix(".0")
