"""Which packets some frames need."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blob import Extent, PagedArray
from .track import DROPPABLE, extents

_MOST_DELAY = 64  # packets


class Run(NamedTuple):
    """Packets for a decoder that has seen nothing else."""

    packets: list[int]
    extents: list[Extent]
    flags: list[int]
    wanted: dict[int, int]  # frame index, by the packet that it carries the number of


def plan(table: PagedArray, indices: NDArray[np.int64]) -> Iterator[Run]:
    """One run per entry point. Runs are never joined: the packer proved each of them alone."""
    frames = table.take(indices)
    wanted: dict[int, dict[int, int]] = {}
    ends: dict[int, int] = {}
    columns = (frames[name].tolist() for name in ("packet", "entry", "last"))
    for index, packet, entry, last in zip(indices.tolist(), *columns, strict=True):
        wanted.setdefault(entry, {})[packet] = index
        ends[entry] = max(ends.get(entry, 0), last + 1)
    for entry, end in ends.items():
        yield run(table.slice(entry, end), entry, wanted[entry])


def run(rows: NDArray[np.void], entry: int, wanted: dict[int, int], *, drop: bool = True) -> Run:
    """The run over `rows`, which start at packet `entry`; `drop` leaves out what nothing needs."""
    flags, places = rows["flags"].tolist(), extents(rows)
    kept = [i for i, flag in enumerate(flags) if not (drop and flag & DROPPABLE) or entry + i in wanted]
    return Run([entry + i for i in kept], [places[i] for i in kept], [flags[i] for i in kept], wanted)


def unhurried(table: PagedArray, short: Run, wanted: dict[int, int]) -> Run:
    """A run as the proof fed it: whole, and not cut short.

    After a gradual refresh, a decoder withholds frames until later packets tell it that they are sound.
    """
    entry, end = short.packets[0], min(short.packets[-1] + _MOST_DELAY, len(table))
    return run(table.slice(entry, end), entry, dict(wanted), drop=False)


def mean_decodes(rows: NDArray[np.void], frames: int) -> float:
    """The packets that an average frame costs when it is read alone."""
    droppable = (rows["flags"] & DROPPABLE).astype(bool)
    needed = np.concatenate([[0], np.cumsum(~droppable)])
    shown = rows[:frames]
    return float(np.mean(needed[shown["last"] + 1] - needed[shown["entry"]] + droppable[shown["packet"]]))
