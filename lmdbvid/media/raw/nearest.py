"""Cropping, resizing and flipping values without mixing any."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.media.pixels.convert import Picture
from lmdbvid.media.pixels.orientation import box_in_frame, displayed_part
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.pixels.values import Values, frame_values
from lmdbvid.media.track import Track


class _Axis(NamedTuple):
    """A FrameSpec along the height, or along the width."""

    side: int  # of the frames that the spec was made for
    start: int
    length: int
    scaled: int
    window_start: int
    window_length: int

    def sources(self, own_side: int) -> NDArray[np.int64]:
        """The pixel under the centre of each that comes out, in a frame of `own_side`.

        Pixels 10 to 14 of 20, scaled to 2, have their centres at 11 and 13. In a frame of 50, those are 27.5
        and 32.5: pixels 27 and 32. All is in integers, so no rounding moves a centre over an edge.
        """
        doubled_centres = 2 * np.arange(self.window_start, self.window_start + self.window_length) + 1
        numerators = (2 * self.start * self.scaled + doubled_centres * self.length) * own_side
        return numerators // (2 * self.scaled * self.side)


class NearestSampler:
    """Carries out one FrameSpec on a raw track. The spec may be that of a picture of another size."""

    def __init__(self, track: Track, spec: FrameSpec, spec_is_for: tuple[int, int] | None = None) -> None:
        self._track, shape = track, (track["height"], track["width"])
        window = spec.window or (0, 0, *spec.scaled)
        sides = spec_is_for or shape
        vertical, horizontal = (
            _Axis(sides[i], spec.box[i], spec.box[i + 2], spec.scaled[i], window[i], window[i + 2])
            for i in (0, 1)
        )
        rows = vertical.sources(track["height"])
        columns = horizontal.sources(track["width"])
        top, left = int(rows[0]), int(columns[0])
        box = (top, left, int(rows[-1]) + 1 - top, int(columns[-1]) + 1 - left)
        self.stored_box = box_in_frame(box, track)
        self._rows, self._columns = _as_index(rows), _as_index(columns[::-1] if spec.flip else columns)

    def write(self, picture: Picture, out: Values) -> None:
        values = frame_values(picture) if isinstance(picture, VideoFrame) else np.asarray(picture)
        if (values.dtype, values.shape[2]) != (out.dtype, out.shape[2]):
            raise MediaError(
                f"a frame decodes to {values.shape[2]} channels of {values.dtype}, unlike when it was packed"
            )
        out[...] = displayed_part(values, self._track)[self._rows][:, self._columns]


def _as_index(positions: NDArray[np.int64]) -> slice | NDArray[np.int64]:
    """A slice where one will do, since that copies nothing."""
    first, count = int(positions[0]), len(positions)
    is_run = np.array_equal(positions, np.arange(first, first + count))
    return slice(first, first + count) if is_run else positions
