"""A folder means what its convention means."""

import pytest

from lmdbvid import InputError, LMDBVideoDataset, Store, finish, pack
from tools.support.media import image_bytes, write


def tree(root, *keys):
    for seed, key in enumerate(keys):
        write(root / "in" / key, image_bytes(seed=seed, size=(8, 8)) if key.endswith(".png") else key)
    return root / "in"


def contents(path):
    store = Store(path)
    splits = {name: [(row.key, row.label) for row in store.split(name)] for name in store.splits}
    return store.classes, splits


@pytest.mark.parametrize("top", ["", "data/"])
@pytest.mark.parametrize(
    ("train", "val"), [("train", "val"), ("Training", "test_set"), ("seg_train", "seg_test")]
)
def test_split_folders_have_the_classes_inside(top, train, val, tmp_path):
    keys = [f"{top}{train}/ant/1.png", f"{top}{train}/bee/2.png", f"{top}{val}/bee/3.png"]
    source = tree(tmp_path, *keys)
    for part in ("0/2", "1/2"):
        pack(source, tmp_path / "parts", part=part, workers=1)
    for report in (pack(source, tmp_path / "p", workers=1), finish(tmp_path / "parts")):
        classes, splits = contents(report.path)
        assert classes == ["ant", "bee"]
        assert {name: sorted(rows) for name, rows in splits.items()} == {
            train: [(keys[0], 0), (keys[1], 1)],
            val: [(keys[2], 1)],
        }
        with pytest.raises(InputError, match="held-out"):
            LMDBVideoDataset(report.path)


@pytest.mark.parametrize(
    ("keys", "options", "classes", "splits"),
    [
        (["bus/1.png", "train/2.png", "test tube/3.png"], {}, ["bus", "test tube", "train"], []),
        (["train/1.png", "val/2.png"], {"classes": ["val", "train"]}, ["val", "train"], []),
        (["train2017/1.png", "val2017/2.png", "annotations/a.csv"], {}, [], ["train2017", "val2017"]),
        (
            ["cat/train/1.png", "cat/val/2.png", "dog/train/3.png", "dog/val/4.png"],
            {},
            ["cat", "dog"],
            ["train", "val"],
        ),
        (["train/a/1.png", "train/a/2.png", "val/b/1.png"], {"frame_folders": True}, [], ["train", "val"]),
        (["train/1.png", "val/2.png"], {"annotations": [{"path": "1.png"}]}, [], ["default"]),
    ],
)
def test_what_is_a_class_and_what_a_split(keys, options, classes, splits, tmp_path):
    store = Store(pack(tree(tmp_path, *keys), tmp_path / "p", workers=1, **options).path)
    assert (store.classes, sorted(store.splits)) == (classes, splits)


def test_appending_extends_the_splits(tmp_path):
    pack(tree(tmp_path, "train/bee/1.png", "val/bee/2.png"), tmp_path / "p", workers=1)
    pack(tree(tmp_path, "val/ant/3.png"), tmp_path / "p", workers=1, append=True)
    splits = {"train": [("train/bee/1.png", 0)], "val": [("val/bee/2.png", 0), ("val/ant/3.png", 1)]}
    assert contents(tmp_path / "p") == (["bee", "ant"], splits)


def test_one_list_for_all_folders_is_divided_by_them(tmp_path):
    source = tree(tmp_path, "train/1.png", "test/2.png")
    write(source / "metadata.csv", "file_name,text\ntrain/1.png,one\ntest/2.png,two")
    store = Store(pack(source, tmp_path / "p", workers=1).path)
    assert {name: [row.meta["text"] for row in store.split(name)] for name in store.splits} == {
        "train": ["one"],
        "test": ["two"],
    }


def test_captions_are_taken_unless_left_and_a_bad_one_costs_no_item(tmp_path):
    source = tree(tmp_path, "a.png", "a.txt", "b.png", "b.json", "b.txt", "c.png", "alone.txt")
    report = pack(source, tmp_path / "p", workers=1)
    assert {item.key: item.meta for item in Store(report.path)} == {
        "a.png": {"text": "a.txt"},
        "b.png": {"text": "b.txt"},
        "c.png": {},
    }
    assert [key for key, _ in report.skipped] == ["alone.txt"]
    assert len(report.notes) == 1 and "'b.png': its .json sidecar was left out" in report.notes[0]
    pack(source, tmp_path / "without", workers=1, sidecars=False)
    pack(tree(tmp_path, "d.png", "d.txt"), tmp_path / "without", workers=1, append=True)
    assert [item.meta for item in Store(tmp_path / "without")] == [{}] * 4


def test_frames_pair_by_name_or_number_and_never_by_order(tmp_path):
    frames = [f"rgb/{name}/img_{n}.png" for name in "abc" for n in (1, 2)]
    source = tree(
        tmp_path,
        *frames,
        "other/a/m001.png",
        "other/a/m002.png",
        "other/b/0.png",
        "other/b/1.png",
        "other/c/img_1.flo",
    )
    report = pack(source / "rgb", tmp_path / "p", frame_folders=True, streams={"other": source / "other"})
    reasons = dict(report.skipped)
    assert list(Store(report.path).keys()) == ["a"]
    assert (
        "neither names nor numbers" in reasons["b"]
        and "img_1.flo, which is no image or video" in reasons["c"]
    )
