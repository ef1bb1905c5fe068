"""The sound of a clip."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..store.video import Video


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

    def read(self, video: Video, indices: NDArray[np.int64] | None) -> NDArray[np.float32]:
        """For these frames, or for the row of an audio file."""
        if indices is None:
            start, seconds = 0.0, video.duration
        else:
            clip = video.cut(int(indices.min()), int(indices.max()) + 1)
            start, seconds = clip.start_time - video.start_time, clip.duration
            # Timestamps that are rounded to the millisecond must not make equal clips unequally long.
            if video.fps and abs(seconds - clip.num_frames / video.fps) < 1.5e-3:
                seconds = clip.num_frames / video.fps
        return video.read_audio(
            start, seconds=self.seconds or seconds, rate=self.rate, channels=self.channels
        )
