"""What a record says about one stream of pictures. docs/format.md describes each field."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Blob, ByteRange, Extent, PagedArray, StoredArray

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
FRAME_COLUMNS = ("time", "packet", "entry", "last", "hash")
KEYFRAME = 1
DROPPABLE = 2  # no other frame needs this packet
INTERLACED = 4  # this and the next are for frames in tiles
AS_RGB = 8  # it is unlike the track's first, and was stored as 8-bit RGB

EXTENT = np.dtype([("offset", "<u8"), ("size", "<u4"), ("checksum", "<u4")])

Kind = Literal["video", "images", "animation", "tiles"]

_CHROMA_OPTION = "chroma_sample_location"
MARK_EVERY = 256
ROUNDING_SECONDS = 1.001e-3  # containers round times to the millisecond


# What packing left out, replaced or guessed: a fixed sentence for each kind, and its count in this item.
# Reports add them up by sentence, so it names no file and no number, and it says what can be done.
Notes = dict[str, int]


class ContainerCrop(TypedDict):
    """The track's pictures are only a part of what its decoder gives. All is as stored."""

    top: int
    left: int
    decoded_height: int
    decoded_width: int


class Raw(TypedDict):
    """The track holds values, such as ids or depths, which are read as they are."""

    dtype: str  # numpy's name
    channels: int
    palette: bytes | None  # R, G and B for each id, to draw it with


class Tiles(TypedDict):
    """The track's frames are stored decoded, as planes in tiles. They were video frames, or arrays."""

    shape: list[int]  # height and width, as stored
    layout: list[int]  # of the planes, as a Layout
    pixel_format: NotRequired[str]  # these three are of video frames
    color: NotRequired[list[int]]  # as in a Codec
    chroma_location: NotRequired[int]
    dtype: NotRequired[str]  # of arrays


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
    hashes_values: bool  # frames are hashed by their own values, and not as 8-bit RGB


class Track(TypedDict):
    kind: Kind
    codec: Codec
    container: str
    frames: int
    packets: int
    height: int  # as displayed
    width: int
    orientation: int
    pixel_aspect: list[int]
    time_base: list[int]  # the seconds in a tick: numerator, denominator
    duration: int  # in ticks
    fps: float
    table: StoredArray
    marks: bytes  # the time of every MARK_EVERY-th frame, to search by time without the whole table
    decodes: float
    deep: bool
    origin: Literal["copied", "transcoded", "expanded"]
    damage: str | None
    notes: NotRequired[Notes]
    raw: NotRequired[Raw]
    container_crop: NotRequired[ContainerCrop]
    tiles: NotRequired[Tiles]
    jpeg_index: NotRequired[StoredArray]  # an EXTENT for each packet: that of its index, which may be empty
    hash_prefix: NotRequired[str]  # its shortcuts are not proved, so each frame's hash must be checked
    source_size: NotRequired[list[int]]  # as displayed, if it was shrunk
    shrunk: NotRequired[bool]  # instead, in a video that release 0.1 shrank
    source_fps: NotRequired[float]  # of a video that lost frames to --fps; 0 if it was not steady
    tone_map: NotRequired[Extent]  # of video frames that are HDR, or have a wide gamut


def add_note(track: Any, sentence: str, count: int = 1) -> None:
    """To a track of pictures or of sound."""
    notes = track.setdefault("notes", {})
    notes[sentence] = notes.get(sentence, 0) + count


def add_notes(track: Any, counts: Mapping[str, int]) -> None:
    """Those that have a count."""
    for sentence, count in counts.items():
        if count:
            add_note(track, sentence, count)


def stored_shape(track: Track) -> tuple[int, int]:
    """The (height, width) of its frames as they are decoded."""
    if crop := track.get("container_crop"):
        return crop["decoded_height"], crop["decoded_width"]
    is_transposed = track["orientation"] & 4
    return (track["width"], track["height"]) if is_transposed else (track["height"], track["width"])


def was_shrunk(track: Track) -> bool:
    """Whether --short-side made it smaller than its source."""
    return "source_size" in track or "shrunk" in track


def keeps_bits(track: Track) -> bool:
    """Whether it has as many as its source had."""
    return track["origin"] == "copied" or track["kind"] == "tiles"


def set_source_size(track: Track, size: list[int] | None) -> None:
    """Of a track that is made from one that was shrunk already. None if that does not know its source's."""
    if size:
        track["source_size"] = size
    else:
        track.pop("source_size", None)
        track["shrunk"] = True


def tolerance_at(fps: float) -> float:
    """How many seconds a time may be from a frame's, and still mean it.

    Containers round times to the millisecond: at 30 fps, Matroska has frame 2 at 0.067, and a request for
    2 / 30 = 0.0667 must not select frame 1. At very high rates, a quarter of a frame is the limit.
    """
    return min(ROUNDING_SECONDS, 0.25 / (fps or 1))


def extents(rows: NDArray[np.void]) -> list[Extent]:
    """Where the packets of these rows lie."""
    return list(zip(rows["offset"].tolist(), rows["size"].tolist(), rows["checksum"].tolist(), strict=True))


def byte_span(rows: NDArray[np.void]) -> ByteRange:
    """From the first of these packets to the end of the last. Packets are stored in order."""
    start = int(rows["offset"][0])
    return start, int(rows["offset"][-1]) + int(rows["size"][-1]) - start


def chroma_location_of(track: Track) -> int | None:
    """Where its chroma samples lie, unless its packets say that themselves."""
    if "tiles" in track:
        return track["tiles"].get("chroma_location")
    return int(track["codec"]["options"].get(_CHROMA_OPTION, 0)) or None


def set_chroma_location(track: Track, location: int) -> None:
    if "chroma_location" in track.get("tiles", {}):
        track["tiles"]["chroma_location"] = location
    elif track["codec"]["name"] == "ffv1":
        track["codec"]["options"] = track["codec"]["options"] | {_CHROMA_OPTION: str(location)}


class TrackReader:
    """A stored track: its frame table and its times. It is immutable, and counts in the whole video."""

    def __init__(self, track: Track, blob: Blob, identity: Hashable = None, *, shows: bool = True) -> None:
        """`identity` is equal for readers that give the same pixels, so that one can carry on for another.

        Unless it `shows` what a viewer does, 8-bit RGB has the file's own numbers.
        """
        self.track, self.blob, self.identity, self.shows = track, blob, identity, shows
        self.table = PagedArray(blob, track["table"], ROW)
        self.num_frames = track["frames"]
        self.shape = (track["height"], track["width"])  # as displayed

    def packet_rows(self) -> NDArray[np.void]:
        return self.table.slice(0, self.track["packets"])

    def files_of(self, frames: Sequence[int]) -> list[Extent]:
        """Of a track of image files: each of these frames' file, and then its index if the track has any."""
        files = extents(self.table.take(frames))
        if "jpeg_index" not in self.track:
            return files
        indexes = PagedArray(self.blob, self.track["jpeg_index"], EXTENT).take(frames).tolist()
        return [extent for pair in zip(files, indexes, strict=True) for extent in pair]

    def seconds_of(self, frames: NDArray[np.int64]) -> NDArray[np.float64]:
        """When each of these frames appears."""
        return self._to_seconds(self.table.take(frames)["time"])

    def start_seconds(self, frame: int) -> float:
        """When a frame appears; for the one after the last, when the video ends."""
        if frame == self.num_frames:
            ticks = self.track["duration"]
        else:
            ticks = int(self.table.slice(frame, frame + 1)["time"][0])
        numerator, denominator = self.track["time_base"]
        return ticks * numerator / denominator

    def fps_of(self, frames: range) -> float:
        """Their mean rate: the whole track's, which has no rounding in it, if that is true to a frame."""
        seconds = self.start_seconds(frames.stop) - self.start_seconds(frames.start)
        fps = self.track["fps"]
        return fps if not fps or abs(seconds * fps - len(frames)) < 1 else len(frames) / seconds

    @property
    def tolerance_seconds(self) -> float:
        return tolerance_at(self.track["fps"])

    def frames_at(self, seconds: NDArray[np.float64]) -> NDArray[np.int64]:
        """The frame on screen at each time; the first or last one outside the video."""
        seconds = seconds + self.tolerance_seconds
        # The marks say which section of MARK_EVERY rows holds a time, so that only that one is read.
        marks = self._to_seconds(np.frombuffer(self.track["marks"], "<i8"))
        sections = np.maximum(np.searchsorted(marks, seconds, "right") - 1, 0)
        found = np.empty(seconds.shape, np.int64)
        for section in np.unique(sections).tolist():
            first, in_section = section * MARK_EVERY, sections == section
            rows = self.table.slice(first, min(first + MARK_EVERY, self.num_frames))
            starts = self._to_seconds(rows["time"])
            found[in_section] = first + np.searchsorted(starts, seconds[in_section], "right") - 1
        return np.maximum(found, 0)

    def _to_seconds(self, ticks: NDArray[np.int64]) -> NDArray[np.float64]:
        numerator, denominator = self.track["time_base"]
        return ticks * float(numerator) / denominator
