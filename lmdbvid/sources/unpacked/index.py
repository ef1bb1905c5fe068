"""What `unpack` records for `import`: all that the files and the lists cannot say themselves."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import msgpack

from lmdbvid.errors import InputError
from lmdbvid.text import from_bytes

VERSION = 2
_MAX_RECORD_BYTES = 1 << 30


class SplitOutline(TypedDict):
    fields: list[str]
    next_row_id: NotRequired[int]  # in version 1, each split counted its own
    rows: int  # in its file of `ExactRow`s
    list_checksum: int | None  # while the list has it, nobody has edited the list
    table: NotRequired[str]  # the same for splits that are views of the same rows
    is_selection: NotRequired[bool]
    media_columns: NotRequired[dict[str, bool]]
    family: NotRequired[str | None]


class Outline(TypedDict):
    version: int
    items: int
    next_row_id: int
    classes: list[str]
    splits: dict[str, SplitOutline]


class StreamEntry(NamedTuple):
    name: str
    frame_files: int = 0  # how many its folder has; 0 if it is one file
    fps: float | None = None
    raw: bool = False
    last_frame_seconds: float | None = None  # by which a video is known again
    frame_seconds: list[float] | None = None  # of a video whose file also has frames that were left out
    shrunk_to: list[int] | None = None  # its height and width, if --short-side chose them
    source_size: list[int] | None = None
    is_array: bool = False  # its file is an .npy of all frames
    crop: list[int] | None = None  # the margins that its container cut off, and the shape that they are of
    chroma_location: int | None = None  # of a video that was stored decoded; FFV1 in MP4 cannot say it


class ItemEntry(NamedTuple):
    key: str
    streams: list[StreamEntry]
    has_sound_file: bool = False  # beside its streams; without any, the item's own file is its sound
    arrays: list[str] = []  # noqa: RUF012 (a tuple's default, which nothing changes)
    has_meta: bool = False
    exact_meta: dict[str, Any] | None = None  # only if JSON changes it
    was_cropped: bool = False  # by its container
    is_damaged: bool = False  # and kept by --keep-damaged
    row_id: int | None = None
    field_arrays: dict[str, str] | None = None  # the paths of those that updates gave it
    is_lost: bool = False  # it could not be written, so a file of its name is another item's
    ragged: list[str] = []  # noqa: RUF012 (those of `arrays` whose frames have unequally many rows)

    @classmethod
    def of(cls, record: list[Any]) -> ItemEntry:
        entry = cls(*record)
        return entry._replace(streams=[StreamEntry(*stream) for stream in entry.streams])


class ExactRow(NamedTuple):
    """A line of a split's list, with the types that JSON lacks."""

    key: str  # empty without media
    fields: dict[str, Any]  # with the paths of its arrays
    row_id: int | None
    frames: list[int] | None  # the first, and the one after the last; None for the whole item
    seconds: list[float] | None  # the same span
    media: dict[str, str | list[str]] | None = None  # keys by column, unless it has just `key`
    arrays: list[str] | None = None  # the fields that are arrays. None leaves that to how they look
    label: int | None = None  # None for the first of its `labels`


def to_json(value: Any) -> bytes:
    """JSON has no bytes: as keys they become text, and as values hexadecimal."""
    return json.dumps(_with_text_keys(value), default=bytes.hex).encode()


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_text_keys(element) for element in value]
    if not isinstance(value, dict):
        return value
    converted = {}
    for key, element in value.items():
        converted[from_bytes(key) if isinstance(key, bytes) else key] = _with_text_keys(element)
    return converted


@contextlib.contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """For the files of `.annotations`, without which nothing can be restored as it was."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, RecursionError, msgpack.UnpackException) as error:
        raise InputError(
            f"{path} is not as `unpack` writes it ({type(error).__name__}: {error}). Correct it, or unpack "
            "again. `lmdbvid pack` takes the folder's files without it."
        ) from None


def read_records(path: Path, count: int) -> Iterator[Any]:
    with open(path, "rb") as file:
        records = msgpack.Unpacker(
            file, strict_map_key=False, unicode_errors="surrogateescape", max_buffer_size=_MAX_RECORD_BYTES
        )
        for _ in range(count):
            yield records.unpack()


def read_lines(path: Path) -> Iterator[Any]:
    with open(path, "rb") as file:
        yield from (json.loads(line) for line in file if line.strip())
