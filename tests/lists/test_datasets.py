"""What is particular to each well-known dataset, on lists of one row."""

import json

import pytest

from lmdbvid.lists.row import Span
from tools.support.lists import read_rows
from tools.support.media import write


def read_one(path):
    listing, (row,), _ = read_rows(path)
    return listing.kind, row


def test_kinetics(tmp_path):
    kind, row = read_one(write(tmp_path / "a", "label,youtube_id,time_start,time_end\nrun,abc,10,20"))
    assert (kind, row.names) == ("Kinetics (CSV)", ["abc_000010_000020", "abc"])
    assert row.span == Span(10, 20, "source")


def test_webvid(tmp_path):
    kind, row = read_one(write(tmp_path / "a", "videoid,page_dir,name\n7,001_050,a dog"))
    assert (kind, row.names, row.fields["text"]) == ("WebVid (CSV)", ["001_050/7", "7"], "a dog")


def test_something_something(tmp_path):
    write(tmp_path / "ssv2-labels.json", '{"Holding something": "16"}')
    entry = {"id": "7", "label": "holding a cup", "template": "Holding [something]", "placeholders": ["cup"]}
    kind, row = read_one(write(tmp_path / "a", json.dumps([entry])))
    assert (kind, row.labels, row.fields["text"]) == ("Something-Something (JSON)", [16], "holding a cup")


@pytest.mark.parametrize(("class_file", "labels"), [("classInd.txt", [2]), ("other.txt", [])])
def test_ucf101(class_file, labels, tmp_path):
    write(tmp_path / class_file, "1 Dive\n2 Run\n")
    assert read_one(write(tmp_path / "testlist01.txt", "Run/a.avi\n"))[1].labels == labels


def test_open_sora(tmp_path):
    assert read_one(write(tmp_path / "a", "path,text,num_frames\na.mp4,a dog,17"))[0] == "Open-Sora (CSV)"


def test_hugging_face(tmp_path):
    assert read_one(write(tmp_path / "a", "file_name,text\na.png,b"))[0] == "Hugging Face metadata (CSV)"
    assert read_one(write(tmp_path / "a", '[{"image": {"path": "a.png"}}]'))[1].names == ["a.png"]
