"""Encoding frames anew: H.264 laid out for random access, or FFV1 where nothing may be lost."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
from av.codec.context import Flags
from av.video.frame import PictureType

from ..blob import Spool
from ..errors import MediaError
from .convert import reformat
from .decode import make_packet, open_decoder
from .index import Indexer
from .source import describe
from .timeline import Timeline
from .track import Track

DEFAULT_CRF = 25.0

_X264 = ":".join(
    [
        # Closed GOPs of I, 11 B, P, 11 B, P. Nothing refers to a B-frame, so a frame costs about 3 decodes.
        "keyint=25:bframes=11:b-adapt=0:b-pyramid=none:ref=1:scenecut=0",
        # Whole macroblocks decode faster. So does `tune=fastdecode`, which drops CABAC and deblocking.
        "partitions=i8x8",
        # Bits go to being close to the source, not to looking sharp: a decibel more at the same size.
        "psy=0:aq-mode=0:chroma-qp-offset=2",
        "annexb=0",
    ]
)


@dataclass(frozen=True)
class Transcode:
    short_side: int | None = None
    fps: float | None = None
    crf: float = DEFAULT_CRF


def shrink(shape: tuple[int, int], short_side: int | None, *, multiple: int = 1) -> tuple[int, int]:
    """`shape` with its short side at most `short_side`."""
    if short_side is None or min(shape) <= short_side:
        return shape
    height, width = (
        short_side
        if side == min(shape)
        else min(side, multiple * round(side * short_side / min(shape) / multiple))
        for side in shape
    )
    return height, width


def encode(
    frames: Iterable[av.VideoFrame],
    rate: Fraction,
    timeline: Callable[[], Timeline],
    spool: Spool,
    settings: Transcode | None,
) -> Track:
    """Encode as `settings` say, or without loss if there are none. `timeline` is asked at the end."""
    encoder: _Encoder | None = None
    for frame in frames:
        encoder = encoder or _Encoder(frame, rate, spool, settings)
        encoder.add(frame)
    assert encoder  # sources without frames have raised
    track = encoder.finish(timeline())
    track["origin"] = "transcoded" if settings else "expanded"
    return track


class _Encoder:
    def __init__(
        self, first: av.VideoFrame, rate: Fraction, spool: Spool, settings: Transcode | None
    ) -> None:
        self._shape = shrink(
            (first.height, first.width), settings.short_side if settings else None, multiple=2
        )
        self._context = context = av.CodecContext.create("libx264" if settings else "ffv1", "w")
        context.height, context.width = self._shape
        context.framerate = rate = rate.limit_denominator(1001) or Fraction(1)
        context.time_base = 1 / rate
        context.thread_count = 1
        context.flags |= Flags.global_header
        self._convert: dict[str, Any] = {}
        if settings:
            # H.264 has no odd sizes with halved chroma, and the size is not ours to change.
            context.pix_fmt = "yuv444p" if self._shape[0] % 2 or self._shape[1] % 2 else "yuv420p"
            context.options = {"crf": str(settings.crf), "tune": "fastdecode", "x264-params": _X264}
            self._keep_color(first)
        else:
            context.pix_fmt, context.gop_size = "bgr0", 1
        try:
            context.open()
        except av.FFmpegError:
            raise MediaError(
                f"it cannot be encoded at {context.width}x{context.height}; use --short-side"
            ) from None
        codec = describe(context, context.codec.canonical_name)
        self._indexer, self._decoder = Indexer(spool, codec), open_decoder(codec)
        self._frames = self._packets = 0

    def _keep_color(self, first: av.VideoFrame) -> None:
        context, layout = self._context, first.format
        context.color_primaries, context.color_trc = first.color_primaries, first.color_trc
        if layout.is_rgb or layout.has_palette or len(layout.components) < 3:
            context.colorspace, context.color_range = 6, 1
            self._convert = {"dst_colorspace": "ITU601", "dst_color_range": 1}
        else:
            context.colorspace = 2 if first.colorspace in (0, 3) else first.colorspace
            context.color_range = 2 if first.color_range == 2 or layout.name.startswith("yuvj") else 1
            self._convert = {"dst_color_range": context.color_range}

    def add(self, frame: av.VideoFrame) -> None:
        if self._convert:
            frame = reformat(
                frame,
                self._shape,
                str(self._context.pix_fmt),
                src_color_range=frame.color_range,
                **self._convert,
            )
        else:
            frame = reformat(reformat(frame, self._shape, "rgb24"), self._shape, "bgr0")
        # The frame table holds the real times, and the source's frame types must not steer the encoder.
        frame.pts, frame.time_base, frame.pict_type = self._frames, self._context.time_base, PictureType.NONE
        self._frames += 1
        self._index(self._context.encode(frame))

    def _index(self, packets: list[av.Packet[Any]]) -> None:
        for packet in packets:
            self._indexer.add_packet(packet)
            numbered = make_packet(bytes(packet))
            numbered.pts = self._packets
            self._packets += 1
            for frame in self._decoder.decode(numbered):
                self._indexer.add_frame(frame)

    def finish(self, line: Timeline) -> Track:
        self._index(self._context.encode(None))
        for frame in self._decoder.decode(None):
            self._indexer.add_frame(frame)
        track = self._indexer.finish(line, self._shape)
        if track is None:
            raise MediaError("its re-encoded frames do not decode the same way twice; please report this")
        return track
