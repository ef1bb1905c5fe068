"""The page's server. It answers this machine alone."""

from __future__ import annotations

import contextlib
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..errors import InputError, LMDBVidError
from ..store.store import Store
from .queries import Queries

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_QUERIES = ("/summary", "/rows", "/frames", "/skipped")
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # a page asks for all its thumbnails at once

    def __init__(self, store: Store, port: int) -> None:
        self.queries = Queries(store)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        # Any other name is a site that has pointed its DNS here, to read the pack through a browser.
        if self.headers.get("Host", "").rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
            self._json(HTTPStatus.FORBIDDEN, {"error": "Open this page as 127.0.0.1 or localhost."})
        elif address.path in _FILES:
            name, kind = _FILES[address.path]
            self._send(HTTPStatus.OK, kind, resources.files(__package__).joinpath(name).read_bytes())
        elif address.path in _QUERIES:
            try:
                answer = getattr(self.server.queries, address.path[1:])(**dict(parse_qsl(address.query)))
            except (LMDBVidError, ValueError, TypeError, ArithmeticError) as error:
                self._json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            else:
                self._json(HTTPStatus.OK, answer)
        else:
            self._json(HTTPStatus.NOT_FOUND, {"error": "There is no such page."})

    def _json(self, status: HTTPStatus, value: Any) -> None:
        self._send(status, "application/json", json.dumps(value).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the page has moved on
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Quiet."""
