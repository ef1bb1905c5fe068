"""Which of a file's picture and sound streams is packed: the one that the ffmpeg command takes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import BinaryIO

import av
from av.container import InputContainer

from .container import open_container

_DEFAULT_BONUS = 5_000_000  # the ffmpeg command adds it to the pixels or channels of a stream marked default
_FEW_FRAMES = 10  # a stream with fewer is taken for a poster or a thumbnail


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Without cover art."""
    cover_art = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover_art]


def choose_video(streams: list[av.VideoStream], file: BinaryIO, tick: Callable[[], None]) -> av.VideoStream:
    """The largest or default one, and the first of equals. Stills give way to streams that move."""
    if len(streams) == 1:
        return streams[0]
    num_frames = _count_first_frames(file, [stream.index for stream in streams], tick)

    def rank(stream: av.VideoStream) -> tuple[bool, bool, int, int]:
        context, frames = stream.codec_context, num_frames[stream.index]
        pixels = context.width * context.height if context else 0
        return context is not None, frames >= _FEW_FRAMES, min(frames, 2), pixels + _bonus(stream)

    return max(streams, key=rank)


def choose_audio(container: InputContainer) -> av.AudioStream | None:
    """The default one or that with most channels, and the first of equals."""

    def rank(stream: av.AudioStream) -> tuple[bool, int]:
        context = stream.codec_context
        channels = context.layout.nb_channels if context and context.sample_rate else 0
        return channels > 0, channels + _bonus(stream)

    return max(container.streams.audio, key=rank, default=None)


def _bonus(stream: av.stream.Stream) -> int:
    return _DEFAULT_BONUS if stream.disposition & av.stream.Disposition.default else 0


def _count_first_frames(file: BinaryIO, indices: list[int], tick: Callable[[], None]) -> Counter[int]:
    """By stream, until each has more than a few. The file is left where it was, since it is being played."""
    counts = Counter[int]()
    offset = file.tell()
    # Damage is reported when the chosen stream is played.
    with open_container(file) as container, contextlib.suppress(av.FFmpegError, IndexError):
        for packet in container.demux([container.streams[index] for index in indices]):
            tick()
            if packet.size:
                counts[packet.stream.index] += 1
            if all(counts[index] >= _FEW_FRAMES for index in indices):
                break
    file.seek(offset)
    return counts
