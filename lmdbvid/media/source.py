"""Playing a file from the start, as FFmpeg does. This defines what frame i is."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from ..errors import MediaError
from . import orientation
from .container import missing_bytes, open_container
from .convert import to_rgb
from .timeline import NO_TIME, Timeline, timeline
from .track import MAX_FRAMES, MAX_PIXELS, Codec

_HDR_TRANSFERS = (16, 18)  # PQ and HLG


class NoVideoError(MediaError):
    """The file holds sound alone."""


def describe(context: VideoCodecContext, decoder: str) -> Codec:
    return Codec(
        name=context.codec.canonical_name,
        decoder=decoder,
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


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise MediaError(
            f"it is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels; scale it down first"
        )


class Source:
    """The best video stream of a file. Most attributes are known once `frames` has been run through."""

    def __init__(self, file: BinaryIO, *, keep_damaged: bool, tick: Callable[[], None]) -> None:
        self._file, self._keep_damaged, self._tick = file, keep_damaged, tick
        self._container = open_container(file)
        try:
            self._stream = self._best_stream()
        except BaseException:
            self._container.close()
            raise
        self._context = self._stream.codec_context
        self._context.thread_count = 1
        self._context.options = {"max_pixels": str(MAX_PIXELS)}
        self.codec = describe(self._context, self._context.name)
        self.container = self._container.format.name
        self.has_audio = bool(self._container.streams.audio)
        self.time_base = Fraction(*_ratio(self._stream.time_base, (1, 90000)))
        self.pixel_aspect = list(_ratio(self._stream.sample_aspect_ratio, (1, 1)))
        rates = (self._stream.average_rate, self._stream.guessed_rate)
        if av.format.Flags.no_timestamps in av.format.Flags(self._container.format.flags):
            rates = (self._context.framerate, None)  # the demuxer's rate is a placeholder
        self.rate = Fraction(*_ratio(rates[0] or rates[1], (25, 1)))
        self.shape = (0, 0)
        self.orientation = 0
        self.deep = False
        self.damage: str | None = None
        self.stamps = array("q")  # by packet
        self._shown = array("q")  # by frame: its packet's stamp
        self._last_duration = 0

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def _best_stream(self) -> av.VideoStream:
        streams = self._container.streams
        moving = [s for s in streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not moving and streams.audio:
            raise NoVideoError("it holds audio and no video; pass --audio-files to pack such files")
        if not moving:
            raise MediaError("it holds no video stream")
        best = streams.best("video")
        stream = next((s for s in moving if best and s.index == best.index), moving[0])
        if stream.codec_context is None:
            raise MediaError("this FFmpeg has no decoder for its video codec; convert it first")
        check_pixels(stream.codec_context.height, stream.codec_context.width)
        return stream

    def frames(self, keep: Callable[[av.Packet[Any]], None] | None = None) -> Iterator[av.VideoFrame]:
        """Yield the frames in display order. A frame's pts is its packet's number, as given to `keep`."""
        for packet in self._packets():
            if packet is not None and keep:
                keep(packet)
            try:
                frames = self._context.decode(packet)
            except av.FFmpegError as error:
                # A stream may well start between keyframes, where nothing can be decoded yet.
                if self._shown or packet is None or packet.is_keyframe:
                    self._damaged(f"packet {len(self.stamps) - 1} does not decode ({error.strerror})")
                continue
            for frame in frames:
                self._note(frame)
                yield frame
        if not self._shown:
            raise MediaError("no frame of it decodes")
        self.codec["reorder_depth"] = self._context.reorder_depth
        if missing := missing_bytes(self._file, self._stream):
            self._damaged(f"it is cut off, with {missing:,} bytes or more missing")

    def _packets(self) -> Iterator[av.Packet[Any] | None]:
        try:
            for packet in self._container.demux(self._stream):
                self._tick()
                if not packet.size:
                    continue  # a decoder would take it for the end
                if len(self.stamps) >= MAX_FRAMES:
                    raise MediaError(f"it is over the limit of {MAX_FRAMES:,} frames; cut it into pieces")
                # Transport streams flag every join between segments, though nothing is lost there.
                if packet.is_corrupt and self.container != "mpegts":
                    self._damaged(f"packet {len(self.stamps)} is incomplete")
                stamp = packet.dts if packet.pts is None else packet.pts
                packet.pts = len(self.stamps)
                self.stamps.append(NO_TIME if stamp is None else stamp)
                yield packet
        except (av.FFmpegError, IndexError) as error:  # PyAV trips over streams that appear late
            self._damaged(f"it cannot be read past packet {len(self.stamps)} ({error})")
        yield None

    def _note(self, frame: av.VideoFrame) -> None:
        if not self._shown:
            self.shape = (frame.height, frame.width)
            matrix = frame.side_data.get("DISPLAYMATRIX")
            self.orientation = orientation.from_matrix(bytes(matrix)) if matrix else 0
            self.deep = frame.format.components[0].bits > 8 or frame.color_trc in _HDR_TRANSFERS
            try:
                to_rgb(frame, self.shape)
            except av.FFmpegError:
                raise MediaError(
                    f"FFmpeg cannot turn its pixels ({frame.format.name}, colour matrix {frame.colorspace}) "
                    "into RGB; convert it first"
                ) from None
        if frame.is_corrupt:
            self._damaged(f"frame {len(self._shown)} decodes with errors")
        known = frame.pts is not None and 0 <= frame.pts < len(self.stamps)
        self._shown.append(self.stamps[frame.pts or 0] if known else NO_TIME)
        self._last_duration = frame.duration

    def _damaged(self, how: str) -> None:
        if not self._keep_damaged:
            raise MediaError(f"it is damaged: {how}; --keep-damaged keeps what decodes")
        self.damage = self.damage or how

    def timeline(self) -> Timeline:
        stamps: NDArray[np.int64] = np.array(self._shown, np.int64)
        return timeline(stamps, self.time_base, self.rate, self._last_duration)


def _ratio(value: Any, default: tuple[int, int]) -> tuple[int, int]:
    # PyAV gives a Fraction or None, and from version 19 a rational of its own.
    return (int(value.numerator), int(value.denominator)) if value and value.numerator > 0 else default
