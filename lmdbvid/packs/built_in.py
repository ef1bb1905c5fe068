"""The columns that every row has, whatever its list gave it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.format.blob import PagedArray
from lmdbvid.media.audio.track import ROW as AUDIO_ROW
from lmdbvid.media.track import extents
from lmdbvid.text import to_bytes

from .item import StoredItem
from .video import Video


def key_fraction(key: str) -> float:
    """In [0, 1). It never changes, and has nothing to do with the `--part` that a key falls in."""
    first_53_bits = int.from_bytes(hashlib.sha256(to_bytes(key)).digest()[:8], "big") >> 11
    return first_53_bits / (1 << 53)


def media_hash(item: StoredItem) -> str:
    """Equal for items with the same packets, of pictures and sound. The "m" keeps it from being a number.

    Packets count by their checksums. One of those has too few bits, so a lone packet, as of a photo, is read.
    """
    digest = xxhash.xxh3_128(media_outline(item))
    for packets in _packet_rows(item):
        if len(packets) == 1:
            digest.update(item.blob.read_one(extents(packets)[0]))
    return f"m{digest.hexdigest()}"


def media_outline(item: StoredItem) -> bytes:
    """16 bytes that are equal wherever `media_hash` is, and seldom elsewhere. No packet is read."""
    shown = [(track["frames"], track["orientation"]) for track in item.record["streams"].values()]
    digest = xxhash.xxh3_128(repr(shown).encode())
    for packets in _packet_rows(item):
        digest.update(len(packets).to_bytes(8, "little"))
        digest.update(packets["size"].tobytes() + packets["checksum"].tobytes())
    return digest.digest()


def _packet_rows(item: StoredItem) -> Iterator[NDArray[np.void]]:
    for reader in item.tracks().values():
        yield reader.packet_rows()
    if audio := item.record["audio"]:
        yield PagedArray(item.blob, audio["table"], AUDIO_ROW).whole()


def built_in_value(video: Video, name: str) -> Any:
    """What a table has in this column, one of BUILT_IN, for the row that `video` is of."""
    item, row = video.item, video.fields.row
    if name == "row_id":
        return item.index if row is None else row.row_id
    if name == "key":
        return video.key
    if name == "first_frame":
        return 0 if row is None else int(row.columns["first"])
    if name == "label":
        return video.label
    if name == "media_hash":
        return media_hash(item)
    if name == "key_fraction":
        return key_fraction(video.key)
    return (item.blob.row if row is None else row.columns)[name].item()
