"""The sound of a clip."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.format.blob import ByteRange
from lmdbvid.media.audio import sound
from lmdbvid.packs.video import Video

_TIMESTAMP_ERROR_SECONDS = 1.5e-3


@dataclass(frozen=True, kw_only=True)
class Audio:
    """As `audio=`: samples gain "audio", float32 (channels, samples), and "has_audio". No sound is silence.

    Args:
        seconds: This long from the clip's first frame, so that clips of any frame rate can be batched. The
            default is the clip's span: from when its first frame appears until its last one goes.
    """

    rate: int = 16000
    channels: int = 1
    seconds: float | None = None

    def __post_init__(self) -> None:
        checks.optional(checks.whole, rate=self.rate, channels=self.channels)
        checks.optional(checks.positive, seconds=self.seconds)

    def read_views(self, video: Video, indices: NDArray[np.int64] | None) -> NDArray[np.float32]:
        """For frames shaped (T,) or (views, T), or with None for the whole row."""
        sounds = [
            video.read_audio(start_seconds, seconds=seconds, rate=self.rate, channels=self.channels)
            for start_seconds, seconds in _spans(self, video, indices)
        ]
        if len({samples.shape for samples in sounds}) > 1:
            raise InputError(f"{video.key!r}: its views last unequally long. Pass Audio(seconds=...).")
        return np.stack(sounds) if len(sounds) > 1 else sounds[0]


def sound_ranges(audio: Audio, video: Video, indices: NDArray[np.int64] | None) -> list[ByteRange]:
    """Where in the item's blob the packets of `audio.read_views` lie."""
    track, ranges = video.item.record["audio"], []
    if track:
        for start_seconds, seconds in _spans(audio, video, indices):
            start = video.start_time + start_seconds
            num_samples = round(audio.rate * seconds)
            ranges += sound.ranges_to_read(track, video.item.blob, start, num_samples, audio.rate)
    return ranges


def _spans(audio: Audio, video: Video, indices: NDArray[np.int64] | None) -> list[tuple[float, float]]:
    """When each view's sound begins, and how long it lasts."""
    if indices is None:
        return [(0.0, audio.seconds or video.duration)]
    spans = [_span_seconds(video, clip) for clip in np.atleast_2d(indices)]
    return [(start_seconds, audio.seconds or seconds) for start_seconds, seconds in spans]


def _span_seconds(video: Video, indices: NDArray[np.int64]) -> tuple[float, float]:
    """When these frames begin, and how long they last."""
    clip = video.cut(int(indices.min()), int(indices.max()) + 1)
    seconds = clip.duration
    # Timestamps that are rounded to the millisecond must not make equal clips unequally long.
    if video.fps and abs(seconds - clip.num_frames / video.fps) < _TIMESTAMP_ERROR_SECONDS:
        seconds = clip.num_frames / video.fps
    return clip.start_time - video.start_time, seconds
