"""Importing Parquet with embedded media."""

import datetime
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lmdbvid import InputError, Store, finish, import_dataset
from tests.sources.test_webdataset import imported
from tools.support.media import encode, image_bytes, plain_decode, plain_image, write
from tools.support.packs import content
from tools.support.shards import MEDIA, embedded, wav_bytes, write_parquet

IMAGES = [image_bytes(size=(16, 16), seed=seed) for seed in range(6)]
PIXELS = np.stack([plain_image(io.BytesIO(data)) for data in IMAGES])


def labelled(path, labels, names=("zebra", "ant"), **options):
    features = {"image": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": list(names)}}
    columns = {"image": embedded(IMAGES[: len(labels)]), "kind": labels, "row": range(len(labels))}
    return write_parquet(path, columns, features, **options)


def test_classes_splits_and_fields_in_one_run_and_in_parts(tmp_path):
    labelled(tmp_path / "in/data/train-00000-of-00002.parquet", [1, 0, 1], row_group_size=2)
    labelled(tmp_path / "in/data/train-00001-of-00002.parquet", [0], names=["ant", "zebra"])
    labelled(tmp_path / "in/data/test-00000-of-00001.parquet", [-1])
    write_parquet(tmp_path / "in/metadata.parquet", {"about": ["no media"]})
    report, store = imported(tmp_path / "in", tmp_path / "a.lmdb")
    assert (store.classes, "without media" in str(report)) == (["zebra", "ant"], True)
    train = store.split("train")
    assert [(video.label, video.meta["row"]) for video in train] == [(1, 0), (0, 1), (1, 2), (1, 0)]
    assert np.array_equal([video.read()[0] for video in train], PIXELS[[0, 1, 2, 0]])
    assert [(video.key, video.label) for video in store.split("test")] == [("data/test-00000-of-00001/0", -1)]
    for part in ("1/2", "0/2"):
        import_dataset(tmp_path / "in", tmp_path / "b.lmdb", part=part, workers=1)
    assert content(finish(tmp_path / "b.lmdb").path) == content(report.path)


@pytest.mark.parametrize(("classes", "wanted"), [(None, ["a", "b"]), (["c"], ["c", "a", "b"])])
def test_parts_agree_on_labels_that_are_text(classes, wanted, tmp_path):
    for n, label in enumerate("ba"):
        write_parquet(tmp_path / f"in/{n}.parquet", {"png": IMAGES[:1], "label": [label]})
    for part in ("0/2", "1/2"):
        import_dataset(tmp_path / "in", tmp_path / "a.lmdb", part=part, classes=classes, workers=1)
    found = content(finish(tmp_path / "a.lmdb").path)
    assert (found[0], [wanted[label] for label in found[5]["label"]]) == (wanted, ["b", "a"])


def test_classes_of_one_name_stay_apart_and_several_labels_stay_a_field(tmp_path):
    names = {"_type": "ClassLabel", "names": ["crane", "crane"]}
    columns = {"image": embedded(IMAGES[:2]), "labels": [[0, 1], [1]]}
    path = write_parquet(tmp_path / "train.parquet", columns, {"labels": {"_type": "List", "feature": names}})
    _, store = imported(path, tmp_path / "a.lmdb")
    assert [(video.label, video.meta["labels"]) for video in store.split("train")] == [(0, [0, 1]), (1, [1])]
    assert imported(path, tmp_path / "b.lmdb", label_column="none")[1][0].label == -1


def test_video_sound_lists_and_paths(tmp_path):
    clip = encode(tmp_path / "in/clips/a.mp4", frames=3, size=(16, 16))
    cells = [clip.read_bytes(), "clips/a.mp4", "lost.mp4", "s3://bucket/a.mp4"]
    videos = [{"bytes": cell} if isinstance(cell, bytes) else {"path": cell} for cell in cells]
    columns = {
        "clip": pa.array([*videos, None, None], MEDIA),
        "frames": pa.array([[{"bytes": data} for data in IMAGES[:3]], *[None] * 5], pa.list_(MEDIA)),
        "speech": pa.array([{"bytes": wav_bytes()}, *[None] * 3, {"bytes": wav_bytes()}, None], MEDIA),
        "day": [datetime.date(2020, 1, 2)] * 6,
    }
    features = {"clip": {"_type": "Video"}, "frames": [{"_type": "Image"}], "speech": {"_type": "Audio"}}
    write_parquet(tmp_path / "in/data/a.parquet", columns, features)
    report, (both, by_path, sound) = imported(tmp_path / "in", tmp_path / "a.lmdb")
    assert [key for key, _ in report.skipped] == ["data/a/2", "data/a/3", "data/a/5"]
    assert (both.streams, both.has_audio, sound.has_audio) == (["clip", "frames"], True, True)
    assert np.array_equal(both.stream("frames").read(), PIXELS[:3])
    assert np.array_equal(by_path.read(), plain_decode(clip))
    assert by_path.meta == {"day": "2020-01-02", "clip_path": "clips/a.mp4"}


def test_configs_are_mixed_only_on_request(tmp_path):
    for name in ("en/train-00000-of-00001", "en/test-00000-of-00001", "fr/train/0000"):
        labelled(tmp_path / f"in/{name}.parquet", [0])
    with pytest.raises(InputError, match=r"(?s)2 configs.*in/en/\*'.*in/fr/\*'"):
        import_dataset(tmp_path / "in", tmp_path / "a.lmdb")
    assert len(imported(tmp_path / "in/en/*", tmp_path / "a.lmdb")[1]) == 2
    report, store = imported(tmp_path / "in/**", tmp_path / "b.lmdb")
    assert (len(store.split("train")), "mixes 2 configs" in str(report)) == (2, True)


def test_damage_costs_a_row_a_row_group_or_a_file(tmp_path):
    cut = labelled(tmp_path / "in/0.parquet", [0])
    cut.write_bytes(cut.read_bytes()[:-20])
    path = labelled(tmp_path / "in/1.parquet", [0, 7, 0, 0, 1, 1], row_group_size=2, use_dictionary=False)
    offset, data = pq.read_metadata(path).row_group(1).column(0).data_page_offset, path.read_bytes()
    write(path, data[:offset] + b"\xff" * 16 + data[offset + 16 :])
    report, store = imported(tmp_path / "in", tmp_path / "a.lmdb")
    assert list(store.keys()) == ["1/0", "1/4", "1/5"]
    assert [key for key, _ in report.skipped] == ["0.parquet", "1/1", "1.parquet"]
    assert "rows 2 to 3 are missing" in report.skipped[2].reason


def test_a_table_without_media_is_no_dataset(tmp_path):
    with pytest.raises(InputError, match="no column of images"):
        import_dataset(write_parquet(tmp_path / "0.parquet", {"url": ["a"]}), tmp_path / "a.lmdb")


@pytest.mark.parametrize("name", ["hf_images", "hf_videos"])
def test_real_files(name, corpus, tmp_path):
    _, store = imported(corpus / "datasets" / name, tmp_path / "a.lmdb")
    assert (store.classes, len(store.split("train")), len(store)) == (["even", "odd"], 6, 8)
    for row, video in enumerate([*store.split("train"), *store.split("test")]):
        assert (video.label, video.num_frames) == (row % 2, 10 + row if name == "hf_videos" else 1)
        assert video.meta["text"] == f"row {row}"
        assert abs(video.read().mean() - (20 + 25 * row)) < 3


def test_images_in_a_struct_and_a_second_class_label(tmp_path):
    images = [image_bytes(seed=seed, size=(8 + seed, 8)) for seed in range(3)]
    first, *others = ({"bytes": data, "path": None} for data in images)
    turns = [
        {"text": "look", "image": others[0]},
        {"text": "hm", "image": None},
        {"text": "and", "image": others[1]},
    ]
    columns = {"pair": [{"left": first, "score": 1}], "turns": [turns], "label": [0], "coarse": [1]}
    features = {
        name: {"_type": "ClassLabel", "names": [f"{name} {n}" for n in range(2)]}
        for name in ("label", "coarse")
    }
    (item,) = Store(
        import_dataset(write_parquet(tmp_path / "a.parquet", columns, features), tmp_path / "p").path
    )
    assert {name: item.stream(name).height for name in item.streams} == {
        "pair.left": 8,
        "turns.image": 9,
        "turns.image.1": 10,
    }
    texts = [{"text": turn["text"]} for turn in turns]
    assert item.meta == {"pair": {"score": 1}, "turns": texts, "coarse": 1, "coarse_name": "coarse 1"}
