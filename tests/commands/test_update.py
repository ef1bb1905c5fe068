"""`annotate` from Python's tables, with arrays, and with update=True."""

import datetime
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from lmdbvid import InputError, Item, PackError, Store, annotate, pack
from lmdbvid.format.columns import ARRAY_TYPES
from tools.support.commands import cli, python
from tools.support.media import encode

KEYS = ["run/a.mp4", "run/b.mp4", "swim/c.mp4"]
# The items have the ids 0 to 2, and so these rows get 3 to 6.
SCENES = [
    {"path": "run/a.mp4", "start": 0.0, "end": 0.2, "label": "run", "score": 0.5},
    {"path": "run/a.mp4", "start": 0.2, "end": 0.4, "label": "run", "score": 1.5},
    {"path": "run/b.mp4", "start": 0.0, "end": 0.2, "label": "run", "score": 2.5},
    {"path": "swim/c.mp4", "start": 0.0, "end": 0.2, "label": "swim", "score": 3.5},
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("update")
    video = encode(root / "a.mp4", frames=12)
    return pack([Item(key, video) for key in KEYS], root / "a.lmdb", workers=1).path


@pytest.fixture
def bare(original, tmp_path):
    return shutil.copytree(original, tmp_path / "a.lmdb")


@pytest.fixture
def path(bare):
    annotate(bare, SCENES)
    return bare


def column(path, name, split="default"):
    return [video.meta.get(name) for video in Store(path).split(split)]


def row_ids(path):
    return [video.row.row_id for video in Store(path).split("default")]


def parquet_folder(rows, folder):
    for number, row in enumerate(rows):
        (folder / f"rank={number}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist([row]), folder / f"rank={number}" / "part.parquet")
    (folder / "_temporary").mkdir()
    (folder / "_temporary" / "half.parquet").write_bytes(b"PAR1")
    return folder


def written(rows, path, write):
    write(pd.DataFrame(rows), path)
    return path


KINDS = {
    "generator": lambda rows, _: (row for row in rows),
    "pandas": lambda rows, _: pd.DataFrame(rows),
    "pandas, indexed": lambda rows, _: pd.DataFrame(rows).set_index(next(iter(rows[0]))),
    "polars": lambda rows, _: pl.DataFrame(rows),
    "arrow": lambda rows, _: pa.Table.from_pylist(rows),
    "parquet folder": parquet_folder,
    "csv": lambda rows, at: written(rows, at, lambda frame, at: frame.to_csv(at, index=False)),
    "jsonl": lambda rows, at: written(
        rows, at, lambda frame, at: frame.to_json(at, orient="records", lines=True)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_makes_and_updates_a_split(kind, bare, tmp_path):
    annotate(bare, KINDS[kind](SCENES, tmp_path / "scenes"))
    before = Store(bare)
    fixes = [
        {"row_id": 6, "Caption": "a pool"},
        {"row_id": 4, "Caption": "a track"},
        {"row_id": 12, "Caption": "?"},
    ]
    report = annotate(bare, KINDS[kind](fixes, tmp_path / "fixes"), update=True)
    assert (report.updated, report.rows, [name for name, _ in report.unmatched]) == (2, 4, ["row_id 12"])
    assert "1 matched nothing" in str(report)
    assert column(bare, "caption") == [None, "a track", None, "a pool"]
    assert column(bare, "score") == [0.5, 1.5, 2.5, 3.5]
    assert [(video.label, video.first_frame) for video in Store(bare).split("default")] == [
        (video.label, video.first_frame) for video in before.split("default")
    ]
    assert "caption" in Store(bare).split("default").fields
    for running in (before, pickle.loads(pickle.dumps(before))):
        assert "caption" not in running.split("default")[1].meta


def test_a_path_updates_all_of_its_rows_and_no_span(path):
    rows = [
        {"path": "D:/data/run/A.mp4", "score": 7, "start": 0.1},
        {"key": "swim/c.mp4", "score": 8},
        {"key": "swim/c.mp4", "score": None},
        {"path": "gone.mp4", "score": 9},
    ]
    report = annotate(path, rows, update=True)
    assert (column(path, "score"), column(path, "start")) == ([7, 7, 2.5, None], [0, 0.2, 0, 0])
    for said in ("1 paths fit several", "named again", "Left out: start", "gone.mp4: row 3: no file"):
        assert said in str(report)


def test_the_last_value_counts_across_batches_even_if_it_is_the_old_one(path, monkeypatch):
    monkeypatch.setattr("lmdbvid.lists.updates._BATCH_ROWS", 1)
    annotate(
        path,
        [{"row_id": 3, "score": 9.0}, {"row_id": 4, "score": 9.0}, {"row_id": 3, "score": 0.5}],
        update=True,
    )
    assert column(path, "score") == [0.5, 9.0, 2.5, 3.5]


def test_an_update_that_changes_nothing_writes_nothing(path):
    files = sorted(os.listdir(path))
    for rows in ([], [{"row_id": 3, "score": 0.5, "label": "run"}], [{"row_id": 70, "latent": np.ones(3)}]):
        annotate(path, rows, update=True)
    assert sorted(os.listdir(path)) == files


def test_labels_change_with_their_classes(path):
    report = annotate(
        path, [{"row_id": 3, "label": "dive"}, {"row_id": 5, "labels": ["swim", "run"]}], update=True
    )
    split = Store(path).split("default")
    assert (split.classes, split.columns()["label"].tolist()) == (["run", "swim", "dive"], [2, 0, 1, 1])
    assert ([video.label for video in split], column(path, "labels")) == (
        [2, 0, 1, 1],
        [[2], [0], [1, 0], [1]],
    )
    assert "1 classes are new, such as 'dive'" in str(report)
    annotate(path, [{"row_id": 3, "category": "outdoors"}], update=True)
    assert Store(path).split("default")[0].label == 2


@pytest.mark.parametrize("update", [False, True])
def test_arrays_keep_their_type_shape_and_bits(update, path):
    tensors = {name: torch.arange(12).reshape(3, 4).to(getattr(torch, name)).T for name in ARRAY_TYPES}
    more = {
        "scalar": torch.tensor(1.5, requires_grad=True),
        "empty": torch.zeros(0, 3),
        "swapped": np.arange(6, dtype=">u2")[::2],
        "video": np.ones((16, 5, 8, 14), np.float16),
    }
    rows = [
        {"key": KEYS[2], **tensors, **more},
        {"key": KEYS[1], "video": np.zeros(2), "score": np.float32(2)},
    ]
    annotate(path, rows, update=update)
    videos = {video.key: video for video in Store(path).split("default")}
    for name, given in (tensors | more).items():
        stored = videos[KEYS[2]].row.get(name)
        assert (stored.shape, stored.to_numpy().tolist()) == (tuple(given.shape), given.tolist())
        assert stored.dtype == (name if name in tensors else stored.dtype)
    assert (videos[KEYS[1]].meta["video"].shape, videos[KEYS[1]].meta["score"]) == ((2,), 2.0)


def test_an_array_is_written_before_the_next_row_is_made(path):
    buffer = np.zeros(4)

    def rows():
        for row_id in torch.arange(4):
            buffer[:] = int(row_id)
            yield {"row_id": row_id + 3, "latent": buffer}

    annotate(path, rows(), update=True)
    assert [latent[0] for latent in column(path, "latent")] == [0, 1, 2, 3]


def test_other_values_become_plain_data(path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3), np.float32))
    annotate(path, pa.table({"row_id": [3], "latent": tensors, "list": [[1, 2]]}), update=True)
    frame = pd.DataFrame(
        {"row_id": [3], "count": pd.array([None], "Int64"), "words": [np.array(["a"], object)]}
    )
    annotate(path, frame, update=True)
    row = {"row_id": 3, "day": datetime.date(2024, 5, 6), "at": Path("a/b"), "boxes": {"a": np.arange(2)}}
    assert "arrays inside 'boxes', which become lists" in str(annotate(path, [row], update=True))
    meta = Store(path).split("default")[0].meta
    assert meta.pop("latent").shape == (2, 3)
    wanted = {
        "list": [1, 2],
        "count": None,
        "words": ["a"],
        "day": "2024-05-06",
        "at": "a/b",
        "boxes": {"a": [0, 1]},
    }
    assert {name: meta[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"row_id": [4]}, "it is a dict"),
        (["a.mp4"], "row 0 is 'a.mp4'"),
        ([{"score": 1}], "neither a row_id nor a path"),
        ([{"row_id": torch.arange(2)}], "one row at a time"),
        ([{"row_id": 3, "x": {1}}], "row 0: 'x' is a set"),
        ([{"row_id": 3, "x": np.zeros(1, "M8[s]")}], "dtype datetime64"),
        ([{"row_id": 3, "Score": 1, "score": 2}], "both read as 'score'"),
        ([{"row_id": 3, "label": 1, "labels": [0]}], "Leave out the column"),
    ],
)
def test_bad_rows_are_named_and_change_nothing(rows, message, path):
    files = sorted(os.listdir(path))
    with pytest.raises(InputError, match=message):
        annotate(path, rows, update=True)
    assert sorted(os.listdir(path)) == files


def test_a_mistake_shows_before_the_other_rows_are_computed(path):
    def rows():
        yield {"latent": np.ones(3)}
        raise AssertionError("went on")

    for options in ({"update": True}, {}, {"update": True, "split": "typo"}):
        with pytest.raises((InputError, KeyError), match=r"path|no split"):
            annotate(path, rows(), **options)


def test_the_callers_error_passes_and_leaves_nothing(path):
    def rows():
        yield {"row_id": 3, "latent": np.ones(3)}
        raise FileNotFoundError(2, "no such model")

    files = sorted(os.listdir(path))
    with pytest.raises(FileNotFoundError, match="no such model"):
        annotate(path, rows(), update=True)
    assert sorted(os.listdir(path)) == files


def test_ranks_compute_at_once_and_none_is_lost(path):
    barrier = threading.Barrier(4, timeout=60)

    def rows(rank, step):
        barrier.wait()  # which only passes if none of them holds the pack's lock
        yield {"row_id": rank + 3, f"step{step}": np.full(2, rank)}

    def run(rank):
        for step in range(6):
            annotate(path, rows(rank, step), update=True)

    threads = [threading.Thread(target=run, args=[rank]) for rank in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for step in range(6):
        assert [value[0] for value in column(path, f"step{step}")] == [0, 1, 2, 3]
    assert not list(path.glob("unfinished*"))


def test_a_killed_update_changes_nothing_and_the_next_clears_it_away(path):
    script = """
import os, sys, numpy, lmdbvid
def rows():
    yield {"row_id": 3, "latent": numpy.ones(1 << 20)}
    os._exit(0)
lmdbvid.annotate(sys.argv[1], rows(), update=True)
"""
    python("-c", script, path)
    assert (column(path, "latent"), len(list(path.glob("unfinished*/*/columns-*")))) == ([None] * 4, 1)
    annotate(path, [{"row_id": 3, "score": 1}], update=True)
    assert not list(path.glob("unfinished*"))


def test_replacing_says_so_and_never_reuses_an_id(path):
    def stale_rows():
        yield {"row_id": 3, "caption": "of the old row"}
        reports.append(annotate(path, [{"path": "b.mp4"}, {"path": "a.mp4"}]))

    reports = []
    assert annotate(path, stale_rows(), update=True).updated == 0
    assert "replaces a split of 4 rows, whose fields start, end, score are gone" in str(reports[0])
    assert row_ids(path) == [7, 8]


def test_an_update_of_a_pack_that_was_replaced_is_refused(path, original):
    def rows():
        yield {"row_id": 3, "score": 1}
        pack([Item("other", original.parent / "a.mp4")], path, overwrite=True, workers=1)

    with pytest.raises(PackError, match="replaced during the update"):
        annotate(path, rows(), update=True)


def test_an_update_of_the_items_makes_no_split(bare, tmp_path):
    (tmp_path / "scores.csv").write_text("row_id;score\n2;0,5\n")
    assert "updated 1 of 3" in cli("annotate", bare, tmp_path / "scores.csv", "--update").stdout
    assert (Store(bare).splits, column(bare, "score")) == ([], [None, None, 0.5])


def test_a_split_of_format_1_is_updated_in_place(tmp_path):
    released = Path(__file__).parent.parent / "released" / "format1"
    for number, source in enumerate(folder for folder in released.iterdir() if folder.is_dir()):
        copy = shutil.copytree(source, tmp_path / str(number))
        for name in Store(copy).splits:
            before = Store(copy).split(name)
            last = len(before) - 1
            annotate(
                copy, [{"row_id": last, "a": 1}, {"key": before[0].key, "b": 2}], split=name, update=True
            )
            after = Store(copy).split(name)
            assert (after[last].meta["a"], after[0].meta["b"]) == (1, 2)
            assert after[0].meta.items() >= before[0].meta.items()
    assert any(tmp_path.glob("*/columns-*"))
