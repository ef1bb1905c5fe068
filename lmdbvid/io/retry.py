"""Telling failures that may pass from those that will not, and waiting for the former."""

from __future__ import annotations

import contextvars
import math
import os
import random
import threading
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

from lmdbvid.errors import StorageError

from .folder import Traffic
from .urls import Url

PATIENCE_SECONDS = 600.0
# A store that has never answered is more likely mistyped than down, and one that talks nonsense is not down.
SHORT_PATIENCE_SECONDS = 5.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 10.0
_WARN_AFTER_SECONDS = 15.0

_jitter = random.SystemRandom()  # not the global generator, which belongs to the user's transforms
_Result = TypeVar("_Result")
_given_up: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("given_up", default=None)

# Each is told the seconds of every pause. A process with a watchdog needs that, to tell waiting from hanging.
pause_listeners: list[Callable[[float], None]] = []


class AbandonedError(Exception):
    """Nobody wants the result any more."""


def give_up_when(event: threading.Event) -> None:
    """Once it is set, this thread's requests raise AbandonedError, also those that wait for a retry."""
    _given_up.set(event)


class TransientError(Exception):
    """Asking again may help."""

    def __init__(
        self, cause: str, *, answered: bool = True, is_malformed: bool = False, wait_seconds: float = 0.0
    ) -> None:
        super().__init__(cause)
        self.answered, self.is_malformed, self.wait_seconds = answered, is_malformed, wait_seconds


class Link:
    """What the requests to one store share: their counts, and whether it has ever answered."""

    def __init__(self, has_answered: bool = False) -> None:
        self.has_answered = has_answered
        self._traffic = (os.getpid(), Traffic())
        self._last_warning = -math.inf

    def __reduce__(self) -> tuple[type[Link], tuple[bool]]:
        return Link, (self.has_answered,)

    @property
    def traffic(self) -> Traffic:
        """Of this process alone."""
        if self._traffic[0] != os.getpid():
            self._traffic = (os.getpid(), Traffic())
        return self._traffic[1]

    def retry(self, url: Url, attempt: Callable[[], _Result]) -> _Result:
        """Repeat `attempt` while it raises a TransientError."""
        start, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
        given_up = _given_up.get() or threading.Event()
        while not given_up.is_set():
            self.traffic.requests += 1
            try:
                result = attempt()
            except TransientError as error:
                self.has_answered |= error.answered
                cause, wait_seconds = url.redact(str(error)), error.wait_seconds
                is_outage = self.has_answered and not error.is_malformed
            else:
                self.has_answered = True
                return result
            waited = time.monotonic() - start
            if waited > (PATIENCE_SECONDS if is_outage else SHORT_PATIENCE_SECONDS):
                raise StorageError(
                    f"{url} has not answered properly for {waited:.0f} s: {cause}. Check the address and the "
                    "network, and try again."
                )
            if waited > _WARN_AFTER_SECONDS:
                self._warn(url, cause)
            self.traffic.retries += 1
            seconds = max(min(wait_seconds, PATIENCE_SECONDS), pause * _jitter.uniform(0.5, 1))
            for listener in pause_listeners:
                listener(seconds)
            given_up.wait(seconds)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        raise AbandonedError

    def _warn(self, url: Url, cause: str) -> None:
        """Once for all the threads that wait."""
        if time.monotonic() - self._last_warning > PATIENCE_SECONDS:
            self._last_warning = time.monotonic()
            minutes = PATIENCE_SECONDS / 60
            warnings.warn(f"Waiting up to {minutes:.0f} minutes for {url}: {cause}.", stacklevel=1)
