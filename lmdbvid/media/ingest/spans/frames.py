"""Which frames lie in a span."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from lmdbvid.errors import MediaError
from lmdbvid.media.ingest.files import File, StreamSource
from lmdbvid.media.ingest.timeline import Timeline, steady_timeline


def frames_in(timeline: Timeline, stream: StreamSource) -> range:
    """Those that appear from `start` up to `end`.

    A frame just before an edge counts as on it. At 10 fps, both 2.0999999999999996 and 2.1000001 mean frame
    21, and so does 2.1 if the container has that frame at 2.099.
    """
    start, end = stream.start or 0.0, np.inf if stream.end is None else stream.end
    edge_ticks = (np.array([start, end]) - timeline.tolerance_seconds) / float(timeline.time_base)
    first, stop = np.searchsorted(timeline.frame_ticks, edge_ticks).tolist()
    if first == stop:
        until = "the end" if stream.end is None else f"{end:g} s"
        raise MediaError(
            f"no frame appears from {start:g} s to {until}; it has {timeline.num_frames:,} frames in "
            f"{timeline.duration_seconds:g} s"
        )
    if stream.listed_frames not in (None, stop - first):
        raise MediaError(
            f"the metadata lists {stream.listed_frames:,} frames, but the video has {stop - first:,} there"
        )
    return range(first, stop)


def frame_files_in(files: list[File], fps: float, stream: StreamSource) -> list[File]:
    if not (files and stream.is_span):
        return files
    frames = frames_in(steady_timeline(len(files), Fraction(fps).limit_denominator(1001)), stream)
    return files[frames.start : frames.stop]
