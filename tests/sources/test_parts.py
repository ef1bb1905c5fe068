"""How sources split into parts."""

import os
import pickle

import pytest

from lmdbvid import InputError, Item, Store, finish, import_dataset, pack
from lmdbvid.scratch import DiskList
from lmdbvid.sources.old_lmdb import OldLMDB
from tests.sources.test_import import old_lmdb
from tools.support.media import image_bytes
from tools.support.packs import content


@pytest.mark.parametrize("kind", [list, iter])
def test_parts_are_consecutive_slices(kind, tmp_path):
    items = [Item(str(n), image_bytes(seed=n), n) for n in range(10)]
    reports = [pack(kind(items), tmp_path / "a.lmdb", part=f"{n}/4", workers=1) for n in range(4)]
    assert [report.images for report in reports] == [2, 3, 2, 3]
    store = Store(finish(tmp_path / "a.lmdb").path)
    assert [(video.key, video.label) for video in store] == [(str(n), n) for n in range(10)]


def test_a_part_of_a_list_copies_no_media(tmp_path, monkeypatch):
    sizes, append = [], DiskList.append
    monkeypatch.setattr(DiskList, "append", lambda *a: sizes.append(len(pickle.dumps(a[1]))) or append(*a))
    items = [Item("image", image_bytes()), *(Item(str(n), os.urandom(100_000)) for n in range(9))]
    assert pack(items, tmp_path / "a.lmdb", part="0/10").images == 1
    assert 0 < sum(sizes) < 10_000


@pytest.mark.parametrize("kind", [list, iter])
def test_every_part_refuses_a_bad_item(kind, tmp_path):
    with pytest.raises(InputError, match="'bad': media must be"):
        pack(kind([Item("good", image_bytes()), Item("bad", 3)]), tmp_path / "a.lmdb", part="0/2")


def test_an_old_lmdb_in_parts(tmp_path):
    entries = {b"%d/%d" % divmod(n, 3): image_bytes(seed=n) for n in range(9)} | {b"still": image_bytes()}
    source = old_lmdb(tmp_path / "old", entries)
    for part in ("1/2", "0/2"):
        import_dataset(source, tmp_path / "a.lmdb", frame_folders=True, part=part, workers=1)
    whole = import_dataset(source, tmp_path / "b.lmdb", frame_folders=True, workers=1)
    assert content(finish(tmp_path / "a.lmdb").path) == content(whole.path)
    old = OldLMDB(str(source), frame_folders=True)
    assert len(pickle.dumps(list(old.units()))) < len(image_bytes())
    old.close()
