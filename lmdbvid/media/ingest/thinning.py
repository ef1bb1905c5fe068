"""The frames that an item's streams keep under --fps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.spool import Spool, store_array
from lmdbvid.media.decode.plan import mean_decodes
from lmdbvid.media.track import FRAME_COLUMNS, MARK_EVERY, Track, TrackReader

from .timeline import Timeline, keep_only, thin, timeline_of

Kept = NDArray[np.int64]  # numbers of the source's frames, rising


class Thinning:
    """Of one item. Streams with equally many frames match by index, so all keep what the first does."""

    def __init__(self, fps: float | None = None) -> None:
        self.fps = fps
        self._by_length: dict[int, Kept] = {}

    def kept_of(self, num_frames: int) -> Kept:
        """For a raw stream or an array, which follows a picture of its length, and otherwise stays whole."""
        return self._by_length.get(num_frames, np.arange(num_frames))

    def choose(self, whole: Timeline, *, raw: bool) -> tuple[Kept, Timeline]:
        """The frames to keep, and their timeline."""
        if self.fps and whole.fps and not raw:
            own, thinned = thin(whole, self.fps)
            if np.array_equal(self._by_length.setdefault(whole.num_frames, own), own):
                return own, thinned
        kept = self.kept_of(whole.num_frames)
        return kept, keep_only(whole, kept)


def thin_in_place(track: Track, kept: Kept, spool: Spool) -> None:
    """Every packet stays, since kept frames may refer to it. Only the frame table changes."""
    if len(kept) == track["frames"]:
        return
    reader = TrackReader(track, spool)
    rows, whole = reader.packet_rows().copy(), timeline_of(reader)
    for name in FRAME_COLUMNS:
        rows[name] = np.pad(rows[name][kept], (0, len(rows) - len(kept)))
    track["frames"], track["fps"] = len(kept), keep_only(whole, kept).fps
    track["table"] = store_array(spool, rows)
    track["marks"] = rows["time"][: len(kept) : MARK_EVERY].tobytes()
    track["decodes"] = mean_decodes(rows, len(kept))
    describe_thinning(track, whole)


def keep_frames_at(track: Track, seconds: Sequence[float], spool: Spool) -> None:
    """Thin a raw video as it once was. One that has no frame at some of these times is another, and stays."""
    reader, wanted_seconds = TrackReader(track, spool), np.array(seconds)
    frames = reader.frames_at(wanted_seconds)
    if np.abs(reader.seconds_of(frames) - wanted_seconds).max() <= reader.tolerance_seconds:
        thin_in_place(track, np.unique(frames), spool)


def describe_thinning(track: Track, whole: Timeline) -> None:
    """If it has lost any frames."""
    if track["frames"] < whole.num_frames:
        track["source_fps"] = whole.fps if whole.is_steady() else 0.0
