"""Which samples carry on from the one before them, and so belong with the same worker.

A thread keeps its decoder and its last window's pixels (`media/decode/parking.py`). They serve the next
window only if that thread reads it too. A wrong guess here costs time, and changes no sample.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from lmdbvid.errors import LMDBVidError
from lmdbvid.packs.video import Video, reader_of
from lmdbvid.training.dataset.dataset import LMDBVideoDataset
from lmdbvid.training.dataset.prefetch import remote_folder
from lmdbvid.training.dataset.streams import streams_of
from lmdbvid.training.dataset.views import match_by_index
from lmdbvid.training.dataset.windows import WindowIndex

from .wrappers import unwrapped

# Samples that lie further apart are not even looked up, so a Subset in random order costs the loop nothing.
_FARTHEST_NEIGHBOUR_WINDOWS = 1024
_USUAL_KEYFRAME_INTERVAL = 32


class _Window(NamedTuple):
    dataset: LMDBVideoDataset
    windows: WindowIndex
    number: int


class _Row(NamedTuple):
    dataset: LMDBVideoDataset
    number: int
    video: Video
    streams: dict[str, Video]


class _Extent(NamedTuple):
    """What one window needs of its item."""

    item: int
    first_frame: int
    first_entries: list[int]  # for each stream, the packet that decoding starts from
    last_entries: list[int]  # the same for the window's last frame


class SweepFinder:
    """Is told a rank's indices one after the other."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self._dataset = dataset
        self._window: _Window | None = None  # these are of the latest index
        self._extent: _Extent | None = None
        self._row: _Row | None = None
        self._shared = False

    def carries_on(self, index: int) -> bool:
        """Whether this sample's window shares frames, or a keyframe, with the one before it.

        With a keyframe every 32 frames, every second window of `Windows(16)` shares nothing. A sweep goes on
        over one such window, since a thread knows a sweep by its even steps.
        """
        earlier, earlier_extent, shared_before = self._window, self._extent, self._shared
        self._window, self._extent, self._shared = None, None, False
        try:
            self._window = window = _window_at(self._dataset, index)
            if not (earlier and window and _are_near(earlier, window)):
                return False
            if remote_folder(window.dataset.rows):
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
        number, start = window.windows.locate(window.number)
        _, _, video, streams = self._open(window.dataset, number)
        first_entries, last_entries = [], []
        for name, stream in streams.items():
            ends = np.array(
                [min(max(end, 0), video.num_frames - 1) for end in window.windows.ends(start, name)]
            )
            if not match_by_index(video, stream):
                ends = video.matching_frames(ends, stream)
            first, last = reader_of(stream).table.take(stream.first_frame + ends)["entry"].tolist()
            first_entries.append(first)
            last_entries.append(last)
        return _Extent(video.item.number, video.first_frame + start, first_entries, last_entries)

    def _open(self, dataset: LMDBVideoDataset, row: int) -> _Row:
        if not (self._row and self._row.dataset is dataset and self._row.number == row):
            video = dataset.rows[row]
            self._row = _Row(dataset, row, video, streams_of(video, dataset.streams))
        return self._row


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


def _window_at(dataset: Dataset[Any], index: int) -> _Window | None:
    """The window that `dataset[index]` reads, unless a subclass counts in a way of its own."""
    dataset, index = unwrapped(dataset, index)
    if isinstance(dataset, LMDBVideoDataset):
        windows = dataset.window_index
        if windows is not None and 0 <= index < len(windows):
            return _Window(dataset, windows, index)
    return None
