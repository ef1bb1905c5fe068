"""The eight ways to turn and mirror a picture, as three bits: transpose first, then flip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.media.track import Track

Box = tuple[int, int, int, int]  # top, left, height, width

FLIP_X, FLIP_Y, TRANSPOSE = 1, 2, 4


def from_matrix(matrix: bytes) -> int:
    """From FFmpeg's display matrix."""
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    straight, turned = abs(a) + abs(d), abs(b) + abs(c)
    if min(straight, turned) > max(straight, turned) / 57:  # over a degree, as for FFmpeg
        raise MediaError(
            "its display matrix turns it by other than a right angle; render it upright with ffmpeg first"
        )
    if turned > straight:
        return TRANSPOSE | (FLIP_X if c < 0 else 0) | (FLIP_Y if b < 0 else 0)
    return (FLIP_X if a < 0 else 0) | (FLIP_Y if d < 0 else 0)


def to_matrix(orientation: int) -> list[int]:
    x, y = (-65536 if orientation & flip else 65536 for flip in (FLIP_X, FLIP_Y))
    a, b, c, d = (0, y, x, 0) if orientation & TRANSPOSE else (x, 0, 0, y)
    return [a, b, 0, c, d, 0, 0, 0, 1 << 30]


def from_exif(value: object) -> int:
    return {2: 1, 3: 3, 4: 2, 5: 4, 6: 5, 7: 7, 8: 6}.get(value, 0) if isinstance(value, int) else 0


def turn_shape(shape: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Stored (height, width) to displayed, or back."""
    return (shape[1], shape[0]) if orientation & TRANSPOSE else shape


def stored_box(box: Box, displayed: tuple[int, int], orientation: int) -> Box:
    """Where a box of the displayed picture lies in the stored one."""
    top, left, height, width = box
    if orientation & FLIP_X:
        left = displayed[1] - left - width
    if orientation & FLIP_Y:
        top = displayed[0] - top - height
    return (left, top, width, height) if orientation & TRANSPOSE else (top, left, height, width)


def box_in_frame(box: Box, track: Track) -> Box:
    """The same, in a whole decoded frame of a track."""
    if track["orientation"]:
        box = stored_box(box, (track["height"], track["width"]), track["orientation"])
    if crop := track.get("container_crop"):
        return crop["top"] + box[0], crop["left"] + box[1], box[2], box[3]
    return box


def box_around(boxes: Sequence[Box], margin: int, shape: tuple[int, int]) -> Box:
    """The least that has all of them with a margin, within a frame of this shape."""
    top, left, bottom, right = *shape, 0, 0
    for box_top, box_left, height, width in boxes:
        top, left = min(top, box_top - margin), min(left, box_left - margin)
        bottom, right = max(bottom, box_top + height + margin), max(right, box_left + width + margin)
    top, left = max(top, 0), max(left, 0)
    return top, left, min(bottom, shape[0]) - top, min(right, shape[1]) - left


def turned(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """An upright view of (height, width, ...)."""
    if orientation & TRANSPOSE:
        array = array.swapaxes(0, 1)
    return array[:: -1 if orientation & FLIP_Y else 1, :: -1 if orientation & FLIP_X else 1]


def displayed_part(stored: NDArray[Any], track: Track) -> NDArray[Any]:
    """A view of a whole decoded frame, without the container's margins and upright."""
    if crop := track.get("container_crop"):
        height, width = turn_shape((track["height"], track["width"]), track["orientation"])
        stored = stored[crop["top"] : crop["top"] + height, crop["left"] : crop["left"] + width]
    return turned(stored, track["orientation"])


def copy_upright(pixels: NDArray[np.uint8], orientation: int, out: NDArray[np.uint8]) -> None:
    if not orientation:
        out[...] = pixels
        return
    # Moving whole pixels is twice as fast as moving their bytes.
    out.view("V3")[...] = turned(pixels.view("V3"), orientation)


def upright(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    out = np.empty((*turn_shape(pixels.shape[:2], orientation), 3), np.uint8)
    copy_upright(pixels, orientation, out)
    return out


def set_orientation(track: Track, orientation: int) -> None:
    """Of a track whose sizes are still as stored. They are recorded as they are displayed."""
    track["orientation"] = orientation
    track["height"], track["width"] = turn_shape((track["height"], track["width"]), orientation)
    if size := track.get("source_size"):
        track["source_size"] = list(turn_shape((size[0], size[1]), orientation))
