"""What the two decoding loops share: PyAV's in plain.py, and the core's in compiled.py."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from lmdbvid.format.blob import Bytes
from lmdbvid.media import bitstream
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.track import KEYFRAME, Codec, TrackReader

from .canvas import Canvas
from .plan import Run

GAP_BYTES = 64 << 10  # unwanted packets up to this size are read over, which beats a second read

# A keyframe of these leaves a flushed decoder nothing of what it saw before, except for parameter sets.
_STARTS_AFRESH = {"h264", "hevc", "vp8", "vp9", "av1"}


class Start(enum.IntEnum):
    CARRY_ON = 0  # with the packets after those of the last feed
    FLUSH = 1
    REOPEN = 2


class Feed(NamedTuple):
    """A run, fetched. The loop takes frames that it holds, then sends packets, and then drains the decoder.

    It stops as soon as the targets have come, so that a later feed can carry on from there.
    """

    start: Start
    data: Iterable[Bytes]
    packets: list[int]
    flags: list[int]
    targets: list[tuple[int, int]]  # (packet, frame), sorted
    keep: list[int]  # the packets whose frames it is to hold for later feeds


class Progress(NamedTuple):
    sent: int  # of the feed's packets
    drained: bool
    complete: bool  # whether all targets came


class Decoder(ABC):
    """A decoder for the tracks of one codec. Opening one costs more than small frames do, so it is reused."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self._as_new = False  # whether a flush would make it so

    def start_for(self, reader: TrackReader, run: Run, data: list[Bytes], *, carry_on: bool = False) -> Start:
        """How to start a run, so that it decodes as it did for the packer. Ask for each run in its turn."""
        track, name = reader.track, self.codec["name"]
        ours = track["origin"] == "transcoded"  # all of whose parameters are in the codec's extradata
        regular = ours or (name in _STARTS_AFRESH and not track["damage"] and not self.codec["side_data"])
        if carry_on:
            start = Start.CARRY_ON
        elif self._as_new and regular and run.flags[0] & KEYFRAME:
            start = Start.FLUSH
        else:
            start, self._as_new = Start.REOPEN, regular
        if self._as_new and not ours:
            self._as_new = not bitstream.changes_parameters(self.codec, run.packets, data)
        return start

    @abstractmethod
    def decode(self, feeds: list[Feed], canvas: Canvas[Converter]) -> list[Progress] | None:
        """Paint the targets of each feed in turn. None if it met a frame that it cannot paint."""

    @abstractmethod
    def hold_only(self, packets: list[int]) -> list[int]:
        """Let go of all other frames, and return which of these it holds."""
