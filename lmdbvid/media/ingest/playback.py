"""Playing a file from the start, as FFmpeg does. This defines what frame i is."""

from __future__ import annotations

import itertools
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.video.frame import PictureType

from lmdbvid.errors import MediaError
from lmdbvid.media.clock import Clock
from lmdbvid.media.container import missing_bytes, open_container
from lmdbvid.media.decode.decoder import open_decoder
from lmdbvid.media.pixels import orientation, tone_map
from lmdbvid.media.pixels.reference import to_rgb
from lmdbvid.media.pixels.values import Values, frame_palette, frame_values
from lmdbvid.media.streams import choose_audio, choose_video, video_streams
from lmdbvid.media.tiles.planes import planes_of_frame
from lmdbvid.media.track import MAX_FRAMES, MAX_PIXELS, Raw

from .container_crop import margins_of
from .timeline import MAX_REORDER_FRAMES, NO_TIME, Ticks, Timeline, repaired_timeline
from .tracks import describe_codec

# What FFmpeg assumes of a stream that does not say.
_DEFAULT_TIME_BASE = Fraction(1, 90000)
_DEFAULT_FPS = Fraction(25)
_NO_PACKET = -1
_DECODERS_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_FRAMES_HELD = 8  # by then, a decoder has let go of most
_HOLE_STEP = 8  # in pixels. A hole is made of blocks of at least 16


class NoVideoError(MediaError):
    """The file holds sound alone."""


class SeekError(Exception):
    """An excerpt may not give the frames that playing from the start gives."""


class Excerpt(NamedTuple):
    """Some consecutive packets, from a keyframe on. Ticks are on the container's clock."""

    seek_ticks: int | None  # somewhere before them
    first_ticks: int
    num_packets: int
    decoder_options: dict[str, str]  # what a decoder would have learnt from the file's first packet
    is_at_start: bool


class Playback:
    """One pass over the best video stream of a file. `tick` is called at every packet, as a sign of life."""

    def __init__(
        self,
        file: BinaryIO,
        *,
        keep_damaged: bool,
        tick: Callable[[], None],
        raw: bool = False,
        excerpt: Excerpt | None = None,
    ) -> None:
        self._excerpt = excerpt
        self._file = file
        self._keep_damaged = keep_damaged
        self._tick = tick
        self._is_raw = raw
        self._container = open_container(file)
        try:
            self._stream = self._best_stream()
        except BaseException:
            self._container.close()
            raise
        self._decoder = self._stream.codec_context
        self._decoder.thread_count = 1
        options = excerpt.decoder_options if excerpt else {}
        self._decoder.options = {"max_pixels": str(MAX_PIXELS), **options}
        self._time_base = _to_fraction(self._stream.time_base, _DEFAULT_TIME_BASE)
        self._packet_stamps = array("q")  # in ticks, on the container's clock
        self._frame_packets = array("q")  # the number of each frame's packet
        self._last_frame_ticks = 0

        self.codec = describe_codec(self._decoder, self._decoder.name)
        self.codec["options"] |= options
        self._keep_alpha()
        self._holes = _HoleFinder() if self.codec["name"] == "hevc" else None
        if raw:
            self.codec["hashes_values"] = True
        self.container_name = self._container.format.name
        self.has_audio = bool(self._container.streams.audio)
        self.pixel_aspect = _to_fraction(self._stream.sample_aspect_ratio, Fraction(1))  # as stored
        self.declared_fps = self._declared_fps()
        self.num_other_streams = len(video_streams(self._container)) - 1
        # These are known once `frames` has been run through.
        self.clock = Clock(self._container, float(MAX_REORDER_FRAMES / self.declared_fps))
        self.num_resized_frames = 0
        self.stored_shape = (0, 0)
        self.margins = margins_of(self._stream)
        self.orientation = 0
        self.deep = False
        self.tone_map: tone_map.ToneMap | None = None
        self.pixel_format = ""
        self.raw: Raw | None = None  # if that was asked for
        self.damage: str | None = None
        self.has_holes = False  # so that only the frames of this pass have one value

    def __enter__(self) -> Playback:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def frames(
        self, on_packet: Callable[[av.Packet[Any]], None] | None = None, max_frames: int = MAX_FRAMES
    ) -> Iterator[av.VideoFrame]:
        """Yield the frames in display order. A frame's pts is the number of its packet, counted from 0.

        Once `max_frames` have come, the other packets are read but not decoded.
        """
        for packet in self._packets():
            if on_packet:
                on_packet(packet)
            if len(self._frame_packets) < max_frames:
                yield from self._decode(packet)
        yield from self._decode(None)  # the frames that the decoder still holds
        if not self._frame_packets and self._excerpt:
            raise SeekError
        if not self._frame_packets:
            raise MediaError("no frame of it decodes")
        self.codec["reorder_depth"] = self._decoder.reorder_depth
        missing = 0 if self._excerpt else missing_bytes(self._file, self._stream)
        if missing:
            self._report_damage(f"it is cut off, with {missing:,} bytes or more missing")

    def timeline(self) -> Timeline:
        return repaired_timeline(
            self.frame_stamps(), self._time_base, self.declared_fps, self._last_frame_ticks
        )

    def frame_stamps(self) -> Ticks:
        """The stamp of each frame's packet, in display order."""
        packets = np.array(self._frame_packets, np.int64)
        return np.where(packets == _NO_PACKET, NO_TIME, self.packet_stamps()[packets])

    def packet_stamps(self) -> Ticks:
        """Each packet's time on the container's clock with its jumps taken out, or NO_TIME."""
        stamps = np.array(self._packet_stamps, np.int64)
        shifts = self.clock.shifts("video")
        for first_packet, stop in itertools.pairwise([*shifts, len(stamps)]):
            segment = stamps[first_packet:stop]
            segment[segment != NO_TIME] += round(shifts[first_packet] / self._time_base)
        return stamps

    def _best_stream(self) -> av.VideoStream:
        videos = video_streams(self._container)
        if not videos and self._container.streams.audio:
            raise NoVideoError("it holds audio and no video; pass --audio-files to pack such files")
        if not videos:
            raise MediaError("it holds no video stream")
        stream = choose_video(videos, self._file, self._tick)
        if stream.codec_context is None:
            raise MediaError("this FFmpeg has no decoder for its video codec; convert it first")
        height, width = stream.codec_context.height, stream.codec_context.width
        if height * width > MAX_PIXELS:
            raise MediaError(
                f"it is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels; scale it down first"
            )
        return stream

    def _keep_alpha(self) -> None:
        """WebM has it beside each packet, and only libvpx decodes that."""
        tags = {name.lower(): value for name, value in self._stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and self.codec["name"] in _DECODERS_WITH_ALPHA:
            self.codec["decoder"] = _DECODERS_WITH_ALPHA[self.codec["name"]]
            self.codec["pixel_format"] = "yuva420p"
            self._decoder = open_decoder(self.codec)

    def _declared_fps(self) -> Fraction:
        if av.format.Flags.no_timestamps in av.format.Flags(self._container.format.flags):
            return _to_fraction(self._decoder.framerate, _DEFAULT_FPS)  # the demuxer's rate is a placeholder
        return _to_fraction(self._stream.average_rate or self._stream.guessed_rate, _DEFAULT_FPS)

    def _packets(self) -> Iterator[av.Packet[Any]]:
        """The packets, each with its number in place of its pts, which the decoder passes on to its frame."""
        try:
            for packet in self._demux():
                self._tick()
                if not packet.size:
                    continue  # a decoder would take it for the end
                self.clock.add_packet(packet)
                if packet.stream.type == "audio":
                    continue
                number = len(self._packet_stamps)
                if number >= MAX_FRAMES:
                    raise MediaError(f"it is over the limit of {MAX_FRAMES:,} frames; cut it into pieces")
                # Transport streams flag every join between segments, though nothing is lost there.
                if packet.is_corrupt and self.container_name != "mpegts":
                    self._report_damage(f"packet {number} is incomplete")
                stamp = packet.dts if packet.pts is None else packet.pts
                self._packet_stamps.append(NO_TIME if stamp is None else stamp)
                packet.pts = number
                yield packet
        except (av.FFmpegError, IndexError) as error:  # PyAV raises IndexError for streams that appear late
            self._report_damage(f"it cannot be read past packet {len(self._packet_stamps)} ({error})")

    def _demux(self) -> Iterator[av.Packet[Any]]:
        excerpt = self._excerpt
        if excerpt is None:
            sound = choose_audio(self._container)
            return self._container.demux([self._stream, sound] if sound else [self._stream])
        if excerpt.seek_ticks is not None:
            try:
                self._container.seek(excerpt.seek_ticks, stream=self._stream)
            except av.FFmpegError:
                raise SeekError from None
        packets = (packet for packet in self._container.demux(self._stream) if packet.size)
        from_first = itertools.dropwhile(lambda packet: packet.pts != excerpt.first_ticks, packets)
        return itertools.islice(from_first, excerpt.num_packets)

    def _decode(self, packet: av.Packet[Any] | None) -> Iterator[av.VideoFrame]:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            # A stream may well start between keyframes, where nothing can be decoded yet.
            if self._frame_packets or packet is None or packet.is_keyframe:
                number = len(self._packet_stamps) - 1
                self._report_damage(f"packet {number} does not decode ({error.strerror})")
            return
        for frame in frames:
            self._record_frame(frame)
            yield frame

    def _record_frame(self, frame: av.VideoFrame) -> None:
        if not self._frame_packets:
            self._inspect_first_frame(frame)
        if (frame.height, frame.width) != self.stored_shape:
            self.num_resized_frames += 1
        if self._is_raw and (self.num_resized_frames or frame.format.name != self.pixel_format):
            raise MediaError(
                f"its size or pixel format changes at frame {len(self._frame_packets)}, which a raw stream's "
                "cannot; cut it there"
            )
        if frame.is_corrupt:
            self._report_damage(f"frame {len(self._frame_packets)} decodes with errors")
        if self._holes and self._holes.has_hole(frame):
            self.has_holes = True
            self._report_damage(f"a part of frame {len(self._frame_packets)} is missing")
        packet_number = frame.pts
        if packet_number is not None and 0 <= packet_number < len(self._packet_stamps):
            self._frame_packets.append(packet_number)
        else:
            self._frame_packets.append(_NO_PACKET)
        self._last_frame_ticks = frame.duration

    def _inspect_first_frame(self, frame: av.VideoFrame) -> None:
        is_intra_keyframe = frame.pts == 0 and frame.pict_type == PictureType.I
        if self._excerpt and not self._excerpt.is_at_start and not is_intra_keyframe:
            raise SeekError  # as where a keyframe only begins a gradual refresh
        self.stored_shape = (frame.height, frame.width)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix:
            self.orientation = orientation.from_matrix(bytes(matrix))
        self.deep = frame.format.components[0].bits > 8 or frame.color_trc in tone_map.HDR_TRANSFERS
        self.tone_map = None if self._is_raw else tone_map.of_frame(frame)
        self.pixel_format = frame.format.name
        if self._is_raw:
            values = frame_values(frame)
            self.raw = Raw(dtype=values.dtype.name, channels=values.shape[2], palette=frame_palette(frame))
        try:
            to_rgb(frame, self.stored_shape)
        except av.FFmpegError:
            raise MediaError(
                f"FFmpeg cannot turn its pixels ({frame.format.name}, colour matrix {frame.colorspace}) "
                "into RGB; convert it first"
            ) from None

    def _report_damage(self, description: str) -> None:
        if not self._keep_damaged:
            raise MediaError(f"it is damaged: {description}; --keep-damaged keeps what decodes")
        if self.damage is None:
            self.damage = description


class _HoleFinder:
    """Finds the parts of a frame that a decoder never wrote.

    FFmpeg's HEVC decoder says nothing when a damaged slice ends early. The rest of the frame then shows
    whatever was in its buffer, which differs from read to read. A new buffer holds zeros, so we leave zeros
    in the used ones too, and look for that: no real picture has the colour with Y, U and V all 0.

    It takes each frame as it comes out, and the frame's taker must be done with it a few frames later.
    """

    def __init__(self) -> None:
        self._held = deque[av.VideoFrame]()

    def has_hole(self, frame: av.VideoFrame) -> bool:
        if not frame.format.name.startswith("yuv"):
            return False
        self._held.append(frame)
        if len(self._held) > _FRAMES_HELD:
            used = self._held.popleft()
            used.make_writable()  # which copies it, if later frames still refer to it
            for plane in planes_of_frame(used):
                plane.fill(0)
        y, u, v = (self._sampled(plane, frame) for plane in planes_of_frame(frame)[:3])
        return bool(((u | v) == 0).any()) and not y.all()

    @staticmethod
    def _sampled(plane: Values, frame: av.VideoFrame) -> Values:
        rows, columns = plane.shape
        return plane[:: _HOLE_STEP * rows // frame.height or 1, :: _HOLE_STEP * columns // frame.width or 1]


def _to_fraction(value: Any, default: Fraction) -> Fraction:
    # PyAV gives a Fraction or None, and from version 19 a rational of its own.
    if value and value.numerator > 0:
        return Fraction(int(value.numerator), int(value.denominator))
    return default
