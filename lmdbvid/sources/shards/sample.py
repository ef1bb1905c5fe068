"""One sample of a shard, on its way to being an item."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any, NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.lists.fields import storable
from lmdbvid.media.ingest.files import File
from lmdbvid.media.suffixes import MediumKind
from lmdbvid.sources.item import MAIN_STREAM, Item, Skipped, Stream, check_item
from lmdbvid.sources.source import ImportRequest


class Medium(NamedTuple):
    kind: MediumKind
    files: File | list[File]
    name: str  # of its stream
    other_names: tuple[str, ...] = ()  # by which `raw` may mean it


@dataclasses.dataclass
class Sample:
    key: str
    media: list[Medium] = dataclasses.field(default_factory=list)
    label: int | str | None = None
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: Counter[str] = dataclasses.field(default_factory=Counter)

    def to_item(self, request: ImportRequest) -> Item | Skipped:
        streams = self._streams(request)
        if not streams:
            return Skipped(self.key, "it holds only sound, and --no-audio was given")
        try:
            item = check_item(Item(self.key, streams, self.label, storable(self.fields, "a field")))
        except InputError as error:
            return Skipped(self.key, str(error).rstrip("."))
        is_sound = all(medium.kind is MediumKind.SOUND for medium in self.media)
        return dataclasses.replace(item, notes=dict(self.notes), is_sound=is_sound)

    def _streams(self, request: ImportRequest) -> dict[str, Stream]:
        def is_raw(medium: Medium) -> bool:
            return any(name in request.raw for name in (medium.name, *medium.other_names))

        sounds = [medium for medium in self.media if medium.kind is MediumKind.SOUND and request.audio]
        if len(sounds) > 1:
            self.notes["an item has one sound, so its further sound files were left out"] += len(sounds) - 1
        pictures = [medium for medium in self.media if medium.kind is not MediumKind.SOUND]
        # The first stream is the one that a plain read gives, so it should not be a mask or a thumbnail.
        pictures.sort(key=lambda medium: (is_raw(medium), medium.kind, medium.name != MAIN_STREAM))
        for name in request.raw:
            if not any(name in (medium.name, *medium.other_names) for medium in pictures):
                self.notes[f"--raw names {name!r}, but there is no such stream"] += 1
        streams = {f"{medium.name} (sound)": Stream(medium.files) for medium in sounds[:1]}
        for number, medium in enumerate(pictures):  # any but the first may be raw without being told
            streams[medium.name] = Stream(medium.files, raw=is_raw(medium) or (None if number else False))
        return streams
