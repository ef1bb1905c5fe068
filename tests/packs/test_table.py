"""Rows as a table: `table()`, `columns()` and their conditions."""

import json
import math
import shutil

import numpy as np
import pytest

from lmdbvid import InputError, Item, Store, annotate, pack
from lmdbvid.format.file import StoredTable
from lmdbvid.lists.row import BUILT_IN
from lmdbvid.packs import batch as source
from lmdbvid.packs.item import key_fraction
from tools.support.commands import ROOT, python
from tools.support.media import image_bytes, write

pa = pytest.importorskip("pyarrow")
pytest.importorskip("duckdb")
QUIET = {"workers": 1, "progress": False}
ODD_VALUES = {
    "late": [None, None, None, "x"],
    "number": [1, 2, 3, 2.5],
    "mixed": [1, 2, "a", [1]],
    "nested": [{"a": 1}, {"b": [math.nan]}, {}, {"a": b"\0"}],
    "lists": [[], [None], [1], [1.5]],
    "raw": [b"\xff", b"", b"a", None],
    "long": [1, 2, (1 << 53) + 1, 0.5],
    "key": ["a", "b", "c", "d"],
    "Score": [1, 2, 3, 4],
    "score": [5, 6, 7, 8],
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(source, "VALUE_BATCH_ROWS", 2)
    monkeypatch.setattr(source, "NUMBER_BATCH_ROWS", 3)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Items 0 to 7, of which 6 and 7 are copies of 0 and 1. Item 3 has no score."""
    root = tmp_path_factory.mktemp("table")
    items = [Item(f"k{n}", image_bytes(seed=n % 6), meta={"site": f"s{n % 2}", "n": n}) for n in range(8)]
    rows = [f"k{n},{'' if n == 3 else n / 2},{n},{('cat', 'dog')[n // 4]},text {n}" for n in range(8)]
    path = pack(items, root / "pack", **QUIET).path
    annotate(path, write(root / "list.csv", "\n".join(["path,score,motion,label,text", *rows])))
    return Store(path).split("default")


def ids(rows, where):
    """Counted from the first row's."""
    first = rows.columns("row_id")["row_id"][0]
    return [row_id - first for row_id in rows.table(["row_id"], where)["row_id"].to_pylist()]


@pytest.mark.filterwarnings("ignore:.*not UTF-8")
@pytest.mark.parametrize("layout", ["single", "parts"])
def test_a_table_agrees_with_the_videos_of_a_released_pack(layout):
    store = Store(ROOT / "tests/released/format1" / layout)
    for rows in [store, *map(store.split, store.splits)]:
        table = rows.table()
        assert table.column_names[: len(BUILT_IN)] == list(BUILT_IN)
        for video, row in zip(rows, table.to_pylist(), strict=True):
            expected = {name: video.row.built_in(name) for name in BUILT_IN} | video.meta
            expected["key"] = video.key.replace("\udce9", "\\xe9")
            expected = {k: None if v != v else v for k, v in expected.items() if k != "span"}
            assert {name: row[name] for name in expected} == expected


def test_odd_fields_get_one_type_over_all_batches(tmp_path):
    metas = [{name: values[n] for name, values in ODD_VALUES.items()} for n in range(4)]
    items = [Item(f"\udce9{n}", image_bytes(), meta=meta) for n, meta in enumerate(metas)]
    store = Store(pack(items, tmp_path / "pack", **QUIET).path)
    with pytest.warns(UserWarning) as notes:
        table = store.table().to_pydict()
        assert ids(store, "field_score = 6 OR score = 4") == [1, 3]
    assert ids(store, "(nested ->> 'a') = '1'") == [0]
    assert table["key"][0] == "\\xe90"
    for name in ("late", "number", "lists", "raw", "Score"):
        assert table[name] == ODD_VALUES[name]
    assert (table["field_key"], table["field_score"]) == (ODD_VALUES["key"], ODD_VALUES["score"])
    assert table["mixed"] == ["1", "2", "a", "[1]"]
    assert [json.loads(cell) for cell in table["long"]] == ODD_VALUES["long"]
    assert [json.loads(cell) for cell in table["nested"]] == [{"a": 1}, {"b": [None]}, {}, {"a": "AA=="}]
    said = " ".join(str(note.message) for note in notes)
    assert all(part in said for part in ("'field_key'", "'field_score'", "'mixed'", "4 rows have a key"))


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("score > 2", [5, 6, 7]),
        ("score IS NULL", [3]),
        ("NOT (score > 1) AND MOTION > 0 -- a comment", [1, 2]),
        ("class_name = 'dog' AND site = 's1'", [5, 7]),
        ("text LIKE '%2' OR rows.n = 4", [2, 4]),
        ("list_contains(labels, 0) AND motion > 2", [3]),
        ("score >= (SELECT quantile_cont(score, 0.8) FROM rows)", [6, 7]),
        ("row_number() OVER (PARTITION BY media_hash ORDER BY row_id DESC) = 1", [2, 3, 4, 5, 6, 7]),
        ("motion IN (SELECT motion FROM (SELECT * FROM rows ORDER BY n DESC LIMIT 1))", [7]),
        ("false", []),
    ],
)
def test_conditions(clips, where, expected):
    assert ids(clips, where) == expected


@pytest.mark.parametrize(
    "where",
    [
        "moton > 2",
        "motion",
        "motion >",
        "true; SELECT 1",
        "true) AS verdict FROM rows UNION SELECT 1, (true",
        "motion > avg(motion)",
        "text::INTEGER > 1",
        "text = '\udce9'",
        "key IN (SELECT path FROM read_csv('LIST'))",
        "key IN (SELECT path FROM 'LIST')",
    ],
)
def test_a_bad_condition_is_refused_with_the_columns(clips, where, tmp_path):
    where = where.replace("LIST", str(write(tmp_path / "list.csv", "path\nk1\n")))
    with pytest.raises(InputError, match=r"The columns are row_id, key, .*motion.*site"):
        clips.table(where=where)


def test_a_condition_on_numbers_reads_no_records(clips, monkeypatch):
    monkeypatch.delattr(StoredTable, "records_of")
    assert ids(clips, "score > 1 AND motion < 6") == [4, 5]


def test_columns_of_numbers(clips):
    columns = clips.columns("score", "motion", "n", "row_id", "key_fraction")
    np.testing.assert_array_equal(columns["score"], [0, 0.5, 1, np.nan, 2, 2.5, 3, 3.5])
    for name, first in [("motion", 0), ("n", 0), ("row_id", 8)]:
        assert (columns[name].tolist(), columns[name].dtype) == (list(range(first, first + 8)), np.int64)
    assert columns["key_fraction"].tolist() == [key_fraction(f"k{n}") for n in range(8)]
    assert list(clips.columns()) == ["label", "num_frames", "height", "width", "fps", "seconds"]
    for name, message in [("text", "not numbers"), ("key", "not numbers"), ("nope", "The columns are")]:
        with pytest.raises(InputError, match=message):
            clips.columns(name)


def test_a_reader_of_clips_imports_neither_pyarrow_nor_duckdb(clips):
    script = (
        "import sys, lmdbvid; store = lmdbvid.Store(sys.argv[1]); store[0].read([0])\n"
        "print(store.columns('n')['n'].sum(), {'pyarrow', 'duckdb'} & set(sys.modules))"
    )
    assert python("-c", script, clips.row_table.pack.path) == "28 set()\n"


def test_key_fraction_is_fixed_and_even():
    assert key_fraction("open-gop.mp4") == 0.708608000205746
    counts, _ = np.histogram([key_fraction(f"{n}.mp4") for n in range(10_000)], 10, (0, 1))
    assert counts.min() > 900


def test_media_hash_depends_on_the_media_alone(folder, tmp_path):
    first, second = sorted(folder.rglob("*.mp4"))[:2]
    renamed = shutil.copy(first, tmp_path / "other.mp4")
    items = [Item("a", first), Item("b", renamed, 3, {"x": 1}), Item("c", second)]
    a, b, c = Store(pack(items, tmp_path / "pack", **QUIET).path).table()["media_hash"].to_pylist()
    assert a == b != c
