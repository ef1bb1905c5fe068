"""Frame pickers: callables of (video, rng) that return indices, shaped (T,) or (views, T)."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError, MediaError
from lmdbvid.media.track import ROUNDING_SECONDS
from lmdbvid.packs.video import Video, reader_of

Picker = Callable[[Video, np.random.Generator], ArrayLike]

_TIMESTAMP_SLACK_SECONDS = 2.002e-3  # containers may round times to the millisecond
SAME_RATE = 0.01  # 23.976 fps passes for 24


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
        from_start: Begin at the video's first frame instead.
    """

    length: int
    _: KW_ONLY
    stride: int | None = None
    fps: float | None = None
    short: Literal["repeat", "loop", "raise"] = "repeat"
    views: int | None = None
    from_start: bool = False

    def __post_init__(self) -> None:
        checks.whole("length", self.length)
        checks.choice("short", self.short, ("repeat", "loop", "raise"))
        checks.optional(checks.whole, stride=self.stride, views=self.views)
        checks.optional(checks.positive, fps=self.fps)
        if self.stride is not None and self.fps is not None:
            raise InputError("Clip takes a stride or an fps, not both.")
        if self.from_start and self.views:
            raise InputError("Clip takes views or from_start, not both.")

    def __call__(self, video: Video, rng: np.random.Generator) -> NDArray[np.int64]:
        clips = self.clips(video, rng)
        return np.array(clips if len(clips) > 1 else clips[0], np.int64)

    def clips(self, video: Video, rng: np.random.Generator) -> list[list[int]]:
        """Each view's frames."""
        if self.fps is None or not video.fps:
            return self._by_stride(video, rng)
        clips: list[list[int]] = self._by_time(video, self.fps, rng).tolist()
        return clips

    def _by_stride(self, video: Video, rng: np.random.Generator) -> list[list[int]]:
        """4 frames at stride 3 lie 0, 3, 6 and 9 after the start. So of 14 frames, the last start is 4."""
        stride, num_frames = self.stride or 1, video.num_frames
        offsets = range(0, self.length * stride, stride)
        starts = self._starts(video, num_frames - 1 - offsets[-1], rng)
        if offsets[-1] < num_frames:
            return [list(range(start, start + offsets.stop, stride)) for start in starts]
        if self.short == "loop":
            return [[offset % num_frames for offset in offsets]] * len(starts)
        return [[min(offset, num_frames - 1) for offset in offsets]] * len(starts)

    def _by_time(self, video: Video, fps: float, rng: np.random.Generator) -> NDArray[np.int64]:
        """4 frames at 10 fps span 0.3 s. So in a video of 2 s, the last start is just before 1.7 s."""
        last_start_seconds = _usable_seconds(video) - (self.length - 1) / fps
        last_start = int(video.frames_at(last_start_seconds)) if last_start_seconds >= 0 else -1
        starts = np.array(self._starts(video, last_start, rng))
        seconds = video.times_of(starts)[:, None] + np.arange(self.length) / fps
        if self.short == "loop":
            seconds = (seconds + 1e-6) % video.duration  # so that the very end wraps, however it is rounded
        if "source_fps" in reader_of(video).track:
            return _evenly_counted(video, seconds, fps)
        return video.frames_at(seconds)

    def padding(self, video: Video) -> list[bool]:
        """The frames that lie past the end of a short video."""
        if self.fps is None or not video.fps:
            num_real = (video.num_frames - 1) // (self.stride or 1) + 1
        else:
            num_real = int(_usable_seconds(video) * self.fps) + 1
        return [False] * min(num_real, self.length) + [True] * (self.length - num_real)

    def _starts(self, video: Video, last_start: int, rng: np.random.Generator) -> list[int]:
        """Each view's first frame. `last_start` is negative if the video is too short."""
        if last_start < 0 and self.short == "raise":
            raise MediaError(
                f"{video.key!r} has {video.num_frames} frames, too few for {self}. "
                "Pass short='repeat' or short='loop'."
            )
        last_start = 0 if self.from_start else max(last_start, 0)
        if self.views:
            return spread(last_start, self.views)
        return [int(rng.integers(last_start + 1))] if last_start else [0]  # a choice of one draws nothing


def _usable_seconds(video: Video) -> float:
    """The last time at which a frame is surely still on screen."""
    return max(0.0, video.duration - min(_TIMESTAMP_SLACK_SECONDS, 0.5 / video.fps))


def _evenly_counted(video: Video, seconds: NDArray[np.float64], fps: float) -> NDArray[np.int64]:
    """`frames_at`, for a video that --fps has thinned.

    Its frames keep their own times. From 24 fps to 16 they are 1/24 and 2/24 s apart in turn, and looking
    them up every 1/16 s would repeat some and skip others. So they are counted off as if they were even,
    wherever that stays within a frame of the time.
    """
    by_time = video.frames_at(seconds)
    step = 1.0 if math.isclose(video.fps, fps, rel_tol=SAME_RATE) else video.fps / fps
    offsets = (np.arange(seconds.shape[1]) * step + ROUNDING_SECONDS * video.fps).astype(np.int64)
    counted = np.minimum(by_time[:, :1] + offsets, video.num_frames - 1)
    errors = video.times_of(counted.ravel()).reshape(counted.shape) - seconds
    return np.where(np.abs(errors) < 1 / video.fps, counted, by_time)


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

    def padding(self, video: Video) -> list[bool]:
        """The frames that repeat the one before them. With 2 frames, 5 parts begin at 0, 0, 0, 1 and 1."""
        if video.num_frames >= self.count:
            return [False] * self.count
        firsts = [part * video.num_frames // self.count for part in range(self.count)]
        return [False, *map(operator.eq, firsts, firsts[1:])]


class PickerByRow:
    """A picker that has another rule for each row, as that of `Buckets` has."""

    @property
    def is_built_in(self) -> bool:
        """Whether it runs no code of the user's."""
        raise NotImplementedError

    def rule_for(self, video: Video) -> Clip:
        raise NotImplementedError

    def __call__(self, video: Video, rng: np.random.Generator) -> NDArray[np.int64]:
        return self.rule_for(video)(video, rng)


def as_picker(frames: Picker | int) -> Picker:
    return frames if callable(frames) else Clip(checks.whole("frames", frames), views=1)


def padding_of(picker: Picker, video: Video) -> list[bool] | None:
    """None for a function of the user's, of whose frames nothing is known."""
    if isinstance(picker, Clip | Segments) and type(picker).__call__ in (Clip.__call__, Segments.__call__):
        return picker.padding(video)
    return None


def can_foresee(picker: Picker, *, with_seeds: bool) -> bool:
    """Whether choosing the frames early runs only our own code, and chooses the same."""
    if isinstance(picker, PickerByRow):
        return with_seeds and picker.is_built_in
    if type(picker) is Clip:
        return with_seeds or picker.views is not None or picker.from_start
    return type(picker) is Segments and (with_seeds or picker.views is not None)
