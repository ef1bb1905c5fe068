"""The work on one item: from its source files to the blob that the pack stores."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from lmdbvid.edit.stamps import content_digest
from lmdbvid.errors import MediaError, PackError
from lmdbvid.format.schema import RAGGED, STRETCHED, TRACK_FEATURES, Flag, Stamp, dumps
from lmdbvid.format.spool import Spool, store_array, store_rows
from lmdbvid.format.writer import MediaColumns
from lmdbvid.media.audio.track import AudioTrack
from lmdbvid.media.ingest import container_crop
from lmdbvid.media.ingest.arrange import arrange
from lmdbvid.media.ingest.ingester import Ingester
from lmdbvid.media.ingest.playback import NoVideoError
from lmdbvid.media.ingest.settings import Settings
from lmdbvid.media.ingest.thinning import Thinning
from lmdbvid.media.ingest.timeline import timeline_of
from lmdbvid.media.matching import note_mismatches, seconds_of, true_size
from lmdbvid.media.pixels.orientation import set_orientation, turn_shape
from lmdbvid.media.repack import copy_sound, repack_tracks
from lmdbvid.media.track import Notes, Track, TrackReader, add_notes, set_chroma_location, set_source_size
from lmdbvid.packs.item import START, ArrayEntry, ItemRecord, StoredItem, media_hash
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.table import item_at
from lmdbvid.sources.item import CheckedItem, StoredCopy

_ORIGIN_FLAGS = {"copied": Flag(0), "transcoded": Flag.TRANSCODED, "expanded": Flag.EXPANDED}


class Packed(NamedTuple):
    """An item's row, but for its position and its label."""

    blob_bytes: int
    record_bytes: int
    record_checksum: int
    media: MediaColumns
    notes: Notes
    features: list[str]  # of the format, which a reader must know
    meta_names: list[str]
    stamp: Stamp
    row_id: int | None


def pack_item(
    item: CheckedItem, settings: Settings, spool: Spool, erased_media: Collection[str] = ()
) -> Packed:
    """Write the item's blob to `spool`, with its record last."""
    if isinstance(item, StoredCopy):
        record = _repack_item(item, settings, spool)
    else:
        record = _ingest_item(item, settings, spool)
        item = dataclasses.replace(item, stamp=item.stamp._replace(digest=content_digest(item, spool.tick)))
    if erased_media and media_hash(cast(ItemRecord, record), spool) in erased_media:
        raise MediaError("its media are identical to some that were erased. --restore-removed lets it in")
    tracks, sound = list(record["streams"].values()), record["audio"]
    media = _video_columns(tracks, sound) if tracks else _sound_columns(sound)
    _, record_bytes, record_checksum = spool.append(dumps(record))
    return packed_of(item, record, spool.size, record_bytes, record_checksum, media)


def packed_of(
    item: CheckedItem,
    record: Mapping[str, Any],
    size: int,
    record_bytes: int,
    record_checksum: int,
    media: MediaColumns,
) -> Packed:
    notes, features = _notes_and_features(record)
    return Packed(
        size,
        record_bytes,
        record_checksum,
        media,
        notes,
        features,
        list(record["meta"]),
        item.stamp,
        item.row_id,
    )


def _ingest_item(item: CheckedItem, settings: Settings, spool: Spool) -> dict[str, Any]:
    ingester = Ingester(spool, settings)
    tracks = _ingest_streams(item, ingester, settings)
    _restore_rates(item, tracks, ingester.thinning, spool)
    _restore_crops(item, tracks)
    _restore_sizes(item, tracks)
    for name in item.chroma_locations.keys() & tracks.keys():
        set_chroma_location(tracks[name], item.chroma_locations[name])
    note_mismatches(list(tracks.values()))
    add_notes(next(iter(tracks.values()), ingester.sound), item.notes)
    num_frames = next(iter(tracks.values()))["frames"] if tracks else 0
    arrays = _store_arrays(item, num_frames, ingester.thinning, spool)
    return {
        "key": item.key,
        "meta": item.meta,
        "streams": tracks,
        "audio": ingester.sound,
        "arrays": arrays,
    }


def _restore_rates(item: CheckedItem, tracks: dict[str, Track], thinning: Thinning, spool: Spool) -> None:
    for name, known in item.known_rates.items():
        if name in tracks and not (thinning.fps and thinning.fps < known.fps):
            reader = TrackReader(tracks[name], spool)
            last_frame_seconds = reader.start_seconds(reader.num_frames - 1)
            if abs(last_frame_seconds - known.last_frame_seconds) <= reader.tolerance_seconds:
                tracks[name]["fps"] = known.fps


def _restore_crops(item: CheckedItem, tracks: dict[str, Track]) -> None:
    """PyAV cannot write a container's crop. A file of another size than `unpack` wrote is another."""
    for name, (*margins, height, width) in item.known_crops.items():
        if (track := tracks.get(name)) and "container_crop" not in track:
            source_size = track.get("source_size") or (track["height"], track["width"])
            if turn_shape((source_size[0], source_size[1]), track["orientation"]) == (height, width):
                container_crop.apply(track, container_crop.Margins(*margins), (height, width))


def _restore_sizes(item: CheckedItem, tracks: dict[str, Track]) -> None:
    for name, known in item.known_sizes.items():
        track = tracks.get(name)
        if track and track.get("source_size", [track["height"], track["width"]]) == known.size:
            set_source_size(track, known.source_size)


def _notes_and_features(record: Mapping[str, Any]) -> tuple[Notes, list[str]]:
    """Those of all tracks of an item."""
    notes = Counter[str]()
    for track in [*record["streams"].values(), record["audio"] or {}]:
        notes.update(track.get("notes", {}))
    fields = {field for track in record["streams"].values() for field in track}
    ragged = [f"{RAGGED}:{name}" for name, entry in record["arrays"].items() if "starts" in entry]
    stretched = [STRETCHED] if _is_stretched(list(record["streams"].values())) else []
    return dict(notes), [feature for feature in TRACK_FEATURES if feature in fields] + ragged + stretched


def _is_stretched(tracks: list[Track]) -> bool:
    return bool(tracks) and true_size(tracks[0], tracks) != (tracks[0]["height"], tracks[0]["width"])


def _ingest_streams(item: CheckedItem, ingester: Ingester, settings: Settings) -> dict[str, Track]:
    """The tracks of pictures. A stream of sound alone becomes the item's audio instead."""
    has_several = len(item.media) > 1
    takes_audio_files = settings.audio_files or item.is_sound or (settings.audio and has_several)
    tracks = {}
    arranged = arrange(item.media, was_packed=item.was_packed)
    for name, (stream, times, orientation, is_further) in arranged.items():
        try:
            tracks[name] = ingester.track(stream, times=times, is_further=is_further)
            if orientation:
                set_orientation(tracks[name], orientation)
        except MediaError as error:
            if isinstance(error, NoVideoError) and takes_audio_files:
                ingester.audio_file(stream)
            elif has_several:
                raise MediaError(f"stream {name!r}: {error}") from None
            else:
                raise
    return {name: tracks[name] for name in item.media if name in tracks}


def _store_arrays(item: CheckedItem, num_frames: int, thinning: Thinning, spool: Spool) -> dict[str, Any]:
    """Where --fps has thinned the first stream, an array with a row per source frame is thinned too."""
    stored = {}
    for name, given in item.arrays.items():
        kept = np.arange(num_frames) if len(given) == num_frames else thinning.kept_of(len(given))
        if len(kept) != num_frames:
            after = " after --fps" if thinning.fps else ""
            raise MediaError(
                f"it has {num_frames} frames{after}, but its array {name!r} has {len(given)} rows"
            )
        if isinstance(given, list):
            stored[name] = _store_ragged([given[frame] for frame in kept], spool)
        else:
            stored[name] = _store_array(given if len(given) == num_frames else given[kept], spool)
    return stored


def _store_array(array: NDArray[Any], spool: Spool) -> ArrayEntry:
    return ArrayEntry(dtype=array.dtype.str, shape=list(array.shape[1:]), data=store_array(spool, array))


def _store_ragged(by_frame: list[NDArray[Any]], spool: Spool) -> ArrayEntry:
    entry = _store_array(np.concatenate(by_frame), spool)
    entry["starts"] = store_array(spool, np.cumsum([0, *map(len, by_frame)]).astype(START))
    return entry


def _video_columns(tracks: list[Track], sound: AudioTrack | None) -> MediaColumns:
    first = tracks[0]
    flags = Flag(0)
    if first["fps"] == 0:
        flags |= Flag.IMAGE
    if sound:
        flags |= Flag.AUDIO
    if _is_stretched(tracks):
        flags |= Flag.STRETCHED
    for track in tracks:
        flags |= _ORIGIN_FLAGS[track["origin"]]
        if track["deep"]:
            flags |= Flag.DEEP
        if track["damage"]:
            flags |= Flag.DAMAGED
    return MediaColumns(
        num_frames=first["frames"],
        height=first["height"],
        width=first["width"],
        fps=first["fps"],
        seconds=seconds_of(first),
        decodes=first["decodes"],
        flags=int(flags),
        codec=first["codec"]["name"],
    )


def _sound_columns(sound: AudioTrack | None) -> MediaColumns:
    assert sound
    return MediaColumns(
        num_frames=0,
        height=0,
        width=0,
        fps=0.0,
        seconds=sound["samples"] / sound["codec"]["rate"],
        decodes=0.0,
        flags=int(Flag.AUDIO),
        codec=sound["codec"]["name"],
    )


@functools.lru_cache(maxsize=1)
def _opened(pack: Pack) -> Pack:
    """Each item brings its own copy of the pack, which would load the manifest again."""
    return pack


def _repack_item(item: StoredCopy, settings: Settings, spool: Spool) -> dict[str, Any]:
    """Write all but its record to `spool`, and return that."""
    try:
        record = _repack(item_at(_opened(item.pack), item.number), settings, spool)
    except PackError as error:
        raise MediaError(str(error)) from None
    return record | {"meta": item.meta_of(record["meta"])}


def _repack(stored: StoredItem, settings: Settings, spool: Spool) -> dict[str, Any]:
    old = stored.record
    if not old["streams"] and not settings.audio:
        raise MediaError("it is sound alone, and --no-audio was given")
    tracks = repack_tracks(stored.tracks(), spool, settings)
    sound = copy_sound(old["audio"], stored.blob, spool) if old["audio"] and settings.audio else None
    _note_new_mismatches(list(tracks.values()))
    arrays = {
        name: _copy_array(stored, name, _kept_frames(stored, tracks, spool), spool) for name in old["arrays"]
    }
    return {**old, "streams": tracks, "audio": sound, "arrays": arrays}


def _note_new_mismatches(tracks: list[Track]) -> None:
    """Shrinking and thinning leave raw streams behind. What the item has noted already counts once."""
    noted = dict(tracks[0].get("notes", {})) if tracks else {}
    note_mismatches(tracks)
    if noted:
        tracks[0]["notes"] |= noted


def _kept_frames(stored: StoredItem, tracks: dict[str, Track], spool: Spool) -> NDArray[np.int64]:
    """Of the first stream. They have kept their times."""
    name, track = next(iter(tracks.items()))
    old, new = timeline_of(stored.track(name)), timeline_of(TrackReader(track, spool))
    return np.searchsorted(old.frame_ticks, new.frame_ticks)


def _copy_array(stored: StoredItem, name: str, frames: NDArray[np.int64], spool: Spool) -> ArrayEntry:
    entry, array = stored.record["arrays"][name].copy(), stored.array(name)
    if "starts" in entry:
        return _store_ragged(list(stored.array_rows(name, frames)), spool)
    entry["data"] = store_rows(spool, len(frames), lambda page: array.take(frames[page]))  # a page at a time
    return entry
