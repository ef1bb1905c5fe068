"""Frame pickers: callables of (video, rng) that return indices, shaped (T,) or (views, T)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError, MediaError
from lmdbvid.packs.video import Video

Picker = Callable[[Video, np.random.Generator], ArrayLike]

_TIMESTAMP_SLACK_SECONDS = 2.002e-3  # containers may round times to the millisecond


def spread(room: int, views: int) -> list[int]:
    """Evenly spaced offsets from 0 to `room`; a single one is centred. In 10, three are 0, 5 and 10."""
    return [room // 2] if views == 1 else [view * room // (views - 1) for view in range(views)]


def longest_clip(
    num_frames: NDArray[Any], seconds: NDArray[Any], own_fps: NDArray[Any], fps: float
) -> NDArray[np.int64]:
    """The greatest `length` for which each video is not too short for `Clip(length, fps=fps)`.

    At 10 fps, 0.35 s have frames at 0, 0.1, 0.2 and 0.3, so that is 4. What has no rate keeps its count.
    """
    slack_seconds = np.minimum(_TIMESTAMP_SLACK_SECONDS, 0.5 / np.maximum(own_fps, 1))
    at_rate = np.floor(np.maximum(seconds.astype(np.float64) - slack_seconds, 0) * fps) + 1
    return np.where(own_fps > 0, at_rate, num_frames).astype(np.int64)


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
        if self.fps is None or not video.fps:
            clips = self._by_stride(video, rng)
            return np.array(clips if len(clips) > 1 else clips[0], np.int64)
        indices = self._by_time(video, self.fps, rng)
        return indices if len(indices) > 1 else indices[0]

    def _by_stride(self, video: Video, rng: np.random.Generator) -> list[list[int]]:
        """4 frames at stride 3 lie 0, 3, 6 and 9 after the start. So of 14 frames, the last start is 4."""
        stride, num_frames = self.stride or 1, video.num_frames
        offsets = range(0, self.length * stride, stride)
        starts = self._starts(video, num_frames - 1 - offsets[-1], rng)
        if offsets[-1] < num_frames:
            return [[start + offset for offset in offsets] for start in starts]
        if self.short == "loop":
            return [[offset % num_frames for offset in offsets]] * len(starts)
        return [[min(offset, num_frames - 1) for offset in offsets]] * len(starts)

    def _by_time(self, video: Video, fps: float, rng: np.random.Generator) -> NDArray[np.int64]:
        """4 frames at 10 fps span 0.3 s. So in a video of 2 s, the last start is just before 1.7 s."""
        slack_seconds = min(_TIMESTAMP_SLACK_SECONDS, 0.5 / video.fps)
        last_start_seconds = video.duration - (self.length - 1) / fps - slack_seconds
        last_start = int(video.frames_at(last_start_seconds)) if last_start_seconds >= 0 else -1
        start_seconds = video.times_of(self._starts(video, last_start, rng))
        seconds = start_seconds[:, None] + np.arange(self.length) / fps
        if self.short == "loop":
            seconds = (seconds + 1e-6) % video.duration  # so that the very end wraps, however it is rounded
        return video.frames_at(seconds)

    def _starts(self, video: Video, last_start: int, rng: np.random.Generator) -> list[int]:
        """Each view's first frame. `last_start` is negative if the video is too short."""
        if last_start < 0 and self.short == "raise":
            raise MediaError(
                f"{video.key!r} has {video.num_frames} frames, too few for {self}. "
                "Pass short='repeat' or short='loop'."
            )
        last_start = max(last_start, 0)
        if self.views:
            return spread(last_start, self.views)
        return [int(rng.integers(last_start + 1))] if last_start else [0]  # a choice of one draws nothing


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
        # 3 parts of 10 frames have the edges 0, 3, 6 and 10. Halfway through them are frames 1, 4 and 8.
        edges = np.arange(self.count + 1) * video.num_frames // self.count
        if self.views:
            fractions = (np.arange(self.views)[:, None] + 0.5) / self.views
        else:
            fractions = rng.random((1, self.count))
        indices: NDArray[np.int64] = edges[:-1] + (fractions * np.diff(edges)).astype(np.int64)
        return indices if len(indices) > 1 else indices[0]
