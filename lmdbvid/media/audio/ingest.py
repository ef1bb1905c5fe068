"""Copying a file's sound into a blob."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext
from av.container import InputContainer
from numpy.typing import NDArray

from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool, store_array
from lmdbvid.media.clock import MAX_PAUSE_SECONDS, Shifts, has_guessed_time, may_jump
from lmdbvid.media.container import open_container
from lmdbvid.media.packet import make_packet
from lmdbvid.media.row_buffer import RowBuffer
from lmdbvid.media.streams import choose_audio
from lmdbvid.media.track import MARK_EVERY, add_note, add_notes

from .decoder import SteadySamples, decode_packet, open_decoder, to_samples
from .drift import Drift
from .samples import plain_layout
from .track import PCM, ROW, RUN_UP_SECONDS, AudioCodec, AudioTrack

_MAX_PRIMING_PACKETS = 8  # that a decoder may take before it gives anything
_CODECS_WITH_SPLIT_FRAMES = ("wmapro", "wmalossless", "wmavoice")  # a sound packet of theirs may give nothing
_MAX_GAP_SECONDS = 3600  # a longer step in the timestamps is a broken clock
_MAX_OVERLAP_SECONDS = 1  # and so is a longer step back

_OTHER_TRACKS = "further sound tracks were left out"
_UNDECODED = "packets of sound do not decode, and were left out"


class _NeedsContainerError(Exception):
    """A bare decoder, which has only the stored codec parameters, does not give what playing gives."""


def ingest_audio(
    file: BinaryIO, spool: Spool, origin_seconds: float | None, shifts: Shifts | None = None
) -> AudioTrack | None:
    """The file's best audio stream, if it has one. `origin_seconds` is frame 0 on the container's clock.

    `shifts` move it along with the picture where that clock jumps.
    Its packets are copied. If they do not decode outside their container, its samples are stored instead.
    """
    size_before = spool.size
    try:
        return _ingest(file, spool, origin_seconds, shifts or {}, as_pcm=False)
    except _NeedsContainerError:
        spool.size = size_before
        return _ingest(file, spool, origin_seconds, shifts or {}, as_pcm=True)


def _ingest(
    file: BinaryIO, spool: Spool, origin_seconds: float | None, shifts: Shifts, *, as_pcm: bool
) -> AudioTrack | None:
    with open_container(file) as container:
        stream = choose_audio(container)
        if stream is None:
            return None
        context = stream.codec_context
        if context is None:
            raise MediaError("this FFmpeg has no decoder for its audio; --no-audio packs it without")
        if not context.sample_rate or not context.layout.nb_channels:
            return None  # announced, but never sent
        context.thread_count = 1
        indexer = _AudioIndexer(container, context, spool, origin_seconds, as_pcm=as_pcm)
        for number, packet in enumerate(_packets(container, stream)):
            if number in shifts:
                indexer.start_segment(shifts[number])
            indexer.add_packet(packet)
        track = indexer.finish()
        if track and len(container.streams.audio) > 1:
            add_note(track, _OTHER_TRACKS, len(container.streams.audio) - 1)
        return track


def _packets(container: InputContainer, stream: av.AudioStream) -> Iterator[av.Packet[Any]]:
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except (av.FFmpegError, IndexError):
        return  # the video has already been judged on the same damage


def _describe_codec(context: AudioCodecContext, *, as_pcm: bool) -> AudioCodec:
    layout = context.layout.name
    if "channels" in layout:  # FFmpeg's description of unnamed ones, such as "3 channels"
        layout = plain_layout(context.layout.nb_channels)
    codec = AudioCodec(
        name=context.codec.canonical_name,
        decoder=context.name,
        extradata=context.extradata or b"",
        rate=context.sample_rate,
        layout=layout,
        bit_rate=context.bit_rate or 0,
        options={},
    )
    if as_pcm:
        codec.update({"name": PCM, "decoder": PCM, "extradata": b"", "bit_rate": 0})
    return codec


class _AudioIndexer:
    """Stores packets and builds their table, checking a bare decoder against the container's own."""

    def __init__(
        self,
        container: InputContainer,
        playing_decoder: AudioCodecContext,
        spool: Spool,
        origin_seconds: float | None,
        *,
        as_pcm: bool,
    ) -> None:
        self._container_name = container.format.name
        self._origin_seconds = origin_seconds
        # Beside a picture, the clock's jumps are known already, and a long gap that is left is real.
        closes_pauses = origin_seconds is None and may_jump(container)
        self._max_gap_seconds = MAX_PAUSE_SECONDS if closes_pauses else _MAX_GAP_SECONDS
        self._playing_decoder = playing_decoder
        self._bare_decoder: AudioCodecContext | None = None
        self._spool = spool
        self._as_pcm = as_pcm
        self._codec = _describe_codec(playing_decoder, as_pcm=as_pcm)
        self._steady = SteadySamples(self._codec)
        self._rows = RowBuffer(ROW)
        self._packet_seconds = array("d")  # on the container's clock; infinite where there is no such time
        self._start_seconds: float | None = None  # of sample 0, on that clock
        self._played_samples = 0  # gaps included
        self._end_sample = 0  # of the latest row
        self._drift = Drift(has_picture=origin_seconds is not None)
        self._shift_seconds = 0.0  # added to the container's times
        self._is_at_join = False  # until a packet of a new segment is stored
        self._notes = Counter[str]()

    def start_segment(self, shift_seconds: float) -> None:
        self._shift_seconds = shift_seconds
        self._is_at_join = True

    def add_packet(self, packet: av.Packet[Any]) -> None:
        if self._bare_decoder is None:
            if self._codec["name"].startswith(("wma", "adpcm")):
                # PyAV does not show the container's value.
                self._codec["options"] = {"block_align": str(packet.size)}
            self._bare_decoder = open_decoder(self._codec)
        frames = decode_packet(self._playing_decoder, packet)
        if not self._as_pcm and any(frame.sample_rate != self._codec["rate"] for frame in frames):
            raise _NeedsContainerError  # resampled alone, each packet would have a click at its ends
        played = self._steady.of(frames) if self._as_pcm else to_samples(frames, self._codec)
        self._spool.tick()
        self._count_undecoded(frames)
        if self._as_pcm:
            data, decoded = played.astype("<f4").tobytes(), played
        else:
            data = bytes(packet)
            decoded = to_samples(decode_packet(self._bare_decoder, make_packet(data)), self._codec)
        if not data:
            return

        # Playing trims the encoder's padding from the first and the last packets.
        plays_start = np.array_equal(decoded[: len(played)], played, equal_nan=True)
        plays_end = np.array_equal(decoded[len(decoded) - len(played) :], played, equal_nan=True)
        if not (plays_start or plays_end):
            raise _NeedsContainerError
        if frames and not self._follow_clock(self._time_of(packet, frames[0]), len(played)):
            return
        self._advance(len(decoded), len(played), plays_end=plays_end)
        self._store(packet, data, len(decoded))

    def _count_undecoded(self, frames: list[av.AudioFrame]) -> None:
        if not frames and self._played_samples and self._codec["name"] not in _CODECS_WITH_SPLIT_FRAMES:
            self._notes[_UNDECODED] += 1

    def _time_of(self, packet: av.Packet[Any], frame: av.AudioFrame) -> float | None:
        is_following = self._start_seconds is not None and not self._is_at_join
        if frame.time is None or (is_following and has_guessed_time(packet)):
            return None
        return frame.time + self._shift_seconds

    def _follow_clock(self, frame_seconds: float | None, packet_samples: int) -> bool:
        """Leave a gap where the container's clock has run ahead of the samples. False for a late packet.

        If 48,000 samples at 48 kHz have played, a frame that is due 1.5 s in starts at sample 72,000.
        """
        if self._start_seconds is None:
            self._start_seconds = frame_seconds or 0.0
        rate = self._codec["rate"]
        played_seconds = self._played_samples / rate
        due_seconds = None if frame_seconds is None else frame_seconds - self._start_seconds
        if due_seconds is not None and self._is_broken_step(due_seconds - played_seconds):
            self._shift_seconds += played_seconds - due_seconds
            due_seconds = played_seconds
        correction_seconds = self._drift.correction_seconds(
            due_seconds, played_seconds, packet_samples / rate, is_join=self._is_at_join
        )
        if correction_seconds < 0:
            return False
        if correction_seconds > 0:
            self._played_samples += round(correction_seconds * rate)
        self._is_at_join = False
        return True

    def _is_broken_step(self, step_seconds: float) -> bool:
        return not -_MAX_OVERLAP_SECONDS < step_seconds < self._max_gap_seconds

    def _advance(self, decoded_samples: int, played_samples: int, *, plays_end: bool) -> None:
        """Work out where a packet ends. Padding lies before sample 0, or after the last one.

        Take three packets of 1,024 samples, of which the last 700, all, and the first 100 are played. They
        end at 700, 1,724 and 2,748. The first starts at -324, and the sound has 1,824 samples.
        """
        if self._played_samples == 0 and plays_end:
            self._end_sample = played_samples
        elif played_samples > self._end_sample - self._played_samples > 0:
            self._end_sample = self._played_samples + decoded_samples  # it covers the padding before a join
        else:
            self._end_sample = max(self._end_sample, self._played_samples) + decoded_samples
        self._played_samples += played_samples

    def _store(self, packet: av.Packet[Any], data: bytes, decoded_samples: int) -> None:
        if self._as_pcm or packet.pts is None:
            self._packet_seconds.append(math.inf)
        else:
            self._packet_seconds.append(packet.pts * float(packet.time_base or 0) + self._shift_seconds)
        offset, size, checksum = self._spool.append(data)
        start_sample = self._end_sample - decoded_samples
        self._rows.append(end=self._end_sample, pts=start_sample, offset=offset, size=size, checksum=checksum)

    def finish(self) -> AudioTrack | None:
        if self._start_seconds is None:
            if len(self._rows) > _MAX_PRIMING_PACKETS:
                raise MediaError("none of its audio decodes; --no-audio packs it without")
            return None
        rows = self._rows.to_array()
        rows["pts"] = self._remux_pts(rows["pts"], self._start_seconds)
        origin_seconds = self._origin_seconds
        track = AudioTrack(
            codec=self._codec,
            container=self._container_name,
            start=0.0 if origin_seconds is None else self._start_seconds - origin_seconds,
            samples=self._played_samples,
            table=store_array(self._spool, rows),
            marks=rows["end"][::MARK_EVERY].tobytes(),
        )
        add_notes(track, self._notes)
        return track

    def _remux_pts(self, counted_pts: NDArray[np.int64], start_seconds: float) -> NDArray[np.float64]:
        """The container's own times allow for the decoder's delay, so a remux needs them unless they jump."""
        rate = self._codec["rate"]
        container_pts = np.rint((np.array(self._packet_seconds) - start_seconds) * rate)
        is_near = np.abs(container_pts - counted_pts) < RUN_UP_SECONDS * rate
        return np.where(is_near, container_pts, counted_pts)
