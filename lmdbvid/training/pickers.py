"""Frame pickers: callables of (video, rng) that return indices, shaped (T,) or (views, T)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..errors import InputError, MediaError
from ..store.video import Video

Picker = Callable[[Video, np.random.Generator], ArrayLike]


def spread(room: int, views: int) -> NDArray[np.int64]:
    """Evenly spaced offsets from 0 to `room`; a single one is centred."""
    return np.array([room // 2]) if views == 1 else np.arange(views) * room // (views - 1)


@dataclass(frozen=True)
class Clip:
    """`length` evenly spaced frames from a random start.

    Args:
        stride: The step between frames. The default is 1.
        fps: Instead of a stride: the frames on screen at this rate, whatever the video's own.
        short: For a video too short: "repeat" its last frame, "loop", or "raise".
        views: This many fixed clips, spread from the start to the end; one is centred.
    """

    length: int
    _: KW_ONLY
    stride: int | None = None
    fps: float | None = None
    short: Literal["repeat", "loop", "raise"] = "repeat"
    views: int | None = None

    def __post_init__(self) -> None:
        checks.whole("length", self.length)
        checks.choice("short", self.short, ("repeat", "loop", "raise"))
        checks.optional(checks.whole, stride=self.stride, views=self.views)
        checks.optional(checks.positive, fps=self.fps)
        if self.stride is not None and self.fps is not None:
            raise InputError("Clip takes a stride or an fps, not both.")

    def __call__(self, video: Video, rng: np.random.Generator) -> NDArray[np.int64]:
        steps, count = np.arange(self.length), video.num_frames
        if self.fps is None or not video.fps:
            offsets = steps * (self.stride or 1)
            indices = self._starts(video, count - 1 - int(offsets[-1]), rng) + offsets
            indices = indices % count if self.short == "loop" else np.minimum(indices, count - 1)
        else:
            # The last start from which the clip ends before the video does.
            latest = video.duration - (self.length - 1) / self.fps - min(2.002e-3, 0.5 / video.fps)
            starts = self._starts(video, int(video.frames_at(latest)) if latest >= 0 else -1, rng)
            times = video.times_of(starts[:, 0])[:, None] + steps / self.fps
            indices = video.frames_at((times + 1e-6) % video.duration if self.short == "loop" else times)
        return indices if len(indices) > 1 else indices[0]

    def _starts(self, video: Video, room: int, rng: np.random.Generator) -> NDArray[np.int64]:
        if room < 0 and self.short == "raise":
            raise MediaError(
                f"{video.key!r} has {video.num_frames} frames, too few for {self}. "
                "Pass short='repeat' or short='loop'."
            )
        room = max(room, 0)
        return (spread(room, self.views) if self.views else np.array([rng.integers(room + 1)]))[:, None]


@dataclass(frozen=True)
class Segments:
    """One random frame from each of `count` equal parts of the video. A short video repeats frames.

    Args:
        views: This many fixed sets, spread evenly within the parts; one takes their centres.
    """

    count: int
    _: KW_ONLY
    views: int | None = None

    def __post_init__(self) -> None:
        checks.whole("count", self.count)
        checks.optional(checks.whole, views=self.views)

    def __call__(self, video: Video, rng: np.random.Generator) -> NDArray[np.int64]:
        edges = np.arange(self.count + 1) * video.num_frames // self.count
        within = (
            (np.arange(self.views)[:, None] + 0.5) / self.views if self.views else rng.random((1, self.count))
        )
        indices: NDArray[np.int64] = edges[:-1] + (within * np.diff(edges)).astype(np.int64)
        return indices if len(indices) > 1 else indices[0]
