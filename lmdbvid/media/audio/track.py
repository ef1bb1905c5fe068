"""What a record says about its sound. docs/format.md describes each field."""

from __future__ import annotations

from typing import NotRequired, TypedDict

import numpy as np

from lmdbvid.format.blob import Blob, PagedArray, StoredArray
from lmdbvid.media.track import Notes

# One row for each packet. Times count samples, from the first one that a player gives.
ROW = np.dtype(
    [
        ("end", "<i8"),  # the sample after the last one that the packet decodes to
        ("pts", "<i8"),  # its time when it is put back into a container
        ("offset", "<u8"),
        ("size", "<u4"),
        ("checksum", "<u4"),
    ]
)

PCM = "pcm_f32le"  # of sound whose packets do not decode outside their container
RUN_UP_SECONDS = 0.3  # decoded before a span, for decoders and the resampler to settle
RUN_UP_PACKETS = 2  # a packet's samples may depend on those before it, however long packets are


class AudioCodec(TypedDict):
    """All that a decoder needs besides packets."""

    name: str
    decoder: str
    extradata: bytes
    rate: int  # samples per second
    layout: str  # FFmpeg's name for the channels: "stereo", or "3c" for any three
    bit_rate: int
    options: dict[str, str]


class AudioTrack(TypedDict):
    codec: AudioCodec
    container: str
    start: float  # of sample 0, in seconds after frame 0
    samples: int
    table: StoredArray
    marks: bytes  # the `end` of every MARK_EVERY-th packet, to search without the whole table
    notes: NotRequired[Notes]


def packet_table(sound: AudioTrack, blob: Blob) -> PagedArray:
    return PagedArray(blob, sound["table"], ROW)


def is_stored_as_samples(sound: AudioTrack) -> bool:
    """Whether packing decoded it. A file's own PCM has a bit rate."""
    return (sound["codec"]["name"], sound["codec"]["bit_rate"]) == (PCM, 0)
