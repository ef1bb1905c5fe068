"""A pack, opened for reading."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..errors import UnknownKeyError
from ..storage.snapshot import DEFAULT_SPLIT, Snapshot
from ..storage.summary import summarize
from .split import Rows, Split
from .video import Video


class Store(Rows):
    """The videos and images of a pack, by number or by key.

    It holds nothing per video, pickles as little more than its path, and is safe across threads and forks.
    It goes on seeing the pack as it was when opened.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._snapshot = Snapshot(path)

    @property
    def path(self) -> Path:
        return self._snapshot.path

    @property
    def classes(self) -> list[str]:
        """Class names, by label."""
        return list(self._snapshot.manifest["classes"])

    def __len__(self) -> int:
        return len(self._snapshot)

    def __getitem__(self, which: SupportsIndex | str) -> Video:
        if isinstance(which, str):
            index = self._snapshot.find(which)
            if index is None:
                raise UnknownKeyError(
                    f"{self.path} has no key {which!r}. Keys look like {next(self.keys())!r}; "
                    "`lmdbvid info` lists the files that were skipped."
                )
        else:
            index = checks.position(which, len(self), str(self.path))
        return Video(self._snapshot, index)

    def _pages(self) -> Iterator[NDArray[np.void]]:
        return self._snapshot.pages()

    def _page_from(self, row: int) -> NDArray[np.void]:
        return self._snapshot.page_from(row)

    @property
    def splits(self) -> list[str]:
        return list(self._snapshot.manifest["splits"])

    def split(self, name: str) -> Split:
        return Split(self._snapshot, name)

    def _rows(self, split: str | None) -> Store | Split:
        """What a dataset reads."""
        if split is None and DEFAULT_SPLIT not in self.splits:
            return self
        return self.split(DEFAULT_SPLIT if split is None else split)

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

    def __repr__(self) -> str:
        return f"<Store {self.path}: {len(self):,} items>"
