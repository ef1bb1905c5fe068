"""A folder that `unpack` wrote, as the source of a pack."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lmdbvid.edit.splits import RestoringSource
from lmdbvid.edit.tables import StagedSplit
from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.sources.item import MAIN_STREAM, Item, KnownRate, Skipped, Stream, check_item
from lmdbvid.sources.layout import ImportRequest, Layout
from lmdbvid.sources.source import Reference

from . import names, unindexed
from .index import VERSION, ItemEntry, Outline, StreamEntry, errors_naming, read_lines, read_records, to_json
from .splits import read_classes, restore_split

_SOUND_STREAM = "\0sound"  # a stream of sound alone leaves no name behind, so this only has to be free
_UNINDEXED = (
    "The folder has no record of its items, as an earlier release wrote none. So keys are paths, streams are "
    "in the order of their names, frame folders have the rate of --source-fps, and rows have new ids."
)


class UnpackedFolder(RestoringSource):
    """Labels, classes, lists, meta and arrays are as the folder has them now, which may have been edited."""

    description = "a folder that `unpack` wrote"

    def __init__(self, request: ImportRequest) -> None:
        self._root = root = Path(request.path)
        self._raw, self._keeps_sound = request.raw, request.audio
        self.location = str(root)
        self._outline = _read_outline(root)
        if self._outline:
            with errors_naming(root / names.ITEMS_FILE):
                records = read_records(root / names.ITEMS_FILE, self._outline["items"])
                self._entries = DiskList(map(ItemEntry.of, records))
        else:
            self._entries = DiskList(unindexed.find_items(root))
        self._labels = _read_labels(root)

    def pack_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The damaged items that the first pack had kept are kept again."""
        options = super().pack_options(given)
        return (
            options | {"keep_damaged": True} if any(entry.is_damaged for entry in self._entries) else options
        )

    def __iter__(self) -> Iterator[Item | Skipped]:
        return map(self.load, self._entries)

    def references(self) -> Iterator[Reference]:
        return (Reference(entry.key, self._label_of(entry), entry) for entry in self._entries)

    def _label_of(self, entry: ItemEntry) -> int | None:
        return self._labels.get(names.safe_path(entry.key))

    def load(self, locator: ItemEntry) -> Item | Skipped:
        try:
            rates = {
                stream.name: KnownRate(stream.fps, stream.last_frame_seconds)
                for stream in locator.streams
                if stream.fps and stream.last_frame_seconds is not None
            }
            is_sound = self._keeps_sound and not locator.streams
            return dataclasses.replace(check_item(self._item(locator)), is_sound=is_sound, known_rates=rates)
        except (OSError, ValueError, EOFError, RecursionError) as error:
            return Skipped(locator.key, f"one of its files is not as `unpack` writes it ({error})")

    def _item(self, entry: ItemEntry) -> Item:
        path = f"{self._root}/{names.safe_path(entry.key)}"
        media = {stream.name: self._stream(entry, stream) for stream in entry.streams}
        if entry.has_sound_file and self._keeps_sound:
            media[_SOUND_STREAM] = Stream(path + names.SOUND_SUFFIX)
        meta = json.loads(Path(path + names.META_SUFFIX).read_bytes()) if entry.has_meta else None
        if entry.exact_meta and to_json(meta) == to_json(json.loads(to_json(entry.exact_meta))):
            meta = entry.exact_meta
        arrays = {
            name: np.load(self._root / names.array_path(entry.key, name), allow_pickle=False)
            for name in entry.arrays
        }
        return Item(entry.key, media or {MAIN_STREAM: path}, self._label_of(entry), meta, arrays)

    def _stream(self, entry: ItemEntry, stream: StreamEntry) -> Any:
        path = self._root / names.stream_path(entry.key, stream.name, len(entry.streams))
        raw = stream.raw or stream.name in self._raw
        if stream.frame_seconds:
            return StreamSource(os.path.abspath(path), raw=True, frame_seconds=tuple(stream.frame_seconds))
        if not stream.frame_files:
            return Stream(path, raw=raw)
        by_number = {name.partition(".")[0]: path / name for name in sorted(os.listdir(path))}
        numbers = (f"{number:06d}" for number in range(1, stream.frame_files + 1))
        # A frame that is missing gets a name all the same, so that the packer says so.
        return Stream([by_number.get(number, path / number) for number in numbers], raw=raw, fps=stream.fps)

    def count(self) -> int:
        return len(self._entries)

    def classes(self) -> list[str]:
        return read_classes(self._root, names.LABELS) or (self._outline["classes"] if self._outline else [])

    def restored_split_names(self) -> list[str]:
        """One whose list was deleted is gone, and a list that was added is a split."""
        known = [name for name in (self._outline["splits"] if self._outline else []) if self._has_list(name)]
        taken = {_list_file(name) for name in known}
        return known + [name for name in unindexed.split_names(self._root) if _list_file(name) not in taken]

    def _has_list(self, split: str) -> bool:
        return (self._root / _list_file(split)).is_file()

    def restore_splits(self, pack: Pack, columns: ColumnWriter) -> Iterator[StagedSplit]:
        outlines = self._outline["splits"] if self._outline else {}
        for name in self.restored_split_names():
            yield restore_split(self._root, name, outlines.get(name), pack, columns)

    def notes(self) -> list[str]:
        notes = [] if self._outline else [_UNINDEXED]
        if num_cropped := sum(entry.was_cropped for entry in self._entries):
            notes.append(
                f"{num_cropped:,} items were packed with --container-crop, and now have their margins."
            )
        if strangers := self._files_of_no_item():
            notes.append(
                f"{len(strangers):,} files, such as {next(iter(strangers))!r}, are of no unpacked item, and "
                "were left out. `lmdbvid pack --append` adds videos and images."
            )
        return notes

    def _files_of_no_item(self) -> DiskList[str]:
        owned = KeyNumbers()
        for entry in self._entries:
            for suffix in ("", names.META_SUFFIX, names.SOUND_SUFFIX):
                owned.add(names.safe_path(entry.key) + suffix)
            for array in entry.arrays:
                owned.add(names.array_path(entry.key, array))
        files = unindexed.files_below(self._root)
        return DiskList(
            path for path in files if not any(str(up) in owned for up in [path, *Path(path).parents])
        )


def _list_file(split: str) -> str:
    return names.list_file(names.SPLIT_PREFIX + split, names.LIST_SUFFIX)


def _read_outline(root: Path) -> Outline | None:
    path = root / names.OUTLINE_FILE
    if not path.exists():
        return None
    with errors_naming(path):
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise InputError(f"{root} was unpacked by a later release. Upgrade lmdbvid.")
        return Outline(
            version=VERSION, items=document["items"], classes=document["classes"], splits=document["splits"]
        )


def _read_labels(root: Path) -> KeyNumbers:
    """By path."""
    labels, path = KeyNumbers(), root / names.list_file(names.LABELS, names.LIST_SUFFIX)
    if path.exists():
        with errors_naming(path):
            for line in read_lines(path):
                labels.add(names.safe_path(str(line["path"])), int(line["label"]))
    return labels


def _open(request: ImportRequest) -> UnpackedFolder | None:
    root = Path(request.path)
    if root.is_dir() and ((root / names.OUTLINE_FILE).is_file() or unindexed.is_unpacked(root)):
        return UnpackedFolder(request)
    return None


LAYOUT = Layout(f"a folder that `unpack` wrote ({names.ANNOTATIONS}/)", _open)
