"""Reading a file's packets once, without decoding them, to learn where decoding may start."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any, BinaryIO

import av
import numpy as np

from lmdbvid.media import bitstream
from lmdbvid.media.container import MATROSKA, MP4
from lmdbvid.media.ingest.playback import Excerpt, Playback
from lmdbvid.media.ingest.timeline import NO_TIME, repaired_timeline

_CONTAINERS_WITH_TRUE_TIMES = (MP4, MATROSKA)
# An intra keyframe of these needs nothing from before it, except for parameter sets.
_CODECS_THAT_RESTART = ("h264", "hevc", "vp8", "vp9", "av1", "ffv1", "mjpeg", "prores")


def survey(file: BinaryIO, tick: Callable[[], None]) -> Survey | None:
    """None if the file has to be played from its start. Damage is left to the spans that it lies in."""
    with Playback(file, keep_damaged=True, tick=tick) as playback:
        if playback.container_name not in _CONTAINERS_WITH_TRUE_TIMES:
            return None
        if playback.codec["name"] not in _CODECS_THAT_RESTART:
            return None
        packets = _PacketLog(playback)
        for _ in playback.frames(on_packet=packets.add, max_frames=1):
            pass
    stamps = playback.packet_stamps()
    has_true_times = NO_TIME not in stamps and len(np.unique(stamps)) == len(stamps)
    if packets.depend_on_earlier_ones or not has_true_times or playback.clock.shifts("video"):
        return None
    return Survey(playback, packets)


class _PacketLog:
    def __init__(self, playback: Playback) -> None:
        self._codec = playback.codec
        self._has_met_parameters = False
        self.keyframes = array("q", [0])  # packet numbers
        self.is_hidden = bytearray()
        self.last_duration_ticks = 0
        self.decoder_options: dict[str, str] = {}
        self.depend_on_earlier_ones = False  # even at a keyframe

    def add(self, packet: av.Packet[Any]) -> None:
        number, data = len(self.is_hidden), bytes(packet)
        self.is_hidden.append(packet.is_discard)
        self.last_duration_ticks = packet.duration or 0
        if packet.is_keyframe and number:
            self.keyframes.append(number)

        options = bitstream.decoder_options(self._codec["name"], data)
        if number == 0:
            self.decoder_options = options
        # Once packets bring parameter sets, each keyframe has to repeat them.
        has_parameters = bitstream.changes_parameters(self._codec, 0, data)
        self._has_met_parameters |= has_parameters
        if (
            has_parameters != (packet.is_keyframe and self._has_met_parameters)
            or options not in ({}, self.decoder_options)
            or packet.has_sidedata("new_extradata")
        ):
            self.depend_on_earlier_ones = True


class Survey:
    """A file's frames as its packets promise them. What is then decoded must be checked against this."""

    def __init__(self, playback: Playback, packets: _PacketLog) -> None:
        self.playback = playback  # has seen every packet, and the first frame
        self._stamps = stamps = playback.packet_stamps()
        self._keyframes = np.array(packets.keyframes)
        self._decoder_options = packets.decoder_options
        first_frame = playback.timeline()
        shown = np.flatnonzero(~np.frombuffer(packets.is_hidden, bool) & (stamps >= first_frame.origin_ticks))
        self._frame_packets = shown[np.argsort(stamps[shown])]
        self.timeline = repaired_timeline(
            stamps[self._frame_packets],
            first_frame.time_base,
            playback.declared_fps,
            packets.last_duration_ticks,
        )

    def excerpt(self, frames: range) -> Excerpt:
        """The packets for these frames, from the last keyframe that is decoded and shown before them all."""
        packets = self._frame_packets[frames.start : frames.stop]
        position = int(np.searchsorted(self._keyframes, packets.min(), "right")) - 1
        while position and self._stamps[self._keyframes[position]] > self._stamps[packets[0]]:
            position -= 1  # in an open GOP
        first, stop = int(self._keyframes[position]), int(packets.max()) + 1
        # Demuxers differ in whether they seek by decoding or by display time, so aim a keyframe early.
        seek_ticks = int(self._stamps[self._keyframes[position - 1]]) if position > 1 else None
        return Excerpt(
            seek_ticks=seek_ticks,
            first_ticks=int(self._stamps[first]),
            num_packets=stop - first,
            decoder_options=self._decoder_options,
            is_at_start=first == 0,
        )
