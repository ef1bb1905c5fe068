"""In format 1, each selection had values of its own. Such a pack reads the same, and can be edited."""

import json
import shutil

import pytest

from lmdbvid import Item, Store, annotate, copy, import_dataset, merge, pack, remove, select, unpack, verify
from tests.released.make_selections import picture, rows_of
from tools.support.commands import ROOT
from tools.support.packs import all_bytes

RELEASED = ROOT / "tests/released/selections"
ROWS = json.loads((RELEASED / "rows.json").read_text())


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(RELEASED / "pack", tmp_path / "pack")


def values(path, row_id, field):
    rows = rows_of(path)
    return {
        name: fields.get(field)
        for name in ("clips", "left", "right", "plain")
        for own_id, _, _, fields in rows[name]
        if own_id == row_id
    }


def test_it_and_every_kind_of_copy_read_as_they_did(path, tmp_path):
    unpack(path, tmp_path / "files")
    copies = [
        copy(path, tmp_path / "copied").path,
        merge([path], tmp_path / "merged").path,
        import_dataset(path, tmp_path / "imported", workers=1).path,
        import_dataset(tmp_path / "files", tmp_path / "from files", workers=1).path,
    ]
    for one in [path, *copies]:
        assert (rows_of(one), verify(one).problems) == (ROWS, {}), one


@pytest.mark.parametrize("is_merged", [False, True])
def test_own_values_stay_and_all_others_are_shared(path, is_merged):
    if is_merged:
        merge([path], path, overwrite=True)
    annotate(path, [{"row_id": n, "text": "new", "size": n} for n in (2, 3)], split="clips", update=True)
    select(path, "left", source="clips", where="score > 0")
    assert values(path, 2, "text") == {
        "clips": "new",
        "left": "left's own",
        "right": "right's own",
        "plain": "new",
    }
    assert (values(path, 2, "latent")["left"], {*values(path, 2, "size").values()}) == ([0, 1, 2], {2})
    assert values(path, 3, "text") == dict.fromkeys(["clips", "left", "right"], "new")
    assert rows_of(Store(path, version=1)) == ROWS


def test_new_rows_get_ids_that_no_split_has_had(path):
    pack([Item("new.bmp", picture(7), "a")], path, append=True, workers=1)
    annotate(path, [{"path": "new.bmp", "label": "b"}], split="clips", append=True)
    assert Store(path).columns("row_id")["row_id"].tolist() == [0, 1, 2, 3, 4, 6]
    assert rows_of(path)["clips"][:-1] == ROWS["clips"]
    assert rows_of(path)["clips"][-1][:3] == [7, "new.bmp", 1]


def test_erase_finds_every_selections_values(path):
    traces = [b"owner of 2", b"first of 2", b"left's own", b"right's own", picture(2)[-16:], b"first of 5"]
    assert all(trace in all_bytes(path) for trace in traces)
    remove(path, ["2.bmp", "5.bmp"], erase=True)
    assert [trace for trace in traces if trace in all_bytes(path)] == []
    kept = {name: [row for row in rows if row[1] != "2.bmp"] for name, rows in ROWS.items()}
    assert (rows_of(path), rows_of(Store(path, version=1)), verify(path).problems) == (kept, kept, {})
