"""A named set of rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..storage.manifest import UNMATCHED_PREFIX
from ..storage.snapshot import Snapshot
from . import sheet
from .video import Video

COLUMNS = ("label", "num_frames", "height", "width", "fps", "seconds")


class Rows:
    """What a Store and a Split share: Videos by number, and their columns."""

    _snapshot: Snapshot

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: SupportsIndex) -> Video:
        raise NotImplementedError

    @property
    def classes(self) -> list[str]:
        raise NotImplementedError

    def _repr_html_(self) -> str | None:
        return sheet.as_html(repr(self), sheet.strips_of_rows(self, 4)) if len(self) else None

    def _pages(self) -> Iterator[NDArray[np.void]]:
        raise NotImplementedError

    def _page_from(self, row: int) -> NDArray[np.void]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Video]:
        return (self[index] for index in range(len(self)))

    def columns(self, *names: str) -> dict[str, NDArray[Any]]:
        """Arrays of "label", "num_frames", "height", "width", "fps" and "seconds", or of the named ones.

        They come from the index alone: no record is opened.
        """
        names = tuple(checks.choice("A column", name, COLUMNS) for name in names or COLUMNS)
        columns = {
            name: np.empty(len(self), float if name in ("fps", "seconds") else np.int64) for name in names
        }
        done = 0
        for page in self._pages():
            for name, column in columns.items():
                column[done : done + len(page)] = page[name]
            done += len(page)
        return columns


class Split(Rows):
    """The rows of a list, each a Video: cut to the row's span, with its label, and its fields in `meta`."""

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self._snapshot, self.name = snapshot, name
        self._table = snapshot.split(name)  # by its own file, so that a later `annotate` changes nothing

    @property
    def classes(self) -> list[str]:
        """Class names, by label. A number that no class has gets an empty name."""
        return list(self._table.info["about"]["classes"])

    @property
    def fields(self) -> list[str]:
        return list(self._table.info["about"]["fields"])

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: SupportsIndex) -> Video:
        blob = self._table.blob(checks.position(index, len(self), f"The split {self.name!r}"))
        row, fields = blob.row, blob.record()
        video = Video(self._snapshot, int(row["item"]))
        if row["num_frames"] != video.num_frames:
            video = video.cut(int(row["first"]), int(row["first"] + row["num_frames"]))
        elif not video.num_frames and "span" in fields:
            video._span = fields["span"]
            video._select(None)
        video.label, video.meta = int(row["label"]), video.meta | fields
        video._classes = self._table.info["about"]["classes"]
        return video

    def _pages(self) -> Iterator[NDArray[np.void]]:
        return self._table.pages()

    def _page_from(self, row: int) -> NDArray[np.void]:
        return self._table.page_from(row)

    def _of_item(self, item: int) -> Iterator[Video]:
        items = (number for page in self._pages() for number in page["item"].tolist())
        return (self[row] for row, number in enumerate(items) if number == item)

    def unmatched(self) -> Iterator[tuple[str, str]]:
        """(name, reason) of each row without a file, and then of each file without a row."""
        return ((name, why) for name, why in self._table.file.table(UNMATCHED_PREFIX + self.name).records())

    def __repr__(self) -> str:
        return f"<Split {self.name!r} of {self._snapshot.path}: {len(self):,} rows>"
