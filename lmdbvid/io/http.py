"""One ranged GET: following its redirects, and what its reply means."""

from __future__ import annotations

import dataclasses
import re
import urllib.parse
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from lmdbvid.compat import cached_property
from lmdbvid.errors import StorageError

from . import failures
from .connections import MalformedError, Request, Response, Route
from .folder import ByteRange
from .retry import TransientError
from .urls import Url

MAX_WHOLE_BYTES = 256 << 20
_MAX_REDIRECTS = 8
_REDIRECTS = (301, 302, 303, 307, 308)
_ERROR_BYTES = 16 << 10
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")


class Version(NamedTuple):
    """It changes when a file is replaced."""

    size: int
    tag: str


class Reply(NamedTuple):
    data: bytes
    version: Version
    offset: int  # where `data` begins in the file


@dataclasses.dataclass(repr=False)
class Address:
    """Where to send a file's requests. It may hold a signature, so it is never shown."""

    url: str
    headers: Mapping[str, str]
    route: Route
    redirects: bool = False  # whether it is expected to
    region: str = ""  # that it is signed for

    @cached_property
    def request(self) -> Request:
        return Request(self.url, self.headers, self.route)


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
    for _ in range(2 * _MAX_REDIRECTS):
        sent = None if address.redirects else wanted
        try:
            response = _send(address, sent, whole_bytes if wanted else MAX_WHOLE_BYTES)
            redirects = response.status in _REDIRECTS and not _other_region(response, address)
            if redirects and not sent:
                address = _redirected(address, response.header("location"))
                continue
        except MalformedError as error:
            raise TransientError(str(error), is_malformed=True) from None
        except Exception as error:
            raise failures.of_connection(url, error) from None
        needs_range = sent != wanted and response.status == HTTPStatus.OK and response.is_too_long
        if not (redirects or needs_range):
            return _reply(url, address, response, sent), address
        address = dataclasses.replace(address, redirects=redirects)
    raise StorageError(f"{url} redirects more than {_MAX_REDIRECTS} times. Check its address.")


def _send(address: Address, wanted: ByteRange | None, whole_bytes: int) -> Response:
    def body_limit(status: int) -> int:
        if status == HTTPStatus.PARTIAL_CONTENT and wanted:
            return wanted[1]
        return whole_bytes if status == HTTPStatus.OK else _ERROR_BYTES

    # What is asked for whole may be the manifest, the one file that changes.
    header = f"Range: bytes={wanted[0]}-{sum(wanted) - 1}" if wanted else "Cache-Control: no-cache"
    return address.request.send(header, body_limit)


def _redirected(address: Address, location: str) -> Address:
    """Headers hold credentials, so they go to no other origin."""
    url = urllib.parse.urljoin(address.url, location)
    if urllib.parse.urlsplit(url)[:2] == urllib.parse.urlsplit(address.url)[:2]:
        return dataclasses.replace(address, url=url)
    return Address(url, {}, address.route)


def _reply(url: Url, address: Address, response: Response, wanted: ByteRange | None) -> Reply:
    status, data = response.status, b"".join(response.pieces)
    tag = response.header("etag") or response.header("last-modified")
    if status == HTTPStatus.PARTIAL_CONTENT and wanted:
        found = _CONTENT_RANGE.fullmatch(response.header("content-range"))
        first, last, file_size = map(int, found.groups()) if found else (-1, 0, 0)
        offset, size = wanted[0], min(wanted[1], file_size - wanted[0])
        if (first, last + 1, len(data)) != (offset, offset + size, size) or response.is_too_long:
            raise TransientError(
                "the reply has another range or length than was asked for", is_malformed=True
            )
        return Reply(data, Version(file_size, tag), offset)
    if status == HTTPStatus.OK and not response.is_too_long:
        return Reply(data, Version(len(data), tag), 0)
    if status == HTTPStatus.OK:
        raise StorageError(_why_too_long(url, response, wanted))
    # Only names are taken from the body, since the rest quotes keys and signatures.
    cause = f"HTTP {status} {_element(data, 'Code') or _name_of(status)}"
    if failures.is_passing(status):
        raise TransientError(cause, wait_seconds=_asked_wait_seconds(response))
    raise RefusedError(status, cause, _other_region(response, address))


def _why_too_long(url: Url, response: Response, wanted: ByteRange | None) -> str:
    if not wanted:
        return f"{url} is over {MAX_WHOLE_BYTES:,} bytes, which is the limit for such a file."
    if response.header("x-goog-stored-content-encoding") == "gzip":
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


def _other_region(response: Response, address: Address) -> str:
    region = response.header("x-amz-bucket-region") or _element(b"".join(response.pieces), "Region")
    return region if address.region and region != address.region else ""


def _element(xml: bytes, name: str) -> str:
    found = re.search(rf"<{name}>([\w-]+)</{name}>".encode(), xml)
    return found[1].decode() if found else ""


def _asked_wait_seconds(response: Response) -> float:
    """From `Retry-After: 30`, or the hub's `RateLimit: "resolvers";r=0;t=30`."""
    found = re.fullmatch(r"(\d+)", response.header("retry-after"))
    if not found:
        found = re.search(r"r=0;\s*t=(\d+)", response.header("ratelimit"))
    return float(found[1]) if found else 0.0
