"""Changing a pack at a URL."""

import os
import pickle
import shutil
import subprocess

import numpy as np
import pytest

from lmdbvid import LMDBImageFolder, PackError, StorageError, Store, annotate, remove, select, verify
from lmdbvid.commands.copy import copy
from lmdbvid.commands.curate import drop_split
from lmdbvid.io import clients
from lmdbvid.io.retry import TransientError
from lmdbvid.io.s3 import S3Bucket
from tools.support.commands import ROOT, running
from tools.support.minio import storage_options
from tools.support.packs import all_bytes


def contents(path):
    store = path if isinstance(path, Store) else Store(path)
    splits = {
        name: [
            (video.key, {k: np.asarray(v).tolist() for k, v in video.meta.items()})
            for video in store.split(name)
        ]
        for name in store.splits
    }
    return list(store.keys()), splits


def test_changes_give_what_they_give_locally(s3_pack, noisy_pack, tmp_path, relay):
    local = shutil.copytree(noisy_pack, tmp_path / "local")
    relay.failure_rate = 0.05
    for path in (local, s3_pack):
        annotate(path, [{"path": f"{n}.mp4", "score": n} for n in range(5)], split="scored")
        annotate(path, [{"path": "1.mp4", "score": 9, "mask": np.eye(3)}], split="scored", update=True)
        select(path, "good", source="scored", where="score > 2")
        remove(path, ["3.mp4"])
        assert drop_split(path, "clips") == 5
    assert relay.failures
    assert contents(s3_pack) == contents(local)
    assert [video.key for video in Store(s3_pack).split("good")] == ["1.mp4", "4.mp4"]
    assert not verify(s3_pack).problems


CHANGES = {
    "annotate": lambda path: annotate(path, [{"path": "1.mp4", "latent": np.eye(2)}], split="new"),
    "update": lambda path: annotate(path, [{"row_id": 7, "mask": np.eye(3)}], split="clips", update=True),
    "select": lambda path: select(path, "late", source="clips", where="row_id > 8"),
    "remove": lambda path: remove(path, ["3.mp4"]),
    "drop-split": lambda path: drop_split(path, "clips"),
}


def rival(path):
    remove(path, ["4.mp4"])


@pytest.fixture
def at_the_switch(monkeypatch, tmp_path):
    """`action(write)` stands in for the next write of a manifest. What it runs is on another machine."""

    def install(action):
        put, pending = S3Bucket._put, [action]

        def interfering(self, service, name, data, **condition):
            if name != "manifest.msgpack" or not pending:
                return put(self, service, name, data, **condition)
            with monkeypatch.context() as patch:
                patch.setattr("tempfile.tempdir", str(tmp_path))
                return pending.pop()(lambda: put(self, service, name, data, **condition))

        monkeypatch.setattr(S3Bucket, "_put", interfering)

    return install


@pytest.mark.parametrize("change", CHANGES)
def test_the_slower_of_two_writers_tries_again(change, s3_pack, noisy_pack, tmp_path, at_the_switch):
    local = shutil.copytree(noisy_pack, tmp_path / "local")
    rival(local)
    expected = CHANGES[change](local)
    at_the_switch(lambda write: (rival(s3_pack), write()))
    assert str(CHANGES[change](s3_pack)) == str(expected)
    assert contents(s3_pack) == contents(local)
    assert not verify(s3_pack).problems


def test_the_loser_leaves_no_file_behind(s3_pack, noisy_pack, minio, at_the_switch):
    at_the_switch(lambda write: (rival(s3_pack), write()))
    remove(s3_pack, ["3.mp4"])
    assert len(minio.keys(s3_pack)) == len(os.listdir(noisy_pack)) + 2


@pytest.mark.parametrize("built_upon", [False, True])
def test_a_write_whose_reply_is_lost_counts_once(built_upon, s3_pack, at_the_switch):
    def lose_reply(write):
        write()
        if built_upon:
            rival(s3_pack)
        raise TransientError("the connection was reset")

    at_the_switch(lose_reply)
    assert remove(s3_pack, ["3.mp4"]).items == 1
    assert len(Store(s3_pack)) == 5 - built_upon
    assert not verify(s3_pack).problems


def test_a_write_that_the_server_never_takes_is_sent_again(s3_pack, relay, at_the_switch, monkeypatch):
    def stall(write):
        relay.delay_seconds = 1000
        try:
            write()
        finally:
            relay.delay_seconds = 0

    monkeypatch.setattr(clients, "CALL_SECONDS", 3)
    at_the_switch(stall)
    assert remove(s3_pack, ["3.mp4"]).items == 1
    assert len(Store(s3_pack)) == 5


def test_of_two_copies_to_one_url_only_one_wins(noisy_pack, bucket, at_the_switch):
    other, url = ROOT / "tests" / "released" / "format1" / "parts", f"{bucket}/pack"
    at_the_switch(lambda write: (copy(other, url), write()))
    with pytest.raises(PackError, match="Another writer changed"):
        copy(noisy_pack, url)
    assert list(Store(url).keys()) == list(Store(other).keys())
    assert not verify(url).problems


_WRITER = """
import sys, numpy, lmdbvid
url, rank = sys.argv[1], int(sys.argv[2])
lmdbvid.Store(url), lmdbvid.annotate
print(flush=True)
sys.stdin.read()
for row in range(4):
    lmdbvid.annotate(url, [{"row_id": 6 + row, f"by{rank}": numpy.full(2, row)}], split="clips", update=True)
"""


def test_machines_that_write_at_once_lose_nothing(s3_pack, tmp_path):
    def machine(rank):
        (scratch := tmp_path / str(rank)).mkdir()
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        return running("-c", _WRITER, s3_pack, rank, env=os.environ | {"TMPDIR": str(scratch)}, **pipes)

    with machine(0) as first, machine(1) as second:
        assert first.stdout.readline() and second.stdout.readline()
        first.stdin.close(), second.stdin.close()
        assert (first.wait(), second.wait()) == (0, 0)
    rows = Store(s3_pack).split("clips")
    assert [[rows[n].meta[f"by{rank}"][0] for n in range(4)] for rank in (0, 1)] == [[0, 1, 2, 3]] * 2


@pytest.mark.parametrize("ignored", ["IfMatch", "IfNoneMatch"])
def test_a_store_that_ignores_a_condition_is_refused(ignored, s3_pack, noisy_pack, minio, monkeypatch):
    put = S3Bucket._put

    def careless(self, service, name, data, **condition):
        condition.pop(ignored, None)
        put(self, service, name, data, **condition)

    monkeypatch.setattr(S3Bucket, "_put", careless)
    for change in CHANGES.values():
        with pytest.raises(StorageError, match="ignores the condition"):
            change(s3_pack)
    assert sorted(minio.keys(s3_pack)) == sorted(os.listdir(noisy_pack))


def test_a_store_without_conditions_takes_only_new_packs(noisy_pack, tmp_path):
    url = f"memory://{tmp_path.name}/pack"
    copy(noisy_pack, url)
    with pytest.raises(StorageError, match="no conditional write"):
        remove(url, ["3.mp4"])
    with pytest.raises(StorageError, match="no conditional write"):
        copy(ROOT / "tests" / "released" / "format1" / "single", url, overwrite=True)
    assert contents(url) == contents(noisy_pack)


def test_a_reader_keeps_what_it_opened(s3_pack, noisy_pack, forget):
    store = Store(s3_pack)
    for change in CHANGES.values():
        change(s3_pack)
    forget()
    for reader in (store, pickle.loads(pickle.dumps(store))):
        assert contents(reader) == contents(noisy_pack)


def test_a_reader_of_a_replaced_pack_raises(s3_pack, forget):
    store = Store(s3_pack)
    copy(ROOT / "tests" / "released" / "format1" / "single", s3_pack, overwrite=True)
    forget()
    with pytest.raises(PackError, match="replaced"):
        store[0].read([0])


def test_a_store_brings_its_storage_options(s3_pack, minio, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    options = storage_options(minio.url)
    remove(Store(s3_pack, storage_options=options), ["3.mp4"])
    store = Store(s3_pack, storage_options=options)
    assert (len(store), verify(store).items, len(LMDBImageFolder(store))) == (5, 5, 5)


def test_erase_clears_the_store_and_this_machines_cache(s3_pack, minio, tmp_path):
    store = Store(s3_pack, cache_dir=tmp_path / "cache")
    store["2.mp4"].read(), store.split("clips")[2].meta
    traces = [store["2.mp4"].item.blob.fetch(2000, 99), b"clip 2", np.full(99, 2).tobytes()]
    assert all(trace in all_bytes(tmp_path / "cache") for trace in traces)
    remove(store, ["2.mp4"], erase=True)
    assert not any(trace in all_bytes(tmp_path / "cache") for trace in traces)
    assert ("data.mdb" in minio.keys(s3_pack), verify(s3_pack, decode=True).problems) == (False, {})
