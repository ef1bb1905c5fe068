"""One item of a pack, as it is stored."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.format.blob import Blob, PagedArray, StoredArray
from lmdbvid.format.file import StoredBlob
from lmdbvid.format.schema import NO_ITEM, Flag
from lmdbvid.media.audio.track import ROW as AUDIO_ROW
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.matching import true_size
from lmdbvid.media.track import EXTENT, Track, TrackReader, extents
from lmdbvid.text import to_bytes

START = np.dtype("<i8")

# A per-frame array's part for some frames: a row for each, or for each an array of any number of rows.
FrameRows = NDArray[Any] | list[NDArray[Any]]


class ArrayEntry(TypedDict):
    dtype: str
    shape: list[int]  # of one row
    data: StoredArray
    starts: NotRequired[StoredArray]  # if frames have unequally many rows: each one's first, and then the end


class ItemRecord(TypedDict):
    key: str
    meta: dict[str, Any]
    streams: dict[str, Track]  # none for an audio file
    audio: AudioTrack | None
    arrays: dict[str, ArrayEntry]


class StoredItem:
    """An item's record, and the way to its tracks and arrays. It is immutable."""

    def __init__(self, blob: StoredBlob, number: int, *, shows: bool = True) -> None:
        self.blob, self.number, self._shows = blob, number, shows
        self.record: ItemRecord = blob.record()
        self.key = self.record["key"]
        self._readers: dict[str, TrackReader] = {}

    def track(self, stream: str) -> TrackReader:
        if stream not in self._readers:
            identity = (self.blob.table.file.catalogue.header["id"], self.blob.number, stream, self._shows)
            track = self.record["streams"][stream]
            self._readers[stream] = TrackReader(track, self.blob, identity, shows=self._shows)
        return self._readers[stream]

    def tracks(self) -> dict[str, TrackReader]:
        return {stream: self.track(stream) for stream in self.record["streams"]}

    @property
    def indexed_size(self) -> tuple[int, int]:
        """The true size of its first stream, as far as the index leads to it: release 0.1 set no flag."""
        tracks = list(self.record["streams"].values())
        if tracks and self.blob.row["flags"] & Flag.STRETCHED:
            return true_size(tracks[0], tracks)
        return (tracks[0]["height"], tracks[0]["width"]) if tracks else (0, 0)

    def array(self, name: str) -> PagedArray:
        entry = self.record["arrays"][name]
        return PagedArray(self.blob, entry["data"], np.dtype((entry["dtype"], tuple(entry["shape"]))))

    def array_starts(self, name: str) -> PagedArray | None:
        starts = self.record["arrays"][name].get("starts")
        return PagedArray(self.blob, starts, START) if starts else None

    def array_rows(self, name: str, frames: NDArray[np.int64]) -> FrameRows:
        """Of these frames of the first stream."""
        array, starts = self.array(name), self.array_starts(name)
        if starts is None:
            return array.take(frames)
        bounds = starts.take(np.stack([frames, frames + 1], axis=1))
        rows = array.take(np.concatenate([np.arange(0), *(np.arange(*pair) for pair in bounds)]))
        return np.split(rows, np.cumsum(bounds[:, 1] - bounds[:, 0]))[:-1]

    def media_hash(self) -> str:
        return media_hash(self.record, self.blob)

    def check_bytes(self) -> None:
        """Read all that the item holds, which raises if any of it has changed."""
        for rows in _packet_rows(self.record, self.blob):
            for _ in self.blob.read(extents(rows)):
                pass
        for track in self.record["streams"].values():
            indexes = (
                PagedArray(self.blob, track["jpeg_index"], EXTENT).whole() if "jpeg_index" in track else None
            )
            if "tone_map" in track:
                self.blob.read_one(track["tone_map"])
            for _ in self.blob.read([] if indexes is None else extents(indexes)):
                pass
        for name in self.record["arrays"]:
            for _ in self.array(name).pieces():
                pass
            if starts := self.array_starts(name):
                starts.whole()


class NoItem(StoredItem):
    """What a row without media has. There is no stream in it, so nothing asks for its blob."""

    def __init__(self) -> None:
        self.number, self.key = NO_ITEM, ""
        self.record = ItemRecord(key="", meta={}, streams={}, audio=None, arrays={})


def key_fraction(key: str) -> float:
    """In [0, 1). It never changes, and has nothing to do with the `--part` that a key falls in."""
    first_53_bits = int.from_bytes(hashlib.sha256(to_bytes(key)).digest()[:8], "big") >> 11
    return first_53_bits / (1 << 53)


def media_hash(record: ItemRecord, blob: Blob) -> str:
    """Equal for items with the same packets, of pictures and sound. The "m" keeps it from being a number.

    Packets count by their checksums. One of those has too few bits, so a lone packet, as of a photo, is read.
    """
    digest = xxhash.xxh3_128(media_outline(record, blob))
    for packets in _packet_rows(record, blob):
        if len(packets) == 1:
            digest.update(blob.read_one(extents(packets)[0]))
    return f"m{digest.hexdigest()}"


def media_outline(record: ItemRecord, blob: Blob) -> bytes:
    """16 bytes that are equal wherever `media_hash` is, and seldom elsewhere. No packet is read."""
    shown = [(track["frames"], track["orientation"]) for track in record["streams"].values()]
    digest = xxhash.xxh3_128(repr(shown).encode())
    for packets in _packet_rows(record, blob):
        digest.update(len(packets).to_bytes(8, "little"))
        digest.update(packets["size"].tobytes() + packets["checksum"].tobytes())
    return digest.digest()


def _packet_rows(record: ItemRecord, blob: Blob) -> Iterator[NDArray[np.void]]:
    for track in record["streams"].values():
        yield TrackReader(track, blob).packet_rows()
    if audio := record["audio"]:
        yield PagedArray(blob, audio["table"], AUDIO_ROW).whole()
