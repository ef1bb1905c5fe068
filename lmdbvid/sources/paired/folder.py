"""A folder as a source, with the further streams that belong to each of its files."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.sources.folder import FolderSource, Found, may_be_media
from lmdbvid.sources.item import MAIN_STREAM, Skipped, Stream

from .parallel import NameIndex, ParallelFolder, name_of


class Pairing(NamedTuple):
    """What `--stream` and `--raw` say, as plain data."""

    streams: dict[str, str]  # absolute paths of folders, by name
    raw: list[str]

    @classmethod
    def checked(
        cls, streams: Mapping[str, str | os.PathLike[str]] | None, raw: str | Sequence[str]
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
        return cls(folders, raw_names) if folders or raw_names else None


class PairedFolder(FolderSource):
    """Keys, classes and order are those of the main folder. What finds no partner is skipped."""

    def __init__(self, root: str, pairing: Pairing, *, exclude: Sequence[str], **options: Any) -> None:
        # Any of the folders may lie inside another.
        self._pairing, self._exclude = (
            pairing,
            [*exclude, *map(paths.named, [root, *pairing.streams.values()])],
        )
        super().__init__(root, exclude=self._exclude, **options)
        for name, folder in pairing.streams.items():
            if paths.identity(paths.named(folder)) == paths.identity(self._root):
                raise InputError(f"--stream {name} is the main folder itself. Give each stream its own.")

    @cached_property
    def _index(self) -> NameIndex:
        """Of the main folder's items that are single files."""
        items = (found.item for found in super().walk() if isinstance(found, Found))
        return NameIndex(item.key for item in items if isinstance(item.media, str))

    @cached_property
    def _parallel(self) -> list[ParallelFolder]:
        return [
            ParallelFolder(name, folder, raw=name in self._pairing.raw, exclude=self._exclude)
            for name, folder in self._pairing.streams.items()
        ]

    def walk(self) -> Iterator[Found | Skipped]:
        for found in super().walk():
            if isinstance(found, Found) and (
                isinstance(found.item.media, list) or may_be_media(found.item.key)
            ):
                try:
                    found = self._pair(found)
                except InputError as error:
                    found = Skipped(found.item.key, str(error))
            yield found
        for folder in self._parallel:
            yield from folder.unpaired()

    def _pair(self, found: Found) -> Found:
        item = found.item
        assert isinstance(item.media, str | list)
        frames = item.media if isinstance(item.media, list) else None
        if frames is None:
            name = name_of(item.key)
        else:
            name = "" if paths.parent(frames[0]) == self._root else item.key
        media = {MAIN_STREAM: Stream(item.media, raw=MAIN_STREAM in self._pairing.raw)}
        arrays, reasons, notes = {}, [], Counter[str]()
        for folder in self._parallel:  # all of them, so that only what fits no item counts as unpaired
            try:
                partner = folder.partner(name, frames, notes)
            except InputError as error:
                reasons.append(str(error))
                continue
            media[folder.stream] = Stream(partner.media, raw=folder.stream in self._pairing.raw or None)
            if partner.is_held:
                arrays[f"{folder.stream}_is_held"] = partner.is_held
        beside = self._index.named(name) if self._parallel and frames is None else []
        if namesakes := [key for key in beside if key != item.key and may_be_media(key)]:
            reasons.append(f"{namesakes[0]} has the same name, so either could be meant; move one away")
        if reasons:
            raise InputError("; ".join(reasons))
        return Found(dataclasses.replace(item, media=media, arrays=arrays), found.sidecars, notes)
