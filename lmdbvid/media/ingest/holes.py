"""Finding the parts of a frame that a decoder never wrote.

FFmpeg's HEVC decoder says nothing when a damaged slice ends early. The rest of the frame then shows whatever
was in its buffer, which differs from read to read. A new buffer holds zeros, so we leave zeros in the used
ones too, and look for that: no real picture has the colour with Y, U and V all 0.
"""

from __future__ import annotations

from collections import deque

import av

from lmdbvid.media.tiles.planes import planes_of_frame

_FRAMES_HELD = 8  # by then, the decoder has let go of most
_STEP = 8  # in pixels. A hole is made of blocks of at least 16


class HoleFinder:
    """Takes each frame as it comes out. Its taker must be done with it a few frames later."""

    def __init__(self) -> None:
        self._held = deque[av.VideoFrame]()

    def has_hole(self, frame: av.VideoFrame) -> bool:
        if not frame.format.name.startswith("yuv"):
            return False
        self._held.append(frame)
        if len(self._held) > _FRAMES_HELD:
            used = self._held.popleft()
            used.make_writable()  # which copies it, if later frames still refer to it
            for plane in planes_of_frame(used):
                plane.fill(0)
        y, u, v = (
            plane[:: _STEP * len(plane) // frame.height or 1, :: _STEP * plane.shape[1] // frame.width or 1]
            for plane in planes_of_frame(frame)[:3]
        )
        return bool(((u | v) == 0).any()) and not y.all()
