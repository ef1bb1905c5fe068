"""A server that talks nonsense, or never stops talking."""

import itertools
import time

import pytest

from lmdbvid import StorageError, Store
from lmdbvid.io import clients, connections, http, retry
from lmdbvid.io.locations import open_folder
from tests.remote.test_reading import content
from tools.support.minio import environment


def with_headers(**changed):
    def reply(handler):
        status, headers, body = handler.normal_reply()
        return handler.reply(status, headers | {k.replace("_", "-"): v for k, v in changed.items()}, body)

    return reply


def endless(first, then, pause=0.0):
    def reply(handler):
        handler.wfile.write(first)
        while True:  # until the client hangs up
            handler.wfile.write(then)
            time.sleep(pause)

    return reply


def redirect(to):
    return lambda handler: handler.reply(302, {"Location": to(handler)})


_numbers = itertools.count()
_CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
REPLIES = {
    "a wrong length": (with_headers(Content_Length=0), "length"),
    "a wrong range": (with_headers(Content_Range="bytes 5-6/7"), "another range or length"),
    "a huge size": (with_headers(Content_Range=f"bytes 0-0/{'9' * 5000}"), "another range or length"),
    "a loop of redirects": (redirect(lambda handler: handler.path), "redirects more than"),
    "endless redirects": (redirect(lambda _: f"/{next(_numbers)}/data.mdb"), "redirects more than"),
    "a redirect to a file": (redirect(lambda _: "file:///data.mdb"), "no web address"),
    "a redirect to nonsense": (redirect(lambda _: "http://[/data.mdb"), "cannot be reached"),
    "no HTTP": (endless(b"", b"nonsense\r\n"), "not HTTP"),
    "an endless body": (endless(_CHUNKED, b"1000\r\n" + bytes(4096) + b"\r\n"), "ignores Range"),
    "an endless error": (endless(_CHUNKED.replace(b"200", b"403"), b"1\r\na\r\n"), "HTTP 403"),
    "a header that trickles": (endless(b"HTTP/1.1 206 OK\r\nA: ", b"a", 0.05), "does not end"),
    "endless interim replies": (endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n"), "do not end"),
    "a wait of years": (lambda handler: handler.reply(429, {"Retry-After": "9" * 400}), "HTTP 429"),
}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(retry, "SHORT_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.3)


@pytest.mark.parametrize("kind", REPLIES)
def test_a_bad_reply_ends_in_a_clear_error(kind, web, monkeypatch):
    reply, message = REPLIES[kind]
    if kind in ("a header that trickles", "a wait of years"):  # which look like an outage
        monkeypatch.setattr(retry, "PATIENCE_SECONDS", 0.1)
    web.interfere = lambda handler: "data.mdb" in handler.path and reply(handler)
    with pytest.raises(StorageError, match=f"{web.url}/pack/data.mdb.*{message}"):
        Store(f"{web.url}/pack")


def test_replies_without_a_length_are_read(web, noisy_pack):
    def reply(handler):
        status, headers, body = handler.normal_reply()
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        if len(web.requests) % 2:
            head += "Transfer-Encoding: chunked\r\n"
            body = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:1], body[1:]) if part)
            body += b"0\r\n\r\n"
        handler.wfile.write(f"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 {status} OK\r\n{head}\r\n".encode() + body)
        handler.close_connection = True  # without saying so
        return True

    web.interfere = reply
    store = Store(f"{web.url}/pack")
    assert (content(store), store.stats()["retries"]) == (content(Store(noisy_pack)), 0)


def test_a_connection_is_not_used_again_after_a_reply_that_runs_past_its_length(web):
    ports = []

    def reply(handler):
        ports.append(handler.client_address[1])
        extra = b" and more" if len(ports) == 1 else b""
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody" + extra)
        return True

    web.interfere = reply
    folder = open_folder(web.url)
    assert [folder.read("a"), folder.read("a")] == [b"body", b"body"]
    assert ports[0] != ports[1] == ports[2]


def test_a_header_cannot_carry_another(web):
    with pytest.raises(StorageError, match="one of its headers"):
        Store(f"{web.url}/pack", storage_options={"headers": {"A": "b\r\nC: d"}})
    assert not web.requests


def test_an_endless_manifest_is_refused(web, monkeypatch):
    monkeypatch.setattr(http, "MAX_WHOLE_BYTES", 50_000)
    web.interfere = REPLIES["an endless body"][0]
    with pytest.raises(StorageError, match=r"manifest\.msgpack is over 50,000 bytes"):
        Store(f"{web.url}/pack")


@pytest.mark.parametrize("url", ["s3://b/pack", "gs://b/pack", "az://b/pack", "hf://datasets/me/clips/pack"])
def test_no_client_waits_for_ever(url, web, monkeypatch):
    for name, value in environment(web.url).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(clients, "CALL_SECONDS", 2)
    web.interfere = endless(b"HTTP/1.1 200 OK\r\nA: ", b"a", 0.2)
    folder = open_folder(url, {"endpoint": web.url} if url.startswith("hf") else None)
    with pytest.raises(StorageError, match="has not answered properly"):
        folder.write("a", b"b")
