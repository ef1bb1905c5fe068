"""What an error of any storage client means. That goes by its status or its type, and never by its words."""

from __future__ import annotations

import contextlib
import ssl
import sys
from collections.abc import Iterator
from http import HTTPStatus

from lmdbvid.errors import LMDBVidError, StorageError

from .retry import TransientError
from .urls import S3, WEB, Url

# By module, since the clients share no base class, and we import none that is not in use.
_NETWORK_ERRORS = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "socket": ("gaierror",),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "requests.exceptions": ("ConnectionError", "Timeout", "ChunkedEncodingError"),
    "httpx": ("TransportError",),
    "httpx2": ("TransportError",),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "azure.core.exceptions": ("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),
    "gcsfs.retry": ("ChecksumError",),
}
_CERTIFICATES = {**dict.fromkeys(S3, "AWS_CA_BUNDLE"), **dict.fromkeys(WEB, "REQUESTS_CA_BUNDLE")}


def is_passing(status: int) -> bool:
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        return True
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.NOT_IMPLEMENTED


@contextlib.contextmanager
def classified(url: Url) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, LMDBVidError, TransientError):
        raise
    except Exception as error:
        raise as_ours(url, error) from None


def as_ours(url: Url, error: Exception) -> TransientError | StorageError:
    status, network = status_of(error), _network_errors()
    if untrusted := _untrusted(url, error):
        return untrusted
    if status and is_passing(status):
        return TransientError(describe(error))
    if not status and any(isinstance(one, network) for one in chain(error)):
        return TransientError(describe(error), answered=False)
    return refusal(url, describe(error), status)


def of_connection(url: Url, error: Exception) -> TransientError | StorageError:
    """For a request of our own that got no reply."""
    if untrusted := _untrusted(url, error):
        return untrusted
    if isinstance(error, ValueError):
        return StorageError(f"{url} cannot be reached: {url.redact(str(error))}. Check its address.")
    return TransientError(str(error.__cause__ or error), answered=False)


def _untrusted(url: Url, error: Exception) -> StorageError | None:
    for one in chain(error):
        if isinstance(one, ssl.SSLCertVerificationError):
            return StorageError(
                f"{url} cannot be trusted: {url.redact(str(one))}. For a private certificate, set "
                f"{_CERTIFICATES.get(url.scheme, 'SSL_CERT_FILE')} to the file of its authority."
            )
    return None


def refusal(url: Url, cause: str, status: int | None) -> StorageError:
    advice = "Check the credentials and storage_options"
    if url.scheme in S3 and status == HTTPStatus.FORBIDDEN:
        advice += "; without s3:ListBucket, S3 also says this of a file that does not exist"
    return StorageError(f"{url} was refused: {url.redact(cause).rstrip('.')}. {advice}.")


def describe(error: BaseException) -> str:
    """It may hold secrets."""
    return f"{type(error).__name__}: {error}"


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that led to it."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def status_of(error: BaseException) -> int | None:
    """Of HTTP. Each client has its own place for it."""
    for one in chain(error):
        response = getattr(one, "response", None)
        if isinstance(response, dict):  # botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            places = [(response, "status_code"), (one, "status_code"), (one, "status"), (one, "code")]
            status = next(filter(None, (getattr(owner, name, None) for owner, name in places)), None)
        if isinstance(status, int):
            return status
    return None


def _network_errors() -> tuple[type, ...]:
    found = (
        getattr(sys.modules.get(module), name, None)
        for module, names in _NETWORK_ERRORS.items()
        for name in names
    )
    return tuple(filter(None, found))
