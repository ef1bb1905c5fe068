"""Making a raw stream lose the frames that its picture lost to --fps. Nothing is encoded again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.spool import Spool, store_array
from lmdbvid.media.decode.plan import mean_decodes
from lmdbvid.media.track import FRAME_COLUMNS, MARK_EVERY, Track, TrackReader

from .timeline import Timeline, keep_only, timeline_of


def thin_raw_video(track: Track, is_kept: NDArray[np.bool_], spool: Spool) -> None:
    """Every packet stays, since kept frames may refer to it. Only the frame table changes."""
    reader, kept = TrackReader(track, spool), np.flatnonzero(is_kept)
    rows, whole = reader.packet_rows().copy(), timeline_of(reader)
    for name in FRAME_COLUMNS:
        rows[name] = np.pad(rows[name][kept], (0, len(rows) - len(kept)))
    track["frames"], track["fps"] = len(kept), keep_only(whole, kept, whole.fps * is_kept.mean()).fps
    track["table"] = store_array(spool, rows)
    track["marks"] = rows["time"][: len(kept) : MARK_EVERY].tobytes()
    track["decodes"] = mean_decodes(rows, len(kept))
    describe_thinning(track, whole, kept)


def keep_frames_at(track: Track, seconds: Sequence[float], spool: Spool) -> None:
    """Thin a raw video as it once was. One that has no frame at some of these times is another, and stays."""
    reader, wanted_seconds = TrackReader(track, spool), np.array(seconds)
    frames = reader.frames_at(wanted_seconds)
    if np.abs(reader.seconds_of(frames) - wanted_seconds).max() <= reader.tolerance_seconds:
        thin_raw_video(track, np.isin(np.arange(reader.num_frames), frames), spool)
        track.pop("is_kept", None)  # its arrays and its picture have lost those frames already


def describe_thinning(track: Track, whole: Timeline, kept: NDArray[np.int64]) -> None:
    """If it has lost any frames."""
    if len(kept) < whole.num_frames:
        track["source_fps"] = whole.fps if whole.is_steady() else 0.0
        track["is_kept"] = np.isin(np.arange(whole.num_frames), kept)
