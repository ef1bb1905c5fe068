"""One ranged GET. urllib3 takes a fifth of the CPU time of the clouds' own clients, and survives a fork."""

from __future__ import annotations

import contextvars
import dataclasses
import logging
import re
import urllib.parse
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from lmdbvid.errors import StorageError

from . import connections, failures
from .connections import Route, urllib3
from .folder import ByteRange
from .retry import TransientError
from .urls import Url

MAX_WHOLE_BYTES = 256 << 20
_MAX_REDIRECTS = 8
_ERROR_BYTES = 4096
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")

_is_our_request = contextvars.ContextVar("is_our_request", default=False)


class Version(NamedTuple):
    """It changes when a file is replaced."""

    size: int
    tag: str


class Reply(NamedTuple):
    data: bytes
    version: Version
    offset: int  # where `data` begins in the file


@dataclasses.dataclass(frozen=True, repr=False)
class Address:
    """Where to send a file's requests. It may hold a signature, so it is never shown."""

    url: str
    headers: Mapping[str, str]
    route: Route
    redirects: bool = False  # whether it is expected to
    region: str = ""  # that it is signed for


class RefusedError(Exception):
    """A 4xx. From an address that has been used before, it may only mean that its signature has expired."""

    def __init__(self, status: int, cause: str, region: str) -> None:
        """`region` is where S3 says that the bucket is, unless the address had that right."""
        super().__init__(cause)
        self.status, self.region = status, region


def get(url: Url, address: Address, wanted: ByteRange | None, whole_bytes: int) -> tuple[Reply, Address]:
    """Some of a file, or with None all of it. Also returns the address that redirects led to.

    A server may sign a redirect for the Range that came with it, as the hub does. So we follow only those
    that a request without a Range got, and they serve for all ranges.
    """
    token = _is_our_request.set(True)
    try:
        for _ in range(2 * _MAX_REDIRECTS):
            sent = None if address.redirects else wanted
            response = _send(address, sent)
            try:
                location = None if _other_region(response, address, b"") else response.get_redirect_location()
                if not location and (sent == wanted or response.status != HTTPStatus.OK):
                    return _reply(url, address, response, sent, whole_bytes), address
                response.read(_ERROR_BYTES)
            finally:
                if response.length_remaining != 0:  # more of the body is on its way
                    response.close()
                response.release_conn()
            if location and not sent:
                address = _redirected(address, location)
            else:
                address = dataclasses.replace(address, redirects=bool(location))
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        if isinstance(error, ValueError) and not isinstance(error, urllib3.exceptions.ProtocolError):
            raise StorageError(
                f"{url} cannot be reached: {url.redact(str(error))}. Check its address."
            ) from None
        raise failures.as_ours(url, error) from None
    finally:
        _is_our_request.reset(token)
    raise StorageError(f"{url} redirects more than {_MAX_REDIRECTS} times. Check its address.")


def _send(address: Address, wanted: ByteRange | None) -> urllib3.BaseHTTPResponse:
    headers = {"Accept-Encoding": "identity", **address.headers}
    if wanted:
        offset, size = wanted
        headers["Range"] = f"bytes={offset}-{offset + size - 1}"
    else:
        headers["Cache-Control"] = "no-cache"  # it may be the manifest, the one file that changes
    return connections.send(address.url, headers, address.route)


def _redirected(address: Address, location: str) -> Address:
    """Headers hold credentials, so they go to no other origin."""
    url = urllib.parse.urljoin(address.url, location)
    if urllib.parse.urlsplit(url)[:2] == urllib.parse.urlsplit(address.url)[:2]:
        return dataclasses.replace(address, url=url)
    return Address(url, {}, address.route)


def _reply(
    url: Url, address: Address, response: urllib3.BaseHTTPResponse, wanted: ByteRange | None, whole_bytes: int
) -> Reply:
    status, headers = response.status, response.headers
    tag = headers.get("ETag") or headers.get("Last-Modified", "")
    if status == HTTPStatus.PARTIAL_CONTENT and wanted:
        found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        first, last, file_size = map(int, found.groups()) if found else (-1, 0, 0)
        offset, size = wanted[0], min(wanted[1], file_size - wanted[0])
        if (first, last + 1) != (offset, offset + size) or response.length_remaining not in (size, None):
            raise TransientError(
                "the server sent another range or length than was asked for", is_malformed=True
            )
        data = response.read(size)
        if len(data) < size:
            raise TransientError("the reply was cut short")
        return Reply(data, Version(file_size, tag), offset)
    if status == HTTPStatus.OK:
        limit = whole_bytes if wanted else MAX_WHOLE_BYTES
        if (response.length_remaining or 0) <= limit:
            data = response.read(limit) + response.read(1)  # the second read notices a short body
            if len(data) <= limit:
                return Reply(data, Version(len(data), tag), 0)
        raise StorageError(
            _why_too_large(url, headers) if wanted else f"{url} is over {limit:,} bytes, its limit."
        )
    body = response.read(
        _ERROR_BYTES
    )  # of which only two names are used: the rest quotes keys and signatures
    cause = f"HTTP {status} {_element(body, 'Code') or _name_of(status)}"
    if failures.is_passing(status):
        raise TransientError(cause, wait_seconds=_asked_wait_seconds(headers))
    raise RefusedError(status, cause, _other_region(response, address, body))


def _why_too_large(url: Url, headers: Mapping[str, str]) -> str:
    if headers.get("x-goog-stored-content-encoding") == "gzip":
        return (
            f"{url} is stored gzip-encoded, so it cannot be read in parts. Upload it without that encoding."
        )
    return (
        f"{url}: its server ignores Range requests, and would send the whole file for each part. Serve it "
        "with one that knows them, such as nginx, or download it."
    )


def _name_of(status: int) -> str:
    """Not the server's own words for it, which may quote the request."""
    return next((known.phrase for known in HTTPStatus if known == status), "")


def _other_region(response: urllib3.BaseHTTPResponse, address: Address, body: bytes) -> str:
    if not address.region or response.status < HTTPStatus.MULTIPLE_CHOICES:
        return ""
    region = response.headers.get("x-amz-bucket-region") or _element(body, "Region")
    return "" if region == address.region else region


def _element(xml: bytes, name: str) -> str:
    found = re.search(rf"<{name}>([\w-]+)</{name}>".encode(), xml)
    return found[1].decode() if found else ""


def _asked_wait_seconds(headers: Mapping[str, str]) -> float:
    """From `Retry-After: 30`, or the hub's `RateLimit: "resolvers";r=0;t=30`."""
    found = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
        r"r=0;\s*t=(\d+)", headers.get("RateLimit", "")
    )
    return float(found[1]) if found else 0.0


def _hide_queries(record: logging.LogRecord) -> bool:
    """urllib3 logs each URL, whose query may be a signature or a token."""
    if _is_our_request.get():
        record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
    return True


for _logger in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger).addFilter(_hide_queries)
