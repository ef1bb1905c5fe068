"""A named set of rows, and what it shares with a Store."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from numpy.typing import NDArray

from lmdbvid import checks
from lmdbvid.annotations.row import INDEX_COLUMNS

from . import sheet
from .rows import RowTable, SplitRows
from .table.names import ColumnNames
from .table.numbers import read_numbers
from .table.source import Source
from .video import Video, strips_of

if TYPE_CHECKING:
    import pyarrow

_NOTEBOOK_ROWS = 4


class Videos:
    """Videos by number, and their columns. `row_table` is for the rest of lmdbvid, and may change."""

    def __init__(self, row_table: RowTable) -> None:
        self.row_table = row_table

    def __len__(self) -> int:
        return len(self.row_table)

    def __iter__(self) -> Iterator[Video]:
        return map(self.row_table.video, range(len(self)))

    @property
    def classes(self) -> list[str]:
        """Class names, by label. A number that no class has gets an empty name."""
        return list(self.row_table.classes)

    def columns(self, *names: str) -> dict[str, NDArray[Any]]:
        """Arrays of "label", "num_frames", "height", "width", "fps" and "seconds", from the index alone.

        With names, it gives those columns of `table()`, which must hold numbers. A missing one is NaN.
        """
        source = Source(self.row_table)
        known = ColumnNames(source)
        return {name: read_numbers(source, known.require(name)) for name in names or INDEX_COLUMNS}

    def table(self, columns: Sequence[str] | None = None, where: str | None = None) -> pyarrow.Table:
        """The rows, with the columns that every row has and then their fields.

        Args:
            columns: Only these, in this order. No others are read.
            where: Only the rows that meet this condition, in DuckDB's SQL. A missing value is NULL.
        """
        from .table.query import Query

        query = Query(self.row_table, columns, where)
        table = query.table()
        for note in query.notes():
            warnings.warn(note, stacklevel=2)
        return table

    def _repr_html_(self) -> str | None:
        shown = map(self.row_table.video, sheet.spread(len(self), _NOTEBOOK_ROWS))
        strips = [strip for video in shown for strip in strips_of(video)]
        return sheet.as_html(repr(self), strips) if strips else None


class Split(Videos):
    """The rows of a list, each a Video: cut to the row's span, with its label, and its fields in `meta`."""

    row_table: SplitRows

    def __init__(self, row_table: SplitRows, name: str) -> None:
        super().__init__(row_table)
        self.name = name

    @property
    def fields(self) -> list[str]:
        return list(self.row_table.table.about["fields"])

    def __getitem__(self, index: SupportsIndex) -> Video:
        return self.row_table.video(checks.position(index, len(self), f"The split {self.name!r}"))

    def unmatched(self) -> Iterator[tuple[str, str]]:
        """(name, reason) of each row without a file, and then of each file without a row."""
        return self.row_table.table.unmatched()

    def __repr__(self) -> str:
        return f"<Split {self.name!r} of {self.row_table.snapshot.path}: {len(self):,} rows>"
