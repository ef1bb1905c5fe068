"""A row keeps its meaning: through spans, thinning, shrinking, appending, merging and unpacking."""

import json
import pickle

import numpy as np
import pytest
from torch.utils.data import DataLoader

from lmdbvid import Audio, InputError, Item, LMDBVideoDataset, PackError, Store, annotate, merge, pack, unpack
from tests.media.test_audio import with_sound
from tools.support.media import encode, image_bytes, write


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate(["cat/1", "cat/2", "dog/3", "dog/4", "ant/5"]):
        write(tmp_path / "in" / f"{name}.png", image_bytes(seed=number))
    return tmp_path / "in"


@pytest.fixture
def listed(tmp_path):
    """A new list of `path,label` with these rows."""

    def make(*rows, head="path,label"):
        return write(tmp_path / f"{len([*tmp_path.iterdir()])}.csv", "\n".join([head, *rows]))

    return make


def named(rows):
    return [(video.key, rows.classes[video.label]) for video in rows]


def test_frame_numbers_are_the_sources_after_thinning(tmp_path, listed):
    encode(tmp_path / "in/a.mp4", size=(32, 32))
    encode(tmp_path / "in/uneven.mp4", size=(32, 32), times=[*range(30), *range(30, 120, 3)])
    rows = listed("a,0,3", "a,9,21", "a,10,22", "a,60,120", "uneven,0,9", head="path,start_frame,stop_frame")
    report = pack(tmp_path / "in", tmp_path / "out", transcode=True, fps=10, annotations=rows)
    split = Store(report.path).split("default")
    sources = [np.rint((video.timestamps + video.start_time) * 30).tolist() for video in split]
    assert sources == [[0], [9, 12, 15, 18], [12, 15, 18, 21], [*range(60, 120, 3)]]
    assert "use seconds" in dict(split.unmatched())["uneven"]


def test_boxes_shrink_with_their_image(photos, tmp_path):
    coco = {
        "images": [{"id": 1, "file_name": "1.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [8, 4, 20, 10]}],
    }
    path = pack(
        photos, tmp_path / "out", short_side=24, annotations=write(tmp_path / "a", json.dumps(coco))
    ).path
    assert LMDBVideoDataset(path, fields=["boxes"])[0]["boxes"] == [[4, 2, 10, 5]]


def test_a_kinetics_file_that_is_named_as_cut_is_not_cut_again(tmp_path, listed):
    for name in ("x_000001_000002", "y_000030_000031"):
        encode(tmp_path / f"in/{name}.mp4", size=(32, 32))
    rows = listed("a,x,1,2", "a,y,30,31", head="label,youtube_id,time_start,time_end")
    split = Store(pack(tmp_path / "in", tmp_path / "out", annotations=rows).path).split("default")
    assert [video.num_frames for video in split] == [120, 120]


def test_spans_of_audio_files(tmp_path, listed):
    items = [Item("a.wav", with_sound(tmp_path / "a.wav", "pcm_s16le", 16000, video=None))]
    rows = listed("a,1,2", "a,-1,9", "a,5,6", "a,3,2", head="path,start,end")
    report = pack(
        [*items, Item("b.png", image_bytes())], tmp_path / "out", audio_files=True, annotations=rows
    )
    assert report.splits[0].rows_without_file == 2
    store = Store(report.path)
    split, whole = store.split("default"), store[0].read_audio()
    assert split.columns()["seconds"].tolist() == [video.duration for video in split] == [1, 1]
    assert np.array_equal(pickle.loads(pickle.dumps(split[0])).read_audio(), whole[:, 16000:32000])
    assert np.array_equal(LMDBVideoDataset(store, audio=Audio())[1]["audio"], whole[:, 48000:])
    annotate(store.path, listed("x,a,30,34", "x,b,30,34", head="label,youtube_id,time_start,time_end"))
    mixed = LMDBVideoDataset(store.path, audio=Audio(seconds=1))
    assert mixed.video(0).duration == 4
    with pytest.raises(InputError, match="Cannot batch 'video'"):
        next(iter(DataLoader(mixed, 2)))


def test_lists_in_samples_are_batched_as_they_are(photos, tmp_path, listed):
    rows = listed('1,"1,2,3"', '2,"3,0"', head="path,labels")
    dataset = LMDBVideoDataset(pack(photos, tmp_path / "out", annotations=rows).path, fields=["labels"])
    assert next(iter(DataLoader(dataset, 2, num_workers=1)))["labels"] == [[1, 2, 3], [3, 0]]


def test_appending_a_list_keeps_the_earlier_rows_and_numbers(photos, tmp_path, listed):
    path = pack(photos, tmp_path / "out", annotations=listed("1,cat", "3,dog")).path
    before = pickle.dumps(Store(path))
    report = pack(photos, path, append=True, annotations=listed("5,ant"))
    assert report.splits[0].files_without_row == 2
    pack(photos, path, append=True, annotations=listed("1,dog", "2,cat"))
    split = Store(path).split("default")
    assert split.classes == ["cat", "dog", "ant"]
    assert named(split) == [
        ("cat/1.png", "dog"),
        ("dog/3.png", "dog"),
        ("ant/5.png", "ant"),
        ("cat/2.png", "cat"),
    ]
    assert named(pickle.loads(before).split("default")) == [("cat/1.png", "cat"), ("dog/3.png", "dog")]


def test_appending_never_mixes_numbers_and_names(photos, tmp_path, listed):
    numbers = pack(photos, tmp_path / "a", annotations=listed("1,1", "3,0")).path
    with pytest.raises(PackError, match="has numbers as labels"):
        pack(photos, numbers, append=True)
    pack(photos, numbers, append=True, classes=["dog", "cat", "ant"])
    assert all(key.startswith(name) for key, name in named(Store(numbers)))
    names = pack(photos, tmp_path / "b", annotations=listed("1,cat")).path
    with pytest.raises(PackError, match="--classes"):
        pack(photos, names, append=True, annotations=listed("5,0"))


def test_merged_splits_agree_and_do_not_leak(photos, tmp_path, listed):
    a = pack(photos, tmp_path / "a", annotations=listed("1,cat", "3,dog")).path
    b = pack(photos, tmp_path / "b", annotations=listed("5,ant", "4,dog"), split="train").path
    annotate(b, listed("5,ant"), split="val")
    annotate(a, listed("1,cat"), split="train")
    store = Store(merge([a, b, a], tmp_path / "out").path)
    labels = {name: [(v.key[-5], v.label) for v in store.split(name)] for name in store.splits}
    assert labels == {
        "default": [("1", 0), ("3", 1)],
        "train": [("1", 0), ("5", 2), ("4", 1)],
        "val": [("5", 2)],
    }


def test_unpacked_lists_give_the_same_rows(folder, tmp_path, listed):
    rows = listed("1,b,0.2,0.7,one", "1,a,,,two", "6,b,0,0.5,three", head="path,label,start,end,text")
    before = Store(pack(folder, tmp_path / "a", annotations=rows, classes=["b", "a"]).path)
    unpack(before.path, tmp_path / "out")
    lists = tmp_path / "out" / ".annotations"
    options = {"annotations": lists / "split-default.jsonl", "classes": lists / "split-default.classes.json"}
    after = Store(pack(tmp_path / "out", tmp_path / "b", **options).path)

    def facts(store):
        split = store.split("default")
        return named(split), [(v.label, v.first_frame, v.num_frames, v.meta["text"]) for v in split]

    assert facts(after) == facts(before)
    assert json.loads((lists / "labels.jsonl").read_text().splitlines()[0]) == {
        "path": "run/1.mp4",
        "label": 0,
    }


def test_a_pickled_row_keeps_its_splits_class_names(tmp_path):
    pack([Item("a.png", image_bytes(), "cat")], tmp_path / "a.lmdb")
    annotate(tmp_path / "a.lmdb", write(tmp_path / "list.csv", "path,label\na.png,dog\n"))
    row = pickle.loads(pickle.dumps(Store(tmp_path / "a.lmdb").split("default")[0]))
    assert (row.label, row.class_name) == (0, "dog")
