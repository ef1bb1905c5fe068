"""A pack changes in one step, wherever the command that changes it is stopped."""

import itertools
import os
import shutil

import pytest

from lmdbvid import Item, Store, annotate, finish, merge, pack
from lmdbvid.edit.transaction import Transaction
from lmdbvid.io.locations import open_folder
from tools.support.media import image_bytes, write


def items(*keys):
    return [Item(key, image_bytes(), "cat") for key in keys]


def seen(path):
    store = Store(path)
    return list(store.keys()), store.classes, {name: len(store.split(name)) for name in store.splits}


def append(path):
    pack([Item("new", image_bytes(), "dog")], path, append=True, workers=1)


def add_split(path):
    annotate(path, write(path.parent / "list.csv", "path,label\na,cat"), split="val")


def merge_in_place(path):
    merge([path], path, keep=lambda key: key == "a", overwrite=True)


@pytest.mark.parametrize("has_manifest", [False, True])
@pytest.mark.parametrize("command", [append, add_split, merge_in_place, finish])
def test_a_stop_after_any_rename_leaves_the_old_pack_or_the_new(command, has_manifest, tmp_path, monkeypatch):
    original = pack(items("a", "b"), tmp_path / "original", workers=1).path
    if has_manifest:
        pack(items("c"), original, append=True, workers=1)
    if command is finish:
        for part in ("0/2", "1/2"):
            pack(items("x", "y"), original, part=part, overwrite=True, workers=1)
    old, states, replace, copies = seen(original), [], os.replace, itertools.count()

    def replace_and_look(source, target):
        replace(source, target)
        states.append(seen(shutil.copytree(original, tmp_path / f"stopped{next(copies)}")))

    monkeypatch.setattr(os, "replace", replace_and_look)
    command(original)
    new = seen(original)
    assert new != old
    assert states == [old] * (len(states) - 1) + [new]


def test_a_transaction_that_publishes_nothing_leaves_nothing(tmp_path):
    with Transaction.begin(open_folder(tmp_path / "a.lmdb")) as transaction:
        write(transaction.work / "scratch", "x")
    assert os.listdir(tmp_path) == []


def test_an_append_counts_the_rows_that_it_replaces(tmp_path):
    first = write(tmp_path / "first.csv", "path,text\na,1\na,2\na,3\nb,4")
    path = pack(items("a", "b"), tmp_path / "a.lmdb", annotations=first, workers=1).path
    report = pack(items("a"), path, annotations=write(tmp_path / "next.csv", "path,text\na,5"), append=True)
    assert "2 earlier rows were dropped, since this list has others" in str(report)
    assert report.splits[0].rows == 2
