"""Which frames a sample shows."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from lmdbvid.errors import InputError
from lmdbvid.packs.requests import frame_numbers
from lmdbvid.packs.video import Video, reader_of

from .pickers import Clip, Picker, padding_of
from .seeds import SampleSeeds
from .windows import Windows

Clips = list[list[int]]


class Moments:
    """Frames that were chosen on one stream, `clock`, and count from its own first frame.

    Other streams and the arrays are matched to them. Most is in lists, since a call to numpy costs more than
    a loop over a few frames.
    """

    def __init__(
        self,
        clock: Video,
        wanted: Clips,
        padding: list[bool] | None = None,
        windows: Windows | None = None,
        window_start: int = 0,
    ) -> None:
        """With `windows`, frames that are `wanted` may lie outside the video. Else `padding` marks any."""
        self.clock, self.windows, self.window_start = clock, windows, window_start
        self._wanted, self._padding = wanted, padding
        self.offset_names: Collection[str] = (windows and windows.offsets) or ()
        self._clips = self._clamped(wanted) if windows else wanted

    def _wanted_for(self, name: str | None) -> Clips:
        if self.windows and name in self.offset_names:
            return [list(self.windows.frames_from(self.window_start, name))]
        return self._wanted

    def _clamped(self, clips: Clips) -> Clips:
        last = self.clock.num_frames - 1
        return [[0 if frame < 0 else frame if frame < last else last for frame in clip] for clip in clips]

    def clips_of(self, name: str | None, stream: Video) -> Clips:
        """The frames to read from a stream, counted from its own first. Without a name, no offsets apply."""
        clips = self._clamped(self._wanted_for(name)) if name in self.offset_names else self._clips
        if match_by_index(self.clock, stream):
            return clips
        matched: Clips = self.clock.matching_frames(np.array(clips, np.int64), stream).tolist()
        return matched

    def padding(self, name: str) -> list[list[bool]]:
        """By clip, the frames that only fill it up."""
        if self.windows:
            num_frames = self.clock.num_frames
            return [[not 0 <= frame < num_frames for frame in clip] for clip in self._wanted_for(name)]
        return [self._padding or [False] * len(self._clips[0])] * len(self._clips)


def match_by_index(one: Video, other: Video) -> bool:
    """Of two streams of one row."""
    return one is other or reader_of(one).num_frames == reader_of(other).num_frames


def pick(video: Video, picker: Picker, seeds: SampleSeeds) -> Moments:
    if type(picker) is Clip:  # whose frames need no checking
        return Moments(video, picker.clips(video, seeds.rng), picker.padding(video))
    clips = _as_clips(video, picker(video, seeds.rng))
    if min(map(min, clips)) < 0 or max(map(max, clips)) >= video.num_frames:  # from the end, or an error
        clips = [list(frame_numbers(video.key, video.num_frames, clip)) for clip in clips]
    return Moments(video, clips, padding_of(picker, video))


def window_at(row: Video, lead: Video, windows: Windows, start: int, seeds: SampleSeeds) -> Moments:
    clock = lead if match_by_index(row, lead) else row  # windows were counted in the row's frames
    if windows.pick:
        wanted = _as_clips(clock, windows.pick(clock, start, seeds.rng))
    else:
        wanted = [list(windows.frames_from(start))]
    return Moments(clock, wanted, None, windows, start)


def _as_clips(video: Video, picked: ArrayLike) -> Clips:
    """What a user's function returns is checked."""
    array = np.asarray(picked)
    if array.ndim > 2 or not array.size:
        raise InputError(
            f"{video.key!r}: frames= must give indices shaped (T,) or (views, T), "
            f"not {np.atleast_2d(array).shape}."
        )
    if array.dtype.kind not in "iu":
        raise InputError(f"{video.key!r}: frames= must give a list of integers, not {picked!r:.80}.")
    clips: Clips = (array if array.ndim == 2 else array.reshape(1, -1)).tolist()
    return clips
