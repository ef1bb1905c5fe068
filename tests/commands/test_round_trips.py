"""A split's own table, as it comes back from pandas, DuckDB or a spreadsheet."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lmdbvid import InputError, Item, Store, annotate, pack
from lmdbvid.commands.export import export
from tools.support.media import encode

pytestmark = pytest.mark.filterwarnings("ignore:The field 'height'")

# The items have the ids 0 and 1, and so these rows get 2 to 4.
SCENES = [
    {"path": "a.mp4", "start": 0.0, "end": 0.2, "label": "run", "text": "=1+1", "height": 180},
    {"path": "a.mp4", "start": 0.2, "end": 0.4, "label": "swim", "text": "two\nlines", "height": 170},
    {"path": "b.mp4", "start": 0.1, "end": 0.3, "label": "dive", "text": "- dash", "height": 160},
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("round_trips")
    video = encode(root / "a.mp4", frames=12)
    items = [Item(key, video, label="other") for key in ("a.mp4", "b.mp4")]
    path = pack(items, root / "a.lmdb", workers=1).path
    annotate(path, SCENES)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "a.lmdb")


def split(path):
    return Store(path).split("default")


def rows(path):
    return [(row.key, row.first_frame, row.num_frames, row.label, row.meta) for row in split(path)]


def set_column(path, name, values):
    annotate(path, [{"row_id": number, name: value} for number, value in enumerate(values, 2)], update=True)


def exported(path, suffix=".csv", **options):
    export(path, path.with_suffix(suffix), **options)
    return path.with_suffix(suffix)


@pytest.mark.parametrize("form", ["arrow", "pandas", "polars", ".csv", ".jsonl", ".parquet"])
def test_a_split_replaced_by_its_table_is_the_same(path, form):
    before, table = rows(path), split(path).table()
    in_memory = {"arrow": table, "pandas": table.to_pandas(), "polars": pl.from_arrow(table)}
    report = annotate(path, in_memory[form] if form in in_memory else exported(path, form))
    assert rows(path) == before
    assert split(path).classes == ["dive", "run", "swim"]
    assert "3 rows take their span from first_frame" in str(report)


def test_some_columns_of_a_table_keep_their_spans(path):
    before = rows(path)
    with pytest.raises(InputError, match="no `num_frames`"):
        annotate(path, split(path).table(["row_id", "key", "first_frame"]))
    annotate(path, split(path).table(["row_id", "key", "first_frame", "num_frames", "label"]))
    assert [row[:4] for row in rows(path)] == [row[:4] for row in before]


def test_descriptions_do_not_replace_arrays(path):
    set_column(path, "latent", [np.ones(2)])
    with pytest.raises(InputError, match="only describes an array"):
        annotate(path, split(path).table())


def test_a_csv_file_that_pandas_read_leaves_no_escapes(path):
    before = rows(path)
    annotate(path, pd.read_csv(exported(path)), update=True)
    assert rows(path) == before


def test_a_zero_byte_does_not_spoil_a_csv_file(path):
    set_column(path, "text", ["a\0b"])
    annotate(path, exported(path), update=True)
    assert split(path)[0].meta["text"] == "a\0b"


def test_lists_stay_lists_through_pandas(path):
    set_column(path, "box", [[1.5, 2], [], [3, 4]])
    frame = split(path).table(["row_id", "box"]).to_pandas()
    frame.at[2, "box"] = np.array([3.0, 5.0])
    assert "2 ndarrays equal the lists" in str(annotate(path, frame, update=True))
    first, second, third = (row.meta["box"] for row in split(path))
    assert repr([first, second]) == "[[1.5, 2], []]"
    assert third.tolist() == [3, 5]


@pytest.mark.parametrize(
    ("stored", "saved", "edited", "new"),
    [
        (0.12345678901234568, "0.123456789", "0.12", 0.12),
        (1.2345678e-12, "1.23457E-12", "1.23458E-12", 1.23458e-12),
        (123456789012345678, "1.23457E+17", "5", 5),
        (1234567, "1234567", "1234570", 1234570),
        ("007", "7", "x", "x"),
        (True, "TRUE", "maybe", "maybe"),
    ],
)
def test_what_a_spreadsheet_does_to_a_cell_is_no_edit(path, tmp_path, stored, saved, edited, new):
    set_column(path, "value", [stored, stored])
    (tmp_path / "edited.csv").write_text(f"row_id,value\n2,{saved}\n3,{edited}\n")
    report = annotate(path, tmp_path / "edited.csv", update=True)
    assert [row.meta.get("value") for row in split(path)] == [stored, new, None]
    assert ("1 cells differ only as a spreadsheet" in str(report)) == (saved != str(stored))


def test_a_row_id_of_another_file_matches_nothing(path):
    given = [{"row_id": 2, "key": "b.mp4", "n": 1}, {"row_id": 3, "key": "mine", "n": 2}]
    report = annotate(path, [*given, {"row_id": 4, "key": "b.mp4", "n": 3}], update=True)
    assert [row.meta.get("n") for row in split(path)] == [None, 2, 3]
    assert "has the key 'a.mp4'" in report.unmatched[0].reason


def test_class_name_goes_on_following_the_label(path):
    assert "as `label`" in str(annotate(path, split(path).table(["row_id", "class_name"]), update=True))
    set_column(path, "label", ["dive"])
    assert split(path).table(["class_name"])["class_name"].to_pylist() == ["dive", "swim", "dive"]


def test_a_query_of_duckdb_is_a_table(path):
    annotate(path, duckdb.sql("SELECT 3 AS row_id, 7 AS n"), update=True)
    assert split(path)[1].meta["n"] == 7


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        (pl.LazyFrame({"row_id": [0]}), "collect"),
        (pd.Series([1.0]), "to_frame"),
        (pl.Series([1.0]), "to_frame"),
        (pa.chunked_array([[1.0]]), "no table"),
    ],
    ids=["lazy", "pandas", "polars", "arrow"],
)
def test_what_is_nearly_a_table_is_explained(path, source, fix):
    with pytest.raises(InputError, match=fix):
        annotate(path, source, update=True)


@pytest.mark.parametrize(
    ("where", "cause"),
    [("+".join(["fps"] * 900) + " > 1", "too deeply"), ("end > 0", "double quotes")],
    ids=["deep", "word"],
)
def test_a_failed_condition_is_explained_briefly(path, where, cause):
    with pytest.raises(InputError, match=cause) as error:
        split(path).table(where=where)
    assert len(str(error.value)) < 1000
