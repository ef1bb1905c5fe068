"""`select`, and `export`."""

import csv
import json
import pickle
import shutil

import numpy as np
import pytest

from lmdbvid import InputError, Item, Store, annotate, pack, select, verify
from lmdbvid.format.columns import ArrayRef, ColumnArray
from lmdbvid.format.file import StoredTable
from lmdbvid.packs.query import Query
from tests.packs.test_table import ODD_VALUES
from tools.support.commands import ROOT, cli
from tools.support.media import image_bytes, write

parquet = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("duckdb")
TEXTS = ["=1+1", "'=1+1", "-5", " @x ", "it's", 'a,"b"\nc', "007", "é"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("select")
    items = [Item(f"k{n}", image_bytes(seed=n % 6), n % 2, {"site": n // 4}) for n in range(8)]
    path = pack(items, root / "pack", workers=1, progress=False).path
    rows = [{"path": f"k{n}", "motion": n - 1, "text": TEXTS[n], "label": n % 2} for n in range(8)]
    lines = map(json.dumps, [*rows, {"path": "lost", "motion": 0, "text": "", "label": 0}])
    annotate(path, write(root / "list.jsonl", "\n".join(lines)), split="clips")
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "pack")


def files_of(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def test_a_selection_shares_its_sources_rows(path):
    before, running = files_of(path), Store(path)
    report = select(path, "good", source="clips", where="motion > 2")
    assert (report.rows, report.source_rows, report.notes) == (4, 8, [])
    select(path, "best", source="good", where="label = 1")
    store = Store(path)
    best = pickle.loads(pickle.dumps(store.split("best")))
    assert [video.meta for video in best] == [store.split("clips")[n].meta for n in (5, 7)]
    assert best.columns("row_id")["row_id"].tolist() == [13, 15]
    assert (list(best.unmatched()), running.splits, verify(path).problems) == ([], ["clips"], {})
    assert sum(len(data) for name, data in files_of(path).items() if name not in before) < 8000


def test_the_source_is_the_default_split_or_else_the_items(path):
    assert "4 of the 8 items" in cli("select", path, "default", "--where", "site = 1").output
    assert select(path, "odd", where="label = 1").source == "default"
    assert Store(path).split("odd").table(["row_id", "key"]).to_pydict() == {
        "row_id": [5, 7],
        "key": ["k5", "k7"],
    }


def test_replacing_is_said_and_ids_are_not_reused(path, tmp_path):
    for _ in range(10):
        annotate(path, write(tmp_path / "a.csv", "path,score\nk0,1\nk1,2"), split="good")
    said = cli("select", path, "good", "--from", "clips", "--where", "motion = 0").output
    assert "replaces a split of 2 other rows, with path, score" in said
    annotate(path, tmp_path / "a.csv", split="good")
    assert Store(path).split("good").columns("row_id")["row_id"].tolist() == [36, 37]


@pytest.mark.parametrize("where", ["motion > 100", "moton > 1", ""])
def test_a_failed_selection_changes_nothing(path, where):
    before = files_of(path)
    with pytest.raises(InputError):
        select(path, "clips", source="clips", where=where)
    assert files_of(path) == before


def test_a_released_pack_needs_no_repacking(tmp_path):
    path = shutil.copytree(ROOT / "tests/released/format1/single", tmp_path / "pack")
    name = Store(path).splits[0]
    expected = [(video.key, video.first_frame) for video in Store(path).split(name) if video.first_frame]
    select(path, "late", source=name, where="first_frame > 0")
    assert [(video.key, video.first_frame) for video in Store(path).split("late")] == expected != []


def test_each_format_holds_the_table(path, tmp_path):
    table = Store(path).split("clips").table()
    for suffix in ("parquet", "jsonl", "csv"):
        said = cli("export", path, tmp_path / f"rows.{suffix}", "--split", "clips").output
        assert "Wrote 8 rows" in said
    assert "4 cells gained a '" in said
    assert parquet.read_table(tmp_path / "rows.parquet").to_pylist() == table.to_pylist()
    assert [*map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())] == table.to_pylist()
    with open(tmp_path / "rows.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == ["'" + text for text in TEXTS[:4]] + TEXTS[4:]
    assert (rows[0]["motion"], rows[1]["labels"]) == ("-1", "[1]")


def test_an_export_is_whole_or_absent(path, tmp_path, monkeypatch):
    file = write(tmp_path / "out" / "rows.csv", "mine")
    assert "--overwrite" in cli("export", path, file).output
    assert ".parquet" in cli("export", path, file.with_suffix(".xlsx")).output

    def failing(query):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Query, "batches", failing)
        assert cli("export", path, file, "--overwrite").exit_code == 1
    assert files_of(file.parent) == {"rows.csv": b"mine"}
    cli("export", path, file, "--overwrite", "--columns", "key, site", "--where", "row_id = 6")
    assert file.read_text() == "key,site\nk6,1\n"


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("where", [None, "row_id = 1"])
def test_an_exported_file_goes_back_in_without_a_change(suffix, where, tmp_path):
    metas = [{name: values[n % 4] for name, values in ODD_VALUES.items()} for n in range(8)]
    items = [Item(f"-\udce9{n}", image_bytes(), n % 3 or None, meta) for n, meta in enumerate(metas)]
    path = pack(items, tmp_path / "pack", workers=1, progress=False).path
    rows = [
        {"row_id": n, "text": TEXTS[n], "=cmd": f"a \r\nb{n} ", "height2": n, "field_height": -n, "ok": n > 3}
        | {"code": f"{n}.50", "rate": [0.1, float("inf"), float("nan"), -1e-30][n % 4]}
        | (
            {"latent": np.ones((n, 2)), "loss": np.array(n / 3, np.float32), "labels": [1, 2]}
            if n % 2
            else {}
        )
        for n in range(8)
    ]
    annotate(path, rows, update=True)
    before, file = files_of(path), tmp_path / f"rows.{suffix}"
    assert cli("export", path, file, *(["--where", where] if where else [])).exit_code == 0
    assert annotate(path, file, update=True).updated == (1 if where else 8)
    assert files_of(path) == before


def test_an_edited_csv_changes_what_was_edited(path, tmp_path):
    file = tmp_path / "rows.csv"
    cli("export", path, file, "--split", "clips")
    file.write_text(file.read_text().replace("'-5", "'-6"))
    annotate(path, file, split="clips", update=True)
    assert [video.meta["text"] for video in Store(path).split("clips")] == [*TEXTS[:2], "-6", *TEXTS[3:]]


def test_arrays_are_described_and_what_is_left_to_do_is_found(path, monkeypatch):
    rows = [
        {"row_id": 8 + n, "latent": np.ones((n, 2), np.float16), "loss": np.array(n or np.nan)}
        for n in range(6)
    ]
    annotate(path, rows, split="clips", update=True)
    clips = Store(path).split("clips")
    assert clips.table(["loss"])["loss"].to_pylist() == [None, 1, 2, 3, 4, 5, None, None]
    assert clips.table(["row_id"], "loss IS NULL")["row_id"].to_pylist() == [8, 14, 15]
    monkeypatch.delattr(ColumnArray, "read_into")
    monkeypatch.delattr(StoredTable, "records_of")
    assert clips.table(["latent"])["latent"].to_pylist()[5:] == ["float16[5, 2]", None, None]
    opened, open_array = [], ArrayRef.open
    monkeypatch.setattr(ArrayRef, "open", lambda *arguments: opened.append(1) or open_array(*arguments))
    assert (select(path, "todo", source="clips", where="latent IS NULL").rows, len(opened)) == (2, 1)


def test_info_counts_what_a_held_out_split_shares_with_one_for_training(path):
    pack([Item("copy", image_bytes(seed=2))], path, append=True, workers=1, progress=False)
    select(path, "train", source="clips", where="motion < 2")
    said = select(path, "val", where="row_id > 4")  # items 6, 7 and 8 are copies of 0, 1 and 2
    assert "'train' and 'val' leak" in str(said)
    assert json.loads(cli("info", path, "--json").output)["shared"] == [
        {"splits": ["train", "val"], "items": 0, "identical_media": 3},
    ]
    assert "train and val: 0 items, 3 identical media" in cli("info", path).output


def test_info_counts_the_bytes_of_replaced_files(path):
    def bytes_added_by(rows, **options):
        before = files_of(path)
        annotate(path, rows, split="new", **options)
        return sum(len(data) for name, data in files_of(path).items() if name not in before)

    table = bytes_added_by([{"path": "k0"}, {"path": "k1"}])
    first = bytes_added_by([{"path": "k0", "text": "a"}], update=True)
    second = bytes_added_by([{"path": "k1", "text": "b"}], update=True)
    before = Store(path).info()["replaced_bytes"]
    third = bytes_added_by([{"path": "k0", "text": "c"}], update=True)
    assert Store(path).info()["replaced_bytes"] == before + first
    bytes_added_by([{"path": "k0"}])
    assert (replaced := Store(path).info()["replaced_bytes"]) >= table + first + second + third
    assert f"{replaced:,} more for earlier versions" in cli("info", path).output


def test_a_field_that_nobody_has_written_is_left_to_do_in_every_row(path):
    report = select(path, "todo", source="clips", where='"la""tent" IS NULL AND motion < 2')
    assert (report.rows, "No row has the field 'la\"tent' yet" in str(report)) == (3, True)
    for mistyped in ("latent IS NOT NULL", "latent IS NULL OR latent > 1"):
        with pytest.raises(InputError, match="latent"):
            select(path, "todo", source="clips", where=mistyped)
