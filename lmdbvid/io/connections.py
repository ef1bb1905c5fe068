"""The connections that our GETs go over: whom they trust, which proxy they take, and how long they wait."""

from __future__ import annotations

import functools
import http.client
import io
import os
import ssl
import time
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple

from lmdbvid.errors import InputError

from .urls import NEEDS_EXTRA

try:
    import certifi
    import urllib3
except ImportError:
    raise InputError(f"A URL {NEEDS_EXTRA}") from None

__all__ = ["Route", "send", "urllib3"]

STALL_SECONDS = 10.0  # without a byte
_SLOWEST_BYTES_PER_SECOND = 1000  # over a whole reply, which gets three such stalls for free
_MAX_REPLY_BYTES = 1 << 30  # more than we ever read, so this ends only headers that never do
_MAX_CONNECTIONS = 64  # that are kept open to one host


class Route(NamedTuple):
    certificates: str | bool  # a file of those to trust. True is the system's and certifi's, and False any
    proxies: tuple[tuple[str, str], ...] | None = None  # by scheme. None leaves it to the usual variables
    own_certificate: str | tuple[str, str] | None = None  # a file, or that and its key's


def send(url: str, headers: Mapping[str, str], route: Route) -> urllib3.BaseHTTPResponse:
    """A GET. Its body is still to be read, since a server that ignores Range would send terabytes."""
    pool, target = _destination(os.getpid(), url, route)
    return pool.urlopen(
        "GET",
        target,
        headers=headers,
        redirect=False,
        retries=False,
        assert_same_host=False,
        timeout=STALL_SECONDS,
        preload_content=False,
        decode_content=False,
    )


@functools.lru_cache(maxsize=1024)
def _destination(pid: int, url: str, route: Route) -> tuple[urllib3.HTTPConnectionPool, str]:
    parts = urllib3.util.parse_url(url)
    if parts.scheme not in ("http", "https") or not parts.host:
        raise ValueError("it leads to no web address")
    pool = _pool(pid, parts.scheme, parts.host, parts.port, route)
    is_forwarded = pool.proxy and parts.scheme == "http"  # and not tunnelled
    return pool, parts.url if is_forwarded else parts.request_uri


@functools.cache
def _pool(pid: int, scheme: str, host: str, port: int | None, route: Route) -> urllib3.HTTPConnectionPool:
    """By process, since a forked child would share its parent's sockets."""
    options: dict[str, Any] = {"maxsize": _MAX_CONNECTIONS}
    if scheme == "https":
        options["ssl_context"] = _tls(route)
        options["cert_reqs"] = options["ssl_context"].verify_mode
    manager = urllib3.PoolManager(**options)
    if proxy := _proxy(scheme, f"{host}:{port}" if port else host, route):
        login = urllib.parse.unquote(urllib3.util.parse_url(proxy).auth or "")
        headers = urllib3.make_headers(proxy_basic_auth=login or None)
        manager = urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
    pool = manager.connection_from_host(host, port, scheme)
    pool.ConnectionCls = type("Connection", (pool.ConnectionCls,), {"response_class": _Response})
    return pool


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


class _Response(http.client.HTTPResponse):
    """A socket's timeout starts anew with each byte, so it never ends a reply that trickles."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_Paced(self.fp.detach()))


class _Paced(io.RawIOBase):
    def __init__(self, socket: Any) -> None:
        self._socket, self._start, self._received = socket, time.monotonic(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        allowed = 3 * STALL_SECONDS + self._received / _SLOWEST_BYTES_PER_SECOND
        if time.monotonic() - self._start > allowed or self._received > _MAX_REPLY_BYTES:
            raise TimeoutError("the reply does not end")
        count: int = self._socket.readinto(buffer)
        self._received += count
        return count

    def close(self) -> None:
        self._socket.close()
        super().close()
