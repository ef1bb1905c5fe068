"""Versions, tags, and what `erase` destroys. tests/remote/test_model.py combines them at random."""

import json
import os
import pickle

import numpy as np
import pytest

from lmdbvid import (
    ClipLoader,
    InputError,
    Item,
    LMDBVideoDataset,
    Store,
    annotate,
    copy,
    merge,
    pack,
    remove,
    select,
    tag,
    verify,
)
from tools.support.commands import cli
from tools.support.media import image_bytes
from tools.support.packs import all_bytes


def add(path, keys, **options):
    items = [Item(key, image_bytes("BMP", seed=ord(key[0])), meta={"by": f"maker of {key}"}) for key in keys]
    return pack(items, path, append=True, workers=1, **options)


@pytest.fixture
def path(tmp_path):
    """Its versions: 1 and 2 pack, 3 has the rows, and 4 fixes a caption."""
    path = add(tmp_path / "pack", "abc").path
    add(path, "de")
    rows = [{"path": key, "text": f"text of {key}", "latent": np.full(9, ord(key))} for key in "abcde"]
    annotate(path, rows)
    annotate(path, [{"key": "a", "text": "a better one"}], update=True)
    return path


def test_log_and_tag_and_at(path, tmp_path):
    assert "Version 3 is tagged 'rows'" in cli("tag", path, "rows", "--at", 3).output
    lines = cli("log", path).output.splitlines()
    assert [line.split()[0] for line in lines] == ["4", "3", "2", "1"]
    assert ("updated 1 rows" in lines[0], lines[1].endswith("[rows]")) == (True, True)
    assert json.loads(cli("info", path, "--at", 1, "--json").output)["items"] == 3
    cli("export", path, tmp_path / "a.csv", "--at", "rows", "--columns", "text")
    assert (tmp_path / "a.csv").read_text().split("\n")[1] == "text of a"
    for command, made in [("copy", "copied"), ("merge", "merged")]:
        assert cli(command, path, tmp_path / made, "--at", "rows").exit_code == 0
        assert Store(tmp_path / made).split("default")[0].meta["text"] == "text of a"
    assert (Store(tmp_path / "copied").version, Store(tmp_path / "merged").version) == (3, 1)


def test_what_is_no_version_or_would_move_a_tag_is_refused(path):
    assert tag(path, "best") == Store(path).version == 4
    for version in (0, 5, "worst", 1.5, True):
        with pytest.raises(InputError, match=r"only 1 to 4 and the tags \['best'\]"):
            Store(path, version=version)
    with pytest.raises(InputError, match="--overwrite moves it"):
        tag(path, "best", version=1)
    with pytest.raises(InputError, match="not a number"):
        tag(path, "12")
    with pytest.raises(InputError, match="only the latest can be changed"):
        select(Store(path, version=3), "few", where="true")


def test_a_worker_reads_the_version_that_its_job_opened(path):
    sent = pickle.dumps(Store(path, version=3).split("default"))
    annotate(path, [{"path": "e"}])
    assert [row.meta["text"] for row in pickle.loads(sent)] == [f"text of {key}" for key in "abcde"]


def test_erase_rewrites_only_the_files_that_hold_the_item(path):
    before = {name: (path / name).read_bytes() for name in os.listdir(path)}
    traces = [image_bytes("BMP", seed=ord("d"))[-99:], b"maker of d", b"text of d", np.full(9, 100).tobytes()]
    holding = {name for name, data in before.items() if any(trace in data for trace in traces)}
    assert cli("remove", path, "d", "--erase").exit_code == 0
    assert (len(holding), before.keys() - {*os.listdir(path)}) == (3, holding)
    assert [trace for trace in traces if trace in all_bytes(path)] == []
    assert (list(Store(path, version=2).keys()), verify(path, decode=True).problems) == ([*"abce"], {})


def test_erased_media_stay_out_under_any_key(path):
    remove(path, ["a"])
    remove(path, ["a"], erase=True)
    merge([path], path, overwrite=True)
    assert "identical to some that were erased" in add(path, ["again"]).skipped[0].reason
    add(path, ["again"], restore_removed=True)
    assert "again" in Store(path)


def test_a_copy_has_no_removed_bytes_and_undoes_no_removal(path, tmp_path):
    copy(path, tmp_path / "old")
    remove(path, ["b"])
    copy(path, tmp_path / "new")
    copy(tmp_path / "old", path, overwrite=True)
    for one in (tmp_path / "new", path):
        assert ("b" in Store(one, version=1), b"maker of b" in all_bytes(one)) == (False, False)


def test_a_key_that_matches_nothing_fails_the_command(path):
    assert [cli("remove", path, *keys).exit_code for keys in ("ax", "a")] == [1, 0]
    assert "a" not in Store(path)


def loader(source):
    return ClipLoader(LMDBVideoDataset(source, frames=0), shuffle=True, workers=1, processes=0)


def test_a_state_loads_on_its_own_rows_alone(path):
    batches = iter(first := loader(path))
    next(batches), next(batches)
    state, rest = json.loads(json.dumps(first.state_dict())), [batch["key"] for batch in batches]

    def resumed(source):
        (again := loader(source)).load_state_dict(state)
        return [batch["key"] for batch in again]

    annotate(path, [{"key": "b", "text": "changed"}], update=True)
    assert resumed(path) == rest
    annotate(path, [{"path": key} for key in "edcba"])
    with pytest.raises(InputError, match=r"other rows.*version=4\)"):
        resumed(path)
    assert resumed(Store(path, version=4)) == rest
    remove(path, ["a"])
    with pytest.raises(InputError, match="items were removed since"):
        resumed(Store(path, version=4))


def test_verify_never_uses_liblmdb_which_damage_can_kill(path, monkeypatch):
    monkeypatch.delattr("lmdb.open")
    assert cli("verify", path).exit_code == 0
