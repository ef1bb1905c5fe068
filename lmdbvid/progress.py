"""The progress bar."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """A progress bar on stderr, if that is a terminal. `total` is only asked then."""

    monitor_interval = 0  # or tqdm leaves a thread behind
    _lock = threading.RLock()  # or it makes a semaphore, and fixes multiprocessing's start method

    def __init__(self, title: str, wanted: bool, total: Callable[[], int | None], unit: str = "file") -> None:
        shown = wanted and sys.stderr.isatty()
        super().__init__(desc=title, total=total() if shown else None, unit=unit, disable=not shown)
