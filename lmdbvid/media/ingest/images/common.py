"""What all tracks of image files share."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Extent
from lmdbvid.format.spool import Spool, store_array
from lmdbvid.media.decode import images
from lmdbvid.media.ingest.timeline import Timeline, steady_timeline
from lmdbvid.media.ingest.tracks import new_track
from lmdbvid.media.track import EXTENT, KEYFRAME, MAX_FRAMES, ROW, Codec, Track

STILL_TIMELINE = Timeline(np.zeros(1, np.int64), duration_ticks=0, time_base=Fraction(1), fps=0.0)
PAGES_LEFT_OUT = "only the first page or picture of an image file is read; save the others as separate files"


class ImageFacts(NamedTuple):
    codec_name: str
    displayed_shape: tuple[int, int]
    orientation: int


class StoredFile(NamedTuple):
    facts: ImageFacts
    data: bytes
    jpeg_index: bytes  # empty unless it is a JPEG that can have one


class StaysAFileError(Exception):
    """The lossless codec leaves this image's stream as its files."""


def frame_files_timeline(num_files: int, fps: float) -> Timeline:
    if not 0 < num_files <= MAX_FRAMES:
        raise MediaError(f"it has {num_files:,} frames, and a video has 1 to {MAX_FRAMES:,}")
    return steady_timeline(num_files, Fraction(fps).limit_denominator(1001))


def image_track(
    kind: Literal["images", "animation"],
    facts: ImageFacts,
    extents: list[Extent],
    timeline: Timeline,
    spool: Spool,
    indexes: Sequence[Extent] = (),
) -> Track:
    """Each file is a packet that decodes alone. An animation has one packet, and a row for each frame."""
    rows = np.zeros(timeline.num_frames, ROW)
    rows["time"] = timeline.frame_ticks
    packet_rows = rows[: len(extents)]
    for name in ("packet", "entry", "last"):
        packet_rows[name] = np.arange(len(extents))
    packet_rows["offset"], packet_rows["size"], packet_rows["checksum"] = np.array(extents, np.uint64).T
    packet_rows["pts"] = packet_rows["time"]
    packet_rows["flags"] = KEYFRAME
    codec = Codec(name=facts.codec_name)
    track = new_track(
        spool, rows, timeline, kind=kind, codec=codec, num_packets=len(extents), shape=facts.displayed_shape
    )
    track["orientation"] = facts.orientation
    set_indexes(track, indexes, spool)
    return track


def set_indexes(track: Track, indexes: Sequence[Extent], spool: Spool) -> None:
    track.pop("jpeg_index", None)
    if any(size for _, size, _ in indexes):
        track["jpeg_index"] = store_array(spool, np.array(indexes, EXTENT))


def count_pages(image: Image.Image) -> int:
    try:
        return int(getattr(image, "n_frames", 1))
    except (*images.PILLOW_ERRORS, TypeError, KeyError):
        return 2  # there is a further page, and it is damaged
