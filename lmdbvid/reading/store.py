"""A pack, opened for reading."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsIndex

from lmdbvid import checks
from lmdbvid.errors import UnknownKeyError
from lmdbvid.storage.locations import open_folder
from lmdbvid.storage.snapshot import DEFAULT_SPLIT, Snapshot

from .rows import ItemRows, SplitRows
from .split import Split, Videos
from .summary import summarize
from .video import Video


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
        self._snapshot = Snapshot(open_folder(path, storage_options, cache_dir, cache_bytes))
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


def snapshot_now(pack: str | os.PathLike[str] | Store) -> Snapshot:
    """The pack as it is now. Of a Store, only its place and its storage options count."""
    return Snapshot(pack._snapshot.folder if isinstance(pack, Store) else pack)  # noqa: SLF001


def training_rows(store: Store, split: str | None) -> Store | Split:
    """What a dataset reads: the named split, or else the default one, or else every item."""
    if split is None and DEFAULT_SPLIT not in store.splits:
        return store
    return store.split(DEFAULT_SPLIT if split is None else split)
