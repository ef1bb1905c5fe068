"""Sending a GET over a connection that is kept open. urllib3 connects, and llhttp parses the reply.

The time that a request holds the GIL is lost to decoding. urllib3's own requests take three times as much,
and the clouds' clients ten times.
"""

from __future__ import annotations

import functools
import os
import re
import ssl
import time
import urllib.parse
import urllib.request
from collections import deque
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from lmdbvid.errors import InputError

from .urls import NEEDS_EXTRA

try:
    import certifi
    import httptools
    import urllib3
except ImportError:
    raise InputError(f"A URL {NEEDS_EXTRA}") from None

STALL_SECONDS = 10.0  # without a byte
_SLOWEST_BYTES_PER_SECOND = 1000  # over a whole reply, which gets three such stalls for free
_MAX_HEAD_BYTES = 1 << 20  # all of a reply that is not its body
_MAX_IDLE = 64  # connections to one host
_RECEIVED_BYTES = 256 << 10  # at a time
_HEADER_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\r\n\0]*", re.ASCII)


class Route(NamedTuple):
    certificates: str | bool  # a file of those to trust. True is the system's and certifi's, and False any
    proxies: tuple[tuple[str, str], ...] | None = None  # by scheme. None leaves it to the usual variables
    own_certificate: str | tuple[str, str] | None = None  # a file, or that and its key's


class MalformedError(Exception):
    """What came is not a reply that HTTP allows."""


class Response:
    """Its `on_` methods are for the parser."""

    def __init__(self, body_limit: Callable[[int], int]) -> None:
        """`body_limit` says by the status how many bytes are wanted. A longer body is left unread."""
        self.status = self.body_bytes = 0
        self.headers: dict[bytes, bytes] = {}  # by their names in lower case
        self.pieces: list[bytes] = []
        self.is_whole = self.is_too_long = self.keeps_alive = False
        self._body_limit, self._limit = body_limit, 0
        self._parser: Any = httptools.HttpResponseParser(self)

    def header(self, name: str) -> str:
        return self.headers.get(name.encode(), b"").decode("latin-1").strip()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < HTTPStatus.OK:  # the real reply follows
            self.headers.clear()
            return
        self.status, self._limit = status, self._body_limit(status)
        self.keeps_alive = self._parser.should_keep_alive()
        self.is_too_long = int(self.headers.get(b"content-length", 0)) > self._limit

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self.body_bytes += len(piece)
        self.is_too_long |= self.body_bytes > self._limit

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise MalformedError  # more than was asked for

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)

    def receive(self, socket: Any, data: bytes) -> None:
        """`data` is what has come so far."""
        start, received = time.monotonic(), 0
        try:
            while data:
                received += len(data)
                self._parser.feed_data(data)
                if self.is_whole or self.is_too_long:
                    return
                if received - self.body_bytes > _MAX_HEAD_BYTES + self.body_bytes // 8:
                    raise MalformedError("the reply's headers do not end")
                # A socket's timeout starts anew with each byte, so it never ends a reply that trickles.
                if time.monotonic() - start > 3 * STALL_SECONDS + received / _SLOWEST_BYTES_PER_SECOND:
                    raise TimeoutError("the reply does not end")
                data = socket.recv(_RECEIVED_BYTES)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keeps_alive = False  # more of it may be on its way
            raise MalformedError("the reply is not HTTP, or has another length than it says") from None
        finally:
            self._parser = None  # which refers to this
        if not self.status or self.headers.keys() & {b"content-length", b"transfer-encoding"}:
            raise ConnectionError("the reply was cut short")
        self.is_whole = True  # it said no length, so it ends with its connection


class Request:
    """A GET that is prepared once, and sent with any further header. It raises ValueError if it cannot be."""

    def __init__(self, url: str, headers: Mapping[str, str], route: Route) -> None:
        parts = urllib3.util.parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise ValueError("it leads to no web address")
        proxy = _proxy(parts.scheme, parts.netloc or "", route)
        default_port = 443 if parts.scheme == "https" else 80
        self._origin = _Origin(parts.scheme, parts.host, parts.port or default_port, proxy, route)
        is_forwarded = proxy and parts.scheme == "http"  # and not tunnelled
        host = parts.host if parts.port in (None, default_port) else parts.netloc
        lines = {"host": host, "user-agent": "lmdbvid", "accept-encoding": "identity"}
        lines |= {name.lower(): value for name, value in headers.items()}
        lines |= _proxy_headers(proxy) if proxy and is_forwarded else {}
        head = [f"{name}: {value}" for name, value in lines.items()]
        if not all(map(_HEADER_LINE.fullmatch, head)):
            raise ValueError("one of its headers has a character that HTTP does not allow there")
        target = f"http://{host}{parts.request_uri}" if is_forwarded else parts.request_uri
        self._head = "\r\n".join([f"GET {target} HTTP/1.1", *head, ""]).encode()

    def send(self, header: str, body_limit: Callable[[int], int]) -> Response:
        request, idle = b"%s%s\r\n\r\n" % (self._head, header.encode()), _idle(os.getpid(), self._origin)
        while True:
            try:
                socket, was_idle = idle.pop(), True
            except IndexError:
                socket, was_idle = _connect(self._origin), False
            response = Response(body_limit)
            try:
                first = _exchange(socket, request, may_be_closed=was_idle)
                if first or not was_idle:
                    response.receive(socket, first)
                    return response
            finally:
                if response.is_whole and response.keeps_alive and len(idle) < _MAX_IDLE:
                    idle.append(socket)
                else:
                    socket.close()


def _exchange(socket: Any, request: bytes, *, may_be_closed: bool) -> bytes:
    """The first bytes of the reply. A server may close a connection whenever it is idle."""
    try:
        socket.sendall(request)
        first: bytes = socket.recv(_RECEIVED_BYTES)
    except TimeoutError:
        raise TimeoutError(f"nothing came for {STALL_SECONDS:g} s") from None
    except OSError:
        if may_be_closed:
            return b""
        raise
    return first


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int
    proxy: str | None
    route: Route


@functools.cache
def _idle(pid: int, origin: _Origin) -> deque[Any]:
    """By process, since a forked child would share its parent's sockets."""
    return deque()


def _connect(origin: _Origin) -> Any:
    proxy = urllib3.util.parse_url(origin.proxy) if origin.proxy else None
    host, port = origin.host.strip("[]"), origin.port
    if proxy:
        host, port = (proxy.host or "").strip("[]"), proxy.port or (443 if proxy.scheme == "https" else 80)
    options: dict[str, Any] = {"timeout": STALL_SECONDS}
    if "https" not in (origin.scheme, proxy and proxy.scheme):
        connection = urllib3.connection.HTTPConnection(host, port, **options)
    else:
        options["ssl_context"] = context = _tls(origin.route)
        options["cert_reqs"] = context.verify_mode
        is_tunnelled = proxy and origin.scheme == "https"
        if is_tunnelled:
            options |= {
                "proxy": proxy,
                "proxy_config": urllib3.connection.ProxyConfig(context, False, None, None),
            }
        connection = urllib3.connection.HTTPSConnection(host, port, **options)
        if proxy and is_tunnelled:
            connection.set_tunnel(origin.host, origin.port, _proxy_headers(proxy.url), proxy.scheme or "http")
    try:
        connection.connect()
    except BaseException:
        connection.close()
        raise
    return connection.sock


@functools.cache
def _tls(route: Route) -> ssl.SSLContext:
    trusted, own = route.certificates, route.own_certificate
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if trusted else ssl.CERT_NONE)
    try:
        if trusted is True:
            context.load_default_certs()
        if trusted:
            context.load_verify_locations(certifi.where() if trusted is True else trusted)
        if own:
            context.load_cert_chain(*((own,) if isinstance(own, str) else own))
    except OSError as error:
        raise ValueError(f"the certificates in {own or trusted} cannot be loaded ({error})") from None
    return context


def _proxy(scheme: str, host: str, route: Route) -> str | None:
    if route.proxies is not None:
        proxy = dict(route.proxies).get(scheme)
    else:
        proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _proxy_headers(proxy: str) -> dict[str, str]:
    login = urllib.parse.unquote(urllib3.util.parse_url(proxy).auth or "")
    return urllib3.make_headers(proxy_basic_auth=login or None)
