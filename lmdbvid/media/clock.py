"""One clock for picture and sound, in a file whose own clock restarts or jumps.

Such a file is a row of segments, as when recordings are joined with `cat`. Each segment is moved as a whole
to where the one before it ends, so its picture and its sound stay together.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import av
from av.container import InputContainer

# These are the ffmpeg command's limits.
MAX_PAUSE_SECONDS = 10.0  # in a format whose clock may jump
SLACK_SECONDS = 0.1  # a step back, or an overlap, that does not count

# Seconds to add to a stream's times from some packet on, by that packet's number. It has each join.
Shifts = dict[int, float]


def may_jump(container: InputContainer) -> bool:
    """True of MPEG-TS and its like. In an MP4, a long step is a real pause."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def has_guessed_time(packet: av.Packet[Any]) -> bool:
    """MPEG stamps one packet of sound in each group. FFmpeg's guess for the rest fails at a new rate."""
    if packet.pos is not None or packet.stream.type != "audio":
        return False
    return packet.stream.container.format.name in ("mpegts", "mpeg")


@dataclass
class _Run:
    """One stream's packets in one segment."""

    first_packet: int
    start_seconds: float = math.inf
    end_seconds: float = -math.inf


@dataclass
class _Segment:
    file_offset: int
    latest_seconds: float  # the decoding time that it has come to
    runs: dict[str, _Run] = field(default_factory=dict)  # by "video" and "audio"


@dataclass
class _Stream:
    segment: _Segment
    latest_seconds: float  # when its latest packet with a time of its own is decoded
    next_seconds: float  # when the next is expected


class Clock:
    """Takes the packets of one picture stream and one sound stream, in the order of the file."""

    def __init__(self, container: InputContainer, reorder_seconds: float) -> None:
        """`reorder_seconds` is how far back a time may step in a format that has no decoding times."""
        self._max_pause_seconds = MAX_PAUSE_SECONDS if may_jump(container) else math.inf
        self._max_step_back_seconds = SLACK_SECONDS if may_jump(container) else reorder_seconds
        self._segments: list[_Segment] = []
        self._streams: dict[str, _Stream] = {}
        self._num_packets = {"video": 0, "audio": 0}

    def add_packet(self, packet: av.Packet[Any]) -> None:
        kind = packet.stream.type
        number = self._num_packets[kind]
        self._num_packets[kind] += 1
        # Nothing is decoded after it is shown, but a dts that FFmpeg has guessed misses a restart.
        ticks = min((time for time in (packet.dts, packet.pts) if time is not None), default=None)
        if ticks is None:
            return
        tick_seconds = float(packet.time_base or 0)
        seconds, duration_seconds = ticks * tick_seconds, (packet.duration or 0) * tick_seconds
        segment = self._existing_segment(self._streams.get(kind), seconds, packet.pos)
        if segment is None:
            segment = _Segment(packet.pos or 0, seconds)
            self._segments.append(segment)
        segment.latest_seconds = max(segment.latest_seconds, seconds + duration_seconds)
        stream = self._streams.setdefault(kind, _Stream(segment, seconds, seconds))
        stream.segment, stream.next_seconds = segment, seconds + duration_seconds
        if not has_guessed_time(packet):
            stream.latest_seconds = seconds
        shown_seconds = seconds if packet.pts is None else packet.pts * tick_seconds
        run = segment.runs.setdefault(kind, _Run(number))
        run.start_seconds = min(run.start_seconds, shown_seconds)
        run.end_seconds = max(run.end_seconds, shown_seconds + duration_seconds)

    def _existing_segment(
        self, stream: _Stream | None, seconds: float, offset: int | None
    ) -> _Segment | None:
        """The segment of a packet, or None if it starts one."""
        newest = self._segments[-1] if self._segments else None
        if stream is None or newest is None:
            return newest
        steps_back = seconds < stream.latest_seconds - self._max_step_back_seconds
        # A pause in one stream is real if the other played on through it.
        jumps_ahead = seconds > stream.segment.latest_seconds + self._max_pause_seconds
        is_break = steps_back or jumps_ahead
        # The other stream has started a segment. This one's last packets may still be on their way.
        if stream.segment is not newest and abs(seconds - newest.latest_seconds) < MAX_PAUSE_SECONDS:
            lies_in_newest = offset is not None and offset >= newest.file_offset
            if is_break or (lies_in_newest and seconds > stream.next_seconds + SLACK_SECONDS):
                return newest
        return None if is_break else stream.segment

    def shifts(self, kind: str) -> Shifts:
        """For "video" or "audio".

        If picture and sound end at 5.0 and 4.6 s, and both start again at 1.0, they move by 4.0 s, and the
        sound has a gap. Had it ended at 5.5 s, they would move by 4.5 s, and the picture would wait.
        """
        shifts: Shifts = {}
        end_seconds: dict[str, float] = {}
        for number, segment in enumerate(self._segments):
            needed = {
                name: end_seconds[name] - run.start_seconds
                for name, run in segment.runs.items()
                if name in end_seconds
            }
            shift_seconds = max(needed.values(), default=0.0)
            if shift_seconds - needed.get("video", -math.inf) <= SLACK_SECONDS:
                shift_seconds = needed["video"]  # an encoder's padding should not disturb the frame rate
            end_seconds |= {name: run.end_seconds + shift_seconds for name, run in segment.runs.items()}
            if number and kind in segment.runs:
                shifts[segment.runs[kind].first_packet] = shift_seconds
        return shifts
