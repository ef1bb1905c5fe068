"""Counting the rows that match: by class, and by each column of numbers. A bar is a condition in SQL."""

from __future__ import annotations

import itertools
import math
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from lmdbvid.compat import cached_property
from lmdbvid.packs.batch import Batch
from lmdbvid.packs.cell_types import NUMBER_KINDS, CellType
from lmdbvid.packs.condition import sql_name
from lmdbvid.packs.database import Columns
from lmdbvid.packs.names import ALL_CLASSES, TableColumn
from lmdbvid.packs.table import LABELS

from .describe import number_text
from .filters import Filter
from .search import Search

MAX_CLASSES = 10_000
_MAX_FIELDS = 32
_MAX_BARS = 12
_SAMPLE_ROWS = 64
_BUILT_IN = [TableColumn(name) for name in ("label", "seconds", "num_frames", "fps", "height", "width")]


class _Chart(NamedTuple):
    title: str
    value: str  # in SQL
    usual_edges: tuple[int, ...] = ()  # where values span orders of magnitude, and even bars would not do


_USUAL_CHARTS = [
    _Chart("Length in seconds", "seconds", (1, 2, 5, 10, 20, 60, 300, 1800)),
    _Chart("Frames", "num_frames", (2, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384)),
    _Chart("Frames a second", "fps", (10, 20, 25, 29, 31, 50, 61, 121)),
    _Chart("Short side", "least(height, width)", (128, 224, 256, 360, 480, 720, 1080, 2160)),
]


class Bar(TypedDict):
    name: str
    count: int
    where: str  # gives exactly its rows


class Bars:
    def __init__(self, search: Search) -> None:
        self._search, self._table = search, search.table
        self._has_classes = False  # until a row shows one; a row's classes cost more to read than its label

    @cached_property
    def _fields(self) -> list[TableColumn]:
        """Those whose first rows have nothing but numbers. No others are read."""
        columns = {one.field: one for one in self._search.names.default if one.field and one.field != LABELS}
        first_rows = self._table.subset.positions(np.arange(min(_SAMPLE_ROWS, len(self._table))))
        found = []
        for field, values in Batch(self._table, first_rows).values(list(columns)).items():
            (cell_type := CellType()).observe(values)
            if cell_type.kind in NUMBER_KINDS:
                found.append(columns[field])
        return found

    def of(self, wanted: Filter) -> dict[str, Any]:
        search, fields = self._search, self._fields[:_MAX_FIELDS]
        answer = {
            "scanned": 0,
            "classes": [],
            "charts": [],
            "fields_left_out": len(self._fields) - len(fields),
        }
        with search.locked(wanted):
            columns = self._open(fields)
            scan = search.scan(wanted, columns)
            if not scan.matches:
                return answer
            if not self._has_classes:
                labels = search.database.relation({"label": columns["label"]})
                self._has_classes = bool(search.fetch(f"FROM {labels} WHERE label >= 0 LIMIT 1"))
            if self._has_classes and ALL_CLASSES not in columns:
                return answer
            types = {name: one.load.rows.schema.types[one.number] for name, one in columns.items()}
            charts = [
                _Chart(one.name, sql_name(one.name))
                for one in fields
                if pa.types.is_primitive(types[one.name])
            ]
            answer |= {"scanned": scan.scanned, "charts": self._charts(charts + _USUAL_CHARTS, scan.matches)}
            return answer | {"classes": self._classes(scan.matches)} if self._has_classes else answer

    def _open(self, fields: list[TableColumn]) -> Columns:
        """Plain numbers are read apart from what lies in records, since they come in far larger batches."""
        open_columns, number_type = self._search.database.open, self._table.rows.number_type
        plain = [one for one in fields if one.field and number_type(one.field) is not None]
        classes = [TableColumn(ALL_CLASSES)] if self._has_classes else []
        return {**open_columns(_BUILT_IN + plain), **open_columns(fields + classes)}

    def _classes(self, matches: str) -> list[dict[str, Any]]:
        """The commonest first. The name of the rows without one is None."""
        names = f"SELECT unnest(if(label < 0, [NULL], {ALL_CLASSES})) AS name FROM {matches}"
        found = self._search.fetch(
            f"SELECT name, count(*) FROM ({names}) GROUP BY name ORDER BY 2 DESC, name LIMIT {MAX_CLASSES}"
        )
        return [{"name": name, "count": count} for name, count in found]

    def _charts(self, charts: list[_Chart], matches: str) -> list[dict[str, Any]]:
        """One pass finds the ranges, and another counts. A usual chart of nothing but zeros is left out."""
        ranges = ", ".join(_range_sql(chart.value) for chart in charts)
        ((total, *found),) = self._search.fetch(f"SELECT count(*), {ranges} FROM {matches}")
        edges = [_edges(chart, *own) for chart, own in zip(charts, found, strict=True)]
        bins = ", ".join(_counts_sql(chart.value, own) for chart, own in zip(charts, edges, strict=True))
        (counts,) = self._search.fetch(f"SELECT {bins} FROM {matches}")
        return [
            {"title": chart.title, "bars": _bars(chart.value, own_edges, own_counts, total)}
            for chart, own_edges, own_counts in zip(charts, edges, counts, strict=True)
            if own_counts and not (chart.usual_edges and list(own_counts) == [0] and not own_edges)
        ]


def _range_sql(value: str) -> str:
    finite = f"if(isfinite({value}::DOUBLE), {value}, NULL)"
    return f"(approx_count_distinct({value}), min({finite}), max({finite}))"


def _edges(chart: _Chart, num_distinct: int, low: float, high: float) -> list[str]:
    """Where one bar ends and the next begins, in SQL. None, if each value can have a bar of its own."""
    if num_distinct <= _MAX_BARS:
        return []
    usual = [str(edge) for edge in chart.usual_edges if low < edge <= high]
    if len(usual) >= 2:
        return usual
    start, stop = Decimal(repr(low)), Decimal(repr(high))
    power = Decimal(10) ** ((stop - start) / _MAX_BARS).adjusted()
    steps = (power * factor for factor in (1, 2, 5, 10, 20))
    step = next(one for one in steps if math.floor(stop / one) - math.floor(start / one) < _MAX_BARS)
    edges = (
        (number * step).normalize()
        for number in range(math.floor(start / step) + 1, math.floor(stop / step) + 1)
    )
    return [f"{edge:f}" if abs(edge.adjusted()) < 19 else f"{edge:e}" for edge in edges]


def _counts_sql(value: str, edges: list[str]) -> str:
    """How many values there are, and how many reach each edge. Without edges, the count of each value."""
    reaching = "".join(f", count_if({value} >= {edge})" for edge in edges)
    return f"[count({value}){reaching}]" if edges else f"histogram({value})"


def _bars(value: str, edges: list[str], counts: Any, total: int) -> list[Bar]:
    if edges:
        ranges = [(f"below {edges[0]}", f"{value} < {edges[0]}")]
        ranges += [
            (f"{a} to <{b}", f"{value} >= {a} AND {value} < {b}") for a, b in itertools.pairwise(edges)
        ]
        ranges += [(f"{edges[-1]} or more", f"{value} >= {edges[-1]}")]
        within = [reach - beyond for reach, beyond in itertools.pairwise([*counts, 0])]
        bars = [Bar(name=name, count=n, where=where) for n, (name, where) in zip(within, ranges, strict=True)]
    else:
        bars = [
            Bar(name=number_text(n), count=counts[n], where=f"{value} = {_exactly(n)}")
            for n in sorted(counts)
        ]
    if missing := total - sum(bar["count"] for bar in bars):
        bars.append(Bar(name="none", count=missing, where=f"{value} IS NULL"))
    return bars


def _exactly(number: float) -> str:
    """Without an exponent, SQL reads a fraction as a decimal, and a long one as not quite this float."""
    text = repr(number)
    if not math.isfinite(number):
        return f"'{text}'::DOUBLE"
    return text + "e0" if type(number) is float and len(text) > 15 and "e" not in text else text
