import json
import os

import numpy as np
import pytest

from lmdbvid import InputError, Item, LMDBVideoDataset, Store, annotate, merge, pack, verify
from lmdbvid.edit.transaction import Transaction
from lmdbvid.format.writer import Writer
from lmdbvid.sources.packs.source import _fingerprint
from tools.support.commands import cli
from tools.support.media import image_bytes, write
from tools.support.packs import content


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
    assert "among the chosen items" in cli("merge", path, tmp_path / "none.lmdb", "--match", "x").stderr
    assert not (tmp_path / "none.lmdb").exists()


def test_splits_that_agree_still_agree(tmp_path):
    a, b = images(tmp_path / "a.lmdb", ("1", "run")), images(tmp_path / "b.lmdb", ("2", "dive"))
    annotate(a, write(tmp_path / "val.csv", "path,label\n1,run"), split="val")
    store = Store(merge([a, b], tmp_path / "out.lmdb").path)
    assert store.split("val").classes == store.classes == ["run", "dive"]


def test_an_empty_class_name_is_a_name(tmp_path):
    store = Store(images(tmp_path / "a.lmdb", ("1", "run"), ("2", "")))
    assert (store.classes, [video.label for video in store]) == (["", "run"], [1, 0])


def coco(path, image, names):
    """One box, and one panoptic segment, of each class. Their ids count from 1."""
    ids = range(1, len(names) + 1)
    boxes = [{"image_id": 1, "category_id": n, "bbox": [0, 0, 2, 2]} for n in ids]
    document = {
        "images": [{"id": 1, "file_name": image}],
        "categories": [{"id": n, "name": name} for n, name in zip(ids, names, strict=True)],
        "annotations": [*boxes, {"image_id": 1, "segments_info": [{"id": 1, "category_id": n} for n in ids]}],
    }
    annotate(images(path, (image, None)), write(path.with_suffix(".json"), json.dumps(document)))
    return path


def test_cocos_classes_follow_wherever_a_row_holds_them(tmp_path):
    names = {"a.png": ["cat"], "b.png": ["dog", "cat"], "c.png": ["owl", "dog"]}
    a, b, c = (coco(tmp_path / f"{key[0]}.lmdb", key, own) for key, own in names.items())
    twice = merge([c, merge([a, b], tmp_path / "ab.lmdb").path], tmp_path / "out.lmdb").path
    rows = LMDBVideoDataset(twice, fields=["categories", "annotations"])
    assert len(rows) == 3
    for sample in rows:
        *boxes, panoptic = sample["annotations"]
        in_annotations = ([one["category_id"] for one in each] for each in (boxes, panoptic["segments_info"]))
        for labels in (sample["categories"], *in_annotations):
            assert [rows.classes[label] for label in labels] == names[sample["key"]]


@pytest.mark.parametrize(
    ("column", "labels"), [("class_id", [0, 1]), ("species", [0, 1, 1])], ids=["by name", "by values"]
)
def test_the_column_that_labels_came_from_follows_them(column, labels, tmp_path):
    a = images(tmp_path / "a.lmdb", ("a", "cat"))
    b = images(tmp_path / "b.lmdb", *((str(n), None) for n in range(len(labels))))
    annotate(a, write(tmp_path / "a.csv", "path,label\na,cat"))
    lines = [f"path,{column},take,categories", *(f"{n},{label},{n},7" for n, label in enumerate(labels))]
    annotate(b, write(tmp_path / "b.csv", "\n".join(lines)), label_column=column, classes=["dog", "owl"])
    report = merge([a, b], tmp_path / "out.lmdb")
    rows = [row.meta for row in Store(report.path).split("default")][1:]
    assert [(int(row[column]), row["take"], row["categories"]) for row in rows] == [
        (label + 1, n, 7) for n, label in enumerate(labels)
    ]
    assert repr(column) in str(report)


def test_an_append_just_before_the_lock_is_kept(tmp_path, monkeypatch):
    a, b = images(tmp_path / "a.lmdb", ("1", 0)), images(tmp_path / "b.lmdb", ("2", 0))
    begin = Transaction.begin

    def append_and_begin(folder):
        monkeypatch.undo()
        images(a, ("new", 0), append=True)
        return begin(folder)

    monkeypatch.setattr(Transaction, "begin", append_and_begin)
    merge([a, b], a, overwrite=True)
    assert list(Store(a).keys()) == ["1", "new", "2"]


def test_a_column_of_a_later_release_is_read_past_and_never_dropped(tmp_path, monkeypatch):
    add_table = Writer.add_table

    def add_wider_table(self, name, dtype, rows, **about):
        if name == "items":
            dtype = np.dtype([("later", "<u2"), *dtype.descr])
            rows = (row | {"later": 7} for row in rows)
        add_table(self, name, dtype, rows, **about)

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "add_table", add_wider_table)
        path = images(tmp_path / "a.lmdb", ("1", 0), ("2", 5))
    assert (Store(path).columns()["label"].tolist(), verify(path).problems) == ([0, 5], {})
    with pytest.raises(InputError, match="the column 'later'"):
        merge([path], tmp_path / "out.lmdb")


def test_items_that_differ_only_in_their_notes_are_one(tmp_path):
    a = images(tmp_path / "a.lmdb", ("1", 0))
    item = Store(a)[0].item
    (track,) = item.record["streams"].values()
    with_notes = _fingerprint(item)
    track["notes"] = {"Another release says this.": 1}
    assert _fingerprint(item) == with_notes
    track["width"] += 1
    assert _fingerprint(item) != with_notes
    assert "1 items were the same" in str(merge([a, a], tmp_path / "out.lmdb"))
