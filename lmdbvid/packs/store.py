"""A pack, opened for reading, and its splits."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from numpy.typing import NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError, UnknownKeyError
from lmdbvid.io.folder import Folder
from lmdbvid.io.locations import open_folder
from lmdbvid.lists.row import INDEX_COLUMNS
from lmdbvid.lists.split_names import are_mixed

from . import sheet
from .info import summarize
from .names import ColumnNames
from .numbers import read_numbers
from .pack import DEFAULT_SPLIT, Pack
from .table import StoredRow, Table
from .video import Video, strips_of, video_at

if TYPE_CHECKING:
    import pyarrow

_NOTEBOOK_ROWS = 4


class Videos:
    """Videos by number, and their columns. `row_table` is for the rest of lmdbvid, and may change."""

    def __init__(self, row_table: Table) -> None:
        self.row_table = row_table

    def __len__(self) -> int:
        return len(self.row_table)

    def __iter__(self) -> Iterator[Video]:
        return map(Video, self.row_table)

    @property
    def classes(self) -> list[str]:
        """Class names, by label. A number that no class has gets an empty name."""
        return list(self.row_table.classes)

    def columns(self, *names: str) -> dict[str, NDArray[Any]]:
        """Arrays of "label", "num_frames", "height", "width", "fps" and "seconds", from the index alone.

        With names, it gives those columns of `table()`, which must hold numbers. A missing one is NaN.
        """
        known = ColumnNames(self.row_table)
        return {name: read_numbers(self.row_table, known.require(name)) for name in names or INDEX_COLUMNS}

    def table(self, columns: Sequence[str] | None = None, where: str | None = None) -> pyarrow.Table:
        """The rows, with the columns that every row has and then their fields.

        Args:
            columns: Only these, in this order. No others are read.
            where: Only the rows that meet this condition, in DuckDB's SQL. A missing value is NULL.
        """
        from .query import Query  # it imports pyarrow

        query = Query(self.row_table, columns, where)
        table = query.table()
        for note in query.notes():
            warnings.warn(note, stacklevel=2)
        return table

    def _repr_html_(self) -> str | None:
        shown = (video_at(self.row_table, row) for row in sheet.spread(len(self), _NOTEBOOK_ROWS))
        strips = [strip for video in shown for strip in strips_of(video)]
        return sheet.as_html(repr(self), strips) if strips else None


class Split(Videos):
    """A split's rows, each a Video: cut to the row's span, with its label, and its fields in `meta`."""

    def __init__(self, row_table: Table, name: str) -> None:
        super().__init__(row_table)
        self.name = name

    @property
    def fields(self) -> list[str]:
        return list(self.row_table.fields)

    def __getitem__(self, index: SupportsIndex) -> Video:
        return video_at(self.row_table, checks.position(index, len(self), f"The split {self.name!r}"))

    def unmatched(self) -> Iterator[tuple[str, str]]:
        """(name, reason) of each row without a file, and then of each file without a row."""
        return self.row_table.unmatched()

    def __repr__(self) -> str:
        return f"<Split {self.name!r} of {self.row_table.pack.path}: {len(self):,} rows>"


class Store(Videos):
    """The videos and images of a pack, by number or by key.

    It holds nothing per video, pickles as little more than its path, and is safe across threads and forks.
    It goes on seeing the pack as it was when opened.

    Args:
        path: A folder, or a URL such as "s3://bucket/train.lmdb". A Store stands for its own.
        version: The number or the tag of an earlier version. It lacks the items that were removed since.
        colors: "shown", the default, gives 8-bit RGB as a viewer shows it, in sRGB. "stored" gives the file's
            own numbers, with no tone mapping, colour profile or transparency.
        storage_options: For a URL: the arguments of its fsspec file system, or `headers` for HTTP.
        cache_dir: Keep what was fetched in this folder, which all jobs of a machine may share. It also fronts
            a folder on a slow mount. For URLs, the default is LMDBVID_CACHE_DIR.
        cache_bytes: The cache's limit. The default is LMDBVID_CACHE_BYTES, or else 10 GB.
    """

    def __init__(
        self,
        path: PackLike,
        *,
        version: int | str | None = None,
        colors: Literal["shown", "stored"] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        if not isinstance(path, Store):
            folder = open_folder(path, storage_options, cache_dir, cache_bytes)
        elif (storage_options, cache_dir, cache_bytes) == (None, None, None):
            folder, version = folder_of(path), version_of(path) if version is None else version
        else:
            raise InputError("A Store brings its own storage options and cache. For others, pass its path.")
        colors = colors or (path.colors if isinstance(path, Store) else "shown")
        checks.choice("colors", colors, ("shown", "stored"))
        self._pack = Pack.open(folder, version, shows=colors == "shown")
        self._is_at_version = version is not None
        super().__init__(self._pack.items)

    @property
    def path(self) -> Path | str:
        """A URL is text, without any secret that it had."""
        return self._pack.path

    @property
    def version(self) -> int:
        """The number of the version that it reads, from 1."""
        return self._pack.version["number"]

    @property
    def colors(self) -> Literal["shown", "stored"]:
        return "shown" if self._pack.shows else "stored"

    def __getitem__(self, which: SupportsIndex | str) -> Video:
        if not isinstance(which, str):
            return video_at(self.row_table, checks.position(which, len(self), self.path))
        number = self._pack.find(which)
        if number is None:
            raise UnknownKeyError(
                f"{self.path} has no key {which!r}. Keys look like {next(self.keys(), 'a.mp4')!r}; "
                "`lmdbvid info` lists the files that were skipped."
            )
        return Video(StoredRow(self.row_table, number))

    @property
    def splits(self) -> list[str]:
        return self._pack.split_names

    def split(self, name: str) -> Split:
        """Unless the pack has splits of those names, "items" and "default" are every item."""
        return Split(self._pack.table(name), name)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._pack.find(key) is not None

    def keys(self) -> Iterator[str]:
        """The keys in item order, read as they are needed."""
        return self._pack.keys()

    def skipped(self) -> Iterator[tuple[str, str]]:
        """(key, reason) of each file that the packer left out."""
        return self._pack.skipped()

    def info(self) -> dict[str, Any]:
        """What `lmdbvid info` prints."""
        return summarize(self._pack)

    def stats(self) -> dict[str, int]:
        """The `requests`, `bytes`, `retries` and `cache_hits` of this process. A local pack has none."""
        return dataclasses.asdict(self._pack.folder.traffic)

    def __repr__(self) -> str:
        return f"<Store {self.path}: {len(self):,} items>"


# What every function takes for a pack. A Store brings its storage options, and stands for the pack as it is
# now, unless it was opened with `version=`.
PackLike = str | os.PathLike[str] | Store


def folder_of(pack: PackLike) -> Folder:
    return pack.row_table.pack.folder.reopened() if isinstance(pack, Store) else open_folder(pack)


def version_of(pack: PackLike) -> int | None:
    return pack.version if isinstance(pack, Store) and pack._is_at_version else None  # noqa: SLF001


def open_pack(pack: PackLike) -> Pack:
    return Pack.open(
        folder_of(pack), version_of(pack), shows=not isinstance(pack, Store) or pack.colors == "shown"
    )


def open_for_editing(pack: PackLike) -> Pack:
    """It refuses what is not a pack, before anything is created in it."""
    opened = open_pack(pack)
    if not opened.is_latest:
        raise InputError(
            f"This Store is version {opened.version['number']} of {opened.path}, and only the latest can be "
            "changed. Pass the path, or `copy` the Store to go on from that version."
        )
    return opened


def default_rows(store: Store, split: str | None) -> Store | Split:
    """The named split, or else the default one, or else every item."""
    if split is None and DEFAULT_SPLIT not in store.splits:
        return store
    return store.split(DEFAULT_SPLIT if split is None else split)


def training_rows(store: Store, split: str | None) -> Store | Split:
    """As `default_rows`, unless those would put training and validation rows together."""
    rows = default_rows(store, split)
    if rows is store and are_mixed(store.splits):
        raise InputError(
            f"{store.path} has the splits {store.splits}, so reading all of it would train on held-out rows. "
            'Name one with split=, or pass split="items" for every item.'
        )
    return rows
