"""A pack, opened for reading."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

from numpy.typing import NDArray

from lmdbvid import checks
from lmdbvid.errors import UnknownKeyError
from lmdbvid.io.locations import open_folder
from lmdbvid.lists.row import INDEX_COLUMNS

from . import sheet
from .batch import Source
from .info import summarize
from .names import ColumnNames
from .numbers import read_numbers
from .pack import DEFAULT_SPLIT, Pack
from .rows import ItemRows, RowTable, SplitRows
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
        from .query import Query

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


class Store(Videos):
    """The videos and images of a pack, by number or by key.

    It holds nothing per video, pickles as little more than its path, and is safe across threads and forks.
    It goes on seeing the pack as it was when opened.

    Args:
        path: A folder, or a URL such as "s3://bucket/train.lmdb".
        storage_options: For a URL: the arguments of its fsspec file system, or `headers` for HTTP.
        cache_dir: Keep what was fetched in this folder, which all jobs of a machine may share. It also fronts
            a folder on a slow mount. For URLs, the default is LMDBVID_CACHE_DIR.
        cache_bytes: The cache's limit. The default is LMDBVID_CACHE_BYTES, or else 10 GB.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        self._snapshot = Pack(open_folder(path, storage_options, cache_dir, cache_bytes))
        super().__init__(ItemRows(self._snapshot))

    @property
    def path(self) -> Path | str:
        """A URL is text, without any secret that it had."""
        return self._snapshot.path

    def __getitem__(self, which: SupportsIndex | str) -> Video:
        if isinstance(which, str):
            number = self._snapshot.find(which)
            index = None if number is None else self._snapshot.items.row(number)
            if index is None:
                raise UnknownKeyError(
                    f"{self.path} has no key {which!r}. Keys look like {next(self.keys())!r}; "
                    "`lmdbvid info` lists the files that were skipped."
                )
        else:
            index = checks.position(which, len(self), str(self.path))
        return self.row_table.video(index)

    @property
    def splits(self) -> list[str]:
        return list(self._snapshot.manifest["splits"])

    def split(self, name: str) -> Split:
        return Split(SplitRows(self._snapshot, name), name)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._snapshot.find(key) is not None

    def keys(self) -> Iterator[str]:
        """The keys in item order, read as they are needed."""
        return self._snapshot.keys()

    def skipped(self) -> Iterator[tuple[str, str]]:
        """(key, reason) of each file that the packer left out."""
        return self._snapshot.skipped()

    def info(self) -> dict[str, Any]:
        """What `lmdbvid info` prints."""
        return summarize(self._snapshot)

    def stats(self) -> dict[str, int]:
        """The `requests`, `bytes`, `retries` and `cache_hits` of this process. A local pack has none."""
        return dataclasses.asdict(self._snapshot.folder.traffic)

    def __repr__(self) -> str:
        return f"<Store {self.path}: {len(self):,} items>"


def snapshot_now(pack: str | os.PathLike[str] | Store) -> Pack:
    """The pack as it is now. Of a Store, only its place and its storage options count."""
    return Pack(pack._snapshot.folder if isinstance(pack, Store) else pack)  # noqa: SLF001


def training_rows(store: Store, split: str | None) -> Store | Split:
    """What a dataset reads: the named split, or else the default one, or else every item."""
    if split is None and DEFAULT_SPLIT not in store.splits:
        return store
    return store.split(DEFAULT_SPLIT if split is None else split)
