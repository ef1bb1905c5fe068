"""Which packets some frames need. A sample is planned whole before any of its packets is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Extent, PagedArray
from lmdbvid.media.track import DROPPABLE, TrackReader, extents

GAP_BYTES = 64 << 10  # unwanted packets up to this size are read over, which beats a second read
_MOST_DELAY_PACKETS = 64
_MOST_DELAY_FRAMES = 16  # that a decoder takes in before it gives one back


class Run(NamedTuple):
    """Packets for a decoder that has seen nothing else."""

    packets: list[int]
    extents: list[Extent]
    flags: list[int]
    wanted: dict[int, int]  # frame index, by the packet that it carries the number of


class Plan(NamedTuple):
    """Some frames of a track, to read together."""

    reader: TrackReader
    frames: list[int]  # sorted and distinct

    def runs(self) -> list[Run]:
        table = self.reader.table
        if self.frames and self.reader.track["kind"] == "animation":  # one file holds all frames
            return [plan_run(table.slice(0, 1), 0, {frame: frame for frame in self.frames})]
        groups = group_by_entry(table, self.frames)
        return [plan_run(table.slice(g.entry, g.stop), g.entry, g.wanted) for g in groups]


class Sweep(NamedTuple):
    """What a read is to leave ready for the windows after it."""

    expected: range  # its frames and the next ones, which then need no new start
    to_hold: list[int]  # those of them to keep decoded


def expected_frames(frames: Sequence[int], grid: int, num_frames: int) -> range:
    """From the first of these to far enough past the last that a decoder gives that without being drained."""
    return range(frames[0], min(frames[-1] + (_MOST_DELAY_FRAMES + 1) * grid + 1, num_frames), grid)


@dataclass(slots=True)
class Group:
    """Frames with one entry point. Groups are never joined: the packer proved each entry point alone."""

    entry: int
    stop: int  # the packet after the last that they need
    wanted: dict[int, int]  # as in a Run


def plan_frames(reader: TrackReader, frames: Iterable[int]) -> Plan:
    return Plan(reader, sorted(set(frames)))


def group_by_entry(table: PagedArray, frames: list[int]) -> list[Group]:
    rows = table.take(frames)
    groups: dict[int, Group] = {}
    columns = (rows["packet"].tolist(), rows["entry"].tolist(), rows["last"].tolist())
    for frame, packet, entry, last in zip(frames, *columns, strict=True):
        if entry not in groups:
            groups[entry] = Group(entry, 0, {})
        group = groups[entry]
        group.wanted[packet] = frame
        if last >= group.stop:
            group.stop = last + 1
    return list(groups.values())


def plan_run(rows: NDArray[np.void], first: int, wanted: dict[int, int], *, drop: bool = True) -> Run:
    """The run over `rows`, which start at packet `first`; `drop` leaves out what nothing needs."""
    run = Run([], [], [], wanted)
    for packet, (flags, extent) in enumerate(zip(rows["flags"].tolist(), extents(rows), strict=True), first):
        if packet in wanted or not (drop and flags & DROPPABLE):
            run.packets.append(packet)
            run.extents.append(extent)
            run.flags.append(flags)
    return run


def without_shortcuts(table: PagedArray, run: Run, wanted: dict[int, int], entry: int) -> Run:
    """A run as the proof fed it: with no packet left out, and going on past the last wanted one.

    After a gradual refresh, a decoder withholds frames until later packets tell it that they are sound.
    """
    stop = min(run.packets[-1] + _MOST_DELAY_PACKETS, len(table))
    return plan_run(table.slice(entry, stop), entry, dict(wanted), drop=False)


def mean_decodes(rows: NDArray[np.void], frames: int) -> float:
    """The packets that an average frame costs when it is read alone.

    Those are the packets from its entry to its last that cannot be dropped, and its own: in I B B P, where
    both B are droppable, I costs 1, P costs 2, and each B costs 3.
    """
    droppable = (rows["flags"] & DROPPABLE).astype(bool)
    needed_before = np.concatenate([[0], np.cumsum(~droppable)])
    shown = rows[:frames]
    needed = needed_before[shown["last"] + 1] - needed_before[shown["entry"]]
    return float(np.mean(needed + droppable[shown["packet"]]))
