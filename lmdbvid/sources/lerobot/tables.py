"""LeRobot's Parquet files, in which a row is a frame."""

from __future__ import annotations

import contextlib
import functools
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.paging import runs_of
from lmdbvid.io import parquet, paths


def arrow() -> Any:
    """pyarrow, which `import` loads only for a dataset that needs it."""
    import pyarrow.parquet

    return pyarrow


def read_records(path: str, without: str | tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Of JSON Lines, or of Parquet `without` the columns that begin so."""
    with paths.open_binary(path) as file:
        if path.endswith(".parquet"):
            opened = parquet.open_parquet(file)
            yield from parquet.records(
                opened, [name for name in opened.schema_arrow.names if not name.startswith(without)]
            )
        else:
            yield from (json.loads(line) for line in file if line.strip())


class DataFile:
    """Reads on from one episode to the next, so a row group that holds many is decoded once."""

    def __init__(self, path: str) -> None:
        self.path = path
        with contextlib.ExitStack() as stack:
            self._file = file = parquet.open_parquet(stack.enter_context(paths.open_binary(path)))
            self._stack = stack.pop_all()
        group_rows = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        self._group_starts = np.cumsum([0, *group_rows])
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = None
        self._batch_rows = range(0)

    def close(self) -> None:
        self._stack.close()

    def whole(self) -> Any:
        return arrow().Table.from_batches(parquet.batches(self._file), self._file.schema_arrow)

    def episode(self, number: int) -> Any:
        """Its rows, as an Arrow table."""
        batches = [batch for rows in self.episodes.get(number, []) for batch in self._read(rows)]
        return arrow().Table.from_batches(batches, self._file.schema_arrow)

    @functools.cached_property
    def episodes(self) -> dict[int, list[range]]:
        """The rows of each."""
        found: dict[int, list[range]] = defaultdict(list)
        first_row = 0
        for batch in self._file.iter_batches(columns=["episode_index"], use_threads=False):
            numbers = to_array(batch.column("episode_index"))
            if numbers is None:
                raise ValueError("its episode_index is not a number in every row")
            for number, run in runs_of(numbers.reshape(len(batch))):
                found[int(number)].append(range(first_row + run.start, first_row + run.stop))
            first_row += len(batch)
        return found

    def _read(self, rows: range) -> Iterator[Any]:
        group = int(np.searchsorted(self._group_starts, rows.start, "right")) - 1
        group_start = int(self._group_starts[group])
        is_on_the_way = self._batch_rows.start <= rows.start and group_start <= self._batch_rows.stop
        if self._batch is None or not is_on_the_way:
            groups = range(group, self._file.num_row_groups)
            self._batches = parquet.batches(self._file, groups)
            self._batch_rows = range(group_start, group_start)
        row = rows.start
        while row < rows.stop:
            while row not in self._batch_rows:
                self._batch = None  # so that the next episode starts afresh if this fails
                self._batch = next(self._batches, None)
                if self._batch is None:
                    raise ValueError("it has fewer rows than it says")
                self._batch_rows = range(self._batch_rows.stop, self._batch_rows.stop + len(self._batch))
            piece = self._batch.slice(row - self._batch_rows.start, rows.stop - row)
            row += len(piece)
            yield piece


def to_array(column: Any) -> NDArray[Any] | None:
    """Numbers, or lists of them of one shape, as (rows, ...). None for any other column."""
    pyarrow, shape = arrow(), [len(column)]
    while True:
        if isinstance(column, pyarrow.ExtensionArray):
            column = column.storage
        if column.null_count or not len(column):
            return None
        if not isinstance(column, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
            break
        lengths = column.value_lengths().to_numpy()
        if (lengths != lengths[0]).any():
            return None
        shape.append(int(lengths[0]))
        column = column.flatten()
    types = pyarrow.types
    if not (types.is_integer(column.type) or types.is_floating(column.type) or types.is_boolean(column.type)):
        return None
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return values.reshape(shape)
