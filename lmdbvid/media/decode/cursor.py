"""A decoder and where it stands in a track, so that the next window of a sweep can carry on from there.

Take windows of 16 frames, 8 apart. The first decodes frames 0 to 15, keeps their pixels, and leaves the
decoder just after them. The second copies 8 to 15, and sends only the packets of 16 to 23.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import ByteRange
from lmdbvid.media.pixels.convert import Converter
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import TrackReader, byte_span

from . import compiled
from .canvas import Canvas
from .feed import GAP_BYTES, Decoder, Feed, Progress, Start
from .plain import PlainDecoder
from .plan import Group, Plan, Run, group_by_entry, plan_run

_FETCHED_BYTES = 16 << 20  # packets are handed to the loop once there are this many
_MOST_DELAY_FRAMES = 16  # that a decoder takes in before it gives one back
_USUAL_REFERENCE_FRAMES = 6


@dataclass(slots=True)
class _Position:
    """Within the run from one entry point."""

    entry: int
    next_packet: int
    last_frame: int  # the latest that has come out
    sent: list[int]  # the latest packets, whose frames may still be in the decoder
    drained: bool

    def resume_at(self, group: Group) -> int | None:
        """The packet to go on from, if all of the group's frames are still to come."""
        if group.entry != self.entry:
            return None
        for packet, frame in group.wanted.items():
            can_be_sent = packet >= self.next_packet and not self.drained
            if frame <= self.last_frame or not (can_be_sent or packet in self.sent):
                return None
        return self.next_packet


class Cursor:
    def __init__(self) -> None:
        self.track: Hashable = None  # the identity of the last one read
        self.decoder: Decoder | None = None
        self.in_sweep = False  # whether the last read left things for the next
        self.step = 0  # from the first frame of the read before last, to that of the last
        self.steps_evenly = False
        self.kept_bytes = 0  # at most: for a window's pixels, and again for its decoded frames
        self._first_frame = 0
        self._decoded_frame_bytes = 0
        self._position: _Position | None = None
        self._held: list[int] = []  # the packets whose frames the decoder holds
        self._specs: set[FrameSpec] = set()  # of the last read
        self._pixels: dict[int, dict[FrameSpec, NDArray[np.uint8]]] = {}  # by frame

    @property
    def bytes(self) -> int:
        """Roughly what it keeps alive."""
        frames = _USUAL_REFERENCE_FRAMES + len(self._held) if self.decoder else 0
        kept_bytes = sum(pixels.nbytes for by_spec in self._pixels.values() for pixels in by_spec.values())
        return frames * self._decoded_frame_bytes + kept_bytes

    def move_to(self, reader: TrackReader, first_frame: int) -> None:
        """Begin a read. What was kept stays only if this goes forwards in the same track."""
        same_track = reader.identity is not None and reader.identity == self.track
        step = max(0, first_frame - self._first_frame) if same_track else 0
        self.steps_evenly = step > 0 and step == self.step
        self.track, self._first_frame, self.step = reader.identity, first_frame, step
        bytes_per_sample = 2 if reader.track["deep"] else 1
        self._decoded_frame_bytes = math.prod(reader.shape) * 3 * bytes_per_sample // 2  # if 4:2:0
        if not step:
            self.end_sweep()

    def end_sweep(self) -> None:
        if self.decoder and self._held:
            self.decoder.hold_only([])
        self.in_sweep, self._position, self._held, self._specs, self._pixels = False, None, [], set(), {}

    def copy_kept_pixels(self, frames: list[int], canvas: Canvas[Converter]) -> list[int]:
        """Returns the frames that are left to decode."""
        if not self._pixels or canvas.specs != self._specs:
            return frames
        copied = set()
        for frame in self._pixels.keys() & frames:
            kept, wanted = self._pixels[frame], canvas.pixels_of(frame)
            if wanted.keys() <= kept.keys():  # views with frames of their own have different ones
                copied.add(frame)
                for spec, pixels in wanted.items():
                    pixels[...] = kept[spec]
        return [frame for frame in frames if frame not in copied]

    def keep_pixels(self, frames: list[int], canvas: Canvas[Converter]) -> None:
        """For the next window. They are copies: the canvas is the caller's, who may change it."""
        kept = self._pixels if canvas.specs == self._specs else {}
        self._pixels = {
            frame: kept.get(frame)
            or {spec: pixels.copy() for spec, pixels in canvas.pixels_of(frame).items()}
            for frame in self._pixels_to_keep(frames, canvas)
        }
        self.in_sweep, self._specs = True, canvas.specs

    def _pixels_to_keep(self, frames: list[int], canvas: Canvas[Converter]) -> list[int]:
        specs = canvas.specs
        if self._specs and self._specs != specs:  # each window has a crop of its own
            return []
        later = {frame for frame in [*frames, *self._pixels] if frame >= self._next_window_start()}
        fits = len(later) * sum(3 * math.prod(spec.shape) for spec in specs) <= self.kept_bytes
        return sorted(later) if fits else []

    def _next_window_start(self) -> int:
        return self._first_frame + (self.step if self.steps_evenly else 1)

    def decode(
        self, reader: TrackReader, frames: list[int], canvas: Canvas[Converter], grid: int | None
    ) -> bool:
        """Paint these frames of a video. False if any did not come out as planned.

        In a sweep, later windows are expected to want every `grid`-th frame.
        """
        decoder = self._decoder_for(reader, canvas)
        groups = group_by_entry(reader.table, frames)
        expected = self._expected(reader, frames, grid) if grid else {}
        keep = self._frames_to_hold(expected, frames, canvas) if grid else []
        feeds, fetched_bytes = self._take_held(groups), 0
        resume_at = self._position.resume_at(groups[0]) if self._position and groups else None
        runs = [
            _plan_ahead(reader, group, expected.get(group.entry, group), resume_at if number == 0 else None)
            for number, group in enumerate(groups)
        ]
        fetched = reader.blob.read([extent for run in runs for extent in run.extents], gap=GAP_BYTES)
        for group, run in zip(groups, runs, strict=True):
            if fetched_bytes > _FETCHED_BYTES:
                if not _all_came(decoder.decode(feeds, canvas)):
                    return False
                feeds, fetched_bytes = [], 0
            data = list(itertools.islice(fetched, len(run.extents)))
            carry_on = resume_at is not None and group is groups[0]
            start = decoder.start_for(reader, run, data, carry_on=carry_on)
            own_keep = [packet for packet in keep if packet in run.wanted]
            feeds.append(Feed(start, data, run.packets, run.flags, _targets(group.wanted), own_keep))
            fetched_bytes += sum(map(len, data))
        results = decoder.decode(feeds, canvas)
        if not (results and _all_came(results)):
            return False
        if grid:
            self._held = decoder.hold_only(keep)
            if groups:
                self._note_position(groups[-1], feeds[-1], results[-1])
        return True

    def _decoder_for(self, reader: TrackReader, canvas: Canvas[Converter]) -> Decoder:
        codec = reader.track["codec"]
        kind = compiled.CompiledDecoder if compiled.suits(codec, canvas) else PlainDecoder
        if not (isinstance(self.decoder, kind) and self.decoder.codec == codec):
            self.decoder, self._position, self._held = kind(codec), None, []
        return self.decoder

    def _expected(self, reader: TrackReader, frames: list[int], grid: int) -> dict[int, Group]:
        """The frames that this window and the next ones may want, by entry point."""
        stop = min(frames[-1] + (_MOST_DELAY_FRAMES + 1) * grid + 1, reader.num_frames)
        groups = group_by_entry(reader.table, list(range(self._first_frame, stop, grid)))
        return {group.entry: group for group in groups}

    def _frames_to_hold(
        self, expected: dict[int, Group], frames: list[int], canvas: Canvas[Converter]
    ) -> list[int]:
        """The packets of the frames that pass by now, and that the next window may want decoded."""
        as_pixels = set(self._pixels_to_keep(frames, canvas) if canvas.specs == self._specs else [])
        passing = range(self._next_window_start(), frames[-1] + 1)
        packets = [
            packet
            for group in expected.values()
            for packet, frame in group.wanted.items()
            if frame in passing and frame not in as_pixels
        ]
        return packets if len(packets) * self._decoded_frame_bytes <= self.kept_bytes else []

    def _take_held(self, groups: list[Group]) -> list[Feed]:
        """Move the frames that the decoder holds out of `groups`, into a feed without packets."""
        held = {p: group.wanted.pop(p) for group in groups for p in self._held if p in group.wanted}
        groups[:] = [group for group in groups if group.wanted]
        return [Feed(Start.CARRY_ON, [], [], [], _targets(held), [])] if held else []

    def _note_position(self, group: Group, feed: Feed, progress: Progress) -> None:
        before = self._position if feed.start == Start.CARRY_ON else None
        sent = (before.sent if before else []) + feed.packets[: progress.sent]
        drained = progress.drained or bool(before and before.drained)
        latest = sent[-4 * _MOST_DELAY_FRAMES :]
        self._position = _Position(group.entry, sent[-1] + 1, max(group.wanted.values()), latest, drained)


def ranges_to_read(plan: Plan, *, may_sweep: bool) -> list[ByteRange]:
    """Where the packets lie that any decoder asks for. In a sweep, those of later windows go along."""
    reader, frames = plan.reader, plan.frames
    if reader.track["kind"] != "video":
        return [(offset, size) for run in plan.runs() for offset, size, _ in run.extents]
    stops = {group.entry: group.stop for group in group_by_entry(reader.table, frames)}
    if may_sweep or frames[0] == 0:  # which `Parking` takes for the start of a sweep
        grid = math.gcd(*(frame - frames[0] for frame in frames)) or 1
        stop = min(frames[-1] + (_MOST_DELAY_FRAMES + 1) * grid + 1, reader.num_frames)
        for group in group_by_entry(reader.table, list(range(frames[-1], stop))):
            if group.entry in stops:
                stops[group.entry] = max(stops[group.entry], group.stop)
    return [byte_span(reader.table.slice(entry, stop)) for entry, stop in stops.items()]


def _plan_ahead(reader: TrackReader, group: Group, expected: Group, resume_at: int | None) -> Run:
    """The expected frames' packets go along: they push the wanted ones out, with no need to drain."""
    first = group.entry if resume_at is None else resume_at
    rows = reader.table.slice(first, max(first, group.stop, expected.stop))
    return plan_run(rows, first, group.wanted | expected.wanted)


def _targets(wanted: dict[int, int]) -> list[tuple[int, int]]:
    return sorted(wanted.items())


def _all_came(results: list[Progress] | None) -> bool:
    return results is not None and all(progress.complete for progress in results)
