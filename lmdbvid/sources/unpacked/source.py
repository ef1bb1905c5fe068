"""A folder that `unpack` wrote, as the source of a pack."""

from __future__ import annotations

import dataclasses
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.io import paths
from lmdbvid.io.npy import load_npy, load_npz
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskDict, DiskList, DiskSet
from lmdbvid.sources.item import MAIN_STREAM, Item, KnownRate, KnownSize, Skipped, Stream, check_item
from lmdbvid.sources.source import ImportRequest, Source, Unit
from lmdbvid.sources.tables import NewTable

from . import names
from .index import VERSION, ItemEntry, Outline, StreamEntry, errors_naming, read_lines, read_records, to_json
from .tables import TableRestorer, read_classes

_SOUND_STREAM = "\0sound"  # a stream of sound alone leaves no name behind, so this only has to be free


class UnpackedFolder(Source):
    """Labels, classes, lists, meta and arrays are as the folder has them now, which may have been edited."""

    description = "a folder that `unpack` wrote"
    is_copy = True

    def __init__(self, request: ImportRequest) -> None:
        self._root = root = Path(request.path)
        self._raw, self._keeps_sound = request.raw, request.audio
        self._outline = _read_outline(root)
        self.next_row_id = self._outline["next_row_id"]
        with errors_naming(root / names.ITEMS_FILE):
            self._entries = DiskList(
                map(ItemEntry.of, read_records(root / names.ITEMS_FILE, self._outline["items"]))
            )
        self._labels, self._notes = _read_labels(root), Notes()

    def required_options(self) -> dict[str, Any]:
        """The damaged items that the first pack had kept are kept again."""
        return {"keep_damaged": True} if any(entry.is_damaged for entry in self._entries) else {}

    def units(self) -> Iterator[Unit | Skipped]:
        for number, entry in enumerate(self._entries):
            if entry.is_lost:
                yield Skipped(entry.key, "`unpack` could not write it")
            else:
                row_id = number if entry.row_id is None else entry.row_id
                yield Unit(entry.key, self._label_of(entry), entry._replace(row_id=row_id))

    def _label_of(self, entry: ItemEntry) -> int | None:
        return self._labels.get(names.safe_path(entry.key))

    def load(self, unit: Unit) -> Item | Skipped:
        entry: ItemEntry = unit.locator
        try:
            rates = {
                stream.name: KnownRate(stream.fps, stream.last_frame_seconds)
                for stream in entry.streams
                if stream.fps and stream.last_frame_seconds is not None
            }
            sizes = {
                stream.name: KnownSize(stream.source_size, stream.shrunk_to)
                for stream in entry.streams
                if stream.shrunk_to
            }
            is_sound = self._keeps_sound and not entry.streams
            item = check_item(self._item(entry))
            return dataclasses.replace(
                item,
                is_sound=is_sound,
                was_packed=True,
                known_rates=rates,
                known_sizes=sizes,
                known_crops={stream.name: stream.crop for stream in entry.streams if stream.crop},
                chroma_locations={s.name: s.chroma_location for s in entry.streams if s.chroma_location},
                row_id=entry.row_id,
            )
        except (OSError, ValueError, EOFError, RecursionError, KeyError, zipfile.BadZipFile) as error:
            return Skipped(entry.key, f"one of its files is not as `unpack` writes it ({error})")

    def _item(self, entry: ItemEntry) -> Item:
        path = f"{self._root}/{names.safe_path(entry.key)}"
        media = {stream.name: self._stream(entry, stream) for stream in entry.streams}
        if entry.has_sound_file and self._keeps_sound:
            media[_SOUND_STREAM] = Stream(path + names.SOUND_SUFFIX)
        meta = json.loads(Path(path + names.META_SUFFIX).read_bytes()) if entry.has_meta else None
        if entry.exact_meta and to_json(meta) == to_json(json.loads(to_json(entry.exact_meta))):
            meta = entry.exact_meta
        arrays = {name: self._array(entry, name) for name in entry.arrays}
        return Item(entry.key, media or {MAIN_STREAM: path}, self._label_of(entry), meta, arrays)

    def _array(self, entry: ItemEntry, name: str) -> Any:
        is_ragged = name in entry.ragged
        path = self._root / names.array_path(entry.key, name, is_ragged=is_ragged)
        if is_ragged:
            return np.split(load_npz(path, "rows"), load_npz(path, "starts")[1:-1])
        return load_npy(path)

    def _stream(self, entry: ItemEntry, stream: StreamEntry) -> Any:
        path = self._root / names.stream_path(entry.key, stream.name, len(entry.streams))
        raw = stream.raw or stream.name in self._raw
        if stream.frame_seconds:
            return StreamSource(os.path.abspath(path), raw=raw, frame_seconds=tuple(stream.frame_seconds))
        if stream.is_array:
            return Stream(np.load(path, mmap_mode="r", allow_pickle=False), raw=True, fps=stream.fps or None)
        if not stream.frame_files:
            return Stream(path, raw=raw)
        by_number = {name.partition(".")[0]: path / name for name in sorted(os.listdir(path))}
        numbers = (f"{number:06d}" for number in range(1, stream.frame_files + 1))
        # A frame that is missing gets a name all the same, so that the packer says so.
        return Stream([by_number.get(number, path / number) for number in numbers], raw=raw, fps=stream.fps)

    def count(self) -> int:
        return len(self._entries)

    def classes(self) -> list[str]:
        return read_classes(self._root, names.LABELS) or self._outline["classes"]

    def split_names(self) -> list[str]:
        """One whose list was deleted is gone, and a list that was added is a split."""
        known = [name for name in self._outline["splits"] if (self._root / _list_file(name)).is_file()]
        taken = {_list_file(name) for name in known}
        lists = sorted((self._root / names.ANNOTATIONS).glob(f"{names.SPLIT_PREFIX}*{names.LIST_SUFFIX}"))
        added = (path.stem.removeprefix(names.SPLIT_PREFIX).replace("%2F", "/") for path in lists)
        return known + [name for name in added if _list_file(name) not in taken]

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        restorer = TableRestorer(self._root, pack, columns, self._notes)
        arrays = ((entry.key, entry.field_arrays) for entry in self._entries if entry.field_arrays)
        yield NewTable([], item_fields=restorer.item_fields(arrays))
        yield from restorer.tables({name: self._outline["splits"].get(name) for name in self.split_names()})

    def notes(self) -> list[str]:
        notes = list(self._notes)
        cropped = (entry for entry in self._entries if entry.was_cropped)
        if num_cropped := sum(not any(stream.crop for stream in entry.streams) for entry in cropped):
            notes.append(
                f"{num_cropped:,} items were cropped, and now have their margins. Unpack them again."
            )
        if strangers := self._files_of_no_item():
            notes.append(
                f"{len(strangers):,} files, such as {next(iter(strangers))!r}, are of no unpacked item, and "
                "were left out. `lmdbvid pack --append` adds videos and images."
            )
        return notes

    def _files_of_no_item(self) -> DiskList[str]:
        owned = DiskSet()
        for entry in self._entries:
            for suffix in ("", names.META_SUFFIX, names.SOUND_SUFFIX):
                owned.add(names.safe_path(entry.key) + suffix)
            for array in entry.arrays:
                owned.add(names.array_path(entry.key, array, is_ragged=array in entry.ragged))
        with errors_naming(self._root):
            files = DiskList(os.path.relpath(path, self._root) for path in paths.files_below(str(self._root)))
        return DiskList(
            path for path in files if not any(str(up) in owned for up in [path, *Path(path).parents])
        )


def _list_file(split: str) -> str:
    return names.list_file(names.SPLIT_PREFIX + split, names.LIST_SUFFIX)


def _read_outline(root: Path) -> Outline:
    path = root / names.OUTLINE_FILE
    with errors_naming(path):
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise InputError(f"{root} was unpacked by a later release. Upgrade lmdbvid.")
        own_counts = (split.get("next_row_id", 0) for split in document["splits"].values())
        return Outline(
            version=VERSION,
            items=document["items"],
            next_row_id=max(document.get("next_row_id", 0), document["items"], *own_counts),
            classes=document["classes"],
            splits=document["splits"],
        )


def _read_labels(root: Path) -> DiskDict[int]:
    """By path."""
    path = root / names.list_file(names.LABELS, names.LIST_SUFFIX)
    lines = read_lines(path) if path.exists() else ()
    with errors_naming(path):
        return DiskDict((names.safe_path(str(line["path"])), int(line["label"])) for line in lines)


def open_unpacked(request: ImportRequest) -> UnpackedFolder | None:
    if isinstance(request.path, paths.UrlPath) or not Path(request.path, names.OUTLINE_FILE).is_file():
        return None
    return UnpackedFolder(request)
