"""One ranged GET. urllib3 takes a fifth of the CPU time of the clouds' own clients, and survives a fork."""

from __future__ import annotations

import contextvars
import functools
import logging
import os
import re
import urllib.parse
import urllib.request
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from lmdbvid.errors import InputError, StorageError

from .folder import ByteRange
from .retry import TransientError
from .urls import NEEDS_EXTRA, Url

try:
    import urllib3
except ImportError:
    raise InputError(f"A URL {NEEDS_EXTRA}") from None

STALL_SECONDS = 10.0  # without a byte
MAX_CONNECTIONS = 64  # that are kept open to one host
_MAX_REDIRECTS = 8
_MAX_WHOLE_BYTES = 256 << 20
_ERROR_BYTES = 4096
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

_is_our_request = contextvars.ContextVar("is_our_request", default=False)


class Version(NamedTuple):
    """It changes when a file is replaced."""

    size: int
    tag: str


class Reply(NamedTuple):
    data: bytes
    version: Version


class Address(NamedTuple):
    """Where to send a file's requests. It may hold a signature, so it is never shown."""

    url: str
    headers: Mapping[str, str]

    def __repr__(self) -> str:
        return "<Address>"


class RefusedError(Exception):
    """A 4xx. From an address that has been used before, it may only mean that its signature has expired."""

    def __init__(self, status: int, cause: str, region: str) -> None:
        super().__init__(cause)
        self.status, self.region = status, region


def get(url: Url, address: Address, wanted: ByteRange | None) -> tuple[Reply, Address]:
    """Some of a file, or with None all of it. Also returns the address that redirects led to."""
    token = _is_our_request.set(True)
    try:
        for _ in range(_MAX_REDIRECTS):
            response = _send(address, wanted)
            try:
                if not (location := response.get_redirect_location()):
                    return _reply(url, response, wanted), address
                response.read(_ERROR_BYTES)
            finally:
                if response.length_remaining != 0:  # more of the body is on its way
                    response.close()
                response.release_conn()
            address = _redirected(address, location)
    except urllib3.exceptions.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error) or isinstance(error, ValueError):
            raise StorageError(f"{url} cannot be reached: {url.redact(str(error))}.") from None
        raise TransientError(_cause(error), answered=False) from None
    finally:
        _is_our_request.reset(token)
    raise StorageError(f"{url} redirects more than {_MAX_REDIRECTS} times.")


def _send(address: Address, wanted: ByteRange | None) -> urllib3.BaseHTTPResponse:
    headers = {"Accept-Encoding": "identity", **address.headers}
    if wanted:
        offset, size = wanted
        headers["Range"] = f"bytes={offset}-{offset + size - 1}"
    else:
        headers["Cache-Control"] = "no-cache"  # it is the manifest, the one file that changes
    scheme, host = urllib.parse.urlsplit(address.url)[:2]
    return _pool(os.getpid(), scheme, host).urlopen(
        "GET",
        address.url,
        headers=headers,
        redirect=False,
        retries=False,
        timeout=STALL_SECONDS,
        preload_content=False,  # or a server that ignores Range would send us terabytes
        decode_content=False,
    )


@functools.cache
def _pool(pid: int, scheme: str, host: str) -> urllib3.PoolManager:
    """By process, since a forked child would share its parent's sockets."""
    certificates = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE")
    proxy = urllib.request.getproxies().get(scheme)
    if proxy and not urllib.request.proxy_bypass(host):
        login = urllib.parse.unquote(urllib3.util.parse_url(proxy).auth or "")
        headers = urllib3.make_headers(proxy_basic_auth=login or None)
        return urllib3.ProxyManager(
            proxy, proxy_headers=headers, maxsize=MAX_CONNECTIONS, ca_certs=certificates
        )
    return urllib3.PoolManager(maxsize=MAX_CONNECTIONS, ca_certs=certificates)


def _redirected(address: Address, location: str) -> Address:
    """Headers hold credentials, so they go to no other origin."""
    url = urllib.parse.urljoin(address.url, location)
    is_same_origin = urllib.parse.urlsplit(url)[:2] == urllib.parse.urlsplit(address.url)[:2]
    return Address(url, address.headers if is_same_origin else {})


def _reply(url: Url, response: urllib3.BaseHTTPResponse, wanted: ByteRange | None) -> Reply:
    status, headers = response.status, response.headers
    tag = headers.get("ETag") or headers.get("Last-Modified", "")
    if status == HTTPStatus.OK and wanted is None:
        data = response.read(_MAX_WHOLE_BYTES) + response.read(1)  # the second read notices a short body
        if len(data) > _MAX_WHOLE_BYTES:
            raise StorageError(f"{url} is over the limit of {_MAX_WHOLE_BYTES:,} bytes for such a file.")
        return Reply(data, Version(len(data), tag))
    if status == HTTPStatus.OK and headers.get("Content-Length") == "0":
        return Reply(b"", Version(0, tag))
    if status == HTTPStatus.OK:
        raise StorageError(
            f"{url}: its server ignores Range requests, and would send the whole file for each clip. Serve "
            "it with one that knows them, such as nginx, or download the pack."
        )
    if status == HTTPStatus.PARTIAL_CONTENT and wanted:
        found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("Content-Range", ""))
        first, last, file_size = map(int, found.groups()) if found else (-1, 0, 0)
        offset, size = wanted
        if (first, last + 1) != (offset, min(offset + size, file_size)):
            raise TransientError("the server sent another range than was asked for")
        data = response.read(last + 1 - first)
        if len(data) < last + 1 - first:
            raise TransientError("the reply was cut short")
        return Reply(data, Version(file_size, tag))
    body = response.read(_ERROR_BYTES)  # of which only these are used: the rest quotes keys and signatures
    cause = f"HTTP {status} {_element(body, 'Code') or response.reason}"
    if status in _PASSING or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise TransientError(cause, wait_seconds=_asked_wait_seconds(headers))
    raise RefusedError(status, cause, headers.get("x-amz-bucket-region") or _element(body, "Region"))


def _element(xml: bytes, name: str) -> str:
    found = re.search(rf"<{name}>([\w-]+)</{name}>".encode(), xml)
    return found[1].decode() if found else ""


def _asked_wait_seconds(headers: Mapping[str, str]) -> float:
    """From `Retry-After: 30`, or the hub's `RateLimit: "resolvers";r=0;t=30`."""
    found = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
        r"r=0;\s*t=(\d+)", headers.get("RateLimit", "")
    )
    return float(found[1]) if found else 0.0


def _cause(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.ReadTimeoutError):
        return f"nothing came for {STALL_SECONDS:g} s"
    return str(error.__cause__ or error)


def _hide_queries(record: logging.LogRecord) -> bool:
    """urllib3 logs each URL, whose query may be a signature or a token."""
    if _is_our_request.get():
        record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
    return True


for _logger in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger).addFilter(_hide_queries)
