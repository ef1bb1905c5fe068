"""The rules for rows, in the cases that tests/remote/test_model.py does not make."""

import os
import tracemalloc

import numpy as np
import pytest

from lmdbvid import (
    InputError,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    Store,
    annotate,
    import_dataset,
    merge,
    pack,
    remove,
    select,
    unpack,
)
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, plain_decode, write

ONE = {"workers": 1, "progress": False}


@pytest.fixture
def files(tmp_path):
    for seed, name in enumerate(["a.png", "b.png", "x/a.png"]):
        write(tmp_path / "in" / name, image_bytes(seed=seed))
    return tmp_path / "in"


@pytest.fixture
def path(files, tmp_path):
    return pack(files, tmp_path / "pack", **ONE).path


def column(path, name, split="default"):
    return [row.meta.get(name) for row in Store(path).split(split)]


def test_a_key_matches_exactly_whatever_else_is_given(path):
    annotate(path, [{"key": "b.png", "video_id": "a", "n": 1}, {"key": "A.PNG", "n": 2}], update=True)
    remove(path, ["x/a.png"])
    assert annotate(path, [{"key": "x/a.png", "n": 3}, {"path": "x/a.png", "n": 4}], update=True).updated == 0
    assert column(path, "n") == [None, 1]


@pytest.mark.parametrize(("old", "new"), [("5", 5), (5, "5"), (1, True), (1, 1.0), ([1], [1.0])])
def test_an_update_may_change_only_the_type(path, old, new):
    for value in (old, new):
        annotate(path, [{"key": "a.png", "n": value}], update=True)
    assert repr(column(path, "n")[0]) == repr(new)


def test_a_field_is_found_by_the_name_that_it_was_given(path):
    annotate(path, [{"path": "b.png", "CLIP Score": 0.5}])
    assert Store(path).split("default").table(["CLIP Score"]).to_pylist() == [{"CLIP Score": 0.5}]


def test_an_update_of_the_items_hides_no_later_one(path, files, tmp_path):
    annotate(path, [{"key": "a.png", "text": "fixed"}], update=True)
    write(files / "c.png", image_bytes(seed=9))
    pack(files, path, append=True, **ONE)
    assert [s["text"] for s in LMDBVideoDataset(path, fields=["text"], defaults={"text": ""})] == [
        "fixed",
        *[""] * 3,
    ]


def test_an_items_labels_stay_whole(tmp_path):
    path = pack([Item("a", image_bytes(), 0, {"labels": [0, 2]})], tmp_path / "a", **ONE).path
    other = pack([Item("b", image_bytes(), 1)], tmp_path / "b", **ONE).path
    annotate(other, [{"path": "b"}])
    merged = merge([Store(path), other], tmp_path / "c").path
    select(path, "all", where="true")
    annotate(path, [{"key": "a", "n": 1}], split="all", update=True)
    assert [column(path, "labels", "all"), column(merged, "labels")[:1]] == [[[0, 2]]] * 2


def test_keys_that_differ_in_their_suffix_alone_keep_their_pixels_through_unpack(tmp_path):
    items = [Item(key, image_bytes("PNG", seed=seed)) for seed, key in enumerate(["a", "a.png", "A.png"])]
    path = pack(items, tmp_path / "a", **ONE).path
    annotate(path, [{"key": item.key, "n": n} for n, item in enumerate(items)], split="rows")
    unpack(path, tmp_path / "files")
    back = Store(import_dataset(tmp_path / "files", tmp_path / "b", **ONE).path)
    for ours, theirs in zip(back.split("rows"), Store(path).split("rows"), strict=True):
        assert (ours.key, ours.meta, ours.read().tolist()) == (
            theirs.key,
            theirs.meta,
            theirs.read().tolist(),
        )


def test_training_and_validation_never_mix_unasked(path, tmp_path):
    said = cli("annotate", path, write(tmp_path / "a.csv", "key,split\na.png,train\nb.png,val")).output
    assert (Store(path).splits, "also gave 'val'" in said) == (["train", "val"], True)
    for kind in (LMDBVideoDataset, LMDBImageFolder):
        with pytest.raises(InputError, match='split="items"'):
            kind(path)
        assert [len(kind(path, split=name)) for name in ("train", "items")] == [1, 3]
    assert "leak" in str(annotate(path, [{"key": "a.png"}], split="val", append=True))


def test_rows_cannot_be_appended_to_a_selection(path):
    select(path, "few", where="key = 'a.png'")
    with pytest.raises(InputError, match="is a selection"):
        annotate(path, [{"path": "b.png"}], split="few", append=True)


def test_append_takes_the_packs_options_and_names_what_changed(tmp_path):
    folder, path = tmp_path / "in", tmp_path / "pack"
    encode(folder / "a.mp4", frames=6), write(folder / "a.txt", "old")
    assert cli("pack", folder, path, "--sidecars").exit_code == 0
    annotate(path, [{"path": "a.mp4", "n": 1}], split="rows")
    encode(folder / "b.mp4", frames=6), write(folder / "b.txt", "new")
    os.utime(folder / "a.mp4", (1, 1))
    assert "changed" not in cli("pack", folder, path, "--append").output
    encode(folder / "a.mp4", frames=9, seed=1), write(folder / "a.txt", "edited")
    assert "such as 'a.mp4', and stay as they were" in cli("pack", folder, path, "--append").output
    assert column(path, "text") == ["old", "new"]
    assert "were packed again" in cli("pack", folder, path, "--append", "--replace-changed").output
    assert (column(path, "text"), Store(path).columns("row_id")["row_id"].tolist()) == (
        ["edited", "new"],
        [0, 2],
    )
    (row,) = Store(path).split("rows")
    assert (row.meta["n"], np.array_equal(row.read(), plain_decode(folder / "a.mp4"))) == (1, True)
    assert Store(path, version=2)["a.mp4"].num_frames == 6


def test_append_takes_rows_from_python(files, tmp_path):
    for key in ("b.png", "x/a.png"):
        pack(files, tmp_path / "a", annotations=[{"path": key, "latent": np.ones(2)}], append=True, **ONE)
    assert [latent.tolist() for latent in column(tmp_path / "a", "latent")] == [[1, 1]] * 2


@pytest.mark.parametrize("option", [{"split": "train"}, {"format": "labels"}, {"media_columns": ["a"]}])
def test_an_option_for_a_list_needs_one(option, files, tmp_path):
    with pytest.raises(InputError, match="--annotations"):
        pack(files, tmp_path / "a", **option)


def test_the_size_of_volumes_does_not_matter_on_a_disk(files, tmp_path, monkeypatch):
    monkeypatch.setenv("LMDBVID_VOLUME_BYTES", "4e9")
    assert pack(files, tmp_path / "a", **ONE).images == 3


def test_column_files_share_the_processs_descriptors(path):
    for n in range(40):
        annotate(path, [{"key": "a.png", f"field{n}": "x"}], update=True)
    before, stores = len(os.listdir("/dev/fd")), [Store(path) for _ in range(10)]
    assert [len(store[0].meta) for store in stores] == [40] * 10
    assert len(os.listdir("/dev/fd")) - before < 100


def test_an_update_holds_few_large_rows_at_once(path):
    tracemalloc.start()
    try:
        annotate(path, ({"key": "a.png", "blob": bytes([n]) * (1 << 20)} for n in range(100)), update=True)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
