"""What a record says about one stream of pictures. docs/format.md describes each field."""

from __future__ import annotations

import io
from fractions import Fraction
from typing import Literal, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..blob import Blob, Extent, PagedArray, Spool, StoredArray, store_array

MAX_PIXELS = 178_956_970  # where Pillow refuses, too
MAX_FRAMES = 10_000_000

# Row i describes frame i and packet i. They are near each other, so one page of rows serves a read.
ROW = np.dtype(
    [
        ("time", "<i8"),  # frame: when it is shown, in ticks after frame 0
        ("packet", "<u4"),  # frame: the packet whose pts it carries
        ("entry", "<u4"),  # frame: the packet to start decoding from
        ("last", "<u4"),  # frame: the packet to decode up to
        ("hash", "<u4"),  # frame: of its pixels
        ("offset", "<u8"),
        ("size", "<u4"),
        ("checksum", "<u4"),
        ("pts", "<i8"),
        ("flags", "u1"),
    ]
)
KEYFRAME = 1
DROPPABLE = 2  # no other frame needs this packet

MARK_EVERY = 256


class Codec(TypedDict, total=False):
    """All that a decoder needs besides packets. Pictures that Pillow decodes have only a name."""

    name: str
    decoder: str
    tag: bytes
    extradata: bytes
    width: int
    height: int
    pixel_format: str
    bits_per_sample: int
    reorder_depth: int
    color: list[int]  # matrix, range, primaries, transfer
    options: dict[str, str]
    side_data: dict[int, dict[str, bytes]]  # by packet


class Track(TypedDict):
    kind: Literal["video", "images", "animation"]
    codec: Codec
    container: str
    frames: int
    packets: int
    height: int  # as displayed
    width: int
    orientation: int
    pixel_aspect: list[int]
    time_base: list[int]
    duration: int
    fps: float
    table: StoredArray
    marks: bytes  # the time of every MARK_EVERY-th frame, to search by time without the whole table
    decodes: float
    deep: bool
    origin: Literal["copied", "transcoded", "expanded"]
    damage: str | None
    source_size: NotRequired[list[int]]  # of a still that was shrunk
    source_fps: NotRequired[float]  # of a video that lost frames to --fps; 0 if it was not steady


def new_track(
    spool: Spool,
    rows: NDArray[np.void],
    *,
    kind: Literal["video", "images", "animation"],
    codec: Codec,
    frames: int,
    packets: int,
    shape: tuple[int, int],
    time_base: Fraction,
    duration: int,
    fps: float,
) -> Track:
    """Store the frame table, and describe a plain track. Callers then set what is special about theirs."""
    return Track(
        kind=kind,
        codec=codec,
        container="",
        frames=frames,
        packets=packets,
        height=shape[0],
        width=shape[1],
        orientation=0,
        pixel_aspect=[1, 1],
        time_base=[time_base.numerator, time_base.denominator],
        duration=duration,
        fps=fps,
        table=store_array(spool, rows),
        marks=rows["time"][:frames:MARK_EVERY].tobytes(),
        decodes=1.0,
        deep=False,
        origin="copied",
        damage=None,
    )


# What an audio file has in place of a track.
NO_PICTURES = new_track(
    Spool(io.BytesIO()),
    np.zeros(0, ROW),
    kind="images",
    codec=Codec(name=""),
    frames=0,
    packets=0,
    shape=(0, 0),
    time_base=Fraction(1),
    duration=0,
    fps=0.0,
)


def frame_table(track: Track, blob: Blob) -> PagedArray:
    return PagedArray(blob, track["table"], ROW)


def extents(rows: NDArray[np.void]) -> list[Extent]:
    return list(zip(rows["offset"].tolist(), rows["size"].tolist(), rows["checksum"].tolist(), strict=True))


def seconds(track: Track, ticks: NDArray[np.int64]) -> NDArray[np.float64]:
    numerator, denominator = track["time_base"]
    return ticks * float(numerator) / denominator


def time_of(track: Track, table: PagedArray, index: int) -> float:
    """When a frame appears; for the one after the last, when the video ends."""
    ticks = track["duration"] if index == track["frames"] else int(table.slice(index, index + 1)["time"][0])
    return ticks * track["time_base"][0] / track["time_base"][1]


def tolerance(track: Track) -> float:
    """Containers round times to the millisecond, which must not select the frame before."""
    return min(1.001e-3, 0.25 / (track["fps"] or 1))


def frames_at(track: Track, table: PagedArray, times: NDArray[np.float64]) -> NDArray[np.int64]:
    """The frame on screen at each time, in seconds; the first or last one outside the video."""
    times = times + tolerance(track)
    marks = seconds(track, np.frombuffer(track["marks"], "<i8"))
    sections = np.maximum(np.searchsorted(marks, times, "right") - 1, 0)
    found = np.empty(times.shape, np.int64)
    for section in np.unique(sections).tolist():
        start, here = section * MARK_EVERY, sections == section
        rows = table.slice(start, min(start + MARK_EVERY, track["frames"]))
        found[here] = start + np.searchsorted(seconds(track, rows["time"]), times[here], "right") - 1
    return np.maximum(found, 0)
