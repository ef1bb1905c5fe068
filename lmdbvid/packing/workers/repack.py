"""The work on an item that another pack holds."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import MediaError, PackError
from lmdbvid.media.ingest.ingester import Settings
from lmdbvid.media.ingest.timeline import timeline_of
from lmdbvid.media.matching import note_mismatches
from lmdbvid.media.repack import copy_sound, repack_tracks
from lmdbvid.media.track import Track, TrackReader
from lmdbvid.reading.item import StoredItem
from lmdbvid.sources.checked_item import RepackedItem
from lmdbvid.storage.blob import PagedArray, StoredArray
from lmdbvid.storage.snapshot import Snapshot
from lmdbvid.storage.writing.spool import Spool, store_rows

_open_pack = functools.lru_cache(maxsize=1)(Snapshot)


def repack_item(item: RepackedItem, settings: Settings, spool: Spool) -> dict[str, Any]:
    """Write all but its record to `spool`, and return that."""
    try:
        pack = _open_pack(item.pack_path)
        stored = StoredItem(pack, item.number)
        if stored.key != item.key or stored.blob.row["checksum"] != item.record_checksum:
            raise MediaError(f"{pack.path} was replaced during the import")
        return _repack(stored, settings, spool)
    except PackError as error:
        raise MediaError(str(error)) from None


def _repack(stored: StoredItem, settings: Settings, spool: Spool) -> dict[str, Any]:
    old = stored.record
    if not old["streams"] and not settings.audio:
        raise MediaError("it is sound alone, and --no-audio was given")
    tracks = repack_tracks(stored.tracks(), spool, settings)
    sound = copy_sound(old["audio"], stored.blob, spool) if old["audio"] and settings.audio else None
    _note_new_mismatches(list(tracks.values()))
    arrays = {
        name: entry | {"data": _copy_array(stored.array(name), _kept_frames(stored, tracks, spool), spool)}
        for name, entry in old["arrays"].items()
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


def _copy_array(array: PagedArray, rows: NDArray[np.int64], spool: Spool) -> StoredArray:
    """A page at a time."""
    return store_rows(spool, len(rows), lambda page: array.take(rows[page]))
