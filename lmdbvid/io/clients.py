"""Calling a store's own client: one for each process, within a time limit, and with its errors sorted."""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from lmdbvid.errors import InputError, LMDBVidError

from . import failures
from .http import Address
from .memory import in_background
from .retry import Link, TransientError
from .services import DIRECT, Service
from .urls import NEEDS_EXTRA, Url

# Some clients have no timeouts, and the others none while they send. A try that sends 1 MB gets
# 60 + 1,000,000 / 16,000 = 122 seconds.
CALL_SECONDS = 60.0
_SLOWEST_BYTES_PER_SECOND = 16_000
LISTING_SECONDS = 3600.0  # one call, which may take thousands of pages

_VERSION_FIELDS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")

_Result = TypeVar("_Result")

# By process, scheme, host and options. A child never frees its parent's, whose event loop it does not have.
_services: dict[tuple[int, str, str, str, str], Service] = {}
_lock = threading.Lock()


def seconds_for(num_bytes: int) -> float:
    return CALL_SECONDS + num_bytes / _SLOWEST_BYTES_PER_SECOND


class Client:
    """For one file or folder. Only FileNotFoundError, TransientError and our own errors come out of it."""

    def __init__(self, url: Url, link: Link) -> None:
        self.url, self._link = url, link

    def ask(self, action: Callable[[Service], _Result], seconds: float | None = None) -> _Result:
        """Through outages."""
        return self._link.retry(self.url, lambda: self.once(action, seconds))

    def once(self, action: Callable[[Service], _Result], seconds: float | None = None) -> _Result:
        self.logging_in(lambda service: service.log_in())

        def work() -> _Result:
            with failures.classified(self.url):
                return action(_service_of(self.url))

        return _within(seconds or CALL_SECONDS, work)

    def address(self) -> Address:
        return self.logging_in(lambda service: service.address(self.url))

    def logging_in(self, action: Callable[[Service], _Result]) -> _Result:
        """Credentials that have worked will work again, however their source fails meanwhile."""
        try:
            return _within(CALL_SECONDS, lambda: action(_service_of(self.url)))
        except (LMDBVidError, TransientError):
            raise
        except Exception as error:
            if self._link.has_answered:
                raise TransientError(
                    f"its credentials were not renewed ({failures.describe(error)})"
                ) from None
            raise failures.as_ours(self.url, error) from None

    def info(self) -> dict[str, Any]:
        return self.ask(lambda service: service.info(self.url))

    def entries(self) -> dict[str, dict[str, Any]]:
        """By name. It leaves out the empty object by which consoles mark a folder."""

        def listed(service: Service) -> dict[str, dict[str, Any]]:
            by_path = {entry["name"].rstrip("/"): entry for entry in service.entries(self.url)}
            by_path.pop(service.path(self.url).rstrip("/"), None)
            return {path.rpartition("/")[2]: entry for path, entry in by_path.items()}

        return self.ask(listed, LISTING_SECONDS)


def _within(seconds: float, work: Callable[[], _Result]) -> _Result:
    """A thread cannot be ended, so one that takes too long is left behind."""
    future = in_background(work)
    if not concurrent.futures.wait([future], seconds).done:
        raise TransientError(f"its client did not return within {seconds:.0f} s", answered=False)
    return future.result()


def _service_of(url: Url) -> Service:
    identity = (os.getpid(), url.scheme, url.authority, url.query, repr(sorted(url.options.items())))
    with _lock:
        if identity not in _services:
            try:
                _services[identity] = DIRECT.get(url.scheme, Service)(url)
            except ImportError as error:
                raise InputError(f"{url} {NEEDS_EXTRA} ({error})") from None
            except (TypeError, ValueError) as error:
                raise InputError(f"{url} cannot be opened: {url.redact(str(error))}") from None
        return _services[identity]


def version_tag(about: dict[str, Any]) -> str:
    """From a file system's `info`, whatever changes when the file is replaced."""
    return next((str(about[field]) for field in _VERSION_FIELDS if about.get(field)), "")


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
