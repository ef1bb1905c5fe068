"""Which frames of an item's streams belong together.

Streams with equally many frames match by index. A still goes with every frame. Others match by time: all
begin together, and a frame goes with the one that is on screen in the other stream when it appears.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from .track import Track, TrackReader, add_note

_NEARLY_SQUARE = 0.02
_LENGTHS_DISAGREE = (
    "streams last for different times, so they can be read only one by one; give frame files their rate with "
    "Stream(fps=), or cut the longer with Stream(end=)"
)
_SIZES_DISAGREE = (
    "the sizes of streams are no whole multiples of the smallest, so only a crop that resizes fits them all"
)
_STILL_IS_FIRST = (
    "a still comes before a video among the streams, so spans, windows and arrays count one frame; "
    "put the video first"
)


def is_still(track: Track) -> bool:
    return track["frames"] == 1 and (track["kind"] == "images" or not track["fps"])


def seconds_of(track: Track) -> float:
    numerator, denominator = track["time_base"]
    return track["duration"] * numerator / denominator


def have_one_rate(one: Track, other: Track) -> bool:
    return math.isclose(one["fps"], other["fps"], rel_tol=1e-4)


def true_size(track: Track, streams: Iterable[Track]) -> tuple[int, int]:
    """A raw stream that lies on the stored pixels of one of its item's `streams` is stretched as that is."""
    height, width, (pixel_width, pixel_height) = track["height"], track["width"], track["pixel_aspect"]
    if "raw" in track and pixel_width == pixel_height:
        for other in streams:
            has_its_shape = math.isclose(other["width"] / other["height"], width / height, rel_tol=0.02)
            if "raw" not in other and has_its_shape:
                pixel_width, pixel_height = other["pixel_aspect"]
                break
    if abs(pixel_width - pixel_height) <= _NEARLY_SQUARE * pixel_height:
        return height, width
    return height, max(1, round(width * pixel_width / pixel_height))


def have_one_shape(one: Track, other: Track) -> bool:
    """Whether the two can show the same picture, each at its own scale.

    A mask may be drawn on the stored pixels of its picture, or on the picture as a player stretches it.
    """
    stored, shown = [], []
    for track in (one, other):
        height, width = track.get("source_size") or (track["height"], track["width"])
        stored.append(width / height)
        shown.append(width / height * track["pixel_aspect"][0] / track["pixel_aspect"][1])
    # Scaling rounds a side, and often to an even number.
    tolerance = max(0.02, 1 / max(min(one["width"], other["width"]), min(one["height"], other["height"])))
    return math.isclose(*stored, rel_tol=tolerance) or math.isclose(*shown, rel_tol=tolerance)


def lengths_agree(one: Track, other: Track) -> bool:
    """Whether the two can be read together.

    Cut from the same 2.01 s, 25 fps may last 2.04 s and 30 fps 2.0 s: each can be off by one of its frames.
    At one rate there is no such excuse, and the frame that one of them lacks may be any.
    """
    if one["frames"] == other["frames"] or is_still(one) or is_still(other):
        return True
    frame_seconds = [seconds_of(track) / track["frames"] for track in (one, other)]
    slack_seconds = 0.9 * max(frame_seconds) if have_one_rate(one, other) else sum(frame_seconds)
    return abs(seconds_of(one) - seconds_of(other)) < slack_seconds


def matching_frames(lead: TrackReader, frames: NDArray[np.int64], other: TrackReader) -> NDArray[np.int64]:
    """At 30 fps, frames 4, 5 and 6 go with frames 0, 1 and 1 of a stream at 6 fps."""
    if lead.num_frames == other.num_frames:
        return frames
    if is_still(lead.track) or is_still(other.track):
        return np.zeros_like(frames)
    return other.frames_at(lead.seconds_of(frames.ravel())).reshape(frames.shape)


def matching_span(lead: TrackReader, frames: range, other: TrackReader) -> range | None:
    """The frames of `other` that are on screen during these, or None if it has none for some of them.

    At 30 fps, frames 4 to 10 go with frames 0 to 2 at 6 fps, and with frames 8 to 21 at 60 fps.
    """
    if lead.num_frames == other.num_frames:
        return frames
    if is_still(lead.track) or is_still(other.track):
        return range(other.num_frames)
    if not lengths_agree(lead.track, other.track):
        # Of two cameras at one rate, one may have stopped early.
        is_covered = have_one_rate(lead.track, other.track) and frames.stop <= other.num_frames
        return frames if is_covered else None
    # A frame that appears just as the span ends is not in it.
    last_seconds = lead.start_seconds(frames.stop) - 2 * other.tolerance_seconds
    ends = np.array([lead.start_seconds(frames.start), lead.start_seconds(frames.stop - 1), last_seconds])
    first, *lasts = other.frames_at(ends).tolist()
    return range(first, max(lasts) + 1)


def note_mismatches(tracks: Sequence[Track]) -> None:
    """Say, on the first of an item's tracks, what keeps them from being read together."""
    if len(tracks) < 2:
        return
    first = tracks[0]
    moving = [track for track in tracks if not is_still(track)]
    if moving and is_still(first):
        add_note(first, _STILL_IS_FIRST)
    if not all(lengths_agree(moving[0], track) for track in moving):
        add_note(first, _LENGTHS_DISAGREE)
    pictures = [track for track in tracks if "raw" not in track]  # a raw stream fits any
    for small, large in itertools.combinations(sorted(pictures, key=lambda track: track["height"]), 2):
        is_multiple = not (large["height"] % small["height"] or large["width"] % small["width"])
        if have_one_shape(small, large) and not is_multiple:
            add_note(first, _SIZES_DISAGREE)
            break
