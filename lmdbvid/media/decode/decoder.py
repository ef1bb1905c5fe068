"""PyAV's bare decoders, their packets, and the hashes of their frames. No container is opened."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any, cast

import av
import numpy as np
import xxhash
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.media.pixels.reference import to_rgb
from lmdbvid.media.pixels.values import frame_values, plane_samples
from lmdbvid.media.track import MAX_PIXELS, Codec, Track

# A keyframe of these leaves a flushed decoder nothing of what it saw before, except for parameter sets.
_STARTS_AFRESH = {"h264", "hevc", "vp8", "vp9", "av1"}
_BYTE = np.dtype(np.uint8)


class Resets(enum.IntEnum):
    """When a flush makes a decoder as new, after it has had packets of a track. As in core/decoder.h."""

    NEVER = 0
    WITHOUT_PARAMETER_SETS = 1
    ALWAYS = 2


def resets_of(track: Track) -> Resets:
    if track["origin"] == "transcoded":  # all of whose parameters are in the codec's extradata
        return Resets.ALWAYS
    codec = track["codec"]
    is_regular = codec["name"] in _STARTS_AFRESH and not track["damage"] and not codec["side_data"]
    return Resets.WITHOUT_PARAMETER_SETS if is_regular else Resets.NEVER


def configure(context: VideoCodecContext, codec: Codec) -> None:
    context.width, context.height = codec["width"], codec["height"]
    if codec["pixel_format"]:
        context.pix_fmt = codec["pixel_format"]
    if codec["extradata"]:
        context.extradata = codec["extradata"]
    context.codec_tag = codec["tag"].decode("latin-1")
    context.bits_per_coded_sample = codec["bits_per_sample"]
    context.reorder_depth = codec["reorder_depth"]
    context.colorspace, context.color_range, context.color_primaries, context.color_trc = codec["color"]


def open_decoder(codec: Codec, hwaccel: Any = None) -> VideoCodecContext:
    try:
        context = cast(VideoCodecContext, av.CodecContext.create(codec["decoder"], "r", hwaccel))
    except ValueError:
        raise MediaError(f"this PyAV has no {codec['decoder']} decoder; install PyAV's own wheel") from None
    context.thread_count = 1  # samples run in parallel instead, and a threaded decoder hangs after a fork
    configure(context, codec)
    context.options = {"max_pixels": str(MAX_PIXELS), **codec["options"]}
    return context


def hash_prefix(frame: av.VideoFrame) -> str:
    return f"{frame.format.name} {frame.colorspace} {frame.color_range}"


def frame_hash(frame: av.VideoFrame, codec: Codec, prefix: str | None = None) -> int:
    """Of all that decides the frame's pixels as they are read, and none of its padding.

    With the `prefix` that it had for the packer, it does not matter what this FFmpeg calls its format.
    """
    layout, planes = frame.format, frame.planes
    if codec.get("hashes_values"):
        arrays = [frame_values(frame)]
    elif layout.is_planar and len(planes) == len(layout.components) and planes[0].line_size > 0:
        sample_bytes = (layout.components[0].bits + 7) // 8
        arrays = [plane_samples(plane, _BYTE, sample_bytes) for plane in planes]
    else:
        arrays = [to_rgb(frame, (frame.height, frame.width))]
    return planes_hash(prefix or hash_prefix(frame), arrays)


def planes_hash(prefix: str, planes: Iterable[NDArray[np.uint8]]) -> int:
    digest = xxhash.xxh3_64(prefix.encode())
    for plane in planes:
        digest.update(np.ascontiguousarray(plane).data)
    return digest.intdigest() & 0xFFFFFFFF
