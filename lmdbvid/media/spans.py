"""Which frames lie between two times. Packing a span and listing one both go by this."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

_STILL_SECONDS = 0.1


class Timed(Protocol):
    @property
    def num_frames(self) -> int: ...
    @property
    def tolerance_seconds(self) -> float: ...
    def start_seconds(self, frame: int) -> float: ...
    def frames_at(self, seconds: NDArray[np.float64]) -> NDArray[np.int64]: ...


def frames_between(frames: Timed, start: float, end: float) -> range:
    """Those that appear from `start` up to `end`. A frame just before an edge counts as on it.

    The one that is on screen already comes first, if it stays there for more than a moment. A screen
    recording has no frames while nothing moves.
    """
    tolerance = frames.tolerance_seconds
    edges = np.array([start, end]) - 2 * tolerance  # `frames_at` adds it once
    first, stop = np.where(edges + tolerance < 0, 0, frames.frames_at(edges) + 1).tolist()
    if first and min(frames.start_seconds(first), end) - start > _STILL_SECONDS + tolerance:
        first -= 1
    return range(first, stop)
