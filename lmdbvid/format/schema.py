"""The constants and encodings of docs/format.md."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import msgpack
import numpy as np
import xxhash

from lmdbvid.errors import PackError
from lmdbvid.text import to_bytes

from .blob import Bytes, checksum

VERSION = 1
CONTAINER_CROP = "container_crop"
RAW = "raw"
VERSIONS = "versions"
STRETCHED = "stretched"
RAGGED = "ragged"  # it is listed as "ragged:NAME", for each such array
# Each of these is listed if a track has the field of that name.
TRACK_FEATURES = (CONTAINER_CROP, RAW, "hash_prefix", "jpeg_index", "tiles")
# All the additions to the format that this reader knows.
FEATURES = frozenset([*TRACK_FEATURES, "columns", RAGGED, STRETCHED, VERSIONS])

DATA_FILE = "data.mdb"
MANIFEST_FILE = "manifest.msgpack"
STAGING_FOLDER = "unfinished-columns"

# The names of a file's tables.
ITEMS_TABLE = "items"
SKIPPED_TABLE = "skipped"
REMOVED_TABLE = "removed"
STAMPS_TABLE = "stamps"
SPLIT_PREFIX = "split:"
UNMATCHED_PREFIX = "unmatched:"
SIDE_PREFIX = "side:"

PAGE_HEADER = 16
CHUNK_BYTES = (4 << 20) - PAGE_HEADER  # with LMDB's header, a whole number of pages
KEYS_PER_PAGE = 256


class EntryKind(enum.IntEnum):
    CHUNK = 0
    PLACE = 1
    ROWS = 2
    KEYS = 3
    NAME = 4
    HEADER = 5


# Every table's rows begin with these. The record is the last `record` bytes of the blob.
_LOCATION = [("position", "<u8"), ("size", "<u8"), ("record", "<u4"), ("checksum", "<u4")]
NOTE_ROW = np.dtype(_LOCATION)
ITEM_ROW = np.dtype(
    [
        *_LOCATION,
        ("label", "<i8"),
        ("num_frames", "<u4"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("fps", "<f8"),
        ("seconds", "<f4"),
        ("decodes", "<f4"),
        ("flags", "u1"),
        ("codec", "S11"),
    ]
)

SPLIT_ROW = np.dtype(
    [
        *_LOCATION,
        ("item", "<i8"),
        ("label", "<i8"),
        ("first", "<u4"),
        ("num_frames", "<u4"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("fps", "<f8"),
        ("seconds", "<f4"),
    ]
)
NO_ITEM = -1  # as the `item` of a row without media
MEDIA_KEY = 0  # in a row's record, whose fields have text as their keys
BY_ITEM_ROW = np.dtype([("item", "<i8"), ("position", "<i8")])
STAMP_ROW = np.dtype([("stamp", "<i8"), ("digest", "<i8")])


class Stamp(NamedTuple):
    """A row of STAMP_ROW, by which `--append` tells that an item's source has changed. 0 where unknown."""

    stamp: int = 0  # of its files' names, sizes and times, and of its meta and arrays
    digest: int = 0  # the same, with the files' bytes in place of those


class Flag(enum.IntFlag):
    """The bits of an item's `flags`."""

    IMAGE = 1
    DEEP = 2
    TRANSCODED = 4
    DAMAGED = 8
    AUDIO = 16
    EXPANDED = 32
    STRETCHED = 64


class TableInfo(TypedDict):
    number: int
    rows: int
    page_rows: int
    columns: list[list[str]]
    about: dict[str, Any]


class NoteTotal(TypedDict):
    """One sentence of the items' notes, over a file."""

    items: int
    count: int
    example: str  # the first item's key


class Header(TypedDict):
    format: int
    features: list[str]
    id: str
    replaces: str | None
    chunks: int
    videos: int
    key_range: list[str]
    classes: list[str]
    tables: dict[str, TableInfo]
    about: dict[str, Any]


# Making one costs more than a look-up. Threads can share it, since packing numbers never lets go of the GIL.
_KEY_PACKER = msgpack.Packer()


def key(kind: EntryKind, a: int = 0, b: int = 0) -> bytes:
    # Arrays of one length sort numerically, so LMDB keeps each kind together and in order.
    name: bytes = _KEY_PACKER.pack((int(kind), int(a), int(b)))
    return name


def name_hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(to_bytes(name)) >> 1


def dumps(value: Any) -> bytes:
    data: bytes = msgpack.packb(value, default=_plain, unicode_errors="surrogateescape")
    return data


def loads(data: Bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogateescape")


def loads_many(encoded: Sequence[Bytes]) -> list[Any]:
    """As one array, which is quicker than a call for each."""
    values: list[Any] = loads(b"".join([msgpack.Packer().pack_array_header(len(encoded)), *encoded]))
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not plain data")


def seal(name: bytes, value: Any) -> bytes:
    """Encode a value with a checksum that also covers its name, so that it is valid nowhere else."""
    body = dumps(value)
    return body + checksum(name + body).to_bytes(4, "little")


def unseal(name: bytes, data: bytes) -> Any:
    """The inverse of `seal`; None if the checksum fails."""
    body = data[:-4]
    return loads(body) if checksum(name + body).to_bytes(4, "little") == data[-4:] else None


def check_version(path: str, version: int, features: list[str]) -> None:
    unknown = sorted(feature for feature in features if feature.partition(":")[0] not in FEATURES)
    if version > VERSION or unknown:
        needs = f"format {version}" if version > VERSION else f"the feature {unknown[0]!r}"
        raise PackError(
            f"{path} was written by a newer lmdbvid: it needs {needs}, and this release reads "
            f"format {VERSION}. Upgrade lmdbvid."
        )
