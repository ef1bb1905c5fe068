"""Removing items and dropping splits."""

import json
import pickle
import shutil
from unittest import mock

import numpy as np
import pytest
from torch.utils.data import DataLoader

from lmdbvid import (
    Buckets,
    BucketSampler,
    InputError,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    Store,
    WeightedSampler,
    Windows,
    annotate,
    merge,
    pack,
    remove,
    show,
    unpack,
    verify,
)
from lmdbvid.edit.transaction import Transaction
from lmdbvid.viewer.queries import Queries
from tests.viewer.page import finished
from tools.support.commands import cli
from tools.support.media import image_bytes, write
from tools.support.packs import all_bytes, content

GONE = ["run/0.mp4", "run/3.mp4", "swim/9.mp4"]


def listing(path, keys):
    """Two rows for each key."""
    rows = (f"{key},{key.split('/')[0]},caption {n} of {key}\n" for n in (0, 1) for key in keys)
    return write(path, "path,label,text\n" + "".join(rows))


def row_ids(path, split):
    return Store(path).split(split).columns("row_id")["row_id"].tolist()


def pictures(path, keys, **options):
    items = [Item(key, image_bytes("BMP", seed=sum(key.encode()))) for key in keys]
    return pack(items, path, workers=1, **options)


@pytest.fixture
def copy(packed, truth, tmp_path):
    path = shutil.copytree(packed, tmp_path / "copy.lmdb")
    annotate(path, listing(tmp_path / "all.csv", truth), split="all")
    return path


@pytest.fixture(scope="module")
def pair(folder, packed, truth, tmp_path_factory):
    """A pack from which items were removed, in two steps, and one that never had them."""
    work = tmp_path_factory.mktemp("pair")
    removed = shutil.copytree(packed, work / "removed.lmdb")
    annotate(removed, listing(work / "all.csv", truth), split="all")
    remove(removed, GONE[1:])
    remove(removed, GONE[:1])
    kept = [key for key in truth if key not in GONE]
    never = pack([Item(key, folder / key, key.split("/")[0]) for key in kept], work / "never.lmdb").path
    annotate(never, listing(work / "kept.csv", kept), split="all")
    return removed, never


def viewed(path):
    found = []
    for videos in (Store(path), Store(path).split("all")):
        queries = Queries(videos.row_table)
        for search in ({}, {"find": "swim/6.mp4"}, {"find": GONE[1]}, {"label": "swim"}):
            found.append([(row["key"], row["facts"]) for row in finished(queries.rows, **search)["rows"]])
        found.append(queries.thumbnails(queries.rows()["rows"][2]["row_id"]))
        found.append(finished(queries.bars))
    return found


def sampled(path):
    found = []
    for split in (None, "all"):
        for frames in (2, Windows(2, step=30)):
            dataset = LMDBVideoDataset(path, split=split, frames=frames, crop=8)
            found += [(s["key"], s["label"], s["video"].tolist()) for s in DataLoader(dataset, None)]
        dataset = LMDBVideoDataset(path, split=split)
        found += [list(WeightedSampler(dataset, by="label", seed=0))]
        found += [list(BucketSampler(dataset, Buckets({(8, 32, 32): 2}), seed=0))]
        found += [LMDBImageFolder(path, split=split).targets.tolist()]
    return found


def unpacked(path):
    folder = path.with_suffix(".out")
    count = unpack(path, folder)
    with_row_ids = (
        "pack.json",
        "split-all.msgpack",
        "items.msgpack",
    )  # those of removed rows are never given out again
    files = [file for file in folder.glob("*/*") if file.name not in with_row_ids]
    return count, {str(file.relative_to(folder)): file.read_bytes() for file in files}


def figures(path):
    info = Store(path).info()
    return [info[name] for name in ("items", "videos", "frames", "labels")], info["splits"]["all"]["rows"]


@pytest.mark.parametrize(
    "look",
    [
        content,
        viewed,
        sampled,
        unpacked,
        figures,
        lambda path: [key in Store(path) for key in [*GONE, "run/1.mp4"]],
        lambda path: [video.index for video in Store(path).split("all")],
        lambda path: show(path).tobytes(),
        lambda path: verify(path, decode=True),
        lambda path: json.loads(cli("bench", path, "--seconds", 0, "--json").stdout)["clips"],
    ],
)
def test_it_is_as_if_the_items_had_never_been_packed(pair, look):
    removed, never = pair
    assert look(removed) == look(never)


def test_the_report_and_the_row_ids(copy):
    remove(copy, GONE[:1])
    report = remove(copy, iter([*GONE, GONE[1], "1.mp4", "\ud800"]))
    assert (report.items, report.rows, report.already_removed, report.unmatched) == (2, {"all": 4}, 1, 2)
    assert "2 keys match no item, such as '1.mp4'" in str(report)
    assert row_ids(copy, "all") == [n for n in range(10, 30) if n % 10 not in (0, 3, 9)]


def test_bad_keys_change_nothing(copy, truth):
    before = all_bytes(copy)
    for keys, message in [
        (GONE[0], "a list of keys"),
        ([GONE[0], 3], "a string"),
        (truth, "cannot be empty"),
    ]:
        with pytest.raises(InputError, match=message):
            remove(copy, keys)
    assert (remove(copy, ["nothing"]).items, remove(copy, []).items, all_bytes(copy)) == (0, 0, before)


def test_the_command_takes_keys_and_a_list(copy, tmp_path):
    (tmp_path / "keys.txt").write_bytes(b"\xef\xbb\xbfrun/3.mp4\r\n\r\nswim/9.mp4")
    result = cli("remove", copy, GONE[0], "--list", tmp_path / "keys.txt")
    assert result.stdout.startswith("Removed 3 items; 6 rows of 'all'.\nnote: Their bytes stay")
    assert (cli("remove", copy).exit_code, cli("remove", copy, "--list", tmp_path / "no").exit_code) == (2, 1)


def test_running_jobs_and_their_later_workers_keep_what_they_opened(copy):
    opened = []
    for key in GONE:
        store = Store(copy)
        opened.append((store, pickle.dumps((store, store.split("all"))), list(store.keys())))
        remove(copy, [key])
    assert cli("drop-split", copy, "all").exit_code == 0
    for store, sent, keys in opened:
        for items, rows in [(store, store.split("all")), pickle.loads(sent)]:
            assert ([video.key for video in items], [video.key for video in rows]) == (keys, keys * 2)


def test_an_empty_split(copy, tmp_path):
    annotate(copy, listing(tmp_path / "few.csv", GONE), split="few")
    assert "The split 'few' is empty now." in remove(copy, GONE).notes
    for path in (copy, merge([copy], tmp_path / "merged.lmdb").path):
        split = Store(path).split("few")
        assert (list(split), split.columns()["label"].tolist(), split._repr_html_()) == ([], [], None)
        for frames in (2, Windows(2)):
            assert len(LMDBVideoDataset(path, split="few", frames=frames)) == 0
        queries = Queries(split.row_table)
        assert queries.rows(find="a")["rows"] == queries.bars()["charts"] == []
        assert "few: 0 rows" in cli("info", path).stdout
        assert (verify(path).problems, unpack(path, path.with_suffix(".out"))) == ({}, 7)


def test_a_dataset_takes_one_frame_once_only_images_are_left(folder, tmp_path):
    path = pack([Item("video", folder / GONE[0]), Item("image", image_bytes())], tmp_path / "a.lmdb").path
    remove(path, ["video"])
    assert len(LMDBVideoDataset(path)[0]["video"]) == 1


def test_a_row_for_a_removed_item_says_so_and_takes_no_other(tmp_path):
    path = pictures(tmp_path / "a.lmdb", ["x/a.bmp", "a.bmp", "b.bmp", "c.bmp"]).path
    remove(path, ["x/a.bmp", "c.bmp"])
    for _ in range(2):
        annotate(path, write(tmp_path / "a.txt", "x/a.bmp 1\nb.bmp 2"))
        split = Store(path).split("default")
        assert [video.key for video in split] == ["b.bmp"]
        assert list(split.unmatched()) == [
            ("x/a.bmp", "line 1: its item 'x/a.bmp' was removed from the pack"),
            ("a.bmp", "no row names this file"),
        ]
        merge([path], path, overwrite=True)


@pytest.mark.parametrize("merged", [False, True])
def test_append_restores_only_when_asked(merged, tmp_path):
    path = pictures(tmp_path / "a.lmdb", "abc").path
    remove(path, ["a"])
    if merged:
        merge([path], path, overwrite=True)
    for keys in ("abc", "abcd"):
        report = pictures(path, keys, append=True)
        assert "1 items that were removed, such as 'a', were left out" in str(report)
        assert "".join(Store(path).keys()) == keys[1:]
    assert "let back in" in str(pictures(path, "abcd", append=True, restore_removed=True))
    assert ("".join(Store(path).keys()), Store(path)["a"].index) == ("bcda", 3)
    assert "were removed" not in str(pictures(merge([path], tmp_path / "b.lmdb").path, "a", append=True))
    assert (remove(path, ["a"]).items, "a" in Store(path)) == (1, False)


def test_merge_drops_the_bytes_and_keeps_the_row_ids(copy):
    video = Store(copy)[GONE[1]]
    row = video.reader.table.slice(5, 6)[0]
    traces = [video.item.blob.fetch(int(row["offset"]), int(row["size"])), b"caption 0 of run/3.mp4"]
    remove(copy, GONE)
    assert all(trace in all_bytes(copy) for trace in traces)
    before, ids = content(copy), row_ids(copy, "all")
    merge([copy], copy, overwrite=True)
    assert not any(trace in all_bytes(copy) for trace in traces)
    assert (content(copy), row_ids(copy, "all")) == (before, ids)
    assert [file.name for file in copy.iterdir()] == ["data.mdb"]


def test_a_stopped_merge_keeps_no_bytes_of_what_was_removed_since(copy, tmp_path):
    with mock.patch.object(Transaction, "publish_data_file", side_effect=KeyboardInterrupt):  # noqa: SIM117
        with pytest.raises(KeyboardInterrupt):
            merge([copy], tmp_path / "out.lmdb")
    trace = Store(copy)[GONE[1]].item.blob.fetch(2000, 200)
    assert trace in all_bytes(tmp_path / "out.lmdb")
    remove(copy, GONE)
    assert trace not in all_bytes(merge([copy], tmp_path / "out.lmdb").path)


def test_another_pack_does_not_bring_a_key_back_silently(tmp_path):
    a, b = pictures(tmp_path / "a.lmdb", "xy").path, pictures(tmp_path / "b.lmdb", "xz").path
    remove(a, ["x"])
    for options, keys, note in [
        ({}, ["z", "y"], "were left out"),
        ({"restore_removed": True}, ["x", "z", "y"], "let back in"),
        ({"prefix": True}, ["b/x", "b/z", "a/y"], "such as 'b/x', have keys another pack removed"),
    ]:
        report = merge([b, a], tmp_path / f"{len(keys)}{keys[0][0]}.lmdb", **options)
        assert (list(Store(report.path).keys()), note in str(report)) == (keys, True)


@pytest.mark.parametrize("merges", [0, 2])
def test_a_dropped_split_does_not_give_its_row_ids_away(merges, copy, tmp_path):
    assert "of 20 rows" in cli("drop-split", copy, "all").stdout
    assert "no split 'all'" in cli("drop-split", copy, "all").output
    for _ in range(merges):
        merge([copy], copy, overwrite=True)
    assert (Store(copy).splits, len(Store(copy))) == ([], 10)
    annotate(copy, listing(tmp_path / "one.csv", GONE[:1]), split="all")
    assert row_ids(copy, "all") == [30, 31]


def test_many_items_over_several_pages(tmp_path):
    keys, dot = [f"{n:04}" for n in range(700)], image_bytes()
    path = pack([Item(key, dot) for key in keys], tmp_path / "a.lmdb", workers=1).path
    for gone in (keys[250:520], np.array(keys[::3])):
        remove(path, gone)
        keys = [key for key in keys if key not in gone]
        store = Store(path)
        assert [video.key for video in store] == keys
        assert [store[key].index for key in keys] == list(range(len(keys)))
        assert remove(path, {f"{n:04}" for n in range(700)} - {*keys}).already_removed == 700 - len(keys)
