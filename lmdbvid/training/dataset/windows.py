"""Every window of every video as a sample of its own."""

from __future__ import annotations

import array
import bisect
import itertools
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.packs.table import Table
from lmdbvid.packs.video import Video, video_at

MAX_OFFSETS = 1_000_000  # for one name


@dataclass(frozen=True)
class Windows:
    """As `frames=`: a sample for each window of `length` frames, as in DALI's `readers.video`.

    Samples gain "start", the window's first frame within the whole video. Frames outside the video or the
    row's span repeat its first or last, and "is_pad" marks them. Windows count the frames of the item's first
    stream. A warning counts the rows that are too short for any.

    Args:
        stride: The step between frames.
        step: The step between windows. The default is `length`.
        pad: Also keep the windows that run past the end.
        pick: A function of (video, start, rng) that returns other indices for a window. These and
            `start` count as that Video does: from the first frame of the row's span.
        offsets: By the name of a stream or a per-frame array, its own frames instead of the window's. They
            count from the window's start, whatever the stride. Samples gain "NAME_is_pad" for each.
    """

    length: int
    _: KW_ONLY
    stride: int = 1
    step: int | None = None
    pad: bool = False
    pick: Callable[[Video, int, np.random.Generator], ArrayLike] | None = None
    offsets: Mapping[str, Iterable[int]] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        checks.optional(checks.whole, length=self.length, stride=self.stride, step=self.step)
        if self.offsets is not None:
            object.__setattr__(self, "offsets", _checked_offsets(self.offsets))
        if self.offsets and self.pick:
            raise InputError("Windows takes offsets or pick, not both.")

    def count(self, num_frames: NDArray[np.integer]) -> NDArray[np.int64]:
        """How many windows each video has.

        A window of 4 frames at stride 2 ends 6 frames after its start. So in 20 frames, one may start at any
        of the first 14, and with a step of 4 they start at 0, 4, 8 and 12.
        """
        reach = 0 if self.pad else (self.length - 1) * self.stride
        possible_starts: NDArray[np.int64] = np.maximum(0, num_frames.astype(np.int64) - reach)
        step = self.step or self.length
        return (possible_starts + step - 1) // step

    def frames_from(self, start: int, name: str | None = None) -> Sequence[int]:
        """A window's frames, or those of one stream or array, unless `pick` chooses others."""
        if self.offsets and name is not None and name in self.offsets:
            return [start + offset for offset in self.offsets[name]]
        return range(start, start + self.length * self.stride, self.stride)


def _checked_offsets(offsets: Mapping[str, Iterable[int]]) -> dict[str, tuple[int, ...]]:
    if not isinstance(offsets, Mapping):
        raise InputError(f"offsets must be a dict, such as {{'action': range(16)}}, not {offsets!r:.80}.")
    checked = {}
    for name, numbers in offsets.items():
        try:
            checked[name] = tuple(map(operator.index, itertools.islice(numbers, MAX_OFFSETS + 1)))
        except TypeError:
            raise InputError(
                f"offsets[{name!r}] must be a list of whole numbers of frames, not {numbers!r:.80}. "
                "For seconds, use round(seconds * fps)."
            ) from None
        if not 0 < len(checked[name]) <= MAX_OFFSETS:
            raise InputError(f"offsets[{name!r}] must have 1 to {MAX_OFFSETS:,} numbers.")
    return checked


class _Totals(NamedTuple):
    """How many windows and rows come before each page, and as a last entry how many there are in all."""

    windows: Sequence[int]
    rows: Sequence[int]


class _Page(NamedTuple):
    number: int
    windows_before: Sequence[int]  # each of its rows, within the page


class WindowIndex:
    """Finds a window by its number. It keeps running totals per page of rows, and no list of windows."""

    def __init__(self, rows: Table, windows: Windows, warns: bool = True) -> None:
        self._rows, self._windows, self._warns = rows, windows, warns
        self._cached_totals: _Totals | None = None
        self._latest_page: _Page | None = None
        self._latest_video: tuple[int, Video] | None = None

    def __reduce__(self) -> tuple[type[WindowIndex], tuple[Table, Windows, bool]]:
        return WindowIndex, (self._rows, self._windows, self._warns and self._cached_totals is None)

    def _totals(self) -> _Totals:
        if self._cached_totals is None:
            windows, rows = array.array("q", [0]), array.array("q", [0])  # lists would be 5 times as large
            left_out = 0
            for page in self._rows.pages():
                counts = self._windows.count(page["num_frames"])
                left_out += len(page) - int(np.count_nonzero(counts))
                windows.append(windows[-1] + int(counts.sum()))
                rows.append(rows[-1] + len(page))
            self._cached_totals = _Totals(windows, rows)
            if left_out and self._warns:
                warnings.warn(
                    f"{left_out:,} of {rows[-1]:,} rows have too few frames for one window, and are left "
                    "out. With Windows(pad=True), short videos are padded instead.",
                    stacklevel=1,
                )
        return self._cached_totals

    def __len__(self) -> int:
        return self._totals().windows[-1]

    def locate(self, index: int) -> tuple[int, int]:
        """The row and the first frame of a window.

        If 100 windows come before a page whose rows have 3, 0 and 5, window 104 is window 1 of its last row.
        """
        totals = self._totals()
        page = bisect.bisect_right(totals.windows, index) - 1
        windows_before = self._page(page).windows_before
        window_in_page = index - totals.windows[page]
        row_in_page = bisect.bisect_right(windows_before, window_in_page) - 1
        window_in_row = window_in_page - windows_before[row_in_page]
        return totals.rows[page] + row_in_page, window_in_row * (self._windows.step or self._windows.length)

    def ends(self, start: int, stream: str) -> tuple[int, int]:
        """The earliest and the latest frame of a stream's window, which may lie outside the row."""
        frames = self._windows.frames_from(start, stream)
        return min(frames), max(frames)

    def video(self, row: int) -> Video:
        """A row's Video: the same object as last time, if that was of the same row."""
        latest = self._latest_video
        if latest is None or latest[0] != row:
            self._latest_video = latest = (row, video_at(self._rows, row))
        return latest[1]

    def _page(self, number: int) -> _Page:
        page = self._latest_page  # read once, since another thread may replace it
        if page is None or page.number != number:
            counts = self._windows.count(self._rows.page_from(self._totals().rows[number])["num_frames"])
            before = array.array("q", (counts.cumsum() - counts).tobytes())
            self._latest_page = page = _Page(number, before)
        return page
