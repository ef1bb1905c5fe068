"""A pack as it was when it was opened."""

from __future__ import annotations

import bisect
import copy
import itertools
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched
from lmdbvid.errors import PackError, UnknownKeyError
from lmdbvid.format.blob import checksum
from lmdbvid.format.columns import ColumnFiles, Ref
from lmdbvid.format.file import Catalogue, PackFile, StoredBlob, StoredTable
from lmdbvid.format.manifest import Manifest, Part, load, new, part_of_splits
from lmdbvid.format.paging import walk_pages
from lmdbvid.format.schema import loads
from lmdbvid.format.subset import Subset, SubsetInfo
from lmdbvid.io.folder import Folder
from lmdbvid.io.local import LocalFolder
from lmdbvid.io.locations import Location, open_folder
from lmdbvid.text import to_bytes

from .skipped import SkipList
from .table import SplitTable, unchanged

DEFAULT_SPLIT = "default"
REMOVED_TABLE = "removed"  # in a merged file: the keys of the items whose bytes it left out
_KEYS_PER_LOOKUP = 4096


class _Pin(NamedTuple):
    """What finds a snapshot again in another process, in a few bytes at any size.

    Files and classes are only ever appended, so their counts are enough.
    """

    num_parts: int
    parts_digest: int
    num_classes: int
    split_files: dict[str, str]  # their ids, by the split's name
    num_column_files: int
    revisions: dict[str, list[int]]
    kept_items: SubsetInfo | None


class Pack:
    """The items of a pack, and its splits.

    An item's *number* counts across the pack's files, removed items included, and never changes. Its *row*
    counts as users do, without those. `items` maps one to the other.
    """

    def __init__(self, location: Location) -> None:
        self.folder = open_folder(location)
        self.manifest = load(self.folder)
        parts = self.manifest["parts"]
        splits = {name: part["id"] for name, part in self.manifest["splits"].items()}
        self._pin = _Pin(
            num_parts=len(parts),
            parts_digest=_digest(parts),
            num_classes=len(self.manifest["classes"]),
            split_files=splits,
            num_column_files=len(self.manifest.get("column_files", [])),
            revisions=self.manifest.get("revisions", {}),
            kept_items=self.manifest.get("kept_items"),
        )

    @classmethod
    def of_parts(cls, parts: list[Part], *, after: Pack | None = None, folder: Folder | None = None) -> Pack:
        """Sealed files as they will be once published, `after` a pack's own.

        Each has its whole path, or else its name in `folder`.
        """
        self = cls.__new__(cls)
        earlier = after.located_parts() if after is not None else []
        self.folder = folder or LocalFolder(Path(parts[-1]["file"]).parent)
        self.manifest = new("", [], earlier + parts, {})
        self.files = [*after.files] if after is not None else []
        for part in parts:
            if os.path.isabs(part["file"]):
                self.files.append(PackFile(Catalogue.of_local_file(part["file"], part["id"])))
            else:
                self.files.append(self.file(part))
        if after is not None:
            self.items = Subset(after.column_files, after.items.info, self._starts[-1])
        return self

    def with_splits(self, splits: dict[str, Part]) -> Pack:
        """The pack as it will be once these new splits are published. Their files have whole paths."""
        after = copy.copy(self)
        after.manifest = self.manifest | {"splits": self.manifest["splits"] | splits}
        after._files_by_id = {  # noqa: SLF001 (it is still being made)
            part["id"]: PackFile(Catalogue.of_local_file(part["file"], part["id"]))
            for part in splits.values()
        }
        return after

    def located_parts(self) -> list[Part]:
        return [
            part | {"file": file.path} for part, file in zip(self.manifest["parts"], self.files, strict=True)
        ]

    @property
    def path(self) -> Path | str:
        """A URL is text."""
        return self.folder.path

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "_pin": self._pin}

    @cached_property
    def manifest(self) -> Manifest:
        """In another process: the pack's manifest of today, less what has been added since."""
        pin, now = self._pin, load(self.folder)
        now["parts"], now["classes"] = now["parts"][: pin.num_parts], now["classes"][: pin.num_classes]
        if _digest(now["parts"]) != pin.parts_digest:
            raise PackError(f"{self.path} was replaced after it was opened. Open the pack again.")
        by_id = {part["id"]: part for part in now["parts"]}
        now["splits"] = {
            name: by_id.get(file_id) or part_of_splits(file_id) for name, file_id in pin.split_files.items()
        }
        now["column_files"] = now.get("column_files", [])[: pin.num_column_files]
        now["revisions"] = pin.revisions
        now.pop("kept_items", None)
        if pin.kept_items:
            now["kept_items"] = pin.kept_items
        return now

    @cached_property
    def column_files(self) -> ColumnFiles:
        return ColumnFiles(self.folder)

    @cached_property
    def items(self) -> Subset:
        return Subset(self.column_files, self.manifest.get("kept_items"), self._starts[-1])

    @cached_property
    def files(self) -> list[PackFile]:
        return [self.file(part) for part in self.manifest["parts"]]

    @cached_property
    def _item_tables(self) -> list[StoredTable]:
        return [file.table("items") for file in self.files]

    @cached_property
    def _starts(self) -> list[int]:
        """The number of each file's first item, and then the number of items."""
        return [0, *itertools.accumulate(part["items"] for part in self.manifest["parts"])]

    @cached_property
    def _files_by_id(self) -> dict[str, PackFile]:
        return {}

    def file(self, part: Part) -> PackFile:
        """One object for each file, so that a header which lists many splits is not read again for each."""
        if part["id"] not in self._files_by_id:
            catalogue = Catalogue(self.folder, os.path.basename(part["file"]), part["id"])
            self._files_by_id[part["id"]] = PackFile(catalogue)
        return self._files_by_id[part["id"]]

    def __len__(self) -> int:
        return len(self.items)

    def has_videos(self) -> bool:
        ever_had = any(part["videos"] for part in self.manifest["parts"])
        if ever_had and self.items.info:
            return any(page["fps"].any() for page in self.pages())
        return ever_had

    def _locate(self, number: int) -> tuple[StoredTable, int]:
        """The table that holds an item, and its row there."""
        part = bisect.bisect_right(self._starts, number) - 1
        return self._item_tables[part], number - self._starts[part]

    def key_of(self, number: int) -> str:
        table, number = self._locate(number)
        return table.file.catalogue.key_of(number)

    def blob(self, number: int) -> StoredBlob:
        table, number = self._locate(number)
        return table.blob(number)

    def find(self, key: str) -> int | None:
        """The number of the item with this key, unless it was removed."""
        number = self._find_stored(key)
        return None if number is None or self.items.row(number) is None else number

    def find_many(self, keys: Iterable[str]) -> Iterator[tuple[str, int | None]]:
        """Each key, with what `find` gives for it."""
        for batch in batched(keys, _KEYS_PER_LOOKUP):
            numbers = [self._find_stored(key) for key in batch]
            rows = self.items.rows(np.array([-1 if number is None else number for number in numbers]))
            for key, number, row in zip(batch, numbers, rows.tolist(), strict=True):
                yield key, number if row >= 0 else None

    def _find_stored(self, key: str) -> int | None:
        """The last item with this key. Any earlier one was removed, or the last could not have been added."""
        try:
            raw = to_bytes(key)
        except UnicodeError:
            return None
        found = None
        for start, part, file in zip(self._starts, self.manifest["parts"], self.files, strict=False):
            low, high = part["key_range"] or ["", ""]
            number = file.catalogue.find(key) if to_bytes(low) <= raw <= to_bytes(high) else None
            if number is not None:
                found = start + number
                if not self.items.info:
                    break
        return found

    def keys(self) -> Iterator[str]:
        return (key for _, key in self.numbered_keys())

    def numbered_keys(self) -> Iterator[tuple[int, str]]:
        kept = self.items.each_position()
        wanted = next(kept, None)
        for number, key in enumerate(self.stored_keys()):
            if number == wanted:
                yield number, key
                wanted = next(kept, None)

    def stored_keys(self) -> Iterator[str]:
        """By number, and so with those of removed items."""
        for file in self.files:
            yield from file.catalogue.keys()

    def removed_keys(self) -> Iterator[str]:
        """Those that were removed, before a merge or since, and not packed again. One may come twice."""
        return (key for key, number in self.find_many(self._ever_removed_keys()) if number is None)

    def _ever_removed_keys(self) -> Iterator[str]:
        merged = self.files[0]  # whatever else a merged pack has was added later
        if REMOVED_TABLE in merged.header["tables"]:
            yield from merged.table(REMOVED_TABLE).records()
        yield from map(self.key_of, self.items.left_out())

    def pages(self) -> Iterator[NDArray[np.void]]:
        return walk_pages(self.page_from, len(self))

    def page_from(self, row: int) -> NDArray[np.void]:
        """The columns of the item in this row, and of those after it on its page."""
        _, page = self.items.page_from(row, self._stored_page_from)
        return page

    def _stored_page_from(self, number: int) -> NDArray[np.void]:
        table, number = self._locate(number)
        return table.page_from(number)

    def skipped(self) -> Iterator[tuple[str, str]]:
        """Each key that could not be packed, with the reason."""
        skipped = SkipList(has_appends=self.has_appends())
        for file in self.files:
            skipped.add(file)
        yield from skipped

    def has_appends(self) -> bool:
        return bool(self.files[-1].header["about"].get("appended"))

    def split(self, name: str) -> SplitTable:
        splits = self.manifest["splits"]
        if name not in splits:
            raise UnknownKeyError(
                f"{self.path} has no split {name!r}, only {list(splits)}. `lmdbvid annotate` adds one."
            )
        file, ref = self.file(splits[name]), self.manifest.get("revisions", {}).get(name)
        revision = loads(self.column_files.read(Ref(*ref))) if ref else unchanged(file, name)
        return SplitTable(file, self.column_files, revision)

    def next_row_id(self, split: str) -> int:
        """The lowest id that a split of this name has never had."""
        if split in self.manifest["splits"]:
            return self.split(split).revision["next_row_id"]
        return self.dropped_row_ids().get(split, 0)

    def dropped_row_ids(self) -> dict[str, int]:
        """The `next_row_id` that each split had when it was last dropped, before a merge or since."""
        before_merge: dict[str, int] = self.files[0].header["about"].get("next_row_ids", {})
        return before_merge | self.manifest.get("next_row_ids", {})

    def split_classes(self) -> dict[str, list[str]]:
        """Each split's class names."""
        return {name: self.split(name).about["classes"] for name in self.manifest["splits"]}

    def class_lists(self) -> list[list[str]]:
        """The pack's class names, and each split's."""
        return [*self.split_classes().values(), self.manifest["classes"]]


def _digest(parts: list[Part]) -> int:
    return checksum("".join(part["id"] for part in parts).encode())
