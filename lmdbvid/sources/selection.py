"""What a pack is to hold: a source's items, its classes, and the lists that become its splits."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import xxhash

from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.listing import Listing
from lmdbvid.lists.row import ListOptions, Row

from .folder import FolderSource
from .item import Item, Skipped
from .iterable import ItemSequence, ItemStream
from .paired.folder import PairedFolder, Pairing
from .source import Reference, Source

SourceLike = str | os.PathLike[str] | Iterable[Item | Skipped]
_Entry = TypeVar("_Entry", Item, Reference)


def open_source(
    source: SourceLike,
    *,
    frame_folders: bool,
    exclude: str,
    pairing: Pairing | None = None,
    encoding: str | None = None,
) -> Source:
    """The one place that tells the kinds of source apart."""
    if pairing:
        if not isinstance(source, str | os.PathLike):
            raise InputError(
                "streams, raw and sidecars are for a folder. Give each Item its own media, "
                "Stream(raw=True) and meta."
            )
        return PairedFolder(
            os.fspath(source), pairing, frame_folders=frame_folders, exclude=exclude, encoding=encoding
        )
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return FolderSource(os.fspath(source), frame_folders=frame_folders, exclude=[exclude])
    if isinstance(source, Sequence):
        return ItemSequence(cast(Sequence[Item | Skipped], source))
    return ItemStream(source)


class Selection:
    """A source, seen through its lists.

    Attributes:
        listings: The lists, by the name of their split.
        own_splits: Those that the source brings, but for any whose name a list has.
        classes: The class names that have their numbers before any item is packed.
        declares_classes: Whether the user or a class file gave those numbers.
        recipe: Plain data for `from_recipe`, or None if there are no lists.
    """

    def __init__(
        self,
        source: SourceLike,
        *,
        annotations: dict[str, str],
        options: ListOptions,
        classes: list[str] | None,
        known_classes: list[list[str]],
        default_split: str,
        frame_folders: bool,
        exclude: str,
        pairing: Pairing | None = None,
    ) -> None:
        """`annotations` are paths by split. With them, a folder gives only the files that they list."""
        self.listings = {split: Listing(path, options, classes) for split, path in annotations.items()}
        frame_folders = frame_folders or any(listing.frame_folders for listing in self.listings.values())
        self.source = open_source(
            source, frame_folders=frame_folders, exclude=exclude, pairing=pairing, encoding=options.encoding
        )
        if not annotations:
            for own in self.source.own_lists():
                split = own.folder or default_split
                self.listings[split] = Listing(own.path, options, classes, below=own.folder)
        self.own_splits = [own for own in self.source.own_splits() if own.name not in self.listings]
        listings = self.listings.values()
        for listing in listings:
            listing.number_classes(known_classes, always_follow=True)
            known_classes = [*known_classes, listing.classes]
            if self.source.follows_lists:
                listing.match(item.key for item in self.source)

        self._lists_apply = self.source.follows_lists and bool(listings)
        self._only_listed = bool(annotations)
        self._lists_give_labels = self._only_listed or any(listing.has_labels for listing in listings)
        self.classes = ClassMap(classes or self._classes_found())
        if not self.source.follows_lists:  # its items keep their own class names, which parts must know
            self.classes = self.classes.joined_with(ClassMap(self.source.classes()))
        self.declares_classes = bool(classes) or any(listing.fixed for listing in listings)
        self.recipe: dict[str, Any] | None = None
        if listings:
            self.recipe = {
                "source": self.source.location or [],
                "annotations": {split: paths.absolute(path) for split, path in annotations.items()},
                "options": {name: value for name, value in dataclasses.asdict(options).items() if value},
                "classes": classes,
                "default_split": default_split,
                "frame_folders": frame_folders,
            }
            if pairing:
                self.recipe["pairing"] = pairing._asdict()

    @classmethod
    def from_recipe(cls, recipe: dict[str, Any], *, exclude: str) -> Selection:
        """Read the same lists again, in another process. A source without a location is empty there."""
        arguments: dict[str, Any] = recipe | {"options": ListOptions(**recipe["options"])}
        if "pairing" in recipe:
            arguments["pairing"] = Pairing(**recipe["pairing"])
        return cls(**arguments, known_classes=[], exclude=exclude)

    def split_names(self) -> list[str]:
        return [*self.listings, *(own.name for own in self.own_splits), *self.source.restored_split_names()]

    def _classes_found(self) -> list[str]:
        listed = max((listing.classes for listing in self.listings.values()), key=len, default=[])
        if listed or self._lists_give_labels:
            return listed
        return self.source.classes()

    def __iter__(self) -> Iterator[Item | Skipped]:
        return self._apply_lists(self.source)

    def references(self) -> Iterator[Reference | Skipped]:
        return self._apply_lists(self.source.references())

    def _apply_lists(self, entries: Iterable[_Entry | Skipped]) -> Iterator[_Entry | Skipped]:
        """Leave out what the lists do not want, and the lists themselves, and give the rest their labels."""
        if not self._lists_apply:
            yield from entries
            return
        list_paths = {paths.absolute(listing.path) for listing in self.listings.values()}
        for entry in entries:
            row = self._first_row(entry.key)
            if row is None and (self._only_listed or self.source.path_of(entry.key) in list_paths):
                continue
            if self._lists_give_labels and not isinstance(entry, Skipped):
                yield dataclasses.replace(entry, label=row.labels[0] if row and row.labels else None)
            else:
                yield entry

    def _first_row(self, key: str) -> Row | None:
        for listing in self.listings.values():
            if row := listing.first_row(key):
                return row
        return None

    def count(self) -> int | None:
        """How many items there will be, if that can be known without using them up."""
        return sum(1 for _ in self) if self._lists_apply else self.source.count()

    def lists_digest(self) -> int:
        """Of the bytes of all list files."""
        digest: Any = xxhash.xxh3_64()
        for listing in self.listings.values():
            with paths.open_binary(listing.path) as file:
                hashlib.file_digest(file, lambda: digest)
        return int(digest.intdigest())

    def describe(self) -> str:
        """Where items were looked for, such as "in /data/videos"."""
        location = self.source.location or (self.source.request or {}).get("path")
        where = f"in {location}" if location else "among the items"
        if not self.listings:
            return where
        listing = next(iter(self.listings.values()))
        _, row = next(listing.rows())
        why = f" ({row.where}: {row.why_left_out})" if row.why_left_out else ""
        return (
            f"{where} that {listing.path} names. It was read as {listing.kind}, "
            f"and begins with {row.names[-1]!r}{why}"
        )

    def close(self) -> None:
        for listing in self.listings.values():
            listing.close()
