"""A folder as a source, with the streams and the fields that belong to each of its files."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.lists.text import check_encoding
from lmdbvid.sources.folder import FolderSource
from lmdbvid.sources.item import MAIN_STREAM, Item, Skipped, Stream, check_item
from lmdbvid.sources.source import OwnList, Source, Unit

from .parallel import NameIndex, ParallelFolder, may_be_media, name_of
from .sidecars import is_sidecar, read_fields

_NO_SIDECAR = "a file has no .txt or .json beside it, and so no fields; the dataset's defaults= fills those"


class Pairing(NamedTuple):
    """What `--stream`, `--raw` and `--sidecars` say, as plain data."""

    streams: dict[str, str]  # absolute paths of folders, by name
    raw: list[str]
    sidecars: bool

    @classmethod
    def checked(
        cls, streams: Mapping[str, str | os.PathLike[str]] | None, raw: str | Sequence[str], sidecars: bool
    ) -> Pairing | None:
        """None if they ask for nothing."""
        if not isinstance(streams, Mapping | None):
            raise InputError(f"streams must be a dict, such as {{'mask': 'masks/'}}, not {streams!r:.80}.")
        folders = {}
        for name, folder in (streams or {}).items():
            if not isinstance(name, str) or name in ("", MAIN_STREAM):
                raise InputError(f"--stream needs a name, and not {name!r}: 'video' is the main folder's.")
            path = paths.named(folder) if isinstance(folder, str | os.PathLike) else None
            if path is None or not paths.is_folder(path):
                raise InputError(f"--stream {name}: {path or folder} is not a folder.")
            folders[name] = paths.absolute(path)
        raw_names = [raw] if isinstance(raw, str) else list(checks.names("raw", raw))
        for name in raw_names:
            if name != MAIN_STREAM and name not in folders:
                raise InputError(f"--raw names {name!r}, but the streams are {[MAIN_STREAM, *folders]}.")
        return cls(folders, raw_names, bool(sidecars)) if folders or raw_names or sidecars else None


class _Paired(NamedTuple):
    item: Item
    sidecars: list[str]  # they are read only by the part that packs the item
    notes: Counter[str]


class PairedFolder(Source):
    """Keys, classes and order are those of the main folder. What finds no partner is skipped."""

    follows_lists = True

    def __init__(
        self, root: str, pairing: Pairing, *, frame_folders: bool, exclude: str, encoding: str | None
    ) -> None:
        # Any of the folders may lie inside another.
        self._exclude = [exclude, *map(paths.named, [root, *pairing.streams.values()])]
        self._main = FolderSource(root, frame_folders=frame_folders, exclude=self._exclude)
        self.location = self._root = paths.absolute(root)
        for name, folder in pairing.streams.items():
            if paths.identity(paths.named(folder)) == paths.identity(self._root):
                raise InputError(f"--stream {name} is the main folder itself. Give each stream its own.")
        check_encoding(encoding or "utf-8")
        self._pairing, self._encoding = pairing, encoding

    @cached_property
    def _index(self) -> NameIndex:
        """Of the main folder's items that are single files."""
        return NameIndex(
            entry.key for entry in self._main if isinstance(entry, Item) and isinstance(entry.media, str)
        )

    @cached_property
    def _parallel(self) -> list[ParallelFolder]:
        return [
            ParallelFolder(name, folder, raw=name in self._pairing.raw, exclude=self._exclude)
            for name, folder in self._pairing.streams.items()
        ]

    def units(self) -> Iterator[Unit | Skipped]:
        for entry in self._entries():
            yield entry if isinstance(entry, Skipped) else Unit(entry.item.key, entry.item.label, entry)

    def load(self, unit: Unit) -> Item | Skipped:
        locator: _Paired = unit.locator
        notes = locator.notes.copy()
        try:
            meta = read_fields(locator.sidecars, self._encoding, notes)
            item = check_item(dataclasses.replace(locator.item, meta=meta))
        except InputError as error:
            return Skipped(locator.item.key, str(error))
        return dataclasses.replace(item, notes=dict(notes))

    def count(self) -> int:
        return sum(1 for _ in self._entries())

    def _entries(self) -> Iterator[_Paired | Skipped]:
        for entry in self._main:
            if isinstance(entry, Skipped):
                yield entry
            elif isinstance(entry.media, list) or may_be_media(entry.key):
                try:
                    yield self._pair(entry)
                except InputError as error:
                    yield Skipped(entry.key, str(error))
            elif not (self._pairing.sidecars and is_sidecar(entry.key)):
                yield _Paired(entry, [], Counter())
        for folder in self._parallel:
            yield from folder.unpaired()
        if self._pairing.sidecars:
            for key in filter(is_sidecar, self._index.unused()):
                yield Skipped(key, "it is a sidecar, but nothing of its name lies beside it")

    def _pair(self, item: Item) -> _Paired:
        assert isinstance(item.media, str | list)
        frames = item.media if isinstance(item.media, list) else None
        if frames is None:
            name = name_of(item.key)
        else:
            name = "" if paths.parent(frames[0]) == self._root else item.key
        beside = self._index.named(name) if self._parallel or self._pairing.sidecars else []
        sidecars = [key for key in beside if self._pairing.sidecars and is_sidecar(key)]
        if sidecars:
            self._index.use(sidecars)

        media = {MAIN_STREAM: Stream(item.media, raw=MAIN_STREAM in self._pairing.raw)}
        arrays, reasons, notes = {}, [], Counter[str]()
        for folder in self._parallel:  # all of them, so that only what fits no item counts as unpaired
            try:
                partner = folder.partner(name, frames, notes)
            except InputError as error:
                reasons.append(str(error))
                continue
            media[folder.stream] = Stream(partner.media, raw=folder.stream in self._pairing.raw)
            if partner.is_held:
                arrays[f"{folder.stream}_is_held"] = partner.is_held
        namesakes = [key for key in beside if key != item.key and may_be_media(key)]
        if self._parallel and namesakes and frames is None:
            reasons.append(f"{namesakes[0]} has the same name, so either could be meant; move one away")
        if reasons:
            raise InputError("; ".join(reasons))
        notes[_NO_SIDECAR] += self._pairing.sidecars and not sidecars
        paired = dataclasses.replace(item, media=media, arrays=arrays)
        return _Paired(paired, [self._main.path_of(key) for key in sidecars], notes)

    def classes(self) -> list[str]:
        return self._main.classes()

    def own_lists(self) -> Iterator[OwnList]:
        return self._main.own_lists()

    def notes(self) -> list[str]:
        return self._main.notes()
