"""Stops, full disks, and files and folders that are hostile by accident."""

import io
import os
import pickle
import signal
import struct
import zlib

import numpy as np
import psutil
import pytest
from PIL import Image

from lmdbvid import InputError, Item, LMDBVideoDataset, PackError, Store, annotate, pack, remove, unpack
from lmdbvid.edit import draft
from lmdbvid.edit.workers import pool
from tools.support.commands import ROOT, cli, python
from tools.support.media import encode, image_bytes, picture, write
from tools.support.packs import content, sources


@pytest.fixture
def packed_keys(monkeypatch):
    """The keys that workers really packed, with a checkpoint after each."""
    keys, add = [], draft.Draft.add
    monkeypatch.setattr(draft, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(
        draft.Draft, "add", lambda self, key, *rest: (add(self, key, *rest), keys.append(key))
    )
    return keys


def stop_after(count, items, done):
    for item in items:
        if len(done) >= count:
            raise KeyboardInterrupt
        yield item


def test_resuming_repacks_only_what_is_new_or_changed(tmp_path, packed_keys):
    items = [Item(f"{n:03d}", write(tmp_path / f"{n}.png", image_bytes(seed=n))) for n in range(150)]
    with pytest.raises(KeyboardInterrupt):
        pack(stop_after(5, items, packed_keys), tmp_path / "a.lmdb", workers=1)
    done = list(packed_keys)
    with pytest.raises(PackError, match=r"begun with short_side=None.*--overwrite"):
        pack(items, tmp_path / "a.lmdb", short_side=16)
    write(tmp_path / "1.png", image_bytes(size=(9, 9)))
    del items[2]
    packed_keys.clear()
    pack(items, tmp_path / "a.lmdb")
    assert set(packed_keys) == {item.key for item in items} - set(done) | {"001"}
    assert content(tmp_path / "a.lmdb") == content(pack(items, tmp_path / "b.lmdb").path)
    assert os.listdir(tmp_path / "a.lmdb") == ["data.mdb"]


@pytest.mark.parametrize("limit", [20_000, 150_000, 300_000])
def test_a_full_disk(limit, tmp_path):
    folder = sources(tmp_path / "in", 3)
    for n in range(40):
        picture(seed=n).save(folder / f"b/{n}.bmp")
    script = f"""
import resource, sys, lmdbvid, lmdbvid.edit.draft
lmdbvid.edit.draft.CHECKPOINT_SECONDS = 0
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
try:
    lmdbvid.pack(sys.argv[1], sys.argv[2])
except lmdbvid.PackError as error:
    print(error)
"""
    assert "Check the free space" in python("-B", "-c", script, folder, tmp_path / "a.lmdb")
    assert content(pack(folder, tmp_path / "a.lmdb").path) == content(pack(folder, tmp_path / "b.lmdb").path)


def test_a_second_packer_is_refused_and_the_old_pack_stays_until_the_end(tmp_path):
    output = pack([Item("old", image_bytes())], tmp_path / "a.lmdb").path

    def items():
        yield Item("new", image_bytes())
        for options in ({"overwrite": True}, {"append": True}, {"overwrite": True, "part": "0/2"}):
            with pytest.raises(PackError, match="Another process is writing"):
                pack([Item("other", image_bytes())], output, **options)
        assert list(Store(output).keys()) == ["old"]

    assert list(Store(pack(items(), output, overwrite=True).path).keys()) == ["new"]


def test_a_crash_or_a_hang_costs_that_file_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "TIMEOUT_SECONDS", 3)
    monkeypatch.setattr(pool, "WORKER_PROGRAM", "from tools.support.faults import main; main()")
    monkeypatch.syspath_prepend(ROOT)
    keys = ["a", "crash", "b", "hang", "c", "d"]
    report = pack([Item(key, image_bytes()) for key in keys], tmp_path / "a.lmdb", workers=2)
    assert list(Store(report.path).keys()) == ["a", "b", "c", "d"]
    assert [(key, reason[:22]) for key, reason in report.skipped] == [
        ("crash", "it crashes the decoder"),
        ("hang", "it hangs the decoder: "),
    ]


def test_a_worker_that_is_killed_once_costs_nothing(tmp_path):
    def items():
        for n in range(200):
            if n == 100:
                for child in set(psutil.Process().children()) - before:
                    child.send_signal(signal.SIGKILL)
            yield Item(str(n), image_bytes())

    before = set(psutil.Process().children())
    assert pack(items(), tmp_path / "a.lmdb", workers=1, strict=True).images == 200


def test_a_worker_that_dies_as_it_answers_leaves_no_bytes_that_erase_would_miss(tmp_path, monkeypatch):
    file = io.BytesIO()  # too large for one piece
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8)).save(file, "PNG")
    large, receive_blob, killed = file.getvalue(), pool._Worker._receive_blob, []

    def dying_once(worker, size):
        for piece in receive_blob(worker, size):
            if not killed:
                killed.append(worker._process.kill())
            yield piece

    monkeypatch.setattr(pool._Worker, "_receive_blob", dying_once)
    items = [Item("large", large), Item("small", image_bytes())]
    path = pack(items, tmp_path / "a.lmdb", workers=1, strict=True).path
    assert (path / "data.mdb").read_bytes().count(large[5000:5100]) == 1
    remove(path, ["large"], erase=True)
    assert not any(large[5000:5100] in file.read_bytes() for file in path.iterdir())


def png_of_size(width, height):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))) + chunk(b"IEND", b"")


def test_limits(tmp_path):
    items = [
        Item("fine", image_bytes()),
        Item("huge.png", png_of_size(60_000, 60_000)),
        Item("huge.y4m", b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(5000)),
    ]
    report = pack(items, tmp_path / "a.lmdb")
    assert [(key, "limit" in reason) for key, reason in report.skipped] == [
        ("huge.png", True),
        ("huge.y4m", True),
    ]
    for name, text in {
        "a.txt": "x" * 20_000_000,
        "a.json": "[" * 100_000,
        "a.jsonl": '{"a":' * 100_000,
    }.items():
        with pytest.raises(InputError, match=f"{name}.*limit"):
            annotate(report.path, write(tmp_path / name, text))


def test_awkward_folders(tmp_path):
    root = tmp_path / "in"
    latin, deep = os.fsdecode(b"a/caf\xe9.png"), "a/" + "/".join(["d" * 200] * 4) + "/x.png"
    for key in (latin, deep, "a/new\nline.png"):
        write(root / key, image_bytes())
    (root / "a/loop").symlink_to(root)
    (root / "a/self").symlink_to("self")
    (root / "a/gone.mp4").symlink_to("nowhere")
    os.mkfifo(root / "a/pipe.mp4")
    for _ in range(2):  # the second run must not pack the first one's output
        assert cli("pack", root, root / "a/out.lmdb", "--overwrite").exit_code == 0
    store = Store(root / "a/out.lmdb")
    assert list(store.keys()) == [latin, "a/new\nline.png", deep]
    assert [key for key, _ in store.skipped()] == ["a/gone.mp4", "a/pipe.mp4", "a/self", "a/loop"]
    assert (store[latin].key, store[deep].key) == (latin, deep)
    unpack(store.path, tmp_path / "out")
    assert (tmp_path / "out" / latin).read_bytes() == image_bytes()


def test_duplicate_keys(tmp_path):
    report = pack([Item("a", image_bytes()), Item("a", image_bytes(size=(8, 8)))], tmp_path / "a.lmdb")
    assert (Store(report.path)["a"].height, report.skipped[0].key) == (48, "a")
    assert pickle.loads(pickle.dumps(report)).skipped == report.skipped


def test_appending(tmp_path):
    root = tmp_path / "in"
    (
        encode(root / "run/1.mp4", frames=20),
        encode(root / "swim/2.mp4", frames=21),
        write(root / "run/late.png", ""),
    )
    output = pack(root, tmp_path / "a.lmdb").path
    training, first = LMDBVideoDataset(output, frames=4), (output / "data.mdb").read_bytes()
    sample, sent = training[1], pickle.dumps(training)
    encode(root / "dive/3.mp4", frames=22), write(root / "run/late.png", image_bytes())
    with pytest.raises(PackError, match="transcode=False"):
        pack(root, output, append=True, transcode=True)
    assert "Added 2" in cli("pack", root, output, "--append").stdout
    store = Store(output)
    assert store.classes == ["run", "swim", "dive"]
    assert [(v.key, v.label) for v in store] == [
        ("run/1.mp4", 0),
        ("swim/2.mp4", 1),
        ("dive/3.mp4", 2),
        ("run/late.png", 0),
    ]
    assert (list(store.skipped()), (output / "data.mdb").read_bytes()) == ([], first)
    for dataset in (training, pickle.loads(sent)):
        assert (len(dataset), dataset.classes) == (2, ["run", "swim"])
        assert np.array_equal(dataset[1]["video"], sample["video"])
    assert "nothing new" in cli("pack", root, output, "--append").stdout
