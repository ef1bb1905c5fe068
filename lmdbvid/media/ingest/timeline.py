"""When each frame is shown.

Times are whole ticks, and a time base is the length of a tick in seconds: with 1/90000, the frames of a
video at 30 fps are 3,000 ticks apart.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.media.track import TrackReader, tolerance_at

NO_TIME = -(1 << 63)  # FFmpeg's AV_NOPTS_VALUE
MAX_REORDER_FRAMES = 32  # a longer step back in time is a restarted clock

Ticks = NDArray[np.int64]


class Timeline(NamedTuple):
    frame_ticks: Ticks  # when each frame appears: from 0, strictly rising
    duration_ticks: int
    time_base: Fraction
    fps: float
    origin_ticks: int = 0  # frame 0 on the container's clock

    @property
    def num_frames(self) -> int:
        return len(self.frame_ticks)

    @property
    def duration_seconds(self) -> float:
        return float(self.duration_ticks * self.time_base)

    @property
    def origin_seconds(self) -> float:
        return float(self.origin_ticks * self.time_base)

    @property
    def tolerance_seconds(self) -> float:
        return tolerance_at(self.fps)

    def start_seconds(self, frame: int) -> float:
        """This and `frames_at` are as in a TrackReader."""
        ticks = self.duration_ticks if frame == self.num_frames else int(self.frame_ticks[frame])
        return float(ticks * self.time_base)

    def frames_at(self, seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        ticks = (seconds + self.tolerance_seconds) / float(self.time_base)
        return np.maximum(np.searchsorted(self.frame_ticks, ticks, "right") - 1, 0)

    def cut(self, frames: range) -> Timeline:
        """Of these frames alone. The last lasts until the next would have appeared."""
        start_ticks = int(self.frame_ticks[frames.start])
        is_last = frames.stop == self.num_frames
        end_ticks = self.duration_ticks if is_last else int(self.frame_ticks[frames.stop])
        ticks = self.frame_ticks[frames.start : frames.stop] - start_ticks
        fps = _mean_fps(ticks, self.time_base, Fraction(self.fps))
        return Timeline(ticks, end_ticks - start_ticks, self.time_base, fps, self.origin_ticks + start_ticks)

    def is_steady(self) -> bool:
        """Whether a frame's number can be told from its time: each is within half a frame of n / fps."""
        numbers_by_time = self.frame_ticks * float(self.time_base) * self.fps
        return bool(np.abs(numbers_by_time - np.arange(self.num_frames)).max() < 0.5)


def timeline_of(reader: TrackReader) -> Timeline:
    track = reader.track
    ticks = reader.table.slice(0, reader.num_frames)["time"].copy()
    return Timeline(ticks, track["duration"], Fraction(*track["time_base"]), track["fps"])


def steady_timeline(num_frames: int, fps: Fraction) -> Timeline:
    """One tick for each frame."""
    return Timeline(np.arange(num_frames, dtype=np.int64), num_frames, 1 / fps, float(fps))


def repaired_timeline(
    stamps: Ticks, time_base: Fraction, declared_fps: Fraction, last_frame_ticks: int
) -> Timeline:
    """From the container's timestamps in display order, which may be absent, shuffled (AVI) or restart (TS).

    `last_frame_ticks` is how long the last frame is shown, or 0 if that is not known.
    """
    if (stamps == NO_TIME).all():
        return steady_timeline(len(stamps), declared_fps)
    ticks_per_frame = max(1.0, float(1 / (declared_fps * time_base)))
    ticks = _fill_in_missing(stamps, ticks_per_frame)
    ticks = _join_restarts(ticks, ticks_per_frame)
    ticks = strictly_rising(np.sort(ticks))
    origin_ticks = int(ticks[0])
    ticks -= origin_ticks
    if last_frame_ticks <= 0:
        last_frame_ticks = int(np.median(np.diff(ticks))) if len(ticks) > 1 else round(ticks_per_frame)
    duration_ticks = int(ticks[-1]) + last_frame_ticks
    return Timeline(ticks, duration_ticks, time_base, _mean_fps(ticks, time_base, declared_fps), origin_ticks)


def _fill_in_missing(stamps: Ticks, ticks_per_frame: float) -> Ticks:
    """Count on from the latest known time, or back from the first.

    At 10 ticks per frame, ? 50 ? ? 95 becomes 40 50 60 70 95.
    """
    frames = np.arange(len(stamps))
    known_frames = np.flatnonzero(stamps != NO_TIME)
    reference_frames = known_frames[np.maximum(np.searchsorted(known_frames, frames, "right") - 1, 0)]
    ticks: Ticks = stamps[reference_frames]
    frames_since_reference: NDArray[np.int64] = frames - reference_frames
    ticks += np.rint(frames_since_reference * ticks_per_frame).astype(np.int64)
    return ticks


def _join_restarts(ticks: Ticks, ticks_per_frame: float) -> Ticks:
    """Where the clock restarts, go on one frame later instead.

    At 10 ticks per frame, 900 910 0 10 becomes 900 910 920 930. Reordered frames, as in 0 30 10 20, stay.
    """
    steps = np.diff(ticks, prepend=ticks[0])
    is_restart = steps < -MAX_REORDER_FRAMES * ticks_per_frame
    corrections = np.where(is_restart, round(ticks_per_frame) - steps, 0)
    joined: Ticks = ticks + np.cumsum(corrections)
    return joined


def strictly_rising(ticks: Ticks) -> Ticks:
    """Delay each time as little as puts it after the one before: 0 5 5 5 9 becomes 0 5 6 7 9."""
    positions = np.arange(len(ticks))
    return np.maximum.accumulate(ticks - positions) + positions


def _mean_fps(ticks: Ticks, time_base: Fraction, declared_fps: Fraction) -> float:
    """The mean rate; the declared one, which has no rounding in it, if that is true to half a frame.

    Frames at 0, 33 and 67 ms measure 29.85 fps. A declared 30 puts 2.01 steps in that time, so it stands.
    """
    steps = len(ticks) - 1
    seconds = int(ticks[-1]) * time_base
    if abs(seconds * declared_fps - steps) <= 0.5:
        return float(declared_fps)
    return float(steps / seconds)


def thin(timeline: Timeline, fps: float) -> tuple[NDArray[np.int64], Timeline]:
    """The frames that are on screen at each multiple of 1/fps seconds, and their timeline.

    They keep their own times, and none is repeated. From 30 fps to 12, the multiples are 2.5 frames apart,
    so frames 0, 2, 5, 7, 10 and so on are kept.
    """
    if fps >= timeline.fps:
        return np.arange(timeline.num_frames), timeline
    # Each frame starts a little early here, so that a time that was rounded up still counts as on time.
    edge_ticks = np.append(timeline.frame_ticks, timeline.duration_ticks)
    edge_seconds = edge_ticks * float(timeline.time_base) - timeline.tolerance_seconds
    multiples_before_edge = np.ceil(edge_seconds * fps)
    kept = np.flatnonzero(np.diff(multiples_before_edge) > 0)
    if not len(kept):
        kept = np.zeros(1, np.int64)
    return kept, keep_only(timeline, kept, fps)


def keep_only(timeline: Timeline, kept: NDArray[np.int64], fps: float | None = None) -> Timeline:
    """`fps` is the rate that these frames should have. By default it is their share of the timeline's."""
    if len(kept) == timeline.num_frames:
        return timeline
    if fps is None:
        fps = timeline.fps * len(kept) / timeline.num_frames
    ticks = timeline.frame_ticks[kept]
    return timeline._replace(frame_ticks=ticks, fps=_mean_fps(ticks, timeline.time_base, Fraction(fps)))
