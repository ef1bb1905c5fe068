"""Which frames and crops a sample shows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.media.matching import is_still
from lmdbvid.packs.requests import frame_numbers
from lmdbvid.packs.video import Video, reader_of

from .context import SampleContext
from .crops import Crop, Cropper
from .pickers import Picker
from .windows import Windows

Clips = list[list[int]]


class Views:
    """Every crop of every clip. Clips A and B with crops 1 and 2 are the four views A1, A2, B1 and B2.

    Frames are chosen on one stream, `clock`, and count from its own first frame. Other streams and the arrays
    are matched to them. Most is in lists, since a call to numpy costs more than a loop over a few frames.
    """

    def __init__(
        self,
        clock: Video,
        wanted: Clips,
        crops: Sequence[Crop],
        windows: Windows | None = None,
        window_start: int = 0,
    ) -> None:
        """With `windows`, frames that are `wanted` may lie outside the video."""
        self.clock, self.crops = clock, crops
        self._wanted, self._windows, self._window_start = wanted, windows, window_start
        self.offset_names: Collection[str] = (windows and windows.offsets) or ()
        self._clips = self._clamped(wanted) if windows else wanted
        self._indices = self._by_view_of_clips(self._clips, np.int64)

    def _wanted_for(self, name: str) -> Clips:
        if self._windows and name in self.offset_names:
            return [list(self._windows.frames_from(self._window_start, name))]
        return self._wanted

    def _clamped(self, clips: Clips) -> Clips:
        last = self.clock.num_frames - 1
        return [[min(max(frame, 0), last) for frame in clip] for clip in clips]

    def clips_of(self, name: str, stream: Video) -> Clips:
        """The frames to read from a stream, counted from its own first."""
        clips = self._clamped(self._wanted_for(name)) if name in self.offset_names else self._clips
        if match_by_index(self.clock, stream):
            return clips
        matched: Clips = self.clock.matching_frames(np.array(clips, np.int64), stream).tolist()
        return matched

    def indices_of(self, name: str, stream: Video) -> NDArray[np.int64]:
        """The same by view: (views, T), or (T,) for a single view."""
        clips = self.clips_of(name, stream)
        return self._indices if clips is self._clips else self._by_view_of_clips(clips, np.int64)

    def plain_indices(self, stream: Video) -> NDArray[np.int64]:
        """`indices_of` without any offsets."""
        if match_by_index(self.clock, stream):
            return self._indices
        return self.clock.matching_frames(self._indices, stream)

    def _by_view_of_clips(self, values: list[Any], dtype: type) -> NDArray[Any]:
        return _by_view([value for value in values for _ in self.crops], dtype)

    def _by_view_of_crops(self, values: list[Any], dtype: type) -> NDArray[Any]:
        return _by_view(values * len(self._clips), dtype)

    def _is_pad(self, name: str) -> torch.Tensor:
        num_frames = self.clock.num_frames
        is_pad = [[not 0 <= frame < num_frames for frame in clip] for clip in self._wanted_for(name)]
        return torch.from_numpy(self._by_view_of_clips(is_pad, bool))

    def describe(self, name: str, stream: Video) -> dict[str, Any]:
        """The entries of a sample that say what this stream shows, and what is padding."""
        indices = self.indices_of(name, stream)
        frames = indices + stream.first_frame if stream.first_frame else indices
        entries: dict[str, Any] = {
            "frame_indices": torch.from_numpy(frames),
            "timestamps": torch.from_numpy(reader_of(stream).seconds_of(frames)),
            "crop": torch.from_numpy(self._by_view_of_crops([c.region for c in self.crops], np.float32)),
            "flip": torch.from_numpy(self._by_view_of_crops([c.flip for c in self.crops], bool)),
        }
        if self._windows:
            entries["start"] = self._window_start + self.clock.first_frame
            entries["is_pad"] = self._is_pad(name)
        for other in self.offset_names:
            entries[f"{other}_is_pad"] = self._is_pad(other)
        return entries


def _by_view(values: list[Any], dtype: type) -> NDArray[Any]:
    """A single view has no axis of its own."""
    return np.array(values if len(values) > 1 else values[0], dtype)


def match_by_index(one: Video, other: Video) -> bool:
    """Of two streams of one row."""
    return one is other or reader_of(one).num_frames == reader_of(other).num_frames


def leading_stream(streams: Mapping[str, Video]) -> str:
    """The first, unless that is a still beside a video."""
    for name, stream in streams.items():
        if not is_still(reader_of(stream).track):  # which refuses an audio file
            return name
    return next(iter(streams))


def choose_views(
    row: Video,
    lead: Video,
    cropped: Video,
    frames: Picker | Windows,
    window_start: int,
    cropper: Cropper | None,
    context: SampleContext,
) -> Views:
    """Frames are drawn on `lead`, and then crops on `cropped`. What users' functions return is checked."""
    if isinstance(frames, Windows):
        clock = lead if match_by_index(row, lead) else row  # windows were counted in the row's frames
        if frames.pick:
            wanted = _as_clips(clock, frames.pick(clock, window_start, context.generator))
        else:
            wanted = [list(frames.frames_from(window_start))]
        return Views(clock, wanted, _choose_crops(cropped, cropper, context), frames, window_start)
    clips = _as_clips(lead, frames(lead, context.generator))
    if min(map(min, clips)) < 0 or max(map(max, clips)) >= lead.num_frames:  # from the end, or an error
        clips = [list(frame_numbers(lead.key, lead.num_frames, clip)) for clip in clips]
    return Views(lead, clips, _choose_crops(cropped, cropper, context))


def _as_clips(video: Video, picked: ArrayLike) -> list[list[int]]:
    array = np.asarray(picked)
    if array.ndim > 2 or not array.size:
        raise InputError(
            f"{video.key!r}: frames= must give indices shaped (T,) or (views, T), "
            f"not {np.atleast_2d(array).shape}."
        )
    if array.dtype.kind not in "iu":
        raise InputError(f"{video.key!r}: frames= must give a list of integers, not {picked!r:.80}.")
    clips: list[list[int]] = (array if array.ndim == 2 else array.reshape(1, -1)).tolist()
    return clips


def _choose_crops(video: Video, cropper: Cropper | None, context: SampleContext) -> Sequence[Crop]:
    if cropper is None:
        return [Crop((0, 0, video.height, video.width))]
    chosen = cropper(video, context.generator)
    crops = [chosen] if isinstance(chosen, Crop) else chosen
    if not (isinstance(crops, Sequence) and crops and all(isinstance(crop, Crop) for crop in crops)):
        raise InputError(
            f"{video.key!r}: crop= must return an lmdbvid.Crop or a list of them, not {chosen!r:.80}."
        )
    crops = [crop._replace(size=checks.shape("size", crop.size)) if crop.size else crop for crop in crops]
    if len(crops) > 1 and len({crop.shape for crop in crops}) > 1:
        raise InputError(f"{video.key!r}: the crops of one sample must have one size.")
    return crops
