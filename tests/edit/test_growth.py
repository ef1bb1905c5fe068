"""Work grows in step with appends, classes and splits. It is counted here; benchmarks/growth.py times it."""

import cProfile
import itertools
import os
import pstats
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmdbvid import Item, Store, annotate, merge, pack
from lmdbvid.edit import dask as cluster
from lmdbvid.edit.tables import SegmentWriter
from lmdbvid.format import file as catalogue
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.sources.item import Skipped
from lmdbvid.sources.packs.inputs import _agreeing_pairs
from tools.support.media import image_bytes, write

QUIET = {"workers": 1, "progress": False}


def calls_made_by(action):
    with cProfile.Profile() as profile:
        action()
    return pstats.Stats(profile).total_calls


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return pack([Item("a", image_bytes(), "cat")], tmp_path_factory.mktemp("growth") / "a", **QUIET).path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "a")


def test_listing_skipped_files_grows_with_the_appends(path):
    calls = {}
    for count in range(1, 41):
        report = pack([Skipped(f"bad{count}", "unreadable")], path, append=True, **QUIET)
        assert report.num_skipped == count
        if count in (4, 40):
            calls[count] = calls_made_by(lambda: list(Store(path).skipped()))
    assert calls[40] < 15 * calls[4]


def test_a_large_append_supplies_a_skipped_file(path):
    pack([Skipped("7", "unreadable"), Skipped("lost", "unreadable")], path, append=True, **QUIET)
    png = image_bytes(size=(8, 8))
    report = pack([Item(str(n), png) for n in range(600)], path, append=True, **QUIET)
    assert report.skipped == [("lost", "unreadable")]


def test_an_append_does_not_store_the_class_names_again(path):
    names = ["cat", *(f"class {n}" for n in range(50_000))]
    pack([Item("b", image_bytes(), "dog")], path, classes=names, append=True, **QUIET)
    assert Store(path).classes == [*names, "dog"]
    (added,) = path.glob("part-*.mdb")
    assert added.stat().st_size < sum(map(len, names))


def test_merging_grows_with_the_splits(path, tmp_path, monkeypatch):
    listing = write(tmp_path / "list.csv", "path,label\na,cat")
    unseal, write_split, sizes, descriptors, work = catalogue.unseal, SegmentWriter.write, [], [], {}

    def measured_unseal(name, data):
        sizes.append(len(data))
        return unseal(name, data)

    def watched_write(split, *writers):
        descriptors.append(len(os.listdir("/dev/fd")))
        write_split(split, *writers)

    def copy_twice():  # the second reads all splits from one file
        merge([path], tmp_path / "copy", overwrite=True, progress=False)
        sizes.clear()
        descriptors.clear()
        merge([tmp_path / "copy"] * 2, tmp_path / "merged", overwrite=True, progress=False)

    monkeypatch.setattr(catalogue, "unseal", measured_unseal)
    monkeypatch.setattr(SegmentWriter, "write", watched_write)
    for count in range(1, 41):
        annotate(path, listing, split=str(count))
        if count in (4, 40):
            copy_twice()
            work[count] = {"bytes read": sum(sizes), "descriptors": max(descriptors)}
    assert len(Store(tmp_path / "merged").splits) == 40
    assert work[40]["bytes read"] < 15 * work[4]["bytes read"]
    assert work[40]["descriptors"] < work[4]["descriptors"] + 10


@given(st.lists(st.text("abc", max_size=3), max_size=8))
def test_a_few_pairs_link_all_tables_whose_classes_agree(numberings):
    classes = {str(n): ClassMap(names) for n, names in enumerate(numberings)}

    def groups(pairs):
        group_of = {table: frozenset([table]) for table in classes}
        for first, second in pairs:
            both = group_of[first] | group_of[second]
            group_of.update(dict.fromkeys(both, both))
        return group_of

    named = [table for table in classes if classes[table].names]
    every_pair = [(a, b) for a, b in itertools.combinations(named, 2) if classes[a].agrees_with(classes[b])]
    few_pairs = list(_agreeing_pairs(classes))
    assert groups(few_pairs) == groups(every_pair)
    assert len(few_pairs) <= len(classes)


def test_a_cluster_without_workers_gets_shards_for_its_source(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")

    class SubmittedError(Exception):
        pass

    def stop(client, tasks, output, options):
        raise SubmittedError(len(tasks))

    monkeypatch.setattr(cluster, "_run_tasks", stop)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=0, **local) as empty:
        for num_items, shards in [(2, 2), (400, 10), (6400, 40)]:
            items = [Item(str(n), b"never read") for n in range(num_items)]
            with pytest.raises(SubmittedError, match=f"^{shards}$"):
                pack(items, tmp_path / str(num_items), scheduler=empty.scheduler_address, progress=False)


@pytest.mark.parametrize(
    ("num_items", "threads", "shards"), [(100, 2, 8), (10**6, 1, 32), (10**6, 64, 256), (10**8, 0, 1024)]
)
def test_the_default_number_of_shards(num_items, threads, shards):
    assert cluster._enough_shards(num_items, threads=threads) == shards
