"""A cell keeps its value, and a row finds its file."""

import json
import math
import unicodedata

import pytest

from lmdbvid import Item, Store, annotate, pack
from tools.support.lists import read_rows
from tools.support.media import encode, image_bytes, write


def column(tmp_path, cells, header="path,x", **options):
    text = "\n".join([header, *(f"a.mp4{header[4]}{cell}" for cell in cells)])
    listing, rows, _ = read_rows(write(tmp_path / "list.csv", text), **options)
    return [row.fields["x"] for row in rows], listing.notes


def test_long_numbers_stay_exact_beside_anything(tmp_path):
    long = 7300000000000000001
    assert column(tmp_path, [long, "", 2.5])[0] == [long, None, 2.5]


def test_nan_and_inf_are_numbers(tmp_path):
    (score, missing, *infinite), notes = column(tmp_path, [0.25, "NaN", "inf", "-Infinity"])
    assert score == 0.25 and math.isnan(missing) and infinite == [math.inf, -math.inf] and not notes
    assert column(tmp_path, ["nan", "bread"])[0] == ["nan", "bread"]


def test_a_point_beside_decimal_commas_is_not_guessed(tmp_path):
    assert column(tmp_path, ["1.200", "2.5"], "path;x") == ([1.2, 2.5], [])
    for cells, options in [(["1.200", "2,5"], {}), (["1.200", "2"], {"decimal_comma": True})]:
        values, notes = column(tmp_path, cells, "path;x", **options)
        assert values == cells and "'1.200' (line 2) may have thousands" in notes[0]


def test_two_unicode_forms_are_one_class(tmp_path):
    forms = [unicodedata.normalize(form, "café") for form in ("NFD", "NFC")]
    for number, name in enumerate(forms):
        write(tmp_path / f"images/{name}/{number}.png", image_bytes())
    items = [Item(f"{number}.png", image_bytes(), name) for number, name in enumerate(forms)]
    for store in (
        Store(pack(source, tmp_path / name).path)
        for name, source in [("a", tmp_path / "images"), ("b", items)]
    ):
        assert len(store.classes) == 1 and [item.label for item in store] == [0, 0]
        report = annotate(store.path, [{"path": "0.png", "label": name} for name in forms], split="s")
        assert [row.label for row in Store(store.path).split("s")] == [0, 0] and not report.notes


def test_a_row_finds_another_format_of_its_kind_that_no_row_names(tmp_path):
    video = encode(tmp_path / "v.mp4", frames=2, size=(16, 16)).read_bytes()
    keys = ["one.mkv", "two.y4m", "three.jfif", "thumbnail.jpg", "twin.webm"]
    path = pack(
        [Item(key, image_bytes() if key.endswith(("jfif", "jpg")) else video) for key in keys], tmp_path / "p"
    ).path
    names = ["one.mp4", "two", "three", "thumbnail.mp4", "twin.mp4", "twin.webm"]
    report = annotate(path, [{"path": name} for name in names], split="s")
    assert [row.key for row in Store(path).split("s")] == ["one.mkv", "two.y4m", "three.jfif", "twin.webm"]
    assert report.rows_without_file == 2 and "no row names" not in str(report)


def test_all_of_cocos_places_follow_a_shrunk_image(tmp_path):
    write(tmp_path / "images/a.png", image_bytes(size=(48, 64)))
    person = {"image_id": 1, "category_id": 1, "bbox": [8, 4, 16, 20], "area": 320}
    person |= {"keypoints": [10, 6, 2], "segmentation": [[8, 4, 24, 4, 24, 24]]}
    coco = write(
        tmp_path / "coco.json",
        json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": [person]}),
    )
    path = pack(tmp_path / "images", tmp_path / "p", annotations=coco, short_side=24).path
    fields = Store(path).split("default")[0].meta
    halved = {
        "bbox": [4, 2, 8, 10],
        "area": 80,
        "keypoints": [5, 3, 2],
        "segmentation": [[4, 2, 12, 2, 12, 12]],
    }
    assert fields["annotations"] == [person | halved] and fields["boxes"] == [pytest.approx(halved["bbox"])]
