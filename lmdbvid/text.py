"""What goes to the terminal."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

from tqdm import tqdm


def printable(text: str) -> str:
    """With control characters and undecodable bytes escaped, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Bar(tqdm):  # type: ignore[type-arg]
    """A progress bar on stderr, if that is a terminal. `total` is only asked then."""

    monitor_interval = 0  # or tqdm leaves a thread behind
    _lock = threading.RLock()  # or it makes a semaphore, and fixes multiprocessing's start method

    def __init__(self, title: str, wanted: bool, total: Callable[[], int | None], unit: str = "file") -> None:
        shown = wanted and sys.stderr.isatty()
        super().__init__(desc=title, total=total() if shown else None, unit=unit, disable=not shown)
