"""Conversations about several files are left out and reported, and the other rows are kept."""

import json

import pytest

from lmdbvid import InputError, PackError, Store, annotate, pack
from tools.support.commands import cli
from tools.support.media import image_bytes, write

# A Parquet column has one type, so the lists and the plain paths have a column each.
ROWS = [
    {"video": ["a.png", "b.png"], "image": None, "label": "pair"},
    {"video": None, "image": "c.png", "label": "one"},
    {"video": [], "image": "d.png", "label": "one"},
    {"video": ["b.png"], "image": None, "label": "pair"},
]
WHY = "its 'video' is a list of length 2, and a row's path must be one name"


@pytest.fixture
def images(tmp_path):
    for name in "abcd":
        write(tmp_path / "images" / f"{name}.png", image_bytes("PNG"))
    return tmp_path / "images"


def write_list(path, rows):
    if path.suffix == ".parquet":
        parquet = pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(rows), path)
        return path
    return write(path, json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("suffix", ["json", "jsonl", "parquet"])
def test_they_are_left_out_counted_and_listed(images, tmp_path, suffix):
    rows = write_list(tmp_path / f"rows.{suffix}", ROWS)
    (packed,) = pack(images, tmp_path / "listed.lmdb", annotations=rows, workers=1).splits
    assert [video.key for video in Store(tmp_path / "listed.lmdb")] == ["c.png", "d.png"]
    pack(images, tmp_path / "all.lmdb", workers=1)
    for name, report in [("listed.lmdb", packed), ("all.lmdb", annotate(tmp_path / "all.lmdb", rows))]:
        assert (report.rows, report.rows_without_file, report.files_without_row) == (2, 2, 2)
        assert "2 rows have a list as their path, and are left out." in report.notes
        split = Store(tmp_path / name).split("default")
        assert ([video.key for video in split], split.classes) == (["c.png", "d.png"], ["one"])
        unmatched = list(split.unmatched())
        assert [key for key, _ in unmatched[:2]] == ["a.png", "b.png"]
        assert WHY in unmatched[0][1]


def test_lists_and_paths_in_one_column_on_the_command_line(images, tmp_path):
    rows = write_list(tmp_path / "rows.jsonl", [{"id": 1, "image": ["a.png", "b.png"]}, {"image": "a.png"}])
    said = cli("pack", images, tmp_path / "a.lmdb", "--annotations", rows).stdout
    assert "1 rows; 1 rows without a file" in said
    assert "a.png: line 1: its 'image' is a list of length 2" in said


def test_a_list_of_nothing_else_is_refused_with_the_reason(images, tmp_path):
    rows = write_list(tmp_path / "rows.json", ROWS[:1])
    with pytest.raises(PackError, match=WHY):
        pack(images, tmp_path / "a.lmdb", annotations=rows, workers=1)
    pack(images, tmp_path / "all.lmdb", workers=1)
    with pytest.raises(InputError, match=WHY):
        annotate(tmp_path / "all.lmdb", rows)
