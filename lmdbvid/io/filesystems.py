"""fsspec, which knows each store's URLs and credentials. Its clients are made anew in each process."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from lmdbvid.errors import InputError, StorageError

from .retry import TransientError
from .urls import NEEDS_EXTRA, Url

# By process, scheme, host and options. A child never frees its parent's, whose event loop it does not have.
_file_systems: dict[tuple[int, str, str, str], Any] = {}
_lock = threading.Lock()

_VERSION_FIELDS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")
_PASSING_STATUSES = (408, 429, *range(500, 600))
_PASSING_NAMES = (
    "Connect",
    "Timeout",
    "Disconnected",
    "Payload",
    "IncompleteRead",
    "HTTPClient",
    "Transport",
)


def file_system(url: Url) -> tuple[Any, str]:
    """The URL's file system, and its path there."""
    import fsspec

    identity = (os.getpid(), url.scheme, url.authority, repr(sorted(url.options.items())))
    with _lock:
        if identity not in _file_systems:
            try:
                found, _ = fsspec.core.url_to_fs(
                    url.with_secrets(), skip_instance_cache=True, **_options(url)
                )
            except ImportError as error:
                raise InputError(f"{url} {NEEDS_EXTRA} ({error})") from None
            except (TypeError, ValueError) as error:
                raise InputError(f"{url} cannot be opened: {url.redact(str(error))}") from None
            _file_systems[identity] = found
    found = _file_systems[identity]
    return found, found._strip_protocol(url.with_secrets())  # noqa: SLF001 (it is fsspec's documented way)


def _options(url: Url) -> dict[str, Any]:
    options = {"use_listings_cache": False, **url.options}
    if url.scheme in ("s3", "s3a") and not options.get("anon"):
        # botocore still signs URLs in the old way, which newer buckets refuse.
        options["config_kwargs"] = {"signature_version": "s3v4", **options.get("config_kwargs", {})}
    return options


def version_tag(about: dict[str, Any]) -> str:
    """From a file system's `info`, whatever changes when the file is replaced."""
    return next((str(about[field]) for field in _VERSION_FIELDS if about.get(field)), "")


@contextlib.contextmanager
def classified_errors(url: Url) -> Iterator[None]:
    """Around calls of a file system: only FileNotFoundError, TransientError and our own errors come out."""
    try:
        yield
    except (FileNotFoundError, InputError, StorageError, TransientError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        statuses = [status for link in _chain(error) if (status := http_status(link))]
        if any(status in _PASSING_STATUSES for status in statuses):
            raise TransientError(cause) from None
        if not statuses and any(map(_is_about_the_network, _chain(error))):
            raise TransientError(cause, answered=False) from None
        raise refusal(url, cause) from None


def refusal(url: Url, cause: str) -> StorageError:
    advice = "Check the credentials and storage_options"
    if url.scheme in ("s3", "s3a") and ("AccessDenied" in cause or "Forbidden" in cause):
        advice += "; without s3:ListBucket, S3 also says this of a file that does not exist"
    return StorageError(f"{url} was refused: {url.redact(cause).rstrip('.')}. {advice}.")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def http_status(error: BaseException) -> int | None:
    """Each client has its own place for it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        places = [(response, "status_code"), (error, "status_code"), (error, "status"), (error, "code")]
        status = next(filter(None, (getattr(owner, name, None) for owner, name in places)), None)
    return status if isinstance(status, int) else None


def _is_about_the_network(error: BaseException) -> bool:
    """By name, since the clients share no base class, and we import none of them."""
    return any(word in kind.__name__ for kind in type(error).__mro__ for word in _PASSING_NAMES)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
