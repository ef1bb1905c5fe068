"""The page's server. It answers this machine alone."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from lmdbvid.errors import InputError, LMDBVidError
from lmdbvid.io.locations import open_folder
from lmdbvid.packs.pack import Pack

from .queries import OpenPack, Queries
from .wav import Wav

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_QUERIES: dict[str, Callable[..., dict[str, Any]]] = {
    "/choices": Queries.choices,
    "/rows": Queries.rows,
    "/neighbour": Queries.neighbour,
    "/bars": Queries.bars,
    "/details": Queries.details,
    "/thumbnails": Queries.thumbnails,
    "/frames": Queries.frames,
    "/left_out": Queries.left_out,
}
_LOCAL_HOSTS = ("127.0.0.1", "localhost")
_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
_SOUND_PIECE_BYTES = 1 << 20


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, pack: str | os.PathLike[str], port: int, version: str | None = None) -> None:
        self._path, self._version = pack, version
        self.pack = self._open()
        self.files = {f"/{file.name}": file for file in (resources.files(__package__) / "page").iterdir()}
        self.files["/"] = self.files["/index.html"]
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"

    def _open(self) -> OpenPack:
        return OpenPack(Pack.open(open_folder(self._path), self._version))

    def reopen(self) -> None:
        """See the pack as it is now. If it has not changed, all that was read of it stays."""
        pack = self._open()
        if (pack.latest_id, pack.tags) != (self.pack.latest_id, self.pack.tags):
            self.pack = pack


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"  # a connection keeps its thread, and so that thread's open decoders
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the page has moved on
            super().handle()

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        host = self.headers.get("Host", "").rsplit(":", 1)[0]
        # Any other name is a site that has pointed its DNS here, to read the pack through a browser.
        if host not in _LOCAL_HOSTS:
            self._send_json(HTTPStatus.FORBIDDEN, {"error": "Open this page as 127.0.0.1 or localhost."})
        elif file := self.server.files.get(address.path):
            self._send(HTTPStatus.OK, _CONTENT_TYPES[os.path.splitext(file.name)[1]], file.read_bytes())
        elif self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            self._send_json(HTTPStatus.FORBIDDEN, {"error": "Another site may not send conditions here."})
        else:
            try:
                self._answer(address.path, dict(parse_qsl(address.query)))
            except (LMDBVidError, ValueError, TypeError, ArithmeticError) as error:
                self._send_json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
            except Exception as error:  # without an answer, the page would say that the server has stopped
                self._send_json(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": repr(error)})
                raise

    def _answer(self, path: str, arguments: dict[str, str]) -> None:
        if path == "/pack":
            self.server.reopen()
        pack, at, split = self.server.pack, arguments.pop("at", ""), arguments.pop("split", "")
        # Another tab may have reopened the pack, and then what this one lists is out of date.
        if arguments.pop("opened", pack.latest_id) != pack.latest_id:
            self._send_json(HTTPStatus.CONFLICT, {"error": "The pack has changed. Reload the page."})
        elif path == "/pack":
            self._send_json(HTTPStatus.OK, pack.about(at))
        elif path == "/alive":
            self._send_json(HTTPStatus.OK, {})
        elif path == "/sound":
            self._send_sound(pack.split(at, split).sound(**arguments))
        elif path in _QUERIES:
            self._send_json(HTTPStatus.OK, _QUERIES[path](pack.split(at, split), **arguments))
        else:
            self._send_json(HTTPStatus.NOT_FOUND, {"error": "There is no such page."})

    def _send_sound(self, wav: Wav) -> None:
        """A browser seeks by asking for a range, and stops reading once it has enough."""
        status, start, stop = HTTPStatus.OK, 0, wav.size
        headers = {"Content-Type": "audio/wav", "Accept-Ranges": "bytes"}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            status, start = HTTPStatus.PARTIAL_CONTENT, int(wanted[1])
            stop = min(stop, int(wanted[2]) + 1) if wanted[2] else stop
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{wav.size}"
        if start >= stop:
            self._send_json(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, {"error": "The sound is shorter."})
            return
        self._send_headers(status, headers, stop - start)
        try:
            for offset in range(start, stop, _SOUND_PIECE_BYTES):
                self.wfile.write(wav.read(offset, min(stop, offset + _SOUND_PIECE_BYTES)))
        except LMDBVidError:  # too late for a status; the page says that the sound broke off
            self.close_connection = True

    def _send_json(self, status: HTTPStatus, value: Any) -> None:
        self._send(status, "application/json", json.dumps(value).encode())

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self._send_headers(status, {"Content-Type": f"{content_type}; charset=utf-8"}, len(body))
        self.wfile.write(body)

    def _send_headers(self, status: HTTPStatus, headers: Mapping[str, str], body_bytes: int) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(body_bytes))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", _CONTENT_SECURITY_POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()

    def log_message(self, format: str, *arguments: Any) -> None:
        """Quiet."""
