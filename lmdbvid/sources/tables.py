"""Rows on their way into a pack: what every source and list gives to an edit."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lmdbvid.compat import batched
from lmdbvid.format.file import StoredBlob
from lmdbvid.format.schema import NO_ITEM
from lmdbvid.format.subset import BATCH_ROWS, Subset
from lmdbvid.lists.columns import MEDIA_COLUMNS
from lmdbvid.lists.row import ListedRow, Span
from lmdbvid.lists.spans import first_track, fit, has_boxes, with_scaled_boxes
from lmdbvid.media.track import TrackReader
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.table import LABELS, Media, StoredRow, labels_of
from lmdbvid.scratch import DiskList

from .item import Skipped

T = TypeVar("T")

_SIZES = ["num_frames", "height", "width", "fps", "seconds"]


class Row(NamedTuple):
    """The first eight are the fixed columns of docs/format.md, which describe its first medium's span."""

    item: int
    label: int
    first: int
    num_frames: int
    height: int
    width: int
    fps: float
    seconds: float
    fields: dict[str, Any]  # plain data, and ArrayRefs into files that the pack has or gets with this row
    media: Media | None = None  # None if it has only `item`, in its table's first media column
    row_id: int | None = None  # None for a new one. Ids must rise from row to row

    @classmethod
    def of(cls, stored: StoredRow, fields: dict[str, Any]) -> Row:
        """A row of a pack, with these fields. An item becomes a row for the whole of it."""
        num_frames, height, width, fps, seconds = stored.columns[_SIZES].item()
        place = (stored.item_number, stored.label, stored.first_frame)
        media = None if stored.is_item else stored.media()
        return cls(*place, num_frames, height, width, fps, seconds, fields, media, stored.row_id)

    @classmethod
    def fitted(cls, listed: ListedRow, item: int, pack: Pack, media: Media | None = None) -> Row:
        """A list's row, whose labels are numbers. Raises a NoFitError."""
        label = int(listed.labels[0]) if listed.labels else -1
        if item == NO_ITEM:
            return cls(item, label, 0, 0, 0, 0, 0.0, 0.0, listed.fields, media)
        blob = pack.item_rows.blob(item)
        fields, first, num_frames, fps, seconds = fit(listed, blob)
        _, height, width, _, _ = blob.row[_SIZES].item()
        return cls(item, label, first, num_frames, height, width, fps, seconds, fields, media)

    def items(self) -> list[int]:
        """The numbers of all of its media."""
        if self.media is None:
            return [self.item]
        cells = (cell if isinstance(cell, list) else [cell] for cell in self.media.values())
        return [number for cell in cells for number in cell if number is not None]

    def renumbered(self, number_of: Callable[[int], int]) -> Row:
        """With other numbers for its items."""
        item = NO_ITEM if self.item == NO_ITEM else number_of(self.item)
        media = None if self.media is None else numbered_media(self.media, number_of)
        return self._replace(item=item, media=media)

    def refitted(self, old: StoredBlob, new: StoredBlob) -> Row:
        """For its item after that was thinned, shrunk or packed from another file. Raises a NoFitError."""
        num_frames, height, width, fps, seconds = new.row[_SIZES].item()
        old_frames, *old_size, _, old_seconds = old.row[_SIZES].item()
        row = self._replace(height=height, width=width)
        if (self.num_frames, np.float32(self.seconds)) == (old_frames, np.float32(old_seconds)):
            row = row._replace(num_frames=num_frames, fps=fps, seconds=seconds)
            if "span" in self.fields and not num_frames:
                row = row._replace(fields=self.fields | {"span": [0, seconds]})
        elif old_frames and (num_frames, seconds) != (old_frames, old_seconds):
            reader = TrackReader(first_track(old), old)
            start, end = map(reader.start_seconds, (self.first, self.first + self.num_frames))
            listed = ListedRow("", [], [], {}, Span(start, end, "seconds"))
            _, first, num_frames, fps, seconds = fit(listed, new)
            row = row._replace(first=first, num_frames=num_frames, fps=fps, seconds=seconds)
        if old_size != [height, width] and not fps and has_boxes(row.fields):
            row = row._replace(fields=with_scaled_boxes(row.fields, old_size, new))
        return row


@dataclasses.dataclass
class NewSplit:
    name: str
    recognised: str  # where it comes from, for "Split 'train', read as ..."
    subset: Subset | None = None  # of its table's rows; None for all
    is_selection: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    rows_without_file: DiskList[Skipped] = dataclasses.field(default_factory=DiskList)
    files_without_row: DiskList[Skipped] = dataclasses.field(default_factory=DiskList)


@dataclasses.dataclass
class NewTable:
    """Rows, and the splits that are views of them."""

    splits: list[NewSplit]
    rows: DiskList[Row] | None = None  # None for the pack's items
    classes: list[str] = dataclasses.field(default_factory=list)
    fields: list[str] = dataclasses.field(default_factory=list)
    media_columns: dict[str, bool] = dataclasses.field(default_factory=dict)
    family: str | None = None  # as in a TableState
    # For the items: the fields that their `meta` could not take, by rising number.
    item_fields: Iterable[tuple[int, dict[str, Any]]] = ()


def numbered_media(cells: Mapping[str, T | list[T] | None], number_of: Callable[[T], int]) -> Media:
    """A row's media by column, from their keys or their earlier numbers."""
    media: Media = {}
    for column, cell in cells.items():
        if cell is not None:
            media[column] = list(map(number_of, cell)) if isinstance(cell, list) else number_of(cell)
    return media


def split_of_items(pack: Pack, name: str, recognised: str, has_key: Callable[[str], bool]) -> NewTable:
    numbers = (number for number, key in pack.numbered_keys() if has_key(key))
    subset = subset_of(pack, len(pack.item_rows), numbers)
    return NewTable([NewSplit(name, recognised, subset, is_selection=True)])


def subset_of(pack: Pack, size: int, positions: Iterable[int]) -> Subset:
    return Subset.of(pack.column_files, size, map(np.array, batched(positions, BATCH_ROWS)))


def items_as_rows(items: Iterable[StoredRow]) -> Iterator[Row]:
    """For a table of listed rows that items are added to. Their own fields show through."""
    for item in items:
        has_own = item.table.rows.may_have(LABELS) and LABELS in item.own_fields()
        yield Row.of(item, {} if has_own else {LABELS: labels_of(item.label)})


def joined_columns(first: dict[str, bool], other: dict[str, bool]) -> dict[str, bool]:
    """The media columns of a table with the rows of both. A lone column of paths may have any name."""
    are_lone = all(list(columns.values()) == [False] for columns in (first, other))
    if are_lone and not {*first, *other} <= set(MEDIA_COLUMNS):
        return first
    return first | other | {name: has_lists and other.get(name, True) for name, has_lists in first.items()}
