"""The caller's buffer, and where in it each frame belongs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmdbvid.media.pixels.convert import Converter, Picture
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import TrackReader

from .plan import Plan


def converters_for(reader: TrackReader, specs: Sequence[FrameSpec]) -> list[Converter]:
    return [Converter(reader.track, spec) for spec in specs]


class Canvas:
    """`out` is C-contiguous, and shaped (clips, specs, T, H, W, 3). A frame is painted at its first place."""

    def __init__(self, plan: Plan, specs: Sequence[FrameSpec], out: NDArray[np.uint8]) -> None:
        self.out, self.specs, self.converters = out, tuple(specs), converters_for(plan.reader, specs)
        self.frame_bytes = out[0, 0, 0].nbytes
        self.spec_bytes = self.frame_bytes * out.shape[2]  # from one spec's pixels to the next one's
        self._clip_bytes = self.spec_bytes * len(specs)
        self.offsets: dict[int, int] = {}  # in bytes, by frame
        self._repeats: list[tuple[int, int]] = []  # (frame, offset) of its further places
        for clip, frames in enumerate(plan.clips):
            for position, frame in enumerate(frames):
                offset = clip * self._clip_bytes + position * self.frame_bytes
                if self.offsets.setdefault(frame, offset) != offset:
                    self._repeats.append((frame, offset))

    def at(self, offset: int) -> NDArray[np.uint8]:
        """The pixels of one frame, shaped (specs, H, W, 3)."""
        clip, within_clip = divmod(offset, self._clip_bytes)
        return self.out[clip, :, within_clip // self.frame_bytes]

    def paint(self, picture: Picture, offset: int) -> None:
        for converter, pixels in zip(self.converters, self.at(offset), strict=True):
            converter.write(picture, pixels)

    def fill_repeats(self) -> None:
        for frame, offset in self._repeats:
            self.at(offset)[...] = self.at(self.offsets[frame])
