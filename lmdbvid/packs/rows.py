"""The rows that a dataset counts in: the items of a pack, or the rows of one of its splits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.paging import walk_pages

from .item import StoredItem
from .pack import Pack
from .video import Excerpt, Video


def class_name(label: int, classes: Sequence[str]) -> str:
    """Its number, if it has no name."""
    return classes[label] if 0 <= label < len(classes) and classes[label] else str(label)


class RowTable(ABC):
    """Rows by number, as Videos or as pages of their columns. It is immutable, and holds nothing per row."""

    def __init__(self, snapshot: Pack) -> None:
        self.snapshot = snapshot

    @property
    @abstractmethod
    def classes(self) -> Sequence[str]:
        """The names that the rows' labels count in."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def video(self, row: int) -> Video: ...

    @abstractmethod
    def page_from(self, row: int) -> NDArray[np.void]:
        """The columns of this row, and of those after it on its page."""

    def pages(self) -> Iterator[NDArray[np.void]]:
        return walk_pages(self.page_from, len(self))


class ItemRows(RowTable):
    @property
    def classes(self) -> Sequence[str]:
        return self.snapshot.manifest["classes"]

    def __len__(self) -> int:
        return len(self.snapshot)

    def video(self, row: int) -> Video:
        item = StoredItem(self.snapshot, self.snapshot.items.position(row))
        return Video(item, Excerpt(), item.label, class_name(item.label, self.classes))

    def page_from(self, row: int) -> NDArray[np.void]:
        return self.snapshot.page_from(row)


class SplitRows(RowTable):
    def __init__(self, snapshot: Pack, name: str) -> None:
        super().__init__(snapshot)
        self.name, self.table = name, snapshot.split(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitRows, (self.snapshot, self.name)

    @property
    def classes(self) -> Sequence[str]:
        return self.table.about["classes"]

    def __len__(self) -> int:
        return len(self.table)

    def video(self, row: int) -> Video:
        stored = self.table.row(row)
        columns = stored.columns
        item = StoredItem(self.snapshot, int(columns["item"]))
        first, num_frames, label = int(columns["first"]), int(columns["num_frames"]), stored.label
        if num_frames != item.blob.row["num_frames"]:
            excerpt = Excerpt(frames=range(first, first + num_frames))
        elif not num_frames:
            excerpt = Excerpt(seconds=stored.record.get("span"))
        else:
            excerpt = Excerpt()
        return Video(item, excerpt, label, class_name(label, self.classes), stored)

    def page_from(self, row: int) -> NDArray[np.void]:
        return self.table.page_from(row)

    def rows_of_item(self, item: int) -> list[int]:
        _, positions = self.table.positions_of_items(np.array([item]))
        rows: list[int] = self.table.subset.rows(positions).tolist()
        return rows
