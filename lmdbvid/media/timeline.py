"""When each frame is shown."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_TIME = -(1 << 63)
_REORDER = 32  # frames; a longer step back in time is a restarted clock


class Timeline(NamedTuple):
    times: NDArray[np.int64]  # in ticks: from 0, strictly rising
    duration: int
    time_base: Fraction
    fps: float
    origin: int = 0  # frame 0 on the container's clock


def steady(frames: int, rate: Fraction) -> Timeline:
    return Timeline(np.arange(frames, dtype=np.int64), frames, 1 / rate, float(rate))


def is_steady(line: Timeline) -> bool:
    """Whether a frame's number can be told from its time."""
    places = line.times * float(line.time_base) * line.fps
    return bool(np.abs(places - np.arange(len(places))).max() < 0.5)


def timeline(stamps: NDArray[np.int64], time_base: Fraction, rate: Fraction, last_duration: int) -> Timeline:
    """From the container's stamps in display order, which may be absent, shuffled (AVI) or restart (TS)."""
    known = np.flatnonzero(stamps != NO_TIME)
    if not len(known):
        return steady(len(stamps), rate)
    step = max(1.0, float(1 / (rate * time_base)))
    place = np.arange(len(stamps))
    nearest = known[np.maximum(np.searchsorted(known, place, "right") - 1, 0)]
    times = stamps[nearest] + np.rint((place - nearest) * step).astype(np.int64)
    jumps = np.diff(times, prepend=times[0])
    times += np.cumsum(np.where(jumps < -_REORDER * step, round(step) - jumps, 0))
    times = strictly_rising(np.sort(times))
    origin = int(times[0])
    times -= origin
    usual = int(np.median(np.diff(times))) if len(times) > 1 else round(step)
    duration = int(times[-1]) + (last_duration if last_duration > 0 else usual)
    return Timeline(times, duration, time_base, _fps(times, time_base, rate), origin)


def strictly_rising(times: NDArray[np.int64]) -> NDArray[np.int64]:
    place = np.arange(len(times))
    return np.maximum.accumulate(times - place) + place


def _fps(times: NDArray[np.int64], time_base: Fraction, declared: Fraction) -> float:
    """The mean rate; the declared one, which has no rounding in it, if that is true to half a frame."""
    steps, seconds = len(times) - 1, int(times[-1]) * time_base
    return float(declared if abs(seconds * declared - steps) <= 0.5 else steps / seconds)


def thin(line: Timeline, fps: float) -> tuple[NDArray[np.int64], Timeline]:
    """The frames on screen at each 1/fps seconds, at their own times. None is repeated."""
    if fps >= line.fps:
        return np.arange(len(line.times)), line
    tick = float(line.time_base)
    # A frame is kept if a multiple of 1/fps falls between its start and the next one's.
    edges = np.append(line.times, line.duration) * tick - min(1.001e-3, 0.25 / line.fps)
    kept = np.flatnonzero(np.diff(np.ceil(edges * fps)) > 0)
    kept = kept if len(kept) else np.zeros(1, np.int64)
    times = line.times[kept]
    return kept, line._replace(times=times, fps=_fps(times, line.time_base, Fraction(fps)))
