"""Describing a track that has been written."""

from __future__ import annotations

import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from lmdbvid.format.spool import Spool, store_array
from lmdbvid.media.pixels.tone_map import ToneMap
from lmdbvid.media.track import MARK_EVERY, Codec, Kind, Track

from .timeline import Timeline


def describe_codec(context: VideoCodecContext, decoder_name: str) -> Codec:
    return Codec(
        name=context.codec.canonical_name,
        decoder=decoder_name,
        tag=context.codec_tag.encode("latin-1"),
        extradata=context.extradata or b"",
        width=context.width,
        height=context.height,
        pixel_format=context.pix_fmt or "",
        bits_per_sample=0 if context.is_encoder else context.bits_per_coded_sample,
        reorder_depth=context.reorder_depth,
        color=[context.colorspace, context.color_range, context.color_primaries, context.color_trc],
        options={},
        side_data={},
    )


def new_track(
    spool: Spool,
    rows: NDArray[np.void],
    timeline: Timeline,
    *,
    kind: Kind,
    codec: Codec,
    num_packets: int,
    shape: tuple[int, int],
) -> Track:
    """Store the frame table, and describe a plain track. Callers then set what is special about theirs."""
    height, width = shape
    return Track(
        kind=kind,
        codec=codec,
        container="",
        frames=timeline.num_frames,
        packets=num_packets,
        height=height,
        width=width,
        orientation=0,
        pixel_aspect=[1, 1],
        time_base=[timeline.time_base.numerator, timeline.time_base.denominator],
        duration=timeline.duration_ticks,
        fps=timeline.fps,
        table=store_array(spool, rows),
        marks=rows["time"][: timeline.num_frames : MARK_EVERY].tobytes(),
        decodes=1.0,
        deep=False,
        origin="copied",
        damage=None,
    )


def set_tone_map(track: Track, tone_map: ToneMap | None, spool: Spool) -> None:
    if tone_map:
        track["tone_map"] = spool.append(tone_map.stored)
