"""Every window of every video as a sample of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..store.split import Rows
from ..store.video import Video


@dataclass(frozen=True)
class Windows:
    """As `frames=`: a sample for each window of `length` frames, as in DALI's `readers.video`.

    Samples gain "start", the window's first frame, and "is_pad", which marks frames outside the video; those
    repeat its first or last.

    Args:
        stride: The step between frames.
        step: The step between windows. The default is `length`.
        pad: Also keep the windows that run past the end.
        pick: A function of (video, start, rng) that returns other indices for a window.
    """

    length: int
    _: KW_ONLY
    stride: int = 1
    step: int | None = None
    pad: bool = False
    pick: Callable[[Video, int, np.random.Generator], ArrayLike] | None = None

    def __post_init__(self) -> None:
        checks.optional(checks.whole, length=self.length, stride=self.stride, step=self.step)

    def count(self, num_frames: NDArray[np.integer]) -> NDArray[np.int64]:
        starts = num_frames.astype(np.int64) - (0 if self.pad else (self.length - 1) * self.stride)
        return np.maximum(0, -(-starts // (self.step or self.length)))

    def indices(self, video: Video, start: int, rng: np.random.Generator) -> ArrayLike:
        return self.pick(video, start, rng) if self.pick else start + np.arange(self.length) * self.stride


class WindowIndex:
    """Finds a window by its number. It keeps one running total per page of rows, and no list of windows."""

    def __init__(self, rows: Rows, windows: Windows) -> None:
        self._rows, self._windows = rows, windows
        self._totals: NDArray[np.int64] | None = None

    def __reduce__(self) -> tuple[type[WindowIndex], tuple[Rows, Windows]]:
        return WindowIndex, (self._rows, self._windows)

    def _sums(self) -> NDArray[np.int64]:
        """The windows, and the rows, before each page."""
        if self._totals is None:
            counts = (
                (self._windows.count(page["num_frames"]).sum(), len(page)) for page in self._rows._pages()
            )
            self._totals = (
                np.vstack([[0, 0], np.fromiter(counts, np.dtype((np.int64, 2)))]).cumsum(0).T.copy()
            )
        return self._totals

    def __len__(self) -> int:
        return int(self._sums()[0, -1])

    def locate(self, index: int) -> tuple[int, int]:
        """The row and the first frame of a window."""
        windows, rows = self._sums()
        page = int(np.searchsorted(windows, index, "right")) - 1
        index -= int(windows[page])
        counts = self._windows.count(self._rows._page_from(int(rows[page]))["num_frames"])
        row = int(np.searchsorted(counts.cumsum(), index, "right"))
        step = self._windows.step or self._windows.length
        return int(rows[page]) + row, (index - int(counts[:row].sum())) * step
