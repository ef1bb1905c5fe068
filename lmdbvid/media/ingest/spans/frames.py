"""Which frames lie in a span."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from lmdbvid.errors import MediaError
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.media.ingest.timeline import Timeline, steady_timeline
from lmdbvid.media.spans import frames_between


def frames_in(timeline: Timeline, stream: StreamSource) -> range:
    start, end = stream.start or 0.0, np.inf if stream.end is None else stream.end
    frames = frames_between(timeline, start, end)
    if not frames:
        until = "the end" if stream.end is None else f"{end:g} s"
        raise MediaError(
            f"no frame appears from {start:g} s to {until}; it has {timeline.num_frames:,} frames in "
            f"{timeline.duration_seconds:g} s"
        )
    if stream.listed_frames not in (None, len(frames)):
        raise MediaError(
            f"the metadata lists {stream.listed_frames:,} frames, but the video has {len(frames):,} there"
        )
    return frames


def steady_frames_in(num_frames: int, fps: float, stream: StreamSource) -> slice:
    """Of frame files, or of an array."""
    if not (num_frames and stream.is_span):
        return slice(None)
    frames = frames_in(steady_timeline(num_frames, Fraction(fps).limit_denominator(1001)), stream)
    return slice(frames.start, frames.stop)
