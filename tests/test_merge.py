import os

import numpy as np
import pytest

from lmdbvid import InputError, Item, LMDBVideoDataset, Store, annotate, merge, pack, verify
from tools.stress import content

from .commands import cli
from .media import image_bytes, write


def images(path, *pairs, seed=0, **options):
    items = [Item(key, image_bytes(seed=seed + n), label) for n, (key, label) in enumerate(pairs)]
    return pack(items, path, **options).path


def test_a_pack_of_many_files_becomes_one_with_the_same_content(folder, tmp_path):
    path = pack([Item("junk", b"?"), Item("x.png", image_bytes(), "other")], tmp_path / "a.lmdb").path
    pack(folder, path, append=True)
    annotate(
        path, write(tmp_path / "a.csv", "path,label,start,end,text\nrun/1.mp4,fast,0.2,0.9,hi"), split="val"
    )
    wanted = content(path)
    assert cli("merge", path, path, "--overwrite").exit_code == 0
    assert (content(path), os.listdir(path), verify(path, decode=True).problems) == (wanted, ["data.mdb"], {})


def test_classes_and_splits_are_matched_by_name(tmp_path):
    a = images(tmp_path / "a.lmdb", ("1.png", "run"), ("2.png", "swim"), ("3.png", None))
    b = images(tmp_path / "b.lmdb", ("4.png", "swim"), ("5.png", "dive"), ("6.png", "dive"), seed=3)
    annotate(b, write(tmp_path / "b.csv", "path,label\n5.png,dive\n4.png,swim"))
    store = Store(merge([a, b], tmp_path / "out.lmdb").path)
    assert (store.classes, [video.label for video in store]) == (["run", "swim", "dive"], [0, 1, -1, 1, 2, 2])
    rows = LMDBVideoDataset(store, fields=["labels"])
    assert [(s["key"], s["label"], s["labels"]) for s in rows] == [
        ("1.png", 0, [0]),
        ("2.png", 1, [1]),
        ("3.png", -1, []),
        ("5.png", 2, [2]),
        ("4.png", 1, [1]),
    ]
    assert np.array_equal(store["5.png"].read(), Store(b)["5.png"].read())


def test_one_key_in_two_packs(tmp_path):
    a, b = (images(tmp_path / f"{name}.lmdb", ("1", 7), seed=seed) for seed, name in enumerate("ab"))
    assert merge([a, a], tmp_path / "same.lmdb").images == 1
    with pytest.raises(InputError, match=r"different items under the key '1'.*--prefix"):
        merge([a, b], tmp_path / "out.lmdb")
    store = Store(merge([a, b], tmp_path / "out.lmdb", prefix=True).path)
    assert [(video.key, video.label) for video in store] == [("a/1", 7), ("b/1", 7)]
    assert np.array_equal(store["b/1"].read(), Store(b)["1"].read())


def test_a_number_is_not_taken_for_another_packs_name(tmp_path):
    packs = [images(tmp_path / "a.lmdb", ("1", 0)), images(tmp_path / "b.lmdb", ("2", "run"))]
    for order in (packs, packs[::-1]):
        with pytest.raises(InputError, match="label 0 without a name"):
            merge(order, tmp_path / "out.lmdb")


def test_subsets(folder, truth, tmp_path):
    path = pack(folder, tmp_path / "a.lmdb").path
    annotate(path, write(tmp_path / "val.txt", "swim/8.mp4 1\nrun/2.mp4 0"), split="val")
    cli("merge", path, tmp_path / "swim.lmdb", "--match", "swim/[78]*")
    store = Store(tmp_path / "swim.lmdb")
    assert [(video.key, video.label) for video in store] == [("swim/7.mp4", 1), ("swim/8.mp4", 1)]
    assert np.array_equal(store.split("val")[0].read(), truth["swim/8.mp4"])
    store = Store(merge([path], tmp_path / "val.lmdb", split="val").path)
    assert (list(store.keys()), len(store.split("val"))) == (["run/2.mp4", "swim/8.mp4"], 2)
    assert "Nothing was merged" in cli("merge", path, tmp_path / "none.lmdb", "--match", "x").stderr
    assert not (tmp_path / "none.lmdb").exists()
