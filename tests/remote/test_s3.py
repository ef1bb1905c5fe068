"""Reading from a real MinIO."""

import logging
import multiprocessing
import traceback
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from lmdbvid import (
    Clip,
    ClipLoader,
    Item,
    LMDBVideoDataset,
    PackError,
    RandomCrop,
    StorageError,
    Store,
    pack,
    verify,
)
from lmdbvid.io import retry
from tests.remote.test_reading import CLIP, content, send_content
from tests.test_promises import facts
from tools.support.commands import ROOT, cli
from tools.support.media import image_bytes
from tools.support.minio import KEY, SECRET, Minio, storage_options
from tools.support.multiply import multiplied


def shown(error):
    """All that a user or a log sees of it, causes included."""
    return "".join(traceback.format_exception(error))


def test_a_clip_costs_two_requests(s3_pack, relay, noisy_pack):
    store = Store(s3_pack)
    assert content(store) == content(Store(noisy_pack))
    assert store.stats()["requests"] == relay.requests
    dataset = LMDBVideoDataset(store, frames=Clip(16, stride=2))
    for index in range(len(dataset)):
        relay.reset_counts()
        dataset[index]
        assert 1 <= relay.requests <= 2


@pytest.mark.parametrize("name", ["single", "parts"])
def test_released_packs_read_as_they_are(name, minio, bucket):
    local = Store(ROOT / "tests/released/format1" / name)
    store = Store(minio.upload(local.path, f"{bucket}/a b+c%20?é#/{name}"))
    assert facts(store) == facts(local)
    assert store.info() | {"path": ""} == local.info() | {"path": ""}
    assert verify(store.path, decode=True).problems == {}


@pytest.mark.parametrize(
    ("wrong", "cause"), [("key", "InvalidAccessKeyId"), ("secret", "SignatureDoesNotMatch")]
)
def test_wrong_keys_fail_at_once_and_are_not_shown(wrong, cause, s3_pack, relay):
    options = storage_options(relay.url) | {wrong: "hunter22"}
    with pytest.raises(StorageError, match=f"{s3_pack}.*{cause}.*Check the credentials") as caught:
        Store(s3_pack, storage_options=options)
    assert relay.requests <= 4
    assert not [text for text in ("hunter22", KEY, SECRET, "X-Amz") if text in shown(caught.value)]


def test_what_is_missing_is_named(s3_pack, bucket, minio):
    with pytest.raises(PackError, match="no pack at s3://no-such-bucket/pack"):
        Store("s3://no-such-bucket/pack")
    with pytest.raises(PackError, match=f"no pack at {bucket}/other"):
        Store(f"{bucket}/other")
    for columns in [name for name in minio.keys(s3_pack) if name.startswith("columns")]:
        minio.client.delete_object(Bucket=bucket.removeprefix("s3://"), Key=f"pack/{columns}")
    with pytest.raises(PackError, match=f"{s3_pack}/columns-"):
        content(Store(s3_pack))


def test_no_secret_reaches_the_cache_or_a_log(s3_pack, relay, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(retry, "_WARN_AFTER_SECONDS", 0)
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "urllib3")  # botocore's own debug log shows what it signs
    relay.failure_rate = 0.3
    with pytest.warns(UserWarning, match="Waiting") as warned:
        store = Store(s3_pack, storage_options=storage_options(relay.url), cache_dir=tmp_path)
        content(store)
    entries = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert entries
    seen = [caplog.text, repr(store), str(store.info()), *(str(one.message) for one in warned)]
    seen += [f"{path} {path.read_bytes().decode('latin-1')}" for path in entries]
    assert not [secret for secret in (KEY, SECRET, "X-Amz") for text in seen if secret in text]


def test_a_bucket_in_another_region_is_read_at_full_speed(minio, noisy_pack, tmp_path):
    with Minio(tmp_path, region="eu-west-1") as far, warnings.catch_warnings(action="error"):
        store = Store(far.upload(noisy_pack, far.new_bucket()), storage_options=storage_options(far.url))
        assert content(store) == content(Store(noisy_pack))


def test_a_public_bucket_needs_no_keys(s3_pack, bucket, minio, noisy_pack):
    name = bucket.removeprefix("s3://")
    with pytest.raises(StorageError, match="AccessDenied"):
        Store(s3_pack, storage_options={"anon": True})
    allow = '"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"'
    policy = f'{{"Version": "2012-10-17", "Statement": [{{{allow}, "Resource": "arn:aws:s3:::{name}/*"}}]}}'
    minio.client.put_bucket_policy(Bucket=name, Policy=policy)
    assert content(Store(s3_pack, storage_options={"anon": True})) == content(Store(noisy_pack))
    assert cli("info", s3_pack).exit_code == 0


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_reads_after_its_parent(s3_pack, relay, method):
    # As options, since a fork server keeps the variables that it started with.
    store = Store(s3_pack, storage_options=storage_options(relay.url))
    context = multiprocessing.get_context(method)
    store.info()  # s3fs itself has now made a request too
    expected, queue = content(store), context.Queue()
    child = context.Process(target=send_content, args=(store, queue))
    child.start()
    assert [content(store), queue.get(timeout=120)] == [expected] * 2
    child.join(60)
    assert child.exitcode == 0


def test_a_replaced_pack_is_never_a_mixture(s3_pack, minio, tmp_path):
    store = Store(s3_pack)
    store[0].read(CLIP)
    other = pack([Item("other", image_bytes())], tmp_path / "other", workers=1, progress=False)
    minio.upload(other.path, s3_pack)
    with pytest.raises(PackError, match="was replaced"):
        store[1].read(CLIP)


@pytest.mark.parametrize("kind", [ClipLoader, DataLoader])
def test_failures_and_a_restart_change_no_batch(kind, noisy_pack, minio, bucket, relay, tmp_path):
    def batches(path):
        dataset = LMDBVideoDataset(path, frames=Clip(4, stride=3), crop=RandomCrop(32), on_error="resample")
        torch.manual_seed(0)
        options = {"workers": 1} if kind is ClipLoader else {"num_workers": 1}
        for batch in kind(dataset, 4, shuffle=True, **options):
            yield batch["key"], np.asarray(batch["video"]).tobytes()

    local = multiplied(Store(noisy_pack), tmp_path / "pack", 200)  # more than is fetched ahead
    relay.failure_rate = 0.05
    remote = batches(minio.upload(local, f"{bucket}/pack"))
    found = [next(remote) for _ in range(3)]
    minio.restart()
    requests_before = relay.requests
    assert [*found, *remote] == list(batches(local))
    assert relay.failures and relay.requests > requests_before
