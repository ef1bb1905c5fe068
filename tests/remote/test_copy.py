"""Uploading, downloading and copying packs."""

import itertools
import os
import random
import shutil
import tracemalloc

import fsspec
import numpy as np
import pytest
from PIL import Image

from lmdbvid import (
    DamagedPackError,
    InputError,
    Item,
    PackError,
    StorageError,
    Store,
    annotate,
    pack,
    remove,
    verify,
)
from lmdbvid.commands.copy import copy
from lmdbvid.io import bucket as buckets
from lmdbvid.io import s3
from lmdbvid.io.folder import ByteSource
from lmdbvid.io.local import LocalFolder
from tools.stress.copies import copy_kills
from tools.stress.trials import failures
from tools.support.commands import ROOT, cli
from tools.support.packs import content

FORMAT1 = ROOT / "tests" / "released" / "format1"
PART = 5 << 20


@pytest.fixture(scope="module")
def large_pack(tmp_path_factory):
    """One data file, of three parts."""
    root = tmp_path_factory.mktemp("large")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)).save(root / "a.bmp")
    return pack([Item("a.bmp", root / "a.bmp")], root / "pack", workers=1, progress=False).path


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", PART)


@pytest.fixture
def own(noisy_pack, tmp_path):
    return shutil.copytree(noisy_pack, tmp_path / "own")


@pytest.fixture(params=["folder", "s3"])
def target(request, tmp_path):
    return tmp_path / "copy" if request.param == "folder" else f"{request.getfixturevalue('bucket')}/copy"


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def assert_no_pack(path):
    with pytest.raises(PackError, match=r"no pack|unfinished|does not exist"):
        Store(path)


def stop_upload(source, target, monkeypatch):
    """After two parts."""
    send = s3.S3Bucket._send_part

    def stopping(self, name, upload, number, *rest):
        if number == 3:
            raise KeyboardInterrupt
        return send(self, name, upload, number, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(s3.S3Bucket, "_send_part", stopping)
        copy(source, target)
    assert_no_pack(target)


def stop_download(source, target, monkeypatch):
    """After 4 MiB."""
    pieces = ByteSource.pieces

    def stopping(*arguments):
        yield next(pieces(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ByteSource, "pieces", stopping)
        copy(source, target)
    assert_no_pack(target)


def after_first_file(monkeypatch, action):
    copy_in, pending = LocalFolder.copy_in, [action]

    def interfering(*arguments):
        sent = copy_in(*arguments)
        while pending:
            pending.pop()()
        return sent

    monkeypatch.setattr(LocalFolder, "copy_in", interfering)


@pytest.mark.parametrize("kind", ["single", "parts", "columns"])
def test_up_across_and_down_through_faults(kind, own, bucket, relay, tmp_path):
    source = own if kind == "columns" else FORMAT1 / kind
    annotate(own, [{"row_id": 7, "text": "new"}], split="clips", update=True)
    relay.failure_rate = 0.05
    route = [source, f"{bucket}/first", f"{bucket}/second", tmp_path / "back"]
    for here, there in itertools.pairwise(route):
        result = cli("copy", here, there)
        assert result.exit_code == 0, result.output
    assert repr(content(tmp_path / "back")) == repr(content(source))  # as text, since there are NaNs
    sealed = [{file.read_bytes() for file in path.glob("[!m]*")} for path in (source, tmp_path / "back")]
    assert sealed[0] == sealed[1]


def test_a_download_from_a_web_server_and_none_to_it(web, noisy_pack, tmp_path):
    copy(f"{web.url}/pack", tmp_path / "copy")
    assert content(tmp_path / "copy") == content(noisy_pack)
    with pytest.raises(InputError, match="can only be read"):
        copy(noisy_pack, f"{web.url}/other")


def test_an_upload_carries_on_inside_a_file(large_pack, minio, bucket, monkeypatch):
    stop_upload(large_pack, f"{bucket}/copy", monkeypatch)
    report = copy(large_pack, f"{bucket}/copy")
    assert report.bytes - report.bytes_sent == 2 * PART
    assert not verify(f"{bucket}/copy").problems
    assert not minio.client.list_multipart_uploads(Bucket=bucket.removeprefix("s3://")).get("Uploads")


def test_a_part_with_other_bytes_is_sent_again(large_pack, bucket, tmp_path, monkeypatch):
    damaged = shutil.copytree(large_pack, tmp_path / "damaged")
    flip(damaged / "data.mdb", PART // 2)
    with monkeypatch.context() as patch:
        patch.setattr("lmdbvid.commands.copy.check_data_file", lambda *_: None)
        stop_upload(damaged, f"{bucket}/copy", monkeypatch)
    report = copy(large_pack, f"{bucket}/copy")
    assert report.bytes - report.bytes_sent == PART
    assert not verify(f"{bucket}/copy").problems


def test_a_whole_file_is_known_without_reading_it_back(large_pack, bucket, relay):
    copy(large_pack, f"{bucket}/copy")
    assert copy(large_pack, f"{bucket}/copy").bytes_sent == 0
    assert relay.bytes < 100_000


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_download_carries_on_inside_a_file(power_cut, large_pack, minio, bucket, tmp_path, monkeypatch):
    source, target = minio.upload(large_pack, f"{bucket}/pack"), tmp_path / "copy"
    stop_download(source, target, monkeypatch)
    if power_cut:
        flip(next(target.glob("unfinished/part-*")), 1 << 20)
    report = copy(source, target)
    assert report.bytes == (large_pack / "data.mdb").stat().st_size
    assert report.bytes - report.bytes_sent == (0 if power_cut else 4 << 20)
    assert not verify(target).problems
    assert not (target / "unfinished").exists()


def test_a_stop_between_files_leaves_an_unfinished_pack(noisy_pack, tmp_path, monkeypatch):
    def stop():
        raise KeyboardInterrupt

    after_first_file(monkeypatch, stop)
    with pytest.raises(KeyboardInterrupt):
        copy(noisy_pack, tmp_path / "copy")
    assert_no_pack(tmp_path / "copy")
    report = copy(noisy_pack, tmp_path / "copy")
    assert report.bytes - report.bytes_sent == (noisy_pack / "data.mdb").stat().st_size


def test_another_pack_is_replaced_only_when_asked(own, target):
    copy(FORMAT1 / "parts", target)
    keys = list(Store(target).keys())
    with pytest.raises(PackError, match="--overwrite"):
        copy(own, target)
    assert list(Store(target).keys()) == keys
    copy(own, target, overwrite=True)
    assert content(target) == content(own)
    assert len(fsspec.url_to_fs(str(target), skip_instance_cache=True)[0].ls(str(target))) == len(
        os.listdir(own)
    )


def test_changes_at_the_target_are_not_undone_unasked(noisy_pack, target):
    copy(noisy_pack, target)
    remove(target, ["0.mp4"])
    with pytest.raises(PackError, match="--overwrite"):
        copy(noisy_pack, target)


def test_only_what_is_new_is_sent_over_a_copy_by_another_tool(own, s3_pack, tmp_path):
    local = shutil.copytree(own, tmp_path / "local")
    annotate(own, [{"key": "0.mp4", "text": "new"}], split="clips", update=True)
    for target in (s3_pack, local):
        assert 0 < copy(own, target, overwrite=True).bytes_sent < 10_000
        assert Store(target).split("clips")[0].meta["text"] == "new"


def test_what_is_no_pack_is_left_alone(noisy_pack, minio, bucket, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    for target in (tmp_path / "notes", minio.upload(tmp_path / "notes", f"{bucket}/notes")):
        with pytest.raises(PackError, match="never overwritten"):
            copy(noisy_pack, target, overwrite=True)
    assert os.listdir(tmp_path / "notes") == minio.keys(f"{bucket}/notes") == ["a.txt"]
    with pytest.raises(StorageError, match="Does its bucket exist"):
        copy(noisy_pack, "s3://no-such-bucket/pack")


@pytest.mark.parametrize("pattern", ["data.mdb", "columns-*"])
def test_a_damaged_source_is_refused(pattern, own, target):
    file = next(own.glob(pattern))
    flip(file, file.stat().st_size // 2)
    with pytest.raises(DamagedPackError, match=f"{file} is damaged.*Nothing was published"):
        copy(own, target)
    assert_no_pack(target)


def test_a_damaged_copy_is_mended(noisy_pack, own, minio, bucket, forget):
    flip(own / "data.mdb", (own / "data.mdb").stat().st_size // 2)
    next(own.glob("columns-*")).unlink()
    for target in (minio.upload(own, f"{bucket}/pack"), own):
        assert verify(target).problems
        copy(noisy_pack, target)
        forget()
        assert not verify(target).problems


def test_a_change_of_the_source_is_taken_along(own, tmp_path, monkeypatch):
    after_first_file(monkeypatch, lambda: remove(own, ["0.mp4"]))
    assert "The source changed meanwhile" in str(copy(own, tmp_path / "copy"))
    assert "0.mp4" not in Store(tmp_path / "copy")
    assert not verify(tmp_path / "copy").problems


def test_a_replaced_source_is_refused(tmp_path, monkeypatch, large_pack):
    source = shutil.copytree(FORMAT1 / "single", tmp_path / "source")
    after_first_file(monkeypatch, lambda: shutil.copy(large_pack / "data.mdb", source))
    with pytest.raises(PackError, match="was replaced while it was being copied"):
        copy(source, tmp_path / "copy")
    assert_no_pack(tmp_path / "copy")
    copy(source, tmp_path / "copy")
    assert len(os.listdir(tmp_path / "copy")) == 2


def test_a_store_without_digests_is_read_back(noisy_pack, tmp_path, monkeypatch):
    url = f"memory://{tmp_path.name}"
    copy(noisy_pack, f"{url}/sound")
    assert content(f"{url}/sound") == content(noisy_pack)
    write = fsspec.implementations.memory.MemoryFile.write
    monkeypatch.setattr(fsspec.implementations.memory.MemoryFile, "write", lambda f, b: write(f, b[::-1]))
    with pytest.raises(StorageError, match="does not have the bytes that were sent"):
        copy(noisy_pack, f"{url}/garbled")


def test_memory_does_not_grow_with_the_file(noisy_pack, own, bucket, tmp_path):
    copy(noisy_pack, f"{bucket}/first")  # which makes the client
    rows = ({"path": "0.mp4", "latent": np.zeros(1 << 20, np.uint8)} for _ in range(160))
    annotate(own, rows, split="large")
    tracemalloc.start()
    try:
        copy(own, f"{bucket}/large")
        copy(f"{bucket}/large", tmp_path / "back")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 120 << 20


def test_killed_copies_resume_whole(minio, tmp_path):
    outcomes = copy_kills(tmp_path, 3, random.Random(0))
    assert not failures(outcomes)
    assert [counts.total() for counts in outcomes.values()] == [1, 1, 1]
