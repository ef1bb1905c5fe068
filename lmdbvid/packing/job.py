"""The work on one item: checked in the driver, carried out in a worker."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from .. import checks
from ..blob import Spool, store_array
from ..errors import InputError, MediaError
from ..media.audio import AudioTrack
from ..media.ingest import File, Ingester, Settings
from ..media.source import NoVideoError
from ..media.track import NO_PICTURES, Track
from ..sources.item import Item
from ..storage.format import Flag, dumps, loads

MAIN_STREAM = "video"
MAX_META_BYTES = 64 << 20


class Job(NamedTuple):
    key: str
    streams: dict[str, File | list[File]]
    meta: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


class Packed(NamedTuple):
    """An item's row, but for its position and label."""

    size: int
    record: int
    checksum: int
    columns: tuple[Any, ...]


def job_of(item: Item) -> Job:
    if not isinstance(item, Item):
        raise InputError(f"pack() takes a folder or an iterable of lmdbvid.Item, and got {item!r:.80}.")
    if not isinstance(item.key, str) or not item.key:
        raise InputError(f"An Item's key must be a string that is not empty, not {item.key!r}.")
    try:
        dumps(item.key)
        streams = item.media if isinstance(item.media, Mapping) else {MAIN_STREAM: item.media}
        if not streams or not all(isinstance(name, str) for name in streams):
            raise InputError("media needs at least one stream, and strings as names.")
        arrays = {str(name): _array(name, array) for name, array in (item.arrays or {}).items()}
        return Job(
            item.key, {name: _media(media) for name, media in streams.items()}, _meta(item.meta), arrays
        )
    except (InputError, UnicodeError) as error:
        raise InputError(f"Item {item.key!r}: {error}") from None


def label_of(item: Item) -> int | str | None:
    if item.label is None or isinstance(item.label, str):
        return item.label
    label = checks.whole(f"Item {item.key!r}: a label that is not a class name", item.label, -1)
    if label >= 1 << 63:
        raise InputError(f"Item {item.key!r}: the label {label} does not fit 63 bits; pass it as a string.")
    return label


def _media(media: Any) -> File | list[File]:
    return [_file(frame) for frame in media] if isinstance(media, list | tuple) else _file(media)


def _file(file: Any) -> File:
    if isinstance(file, bytes | bytearray | memoryview):
        return bytes(file)
    if isinstance(file, str | os.PathLike):
        return os.path.abspath(file)
    raise InputError(f"media must be a path, a file's bytes or a list of those, not {type(file).__name__}.")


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


def _array(name: str, value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or array.ndim == 0 or array.size == 0:
        raise InputError(f"arrays[{name!r}] must be numeric, with one row per frame; put other data in meta.")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<"))


def fingerprint(job: Job) -> int:
    """Changes when the sources do, so that a resumed run packs this item again."""
    digest = xxhash.xxh3_64(dumps(job.meta))
    for name, media in job.streams.items():
        digest.update(dumps(name))
        for file in media if isinstance(media, list) else [media]:
            digest.update(file if isinstance(file, bytes) else _stamp(file))
    for name, array in job.arrays.items():
        digest.update(dumps([name, array.dtype.str, array.shape]) + array.tobytes())
    return digest.intdigest() >> 1


def _stamp(path: str) -> bytes:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return b""
    return dumps([os.path.basename(path), status.st_size, status.st_mtime_ns])


def run(job: Job, settings: Settings, spool: Spool) -> Packed:
    """Write the item's blob to `spool`, with its record last."""
    ingester = Ingester(spool, settings)
    tracks: dict[str, Track] = {}
    for name, media in job.streams.items():
        try:
            tracks[name] = ingester.track(media)
        except MediaError as error:
            if (
                isinstance(error, NoVideoError)
                and not isinstance(media, list)
                and (settings.audio_files or (settings.audio and len(job.streams) > 1))
            ):
                ingester.audio_file(media)
                continue
            if len(job.streams) > 1:
                raise MediaError(f"stream {name!r}: {error}") from None
            raise
    main = next(iter(tracks.values()), NO_PICTURES)
    arrays = {}
    for name, array in job.arrays.items():
        if len(array) != main["frames"]:
            raise MediaError(f"it has {main['frames']} frames, but its array {name!r} has {len(array)} rows")
        arrays[name] = {"dtype": array.dtype.str, "shape": array.shape[1:], "data": store_array(spool, array)}
    record = {"key": job.key, "meta": job.meta, "streams": tracks, "audio": ingester.sound, "arrays": arrays}
    _, size, checksum = spool.append(dumps(record))
    return Packed(spool.size, size, checksum, _columns(main, list(tracks.values()), ingester.sound))


def _columns(main: Track, tracks: list[Track], sound: AudioTrack | None) -> tuple[Any, ...]:
    """ITEM_ROW, from `num_frames` on."""
    if sound and not tracks:
        seconds = sound["samples"] / sound["codec"]["rate"]
        return 0, 0, 0, 0.0, seconds, 0.0, int(Flag.AUDIO), sound["codec"]["name"]
    flags = Flag.IMAGE * (main["fps"] == 0) | Flag.AUDIO * bool(sound)
    for track in tracks:
        flags |= Flag.DEEP * track["deep"] | Flag.DAMAGED * bool(track["damage"])
        flags |= {"copied": 0, "transcoded": Flag.TRANSCODED, "expanded": Flag.EXPANDED}[track["origin"]]
    seconds = main["duration"] * main["time_base"][0] / main["time_base"][1]
    size = (main["frames"], main["height"], main["width"])
    return (*size, main["fps"], seconds, main["decodes"], int(flags), main["codec"]["name"])
