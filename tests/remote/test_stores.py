"""What every store must do, through its own client."""

import multiprocessing
import time

import numpy as np
import pytest

from lmdbvid import (
    Item,
    PackError,
    StorageError,
    Store,
    annotate,
    copy,
    pack,
    remove,
    select,
    tag,
    verify,
)
from lmdbvid.io import bucket, clients, retry
from lmdbvid.io.locations import open_folder
from tests.remote.stores import *  # noqa: F403 (fixtures)
from tests.remote.test_changing import contents
from tests.remote.test_reading import content, send_content
from tools.support.media import image_bytes

QUIET = {"workers": 1, "progress": False}


def uploaded(cloud, local):
    copy(local, url := f"{cloud.url}/a b+ü/pack", progress=False)
    return url


def needs_conditions(cloud):
    if cloud.url.startswith("hf:"):
        pytest.skip("the hub has no conditional write, which another test shows")


def test_a_copy_is_read_there_and_comes_back(cloud, noisy_pack, tmp_path, monkeypatch):
    url, expected = uploaded(cloud, noisy_pack), content(Store(noisy_pack))
    store = Store(url)
    assert content(store) == expected
    before = store.stats()["requests"]
    store[2].read([3, 41])
    assert (store.stats()["requests"] - before, store.stats()["retries"]) == (2, 0)

    context = multiprocessing.get_context("fork")
    child = context.Process(target=send_content, args=(store, queue := context.Queue()), daemon=True)
    child.start()
    assert queue.get(timeout=90) == expected
    child.join(60)
    assert child.exitcode == 0

    assert copy(noisy_pack, url, progress=False).bytes_sent == 0
    copy(url, tmp_path / "back", progress=False)
    assert content(Store(tmp_path / "back")) == expected
    with pytest.raises(PackError, match="no pack at"):
        Store(f"{cloud.url}/other")


def test_a_large_file_goes_in_parts(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "PART_BYTES", 5 << 20)
    data = np.random.default_rng(0).bytes(11 << 20)
    (tmp_path / "large").write_bytes(data)
    folder = open_folder(cloud.url).for_writing()
    folder.put("large", tmp_path / "large")
    assert (folder.read("large") == data, folder.sizes()) == (True, {"large": len(data)})
    assert folder.open("large").read(len(data) - 3, 9) == data[-3:]
    assert folder.open("large").read(len(data) + 99_999, 20_000) == b""


def test_a_folder_is_packed_from_there_to_there(cloud, folder, truth):
    source, keys = open_folder(f"{cloud.url}/videos").for_writing(), ["run/0.mp4", "swim/5.mp4"]
    for key in keys:
        source.write(key, (folder / key).read_bytes())
    source.write("run/empty.mp4", b"")
    report = pack(f"{cloud.url}/videos", f"{cloud.url}/pack", **QUIET)
    store = Store(f"{cloud.url}/pack")
    assert (list(store.keys()), store.classes, len(report.skipped)) == (keys, ["run", "swim"], 1)
    assert all(np.array_equal(store[key].read(exact=True), truth[key]) for key in keys)


def test_every_change_gives_what_it_gives_on_a_disk(cloud, noisy_pack, tmp_path):
    needs_conditions(cloud)
    url, local = uploaded(cloud, noisy_pack), tmp_path / "local"
    copy(noisy_pack, local, progress=False)
    trace = Store(local)["2.mp4"].item.blob.fetch(2000, 99)
    for path in (local, url):
        pack([Item("new", image_bytes(), 1)], path, append=True, **QUIET)
        tag(path, "before")
        annotate(path, [{"path": "1.mp4", "text": "changed", "mask": np.eye(3)}], split="clips", update=True)
        select(path, "some", source="clips", where="text = 'changed'")
        remove(path, ["3.mp4"])
        remove(path, ["2.mp4"], erase=True)
    assert contents(url) == contents(local)
    assert contents(Store(url, version="before")) == contents(Store(local, version="before")) != contents(url)
    assert list(Store(url).keys()) == ["0.mp4", "1.mp4", "4.mp4", "5.mp4", "new"]
    files = open_folder(url)
    assert not [name for name, size in files.sizes().items() if size and trace in (files.read(name) or b"")]
    assert not verify(url, **QUIET).problems


def test_neither_of_two_writers_loses_its_change(cloud, noisy_pack, monkeypatch, tmp_path):
    """The rival publishes after our last look at the manifest, so only the store can notice."""
    needs_conditions(cloud)
    url, write_if, results = uploaded(cloud, noisy_pack), bucket.Bucket.write_if, []

    def after_a_rival(self, name, data, tag):
        if name != "manifest.msgpack":
            return write_if(self, name, data, tag)
        monkeypatch.setattr(bucket.Bucket, "write_if", write_if)
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr("tempfile.tempdir", str(tmp_path))
            remove(url, ["4.mp4"])
        results.append(write_if(self, name, data, tag))
        return results[-1]

    monkeypatch.setattr(bucket.Bucket, "write_if", after_a_rival)
    remove(url, ["3.mp4"])
    assert (results, list(Store(url).keys())) == ([False], ["0.mp4", "1.mp4", "2.mp4", "5.mp4"])


def test_an_outage_is_waited_out(cloud, noisy_pack):
    url = uploaded(cloud, noisy_pack)
    folder = open_folder(url).for_writing()
    assert folder.has("manifest.msgpack")
    for action in (
        lambda: content(Store(url)) == content(Store(noisy_pack)),
        lambda: not folder.write("a", b"b"),
    ):
        cloud.relay.reset_counts()
        cloud.relay.down_until = time.time() + 1
        assert action() and cloud.relay.failures
    assert folder.read("a") == b"b"


def test_a_credential_expires_while_its_service_is_down(cloud, noisy_pack, tokens, monkeypatch):
    url, expected = uploaded(cloud, noisy_pack), content(Store(noisy_pack))
    monkeypatch.setattr(clients, "_services", {})
    monkeypatch.setattr(retry, "SHORT_PATIENCE_SECONDS", 0)
    with cloud.expiring():
        store = Store(url)
        assert content(store) == expected
    tokens.down_until = time.time() + 8 if tokens.requests else 0  # longer than the clients try by themselves
    assert content(store) == expected
    assert store.stats()["retries"] and (tokens.refusals or not tokens.requests)


def test_a_store_that_never_answers_is_given_up(cloud, monkeypatch):
    monkeypatch.setattr(retry, "SHORT_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(clients, "CALL_SECONDS", 2)
    cloud.relay.down_until = time.time() + 1000
    for action in (lambda: Store(f"{cloud.url}/pack"), lambda: open_folder(cloud.url).write("a", b"b")):
        with pytest.raises(StorageError, match="has not answered"):
            action()
