"""A TCP relay on 127.0.0.1 in front of an HTTP server. It adds delay and faults, and counts the traffic.

It is a proxy too, which takes every tunnel to that server.
It is a process of its own, so it neither competes for a client's GIL nor is copied by a fork.
"""

import contextlib
import ctypes
import mmap
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time

REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")
UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
FAULTS = ("unavailable", "dropped request", "cut reply")  # the server has acted on only the last


class Relay(ctypes.Structure):
    """Settings and counts that both processes see, and that may be set at any time. Clients use `url`."""

    _fields_ = (
        ("delay_seconds", ctypes.c_double),  # before each request is passed on
        ("failure_rate", ctypes.c_double),  # the share of requests that meet one of FAULTS
        ("down_until", ctypes.c_double),  # by `time.time()`. Till then it hangs up, also on TLS
        ("requests", ctypes.c_int64),
        ("failures", ctypes.c_int64),
        ("bytes", ctypes.c_int64),  # of replies, with their headers
    )

    def reset_counts(self):
        self.requests = self.failures = self.bytes = 0


@contextlib.contextmanager
def relaying(port, *, delay_seconds=0.0, failure_rate=0.0):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, tempfile.TemporaryFile() as shared:
        shared.truncate(ctypes.sizeof(Relay))
        relay = Relay.from_buffer(mmap.mmap(shared.fileno(), 0))
        relay.delay_seconds, relay.failure_rate = delay_seconds, failure_rate
        relay.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        descriptors = [listener.fileno(), shared.fileno()]
        command = [sys.executable, "-I", __file__, *map(str, [port, *descriptors])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=descriptors) as process:
            try:
                yield relay
            finally:
                process.kill()


class Connection:
    counting = threading.Lock()
    chance = random.Random(0)

    def __init__(self, client, relay):
        self.client, self.relay, self.fault = client, relay, None

    def serve(self, port):
        with contextlib.suppress(OSError), self.client, socket.socket() as self.server:
            self.server.connect(("127.0.0.1", port))
            for end in (self.client, self.server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self.run, args=[self.pass_replies], daemon=True)
            replies.start()
            self.run(self.pass_requests)
            replies.join()

    def run(self, direction):
        """When one direction ends, so does the other."""
        with contextlib.suppress(OSError):
            direction()
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def pass_requests(self):
        while data := self.client.recv(1 << 16):
            if time.time() < self.relay.down_until:
                self.relay.failures += 1
                return
            if data.startswith(b"CONNECT "):
                self.client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                continue
            if REQUEST.match(data):
                with self.counting:
                    fails = self.chance.random() < self.relay.failure_rate
                    self.fault = self.chance.choice(FAULTS) if fails else None
                    self.relay.requests += 1
                    self.relay.failures += fails
                time.sleep(self.relay.delay_seconds)
                if self.fault == "unavailable":
                    self.client.sendall(UNAVAILABLE)
                if self.fault in ("unavailable", "dropped request"):
                    return
            self.server.sendall(data)

    def pass_replies(self):
        buffer = memoryview(bytearray(1 << 18))
        while size := self.server.recv_into(buffer):
            if self.fault == "cut reply":
                self.client.sendall(buffer[: size // 2])
                return
            with self.counting:
                self.relay.bytes += size
            self.client.sendall(buffer[:size])


def accept(listener, relay, port):
    while True:
        connection = Connection(listener.accept()[0], relay)
        threading.Thread(target=connection.serve, args=[port], daemon=True).start()


if __name__ == "__main__":
    port, listener, shared = map(int, sys.argv[1:])
    arguments = [socket.socket(fileno=listener), Relay.from_buffer(mmap.mmap(shared, 0)), port]
    threading.Thread(target=accept, args=arguments, daemon=True).start()
    os.read(0, 1)  # returns when the parent is gone
