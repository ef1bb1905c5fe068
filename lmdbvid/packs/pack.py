"""One version of a pack."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched, cached_property
from lmdbvid.errors import InputError, PackError, UnknownKeyError
from lmdbvid.format import manifest as manifests
from lmdbvid.format.columns import ColumnFiles
from lmdbvid.format.file import PackFile
from lmdbvid.format.loading import load
from lmdbvid.format.manifest import ITEMS, Manifest, Part, SegmentInfo, Version
from lmdbvid.format.schema import ITEMS_TABLE
from lmdbvid.format.segment import Segment
from lmdbvid.format.subset import Subset
from lmdbvid.io.folder import ByteSource, Folder
from lmdbvid.io.local import LocalFolder
from lmdbvid.scratch import DiskSet
from lmdbvid.text import to_bytes

from .rows import Rows
from .skipped import SkipList
from .table import Table

DEFAULT_SPLIT, ITEMS_SPLIT = "default", "items"
_KEYS_PER_LOOKUP = 4096


class Tombstone(NamedTuple):
    """A key that was removed, and stays out."""

    key: str
    media_hash: str | None = None  # if it was erased: identical media stay out too


class _Pin(NamedTuple):
    """What finds a version again in another process, in a few bytes at any size."""

    number: int
    latest_number: int  # whose removals it knows of
    latest_id: str


class Pack:
    """It is immutable, and holds nothing per item.

    An item's *number* is its position in the table `items`. It counts removed items too, and never changes.
    """

    shows = (
        True  # whether its pictures are read as a viewer shows them, and not with their files' own numbers
    )

    def __init__(
        self, folder: Folder, manifest: Manifest, number: int | None = None, drafts: Mapping[str, Path] = {}
    ) -> None:
        """`number` is that of an earlier version. `drafts` are files that are not published yet, by name."""
        latest = manifest["version"]
        self.folder, self.manifest, self._drafts = folder, manifest, drafts
        self._pin = _Pin(number or latest["number"], latest["number"], latest["id"])

    @classmethod
    def open(cls, folder: Folder, version: int | str | None = None, *, shows: bool = True) -> Pack:
        """As it is now, or at a version's number or tag."""
        latest = cls(folder, load(folder))
        pack = latest if version is None else cls(folder, latest.manifest, latest.number_of(version))
        pack.shows = shows
        return pack

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "_pin": self._pin, "_drafts": {}, "shows": self.shows}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pack) and (self.path, self._pin, self.shows) == (
            other.path,
            other._pin,
            other.shows,
        )

    def __hash__(self) -> int:
        return hash(self._pin)

    @property
    def path(self) -> Path | str:
        """A URL is text."""
        return self.folder.path

    # Versions

    @cached_property
    def manifest(self) -> Manifest:
        """In another process, it is today's, which still leads to this version."""
        return load(self.folder)

    @cached_property
    def _latest(self) -> Version:
        """The latest version that there was when this was opened."""
        latest = self.manifest["version"]
        if latest["number"] >= self._pin.latest_number:
            latest = manifests.version_numbered(self.column_files, latest, self._pin.latest_number)
        if latest["id"] != self._pin.latest_id:
            raise PackError(f"{self.path} was replaced after it was opened. Open the pack again.")
        return latest

    @cached_property
    def version(self) -> Version:
        return manifests.version_numbered(self.column_files, self._latest, self._pin.number)

    @property
    def is_latest(self) -> bool:
        return self._pin.number == self._pin.latest_number

    def latest(self) -> Pack:
        return self if self.is_latest else Pack(self.folder, self.manifest)

    def number_of(self, version: int | str | None) -> int:
        """From a version's number or tag. None is the latest."""
        latest, tags = self.manifest["version"]["number"], self.manifest["tags"]
        number: Any = latest if version is None else version
        if isinstance(version, str):
            number = int(version) if version.isdecimal() else tags.get(version)
        if (
            isinstance(number, bool)
            or not isinstance(number, numbers.Integral)
            or not 1 <= int(number) <= latest
        ):
            known = f"1 to {latest}" + (f" and the tags {list(tags)}" if tags else "")
            raise InputError(
                f"{self.path} has no version {version!r}, only {known}. `lmdbvid log` lists them."
            )
        return int(number)

    def history(self) -> Iterator[Version]:
        """From this version back to the first."""
        return manifests.history(self.column_files, self.version)

    @cached_property
    def removed_since(self) -> NDArray[np.int64]:
        """The items of this version that a later one has removed. They are gone from this one too."""
        gone = [np.empty(0, np.int64)]
        if self.version["removals"] != self._latest["removals"]:
            then, now = (Subset.open(self.column_files, at["items"]) for at in (self.version, self._latest))
            gone += [numbers[~now.has(numbers)] for numbers in then.batches()]
        return np.concatenate(gone)

    # Files

    @cached_property
    def parts(self) -> list[Part]:
        return self.manifest["parts"][: self.version["num_parts"]]

    @cached_property
    def files(self) -> PackFiles:
        return PackFiles(self.folder, self.manifest, self._drafts)

    @property
    def column_files(self) -> ColumnFiles:
        return self.files.columns

    def file_names(self) -> set[str]:
        """Of all versions."""
        ids = manifests.Files.of(self.manifest, self.column_files).ids
        return {manifests.current_name(self.manifest, identity) for identity in ids}

    def part_files(self) -> Iterator[PackFile]:
        return (self.files.lmdb(part["id"]) for part in self.parts)

    @property
    def about(self) -> dict[str, Any]:
        """How it was packed."""
        return next(self.part_files()).header["about"]

    # Tables

    @cached_property
    def classes(self) -> list[str]:
        return self.manifest["classes"][: self.version["num_classes"]]

    @property
    def split_names(self) -> list[str]:
        return list(self.version["splits"])

    def rows(self, key: str) -> Rows:
        """All stored rows of one of the version's tables."""
        if key == ITEMS:
            return self.item_rows
        state = self.version["tables"][key]
        return Rows(
            [self.files.segment(SegmentInfo(*info)) for info in state["segments"]], self.column_files, state
        )

    @cached_property
    def item_rows(self) -> Rows:
        segments, start = [], 0
        for part in self.parts:
            if part["items"]:
                info = SegmentInfo(part["id"], ITEMS_TABLE, part["items"])
                segments.append(self.files.segment(info, part.get("first_row_id", start)))
            start += part["items"]
        return Rows(segments, self.column_files, self.version["tables"][ITEMS])

    @cached_property
    def item_subset(self) -> Subset:
        subset = Subset.open(self.column_files, self.version["items"])
        return subset.changed([self.removed_since], False) if len(self.removed_since) else subset

    @property
    def items(self) -> Table:
        return Table(self, None)

    def table(self, name: str = DEFAULT_SPLIT) -> Table:
        """A split. Unless the pack has splits of those names, "default" and "items" are every item."""
        if name in self.version["splits"]:
            return Table(self, name)
        if name in (DEFAULT_SPLIT, ITEMS_SPLIT):
            return self.items
        raise UnknownKeyError(
            f"{self.path} has no split {name!r}, only {self.split_names}. `lmdbvid annotate` adds one."
        )

    def class_lists(self) -> list[list[str]]:
        """Each split's class names, and the pack's."""
        return [*(self.table(name).classes for name in self.split_names), self.classes]

    # Items

    def __len__(self) -> int:
        return len(self.item_subset)

    def has_videos(self) -> bool:
        ever_had = any(part["videos"] for part in self.parts)
        if ever_had and not self.item_subset.is_whole:
            return any(page["fps"].any() for page in self.items.pages())
        return ever_had

    def key_of(self, number: int) -> str:
        segment, place = self.item_rows.locate(number)
        return segment.stored.file.catalogue.key_of(place)

    def stored_numbers(self, key: str) -> Iterator[int]:
        """Of all that was ever stored under a key. At most one of those is an item now."""
        try:
            raw = to_bytes(key)
        except UnicodeError:
            return
        for start, low, high, file_id in self._key_ranges:
            place = self.files.lmdb(file_id).catalogue.find(key) if low <= raw <= high else None
            if place is not None:
                yield start + place

    @cached_property
    def _key_ranges(self) -> list[tuple[int, bytes, bytes, str]]:
        ranges, start = [], 0
        for part in self.parts:
            if part["items"]:
                low, high = map(to_bytes, part["key_range"])
                ranges.append((start, low, high, part["id"]))
            start += part["items"]
        return ranges

    def find(self, key: str) -> int | None:
        """The number of the item with this key."""
        subset = self.item_subset
        return next((number for number in self.stored_numbers(key) if subset.row(number) is not None), None)

    def find_many(self, keys: Iterable[str]) -> Iterator[tuple[str, int | None]]:
        """Each key, with what `find` gives for it."""
        for batch in batched(keys, _KEYS_PER_LOOKUP):
            stored = [(key, number) for key in batch for number in self.stored_numbers(key)]
            is_item = self.item_subset.has(np.array([number for _, number in stored], np.int64))
            found = dict(pair for pair, keep in zip(stored, is_item.tolist(), strict=True) if keep)
            yield from ((key, found.get(key)) for key in batch)

    def keys(self) -> Iterator[str]:
        return (key for _, key in self.numbered_keys())

    def numbered_keys(self) -> Iterator[tuple[int, str]]:
        kept = iter(self.item_subset)
        wanted = next(kept, None)
        for number, key in enumerate(key for file in self.part_files() for key in file.catalogue.keys()):
            if number == wanted:
                yield number, key
                wanted = next(kept, None)

    def keys_ever(self) -> Iterator[str]:
        """With the removed ones, so that a path that means one of those is not given to another file."""
        yield from self.keys()
        yield from filter(DiskSet().add, (tombstone.key for tombstone in self.tombstones()))

    def tombstones(self) -> Iterator[Tombstone]:
        """The keys that were removed, before a merge or since, and not packed again. One may come twice."""
        pack = self.latest()
        tables = (pack.files.lmdb(file_id).table(name) for file_id, name in pack.manifest["tombstones"])
        records = (record for table in tables for record in table.records())
        ever = itertools.chain(
            (Tombstone(record) if isinstance(record, str) else Tombstone(*record) for record in records),
            (Tombstone(pack.key_of(number)) for number in pack.item_subset.left_out()),
        )
        for batch in batched(ever, _KEYS_PER_LOOKUP):
            found = pack.find_many(tombstone.key for tombstone in batch)
            yield from (one for one, (_, number) in zip(batch, found, strict=True) if number is None)

    def skipped(self) -> Iterator[tuple[str, str]]:
        """Each key that could not be packed, with the reason."""
        skipped = SkipList(has_appends=self.has_appends())
        for file in self.part_files():
            skipped.add(file)
        yield from skipped

    def has_appends(self) -> bool:
        return bool(self.files.lmdb(self.parts[-1]["id"]).header["about"].get("appended"))


class PackFiles:
    """A pack's files, by their ids. Each opens at first use."""

    def __init__(self, folder: Folder, manifest: Manifest, drafts: Mapping[str, Path]) -> None:
        def locate(identity: str | int) -> tuple[Folder, str]:
            name = manifests.current_name(manifest, identity)
            draft = drafts.get(name)
            return (LocalFolder(draft.parent), draft.name) if draft else (folder, name)

        def open_bytes(identity: str | int) -> ByteSource:
            place, name = locate(identity)
            return place.open(name)

        # Closures, and not methods: a cycle would keep files open until the next collection.
        self.open = open_bytes
        self.lmdb = functools.cache(lambda identity: PackFile.open(*locate(identity), identity))
        self.columns = ColumnFiles(open_bytes)

    def segment(self, info: SegmentInfo, first_row_id: int | None = None) -> Segment:
        return Segment(lambda: self.lmdb(info.file).table(info.table), info.rows, first_row_id)
