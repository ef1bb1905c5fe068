"""Which batches a ClipLoader makes next, and which of their samples belong with the same worker."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lmdbvid.compat import batched
from lmdbvid.errors import InputError, LMDBVidError
from lmdbvid.packs.video import Video, reader_of
from lmdbvid.training.dataset.dataset import LMDBVideoDataset
from lmdbvid.training.dataset.windows import WindowIndex
from lmdbvid.training.dataset.wrappers import Parts
from lmdbvid.training.sampling.sampler import Cursor, ResumableSampler

from .producer import Order

# Samples that lie further apart are not even looked up, so a Subset in random order costs the loop nothing.
_FARTHEST_NEIGHBOUR_WINDOWS = 1024
_USUAL_KEYFRAME_INTERVAL = 32


class PlannedBatch(NamedTuple):
    before: Cursor
    order: Order


def plan_batches(
    parts: Parts, sampler: ResumableSampler[Any], steps_per_batch: int, drop_last: bool, cursor: Cursor
) -> Iterator[PlannedBatch]:
    """The batches from `cursor` on. Later epochs follow without a stall, if the sampler knows them."""
    sweeps = SweepFinder(parts)
    while True:
        for steps in batched(sampler.steps(cursor), steps_per_batch):
            if drop_last and len(steps) < steps_per_batch:
                continue
            draws: Any = steps[0] if sampler.yields_batches else steps
            if not draws:
                raise InputError("The batch sampler gave an empty batch. Leave those out.")
            carries_on = [not sampler.shuffle and sweeps.carries_on(draw.index) for draw in draws]
            yield PlannedBatch(cursor, Order(draws, carries_on))
            cursor = cursor._replace(steps_done=cursor.steps_done + len(steps))
        had_no_batch = cursor.start == 0 and cursor.steps_done == 0  # in a whole epoch, so none has
        if had_no_batch or not sampler.knows_later_epochs:
            return
        cursor = Cursor(cursor.epoch + 1, start=0, steps_done=0)


class _Window(NamedTuple):
    dataset: LMDBVideoDataset
    windows: WindowIndex
    number: int


class _Extent(NamedTuple):
    """What one window needs of its item."""

    item: int
    first_frame: int
    first_entries: list[int]  # for each stream, the packet that decoding starts from
    last_entries: list[int]  # the same for the window's last frame


class SweepFinder:
    """Is told a rank's indices one after the other, and says which carry on from the one before.

    A thread keeps its decoder and its last window's pixels (`media/reading/parking.py`). They serve the next
    window only if that thread reads it too. A wrong guess here costs time, and changes no sample.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._has_windows = any(getattr(ours, "window_index", None) is not None for ours in parts.ours)
        self._window: _Window | None = None  # these are of the latest index
        self._extent: _Extent | None = None
        self._row: tuple[LMDBVideoDataset, int, Video] | None = None
        self._shared = False

    def carries_on(self, index: Any) -> bool:
        """Whether this sample's window shares frames, or a keyframe, with the one before it.

        With a keyframe every 32 frames, every second window of `Windows(16)` shares nothing. A sweep goes on
        over one such window, since a thread knows a sweep by its even steps.
        """
        if not self._has_windows:
            return False
        earlier, earlier_extent, shared_before = self._window, self._extent, self._shared
        self._window, self._extent, self._shared = None, None, False
        try:
            self._window = window = _window_at(self._parts, index)
            if not (earlier and window and _are_near(earlier, window)):
                return False
            if window.dataset.remote_folder:
                return _likely_share(earlier, window)
            before = earlier_extent or self._extent_of(earlier)
            self._extent = now = self._extent_of(window)
        except (LMDBVidError, OSError):  # the worker meets it too, and `on_error` decides
            return False
        if now.item != before.item or now.first_frame <= before.first_frame:
            return False
        self._shared = any(a <= b for a, b in zip(now.first_entries, before.last_entries, strict=True))
        return self._shared or shared_before

    def _extent_of(self, window: _Window) -> _Extent:
        dataset = window.dataset
        number, start = window.windows.locate(window.number)
        if not (self._row and self._row[0] is dataset and self._row[1] == number):
            self._row = dataset, number, dataset.rows[number]
        plan = dataset.foresee(window.number, None, self._row[2])
        first_entries = []
        last_entries = []
        for shot in plan.shots:
            if shot.entry.shares_frames:
                (frames,) = shot.frames
                ends = reader_of(shot.video).table.take(np.array([min(frames), max(frames)]))
                first, last = ends["entry"].tolist()
                first_entries.append(first)
                last_entries.append(last)
        return _Extent(plan.row.item.number, plan.row.first_frame + start, first_entries, last_entries)


def _are_near(earlier: _Window, later: _Window) -> bool:
    ahead = later.number - earlier.number
    return later.dataset is earlier.dataset and 0 < ahead <= _FARTHEST_NEIGHBOUR_WINDOWS


def _likely_share(earlier: _Window, later: _Window) -> bool:
    """Without the item's record, for which the training loop would have to wait out a request."""
    earlier_row, earlier_start = earlier.windows.locate(earlier.number)
    row, start = later.windows.locate(later.number)
    stream = next(iter(later.dataset.streams), "video")
    frames_between = later.windows.ends(start, stream)[0] - earlier.windows.ends(earlier_start, stream)[1]
    return row == earlier_row and frames_between < _USUAL_KEYFRAME_INTERVAL


def _window_at(parts: Parts, index: Any) -> _Window | None:
    """The window that the index reads, unless a subclass counts in a way of its own."""
    for dataset, inner in parts.reads(index):
        if isinstance(dataset, LMDBVideoDataset):
            windows = dataset.window_index
            if windows is not None and inner < len(windows):
                return _Window(dataset, windows, inner)
    return None
