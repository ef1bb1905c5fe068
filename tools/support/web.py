"""A web server for a folder, on 127.0.0.1, that knows Range and can be made to misbehave."""

import contextlib
import json
import os
import re
import threading
import urllib.parse
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str  # with its query
    headers: Message


class WebServer(ThreadingHTTPServer):
    """`interfere(handler)` sees each request first, and returns True if it has dealt with it."""

    request_queue_size = 256

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.interfere = [], lambda handler: False

    def handle_error(self, request, client_address):
        pass  # clients hang up on bad replies


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Request(self.path, self.headers))
        if not self.server.interfere(self):
            self.reply(*self.normal_reply())

    do_POST = do_PUT = do_DELETE = do_GET

    def normal_reply(self):
        """The status, the headers and the body."""
        path = f"{self.server.root}{urllib.parse.unquote(self.path.partition('?')[0])}"
        if not os.path.isfile(path):
            return 404, {}, b""
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            headers = {"ETag": f'"{status.st_ino}-{status.st_mtime_ns}"'}
            if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
                return 200, headers, file.read()
            first, last = int(wanted[1]), min(int(wanted[2]), status.st_size - 1)
            if first > last:
                return 416, {}, b""
            headers["Content-Range"] = f"bytes {first}-{last}/{status.st_size}"
            return 206, headers, os.pread(file.fileno(), last + 1 - first, first)

    def reply(self, status, headers=None, body=b"", *, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection |= cut_at is not None
        return True

    def reply_json(self, value, status=200):
        return self.reply(status, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(root, tls=None):
    """`tls` is an SSLContext."""
    with WebServer(root) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
