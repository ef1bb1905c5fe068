import os
import pickle

import lmdb
import msgpack
import numpy as np
import pytest

from lmdbvid import InputError, PackError, Store, import_dataset
from tools.support.commands import cli
from tools.support.media import image_bytes, picture


def old_lmdb(path, entries, subdir=True):
    with lmdb.open(str(path), subdir=subdir, lock=False) as env, env.begin(write=True) as txn:
        for key, value in entries.items():
            txn.put(key, value)
    return path


def array_map(data):
    return {b"nd": True, b"type": "|u1", b"shape": [len(data)], b"data": data}


@pytest.mark.parametrize(
    ("dump", "wrap"),
    [
        (pickle.dumps, lambda data, n: (data, n)),
        (lambda value: pickle.dumps(value, 2), lambda data, n: [np.frombuffer(data, np.uint8), np.int64(n)]),
        (lambda value: pickle.dumps(value, 5), lambda data, n: [np.frombuffer(data, np.uint8), np.array(n)]),
        (msgpack.packb, lambda data, n: [array_map(data), n]),
    ],
)
def test_folder2lmdb(dump, wrap, tmp_path):
    keys = [b"%d" % n for n in range(12)]
    entries = {key: dump(wrap(image_bytes(seed=n), 100 - n)) for n, key in enumerate(keys)}
    source = old_lmdb(tmp_path / "old", {**entries, b"__keys__": dump(keys)}, subdir=False)
    before = source.read_bytes()
    assert "folder2lmdb" in cli("import", source, tmp_path / "a.lmdb").stdout
    store = Store(tmp_path / "a.lmdb")
    assert [(video.key, video.label) for video in store] == [(str(n), 100 - n) for n in range(12)]
    assert store[10].item.blob.fetch(0, len(image_bytes(seed=10))) == image_bytes(seed=10)
    assert (source.read_bytes(), sorted(os.listdir(tmp_path))) == (before, ["a.lmdb", "old"])


def test_a_pickle_is_never_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    entries = {
        b"0": pickle.dumps((image_bytes(), 1)),
        b"1": pickle.dumps(Payload()),
        b"__len__": pickle.dumps(2),
    }
    report = import_dataset(old_lmdb(tmp_path / "old", entries), tmp_path / "a.lmdb")
    assert (report.images, (tmp_path / "ran").exists()) == (1, False)
    assert "mkdir" in report.skipped[0].reason


def test_pyarrow_values_get_advice(tmp_path):
    with pytest.raises(InputError, match=r"pyarrow\.deserialize"):
        import_dataset(
            old_lmdb(tmp_path / "old", {b"__keys__": bytes(16) + b"\xff" * 400}), tmp_path / "a.lmdb"
        )


def test_caffe_is_bgr(tmp_path):
    pixels = np.asarray(picture((5, 8)))
    datum = (
        b"\x08\x03\x10\x05\x18\x08\x22\x78" + pixels[..., ::-1].transpose(2, 0, 1).tobytes() + b"\x28\x81\x01"
    )
    video = Store(
        import_dataset(old_lmdb(tmp_path / "old", {b"00000000_a.jpg": datum}), tmp_path / "a.lmdb").path
    )[0]
    assert (video.label, video.read().tolist()) == (129, [pixels.tolist()])


def test_files_by_key_and_as_frames(tmp_path):
    source = old_lmdb(
        tmp_path / "old", {b"007/%d" % n: image_bytes("WEBP", seed=n, lossless=True) for n in range(11)}
    )
    with pytest.raises(PackError, match="lmdbvid import"):
        Store(source)
    with pytest.raises(PackError, match="never overwritten"):
        import_dataset(old_lmdb(tmp_path / "other", {b"a": image_bytes()}), source, overwrite=True)
    assert import_dataset(source, tmp_path / "a.lmdb").images == 11
    video = Store(import_dataset(source, tmp_path / "b.lmdb", frame_folders=True).path)["007"]
    assert np.array_equal(video.read(), [picture(seed=n) for n in range(11)])


@pytest.mark.parametrize(
    ("name", "count", "layout"),
    [
        ("basicsr_gt.lmdb", 2, "BasicSR"),
        ("mmagic_lq.lmdb", 1, "BasicSR"),
        ("caffe_test_lmdb", 8, "Caffe"),
        ("mmocr_imgs.lmdb", 10, "text"),
    ],
)
def test_real_ones(name, count, layout, corpus, tmp_path):
    report = import_dataset(corpus / "lmdb" / name, tmp_path / "a.lmdb", strict=True)
    assert (report.images, layout in report.notes[0]) == (count, True)
    assert all(
        bool(video.meta.get("text")) == (layout == "text") and video.read().std() > 5
        for video in Store(report.path)
    )
