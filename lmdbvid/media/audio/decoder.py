"""From packets to samples."""

from __future__ import annotations

from typing import Any, cast

import av
from av.audio.codeccontext import AudioCodecContext

from .samples import Resampler, Samples, from_frame, join, num_channels, plain_layout, resample
from .track import AudioCodec


def configure(context: AudioCodecContext, codec: AudioCodec) -> None:
    context.sample_rate = codec["rate"]
    context.layout = codec["layout"]
    context.bit_rate = codec["bit_rate"]
    context.thread_count = 1
    context.options = dict(codec["options"])
    if codec["extradata"]:
        context.extradata = codec["extradata"]


def open_decoder(codec: AudioCodec) -> AudioCodecContext:
    context = cast(AudioCodecContext, av.CodecContext.create(codec["decoder"], "r"))
    configure(context, codec)
    return context


def decode_packet(context: AudioCodecContext, packet: av.Packet[Any]) -> list[av.AudioFrame]:
    try:
        return context.decode(packet)
    except av.FFmpegError:
        return []  # a player goes on, too


def to_samples(frames: list[av.AudioFrame], codec: AudioCodec) -> Samples:
    """In the rate and layout that the stream began with, even if they have changed since."""
    rate, layout = codec["rate"], codec["layout"]
    channels = num_channels(layout)
    pieces = []
    for frame in frames:
        samples = from_frame(frame)
        if frame.sample_rate != rate or frame.layout.nb_channels != channels:
            frame_layout = plain_layout(frame.layout.nb_channels)
            samples = resample(samples, frame.sample_rate, frame_layout, rate, layout)
        pieces.append(samples)
    return join(pieces, channels)


class SteadySamples:
    """As `to_samples`, for all of a sound's frames in turn. A change of rate then leaves no seams."""

    def __init__(self, codec: AudioCodec) -> None:
        self._rate, self._layout = codec["rate"], codec["layout"]
        self._resampler: Resampler | None = None

    def of(self, frames: list[av.AudioFrame]) -> Samples:
        pieces, channels = [], num_channels(self._layout)
        for frame in frames:
            rate, layout = frame.sample_rate, plain_layout(frame.layout.nb_channels)
            if self._resampler and (self._resampler.rate, self._resampler.layout) != (rate, layout):
                pieces.append(self._resampler.finish())
                self._resampler = None
            if self._resampler is None and (rate, frame.layout.nb_channels) != (self._rate, channels):
                self._resampler = Resampler(rate, layout, self._rate, self._layout)
            pieces.append(self._resampler.add(from_frame(frame)) if self._resampler else from_frame(frame))
        return join(pieces, channels)
