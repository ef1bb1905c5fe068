"""What an error of any storage client means. That goes by its status or its type, and never by its words."""

from __future__ import annotations

import contextlib
import ssl
import sys
from collections.abc import Iterator
from http import HTTPStatus

from lmdbvid.errors import LMDBVidError, StorageError

from .retry import TransientError
from .urls import S3, Url

# By module, since the clients share no base class, and we import none that is not in use.
_NETWORK_ERRORS = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "socket": ("gaierror",),
    "urllib3.exceptions": ("TimeoutError", "ProtocolError", "ProxyError", "SSLError"),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "requests.exceptions": ("ConnectionError", "Timeout", "ChunkedEncodingError"),
    "httpx": ("TransportError",),
    "httpx2": ("TransportError",),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "azure.core.exceptions": ("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),
    "gcsfs.retry": ("ChecksumError",),
}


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
    if untrusted := next(
        (one for one in chain(error) if isinstance(one, ssl.SSLCertVerificationError)), None
    ):
        return StorageError(
            f"{url} cannot be trusted: {url.redact(str(untrusted))}. For a private certificate, set "
            f"{'AWS_CA_BUNDLE' if url.scheme in S3 else 'SSL_CERT_FILE'} to the file of its authority."
        )
    if status and is_passing(status):
        return TransientError(describe(error))
    if not status and any(isinstance(one, network) for one in chain(error)):
        return TransientError(describe(error), answered=False)
    return refusal(url, describe(error), status)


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
