"""One item of a pack, as it is stored."""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np

from lmdbvid.format.blob import PagedArray, StoredArray
from lmdbvid.media.audio.track import ROW as AUDIO_ROW
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.track import Track, TrackReader, extents

from .pack import Pack


class ArrayEntry(TypedDict):
    dtype: str
    shape: list[int]  # of one row
    data: StoredArray


class ItemRecord(TypedDict):
    key: str
    meta: dict[str, Any]
    streams: dict[str, Track]  # none for an audio file
    audio: AudioTrack | None
    arrays: dict[str, ArrayEntry]


class StoredItem:
    """An item's row and record, and the way to its tracks and arrays. It is immutable."""

    def __init__(self, snapshot: Pack, index: int) -> None:
        self.snapshot, self.index = snapshot, index
        self.blob = snapshot.blob(index)
        self.record: ItemRecord = self.blob.record()
        self.key = self.record["key"]
        self.label = int(self.blob.row["label"])

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredItem, (self.snapshot, self.index)

    def track(self, stream: str) -> TrackReader:
        identity = (self.blob.table.file.header["id"], self.blob.number, stream)
        return TrackReader(self.record["streams"][stream], self.blob, identity)

    def tracks(self) -> dict[str, TrackReader]:
        return {stream: self.track(stream) for stream in self.record["streams"]}

    def array(self, name: str) -> PagedArray:
        entry = self.record["arrays"][name]
        return PagedArray(self.blob, entry["data"], np.dtype((entry["dtype"], tuple(entry["shape"]))))

    def check_bytes(self) -> None:
        """Read all that the item holds, which raises if any of it has changed."""
        packet_rows = [reader.table.whole()[: reader.track["packets"]] for reader in self.tracks().values()]
        if audio := self.record["audio"]:
            packet_rows.append(PagedArray(self.blob, audio["table"], AUDIO_ROW).whole())
        for rows in packet_rows:
            for _ in self.blob.read(extents(rows)):
                pass
        for name in self.record["arrays"]:
            for _ in self.array(name).pieces():
                pass
