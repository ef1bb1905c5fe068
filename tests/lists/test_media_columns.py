"""Rows with several media, or none."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lmdbvid import (
    InputError,
    LMDBVideoDataset,
    PackError,
    Store,
    annotate,
    export,
    import_dataset,
    merge,
    pack,
    remove,
    show,
    unpack,
)
from tools.support.commands import cli
from tools.support.media import image_bytes, plain_image, write

# A Parquet column has one type, so the lists and the plain paths have a column each.
CHATS = [
    {"images": ["a.png", "b.png"], "video": None, "text": "two"},
    {"images": [], "video": "c.png", "text": "one"},
    {"images": [], "video": None, "text": "none"},
    {"images": ["b.png", "b.png"], "video": "a.png", "text": "three"},
]
MEDIA = [{name: row[name] for name in ("images", "video")} for row in CHATS]
PAIRS = "chosen,rejected,prompt\na.png,b.png,first\nc.png,a.png,second\n"


@pytest.fixture
def images(tmp_path):
    for seed, name in enumerate("abcd"):
        write(tmp_path / "images" / f"{name}.png", image_bytes("PNG", seed=seed))
    return tmp_path / "images"


@pytest.fixture
def chats(images, tmp_path):
    return pack(images, tmp_path / "chats", annotations=CHATS, workers=1).path


def write_list(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
        return path
    return write(path, json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))


def media(path):
    def keys(cell):
        return [one.key for one in cell] if isinstance(cell, list) else cell and cell.key

    return [{name: keys(cell) for name, cell in row.media.items()} for row in Store(path).split("default")]


@pytest.mark.parametrize("suffix", ["json", "jsonl", "parquet"])
def test_every_row_and_medium_is_kept_and_stored_once(images, tmp_path, suffix):
    rows = write_list(tmp_path / f"rows.{suffix}", CHATS)
    listed = pack(images, tmp_path / "listed", annotations=rows, strict=True, workers=1).path
    annotate(whole := pack(images, tmp_path / "whole", workers=1).path, rows)
    assert (media(listed), media(whole)) == (MEDIA, MEDIA)
    assert list(Store(listed).keys()) == ["a.png", "b.png", "c.png"]
    first = pickle.loads(pickle.dumps(Store(listed).split("default")[0]))
    assert np.array_equal(first.media["images"][1].read()[0], plain_image(images / "b.png"))


def test_a_row_is_its_first_medium_and_has_no_frames_without_one(chats):
    rows = Store(chats).split("default")
    assert [(row.key, row.num_frames) for row in rows] == [("a.png", 1), ("c.png", 1), ("", 0), ("a.png", 1)]
    assert rows.table(["text"], "key IS NULL")["text"].to_pylist() == ["none"]
    assert LMDBVideoDataset(chats, frames=0, fields=["text"])[2]["text"] == "none"
    with pytest.raises(InputError, match="no media"):
        LMDBVideoDataset(chats)[2]
    assert show(chats).height > 0


def test_removing_any_medium_removes_the_row(chats):
    assert remove(chats, ["a.png"]).rows == {"default": 2}
    assert media(chats) == MEDIA[1:3]


def test_they_survive_every_kind_of_copy(chats, tmp_path):
    unpack(chats, tmp_path / "files")
    export(chats, tmp_path / "rows.jsonl")
    assert media(import_dataset(tmp_path / "files", tmp_path / "back", workers=1).path) == MEDIA
    assert media(merge([chats, chats], tmp_path / "merged").path) == MEDIA
    assert media(merge([chats], tmp_path / "prefixed", prefix=True).path)[0]["images"][1] == "chats/b.png"
    annotate(chats, tmp_path / "rows.jsonl")
    assert media(chats) == MEDIA


@pytest.mark.parametrize("flags", [[], ["--media-column", "chosen", "--media-column", "rejected"]])
def test_columns_of_any_name_whose_values_all_name_media(flags, images, tmp_path):
    result = cli("pack", images, tmp_path / "a", "--annotations", write(tmp_path / "a.csv", PAIRS), *flags)
    assert result.exit_code == 0, result.output
    assert media(tmp_path / "a") == [
        {"chosen": "a.png", "rejected": "b.png"},
        {"chosen": "c.png", "rejected": "a.png"},
    ]


def test_a_medium_that_is_missing_is_never_lost_in_silence(images, tmp_path):
    rows = write(tmp_path / "a.csv", PAIRS.replace("chosen", "video").replace("b.png", "lost.png"))
    with pytest.raises(PackError, match="--media-column rejected"):
        pack(images, tmp_path / "a", annotations=rows, strict=True, workers=1)
    (report,) = pack(images, tmp_path / "b", annotations=rows, media_columns=["rejected"], workers=1).splits
    assert (report.rows, report.rows_without_file, "lost.png" in str(report)) == (1, 1, True)


def test_an_update_cannot_change_a_rows_media(chats):
    with pytest.raises(InputError, match="cannot change"):
        annotate(chats, [{"row_id": 3, "images": ["c.png"]}], update=True)
