"""One thing to pack."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.format.schema import Stamp, dumps, loads
from lmdbvid.io import paths
from lmdbvid.media.ingest.arrays import as_file
from lmdbvid.media.ingest.files import File, FileRange, StreamSource
from lmdbvid.packs.item import FrameRows
from lmdbvid.packs.pack import Pack
from lmdbvid.text import without_secrets

Media = File | os.PathLike[str] | Sequence[File | os.PathLike[str]] | ArrayLike


class _Described:
    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return without_secrets(f"{type(self).__name__}({values})")


@dataclass(frozen=True, repr=False)
class Stream(_Described):
    """One stream's media, and how to take it.

    Attributes:
        media: A path or a URL, a file's bytes, a list of frame files, or frames as an array (T, H, W, C).
        start, end: Only the frames from `start` up to `end`, in seconds after the file's first frame.
        raw: Keep its values exactly, in their own dtype and channels, as masks and depth need. By default,
            that is done for any stream but the first that holds palette ids, or grey of more than 8 bits.
        fps: The rate of frame files or of an array, instead of `source_fps`.
    """

    media: Media
    _: KW_ONLY
    start: float | None = None
    end: float | None = None
    raw: bool | None = None
    fps: float | None = None


@dataclass(frozen=True, repr=False)
class Item(_Described):
    """A video or an image, and what belongs to it.

    Attributes:
        key: Its name in the pack.
        media: A path or a URL, a file's bytes, a list of frame files, a `Stream`, or
            `{stream name: any of these}`.
        label: A class number, which is kept, or a class name; names are numbered in sorted order.
        meta: Plain data: dicts, lists, strings, bytes and numbers.
        arrays: Numeric arrays by name, each with one row per frame. In a list, frames may have any number.
    """

    key: str
    media: Media | Stream | Mapping[str, Media | Stream]
    label: int | str | None = None
    meta: Mapping[str, Any] | None = None
    arrays: Mapping[str, ArrayLike] | None = None


class Skipped(NamedTuple):
    """Something that is not in the pack, and why."""

    key: str
    reason: str


MAIN_STREAM = "video"
MAX_META_BYTES = 64 << 20


class KnownRate(NamedTuple):
    """A video's mean rate before `unpack`, whose container may declare another: 29.97 for 30."""

    fps: float
    last_frame_seconds: float  # unless it still ends so, the file is another


class KnownSize(NamedTuple):
    """A stream that was shrunk before `unpack`. Its boxes and points still count in its source's pixels."""

    source_size: list[int] | None  # None if nobody knows it
    size: list[int]  # unless it still has this one, the file is another


@dataclass(frozen=True)
class CheckedItem(Item):
    """An Item of plain data and absolute paths, which can be sent to another process."""

    media: dict[str, StreamSource]  # type: ignore[assignment]  # by stream name
    label: int | str | None
    meta: dict[str, Any]
    arrays: dict[str, FrameRows]  # contiguous and little-endian
    notes: dict[str, int] = field(default_factory=dict)  # what its source left out or guessed, and how often
    is_sound: bool = False  # its source says so, and it needs no `audio_files`
    known_rates: dict[str, KnownRate] = field(default_factory=dict)  # by stream name
    known_sizes: dict[str, KnownSize] = field(default_factory=dict)  # the same
    known_crops: dict[str, list[int]] = field(default_factory=dict)  # the same, as in a StreamEntry
    chroma_locations: dict[str, int] = field(default_factory=dict)  # the same
    was_packed: bool = False  # and then unpacked
    row_id: int | None = None  # the one that it had in a pack
    stamp: Stamp = Stamp()  # noqa: RUF009 (a tuple)


@dataclass(frozen=True, kw_only=True)
class StoredCopy(CheckedItem):
    """Stands for an item of another pack, which has its media and its arrays.

    `meta` has what updates gave the item since. `array_fields` are the names that they gave arrays to.
    """

    pack: Pack
    number: int
    record_checksum: int  # a record holds the checksums of all else
    array_fields: list[str]

    def meta_of(self, stored: dict[str, Any]) -> dict[str, Any]:
        """The copy's, in which no value is left that an update has replaced."""
        return {name: value for name, value in (stored | self.meta).items() if name not in self.array_fields}


def check_item(item: Item) -> CheckedItem:
    if isinstance(item, CheckedItem):
        return item
    if not isinstance(item, Item):
        raise InputError(f"pack() takes a folder or an iterable of lmdbvid.Item, and got {item!r:.80}.")
    if not isinstance(item.key, str) or not item.key:
        raise InputError(f"An Item's key must be a string that is not empty, not {item.key!r}.")
    try:
        dumps(item.key)  # raises if it cannot be encoded
        streams = item.media if isinstance(item.media, Mapping) else {MAIN_STREAM: item.media}
        if not streams or not all(isinstance(name, str) for name in streams):
            raise InputError("media needs at least one stream, and strings as names.")
        arrays = {str(name): _array(name, array) for name, array in (item.arrays or {}).items()}
        media = {name: _stream(files) for name, files in streams.items()}
        meta = _meta(item.meta)
    except ValueError as error:  # ours, numpy's for a list that is no array, or a key's encoding
        raise InputError(f"Item {item.key!r}: {error}") from None
    return CheckedItem(item.key, media, _label(item), meta, arrays)


def _label(item: Item) -> int | str | None:
    if item.label is None or isinstance(item.label, str):
        return item.label
    label = checks.whole(f"Item {item.key!r}: a label that is not a class name", item.label, -1)
    if label >= 1 << 63:
        raise InputError(f"Item {item.key!r}: the label {label} does not fit 63 bits; pass it as a string.")
    return label


def _stream(given: Any) -> StreamSource:
    if isinstance(given, StreamSource):
        return given
    stream = given if isinstance(given, Stream) else Stream(given)
    media: Any = stream.media
    is_list = isinstance(media, list | tuple)
    is_array = hasattr(media[0] if is_list and media else media, "__array__")
    files: File | list[File]
    if is_array:
        files = as_file(media, raw=bool(stream.raw))
    else:
        files = [_file(frame) for frame in media] if is_list else _file(media)
    start = None if stream.start is None else checks.between("start", stream.start, 0, 1e9)
    end = None if stream.end is None else checks.between("end", stream.end, 0, 1e9)
    if end is not None and end <= (start or 0):
        raise InputError(f"a Stream's end, {end:g}, must come after its start, {start or 0:g}.")
    fps = None if stream.fps is None else checks.between("fps", stream.fps, 0.001, 1e6)
    return StreamSource(
        files, start, end, None if stream.raw is None else bool(stream.raw), fps, is_array=is_array
    )


def _file(file: Any) -> File:
    if isinstance(file, FileRange):
        return file
    if isinstance(file, bytes | bytearray | memoryview):
        return bytes(file)
    if isinstance(file, str | os.PathLike):
        return paths.absolute(file)
    raise InputError(
        f"media must be a path, a file's bytes, a list of those or an array, not {type(file).__name__}."
    )


def _meta(meta: Mapping[str, Any] | None) -> dict[str, Any]:
    if not meta:
        return {}
    try:
        data = dumps(dict(meta))
        plain: dict[str, Any] = loads(data)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"meta must be a dict of plain data ({error}); convert it first.") from None
    if len(data) > MAX_META_BYTES:
        raise InputError(f"meta is over the limit of {MAX_META_BYTES:,} bytes; put bulk data in arrays.")
    return plain


def _array(name: str, value: Any) -> FrameRows:
    if isinstance(value, list | tuple):
        lengths = {len(rows) if np.ndim(rows) else None for rows in value}
        if None not in lengths and (len(lengths) > 1 or 0 in lengths):
            return _ragged(name, [np.asarray(rows) for rows in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or array.ndim == 0 or array.size == 0:
        raise InputError(f"arrays[{name!r}] must be numeric, with one row per frame; put other data in meta.")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))


def _ragged(name: str, by_frame: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """All of one dtype and one shape of row. A frame with [] says nothing of either."""
    telling = [rows for rows in by_frame if len(rows)] or [max(by_frame, key=np.ndim)]
    shapes, dtypes = {rows.shape[1:] for rows in telling}, {rows.dtype for rows in telling}
    shape = telling[0].shape[1:]
    if len(shapes) > 1 or 0 in shape or any(dtype.kind not in "biufc" for dtype in dtypes):
        raise InputError(
            f"arrays[{name!r}] must be numeric, and its frames may differ only in their first axis. They "
            f"have rows shaped {sorted(shapes)}, of {sorted(map(str, dtypes))}."
        )
    dtype = np.result_type(*dtypes).newbyteorder("<")
    return [np.ascontiguousarray(rows, dtype).reshape(len(rows), *shape) for rows in by_frame]
