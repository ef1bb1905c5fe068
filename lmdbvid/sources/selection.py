"""What a pack is to hold: its items, its classes, and the lists that become its splits."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import xxhash

from .folder import Folder
from .item import Item, Skipped
from .lists.listing import Listing
from .lists.row import ListOptions

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # Hugging Face's


class Selection:
    def __init__(
        self,
        source: str | os.PathLike[str] | Iterable[Item | Skipped],
        *,
        annotations: dict[str, str],
        options: ListOptions,
        classes: list[str] | None,
        known_classes: list[list[str]],
        default_split: str,
        frame_folders: bool,
        exclude: str,
    ) -> None:
        """`annotations` are paths by split. With them, a folder gives only the files that they list."""
        self.listings = {split: Listing(path, options, classes) for split, path in annotations.items()}
        self._only_listed = bool(annotations)
        self.folder: Folder | None = None
        if isinstance(source, str | os.PathLike):
            frame_folders = frame_folders or any(listing.frame_folders for listing in self.listings.values())
            source = self.folder = Folder(os.fspath(source), frame_folders=frame_folders, exclude=exclude)
            for below, path in () if annotations else _metadata_files(self.folder):
                self.listings[below or default_split] = Listing(path, options, classes, below=below)
        self._source = source
        for listing in self.listings.values():
            listing.number_classes(known_classes, always_follow=True)
            known_classes = [*known_classes, listing.classes]
            if self.folder:
                listing.match(item.key for item in self.folder)
        listed = max((listing.classes for listing in self.listings.values()), key=len, default=[])
        self._labelled = self._only_listed or any(listing.has_labels for listing in self.listings.values())
        self.classes = (
            classes or listed or (self.folder.classes() if self.folder and not self._labelled else [])
        )
        self.declares_classes = bool(classes) or any(listing.fixed for listing in self.listings.values())
        self.recipe: dict[str, Any] | None = None  # from which another process can read the lists again
        if self.listings:
            self.recipe = {
                "source": self.folder.root if self.folder else [],
                "annotations": {split: os.path.abspath(path) for split, path in annotations.items()},
                "options": dataclasses.asdict(options),
                "classes": classes,
                "default_split": default_split,
                "frame_folders": frame_folders,
            }

    @classmethod
    def from_recipe(cls, recipe: dict[str, Any], *, exclude: str) -> Selection:
        arguments: dict[str, Any] = recipe | {"options": ListOptions(**recipe["options"])}
        return cls(**arguments, known_classes=[], exclude=exclude)

    def __iter__(self) -> Iterator[Item | Skipped]:
        lists = {os.path.abspath(listing.path) for listing in self.listings.values()}
        for item in self._source:
            if not (self.folder and self.listings):
                yield item
                continue
            row = next(
                filter(None, (listing.first_row(item.key) for listing in self.listings.values())), None
            )
            if row is None and (self._only_listed or os.path.join(self.folder.root, item.key) in lists):
                continue
            if isinstance(item, Item) and self._labelled:
                item = dataclasses.replace(item, label=row.labels[0] if row and row.labels else None)
            yield item

    def lists_digest(self) -> int:
        digest = xxhash.xxh3_64()
        for listing in self.listings.values():
            with open(listing.path, "rb") as file:
                while data := file.read(1 << 20):
                    digest.update(data)
        return digest.intdigest()

    def count(self) -> int | None:
        """How many items there will be, if that can be known without using them up."""
        if self.folder:
            return sum(1 for _ in self)
        return len(self._source) if isinstance(self._source, Sized) else None

    def close(self) -> None:
        for listing in self.listings.values():
            listing.close()


def _metadata_files(folder: Folder) -> Iterator[tuple[str, str]]:
    """(sub-folder, path): one in the folder itself, or one in each of train/, test/ and so on."""
    for below in ["", *folder.classes()]:
        paths = (os.path.join(folder.root, below, name) for name in _METADATA)
        if path := next(filter(os.path.isfile, paths), None):
            yield below, path
