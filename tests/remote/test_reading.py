"""Reading a pack over plain HTTP."""

import itertools
import multiprocessing
import os
import shutil
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

from lmdbvid import (
    DamagedPackError,
    InputError,
    Item,
    LMDBVideoDataset,
    PackError,
    StorageError,
    Store,
    pack,
    verify,
)
from lmdbvid.io import connections, retry
from lmdbvid.io import prefetch as ahead
from tests.test_promises import facts
from tools.support.commands import ROOT, cli
from tools.support.media import image_bytes
from tools.support.web import serving

CLIP = [3, 20, 41, 59]


def content(store):
    rows = store.split("clips")
    return [(row.key, row.meta["text"], row.meta["latent"].sum(), row.read(CLIP).tobytes()) for row in rows]


@pytest.mark.parametrize("name", ["single", "parts"])
def test_released_packs_read_as_they_are(name):
    local = Store(ROOT / "tests/released/format1" / name)
    with serving(local.path.parent) as server:
        store = Store(f"{server.url}/{name}/")
        assert facts(store) == facts(local)
        assert store.info() | {"path": "", "replaced_bytes": 0} == local.info() | {
            "path": "",
            "replaced_bytes": 0,
        }
        assert verify(store.path, decode=True).problems == {}


def test_a_clip_costs_two_requests_and_a_part_of_its_video(web, noisy_pack):
    store = Store(f"{web.url}/pack")
    assert content(store) == content(Store(noisy_pack))
    before = store.stats()
    assert before["requests"] == len(web.requests)
    video = store[2]
    video.read(CLIP)
    assert store.stats()["requests"] - before["requests"] == 2
    before = store.stats()
    video.read([0])
    assert 0 < store.stats()["bytes"] - before["bytes"] < video.item.blob.size / 2


def test_what_was_read_ahead_needs_no_request_while_it_is_kept(web, noisy_pack):
    store = Store(f"{web.url}/pack")
    prefetcher = ahead.Prefetcher()
    prefetcher.wait(prefetch := prefetcher.start(lambda: store[1].read(CLIP)))
    before = len(web.requests)
    assert np.array_equal(store[1].read(CLIP), Store(noisy_pack)[1].read(CLIP))
    assert len(web.requests) == before
    prefetcher.drop(prefetch)
    store[1].read(CLIP)
    assert len(web.requests) == before + 2


def send_content(store, queue):
    queue.put(content(store))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_reads_after_its_parent(web, method):
    store, context = Store(f"{web.url}/pack"), multiprocessing.get_context(method)
    expected, queue = content(store), context.Queue()
    children = [context.Process(target=send_content, args=(store, queue)) for _ in range(2)]
    for child in children:
        child.start()
    assert [content(store), queue.get(timeout=120), queue.get(timeout=120)] == [expected] * 3
    for child in children:
        child.join()


def hang_up(handler):
    handler.close_connection = True
    return True


FAULTS = {
    "503": lambda handler: handler.reply(503),
    "429": lambda handler: handler.reply(429, {"Retry-After": 0}),
    "reset": hang_up,
    "stall": lambda handler: time.sleep(0.6) or hang_up(handler),
    "short": lambda handler: handler.reply(*handler.normal_reply(), cut_at=0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_failures_that_pass_are_retried(fault, web, noisy_pack, monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.3)
    turns = itertools.cycle([True] + [False] * (9 if fault == "stall" else 1))  # the manifest is the first
    web.interfere = lambda handler: next(turns) and FAULTS[fault](handler)
    store = Store(f"{web.url}/pack")
    assert content(store) == content(Store(noisy_pack))
    assert store.stats()["retries"] >= 1


def test_an_outage_is_neither_damage_nor_absence(web, monkeypatch):
    url = f"{web.url}/pack"
    dataset = LMDBVideoDataset(url, on_error="resample")
    monkeypatch.setattr(retry, "PATIENCE_SECONDS", 0.1)
    web.interfere = lambda handler: handler.reply(503)
    for action in (lambda: dataset[0], lambda: Store(url)):
        with pytest.raises(StorageError, match="HTTP 503"):
            action()
    web.interfere = lambda handler: "columns" in handler.path and handler.reply(503)
    with pytest.raises(StorageError, match="HTTP 503"):
        verify(url)


def test_failures_that_stay_fail_at_once_and_keep_secrets(web):
    def error_of(kind, url, **options):
        before = len(web.requests)
        with pytest.raises(kind) as caught:
            Store(url, storage_options=options)
        assert len(web.requests) - before <= 2
        assert "s3cr3t" not in "".join(traceback.format_exception(caught.value)[-1:])
        return str(caught.value)

    secret = web.url.replace("://", "://me:s3cr3t@")
    assert "There is no pack at" in error_of(PackError, f"{secret}/nothing?token=s3cr3t")
    web.interfere = lambda handler: handler.reply(403, body=b"<Code>Denied</Code>s3cr3t")
    assert "HTTP 403 Denied" in error_of(StorageError, f"{web.url}/pack", headers={"Authorization": "s3cr3t"})
    assert web.requests[-1].headers["Authorization"] == "s3cr3t"
    web.interfere = lambda handler: handler.headers.__delitem__("Range")
    assert "ignores Range" in error_of(StorageError, f"{secret}/pack?token=s3cr3t")
    assert web.requests[-1].path == "/pack/data.mdb?token=s3cr3t"
    with pytest.raises(InputError, match="as a string"):
        Store(Path(f"{web.url}/pack"))


def test_a_redirect_is_kept_until_it_expires_and_gets_no_credentials(web, noisy_pack):
    signature = 1
    web.interfere = lambda handler: not handler.path.endswith(f"?{signature}") and handler.reply(403)
    with serving(None) as front:
        front.interfere = lambda handler: handler.reply(
            302, {"Location": f"{web.url}{handler.path}?{signature}"}
        )
        store = Store(f"{front.url}/pack", storage_options={"headers": {"Authorization": "Bearer abcd"}})
        expected = content(store)
        redirects = len(front.requests)
        assert (content(store), len(front.requests)) == (content(Store(noisy_pack)), redirects)
        signature = 2
        assert content(store) == expected
    assert not any("Authorization" in request.headers for request in web.requests)


def test_a_replaced_pack_is_never_a_mixture(web):
    store = Store(f"{web.url}/pack")
    store[0].read(CLIP)
    pack([Item("other", image_bytes())], web.root / "pack", overwrite=True, workers=1, progress=False)
    with pytest.raises(PackError, match="was replaced") as caught:
        store[1].read(CLIP)
    assert not isinstance(caught.value, DamagedPackError)
    assert list(Store(f"{web.url}/pack").keys()) == ["other"]


def test_damage_is_damage(web):
    with open(web.root / "pack/data.mdb", "r+b") as file:
        file.seek(100_000)
        file.write(b"wrong")
    assert list(verify(f"{web.url}/pack").problems) == ["0.mp4"]
    os.truncate(web.root / "pack/data.mdb", 200_000)
    with pytest.raises(DamagedPackError, match="truncated"):
        Store(f"{web.url}/pack")


@pytest.mark.parametrize("cached", [False, True])
def test_a_reply_that_was_garbled_on_its_way_costs_a_request(cached, web, noisy_pack, tmp_path):
    store, seen = Store(f"{web.url}/pack", cache_dir=tmp_path / "cache" if cached else None), set()

    def garble_the_first(handler):
        status, headers, body = handler.normal_reply()
        if seen or len(body) < 20_000:
            return False
        seen.add(handler.path)
        return handler.reply(status, headers, bytes(len(body)))

    video = store[3]
    web.interfere = garble_the_first
    assert np.array_equal(video.read(CLIP), Store(noisy_pack)[3].read(CLIP))
    assert seen


def test_the_reading_commands(web, tmp_path):
    url = f"{web.url}/pack"
    for arguments in (
        ["info", url],
        ["verify", url],
        ["show", url, "-o", tmp_path / "a.png"],
        ["export", url, tmp_path / "a.csv", "--split", "clips"],
        ["unpack", url, tmp_path / "files"],
        ["merge", url, tmp_path / "merged"],
        ["bench", url, "--seconds", "0.1", "--size", "32"],
    ):
        result = cli(*arguments)
        assert result.exit_code == 0, result.output
    assert content(Store(tmp_path / "merged")) == content(Store(url))


def test_a_cache_fronts_a_slow_mount(noisy_pack, tmp_path, forget):
    path = shutil.copytree(noisy_pack, tmp_path / "mount")
    expected = content(Store(path, cache_dir=tmp_path / "cache"))
    forget()
    store = Store(path, cache_dir=tmp_path / "cache")
    opened = store.stats()["requests"]
    assert (content(store), store.stats()["requests"]) == (expected, opened)
    assert expected == content(Store(path))
