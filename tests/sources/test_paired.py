"""--stream, --raw and --sidecars."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from lmdbvid import InputError, Item, Store, finish, pack
from lmdbvid.cli import main
from lmdbvid.edit.draft import Draft
from tools.support.media import numbered_frames, numbers_in, write

FRAMES = numbered_frames(12)


def write_frames(folder, numbers, pattern="{:05d}.png"):
    for number in numbers:
        write(folder / pattern.format(number), FRAMES[number])


def write_masks(folder, numbers):
    for number in numbers:
        mask = Image.new("P", (8, 8), number)
        mask.putpalette(bytes(range(255, 0, -1)))
        mask.save(write(folder / f"{number:05d}.png", b""), bits=8)


def reasons(report, expected):
    assert {key for key, _ in report.skipped} == set(expected)
    for key, reason in report.skipped:
        assert expected[key] in reason


def test_masks_go_with_the_frames_of_their_names(tmp_path):
    for name, masks in {"bear": range(6), "cow": [1, 4, 11], "dog": [], "emu": []}.items():
        write_frames(tmp_path / "JPEGImages" / name, range(6), "{:05d}.jpg")
        write_masks(tmp_path / "Annotations" / name, masks)
    write_masks(tmp_path / "Annotations", [7])
    (tmp_path / "Annotations/00007.png").rename(tmp_path / "Annotations/emu.png")
    arguments = ["pack", f"{tmp_path}/JPEGImages", f"{tmp_path}/a.lmdb", "--frame-folders", "--workers=1"]
    result = CliRunner().invoke(main, [*arguments, "--stream", f"mask={tmp_path}/Annotations", "--raw=mask"])
    assert "2 skipped" in result.output and "'cow' (4 in all): frames have no file" in result.output
    store = Store(tmp_path / "a.lmdb")
    assert [key for key, _ in store.skipped()] == ["dog", "cow/00011.png (--stream mask)"]
    ids = {video.key: video.stream("mask").read()[:, 0, 0, 0].tolist() for video in store}
    assert ids == {"bear": [0, 1, 2, 3, 4, 5], "cow": [1, 1, 1, 1, 4, 4], "emu": [7]}
    assert np.flatnonzero(~store["cow"].read_array("mask_is_held")).tolist() == [1, 4]
    assert not store["bear"].read_array("mask_is_held").any()
    assert CliRunner().invoke(main, [*arguments, "--stream", "mask"]).exit_code == 2


def test_a_lost_picture_is_not_replaced_by_its_neighbour(tmp_path):
    for name in ("gap", "renamed", "slow", "strange"):
        write_frames(tmp_path / "lq" / name, range(4))
    write_frames(tmp_path / "gt/gap", [0, 1, 3])
    write_frames(tmp_path / "gt/renamed", range(4), "f{}.png")
    write_frames(tmp_path / "gt/slow", [0, 2])
    write_frames(tmp_path / "gt/strange", range(8, 12), "f{}.png")
    report = pack(
        tmp_path / "lq", tmp_path / "a", frame_folders=True, streams={"gt": tmp_path / "gt"}, workers=1
    )
    unpaired = {f"strange/f{number}.png (--stream gt)": "" for number in range(8, 12)}
    reasons(report, {"gap": "lacks its frame 00002", "strange": "neither names nor numbers"} | unpaired)
    found = {video.key: numbers_in(video.stream("gt").read()) for video in Store(report.path)}
    assert found == {"renamed": [0, 1, 2, 3], "slow": [0, 0, 2, 2]}


def test_a_slower_stream_goes_by_its_numbers_however_its_names_sort(tmp_path):
    write_frames(tmp_path / "lq/a", range(4))
    write_frames(tmp_path / "gt/a", [0], "key{}.png")
    write_frames(tmp_path / "gt/a", [2], "inter{}.png")
    report = pack(
        tmp_path / "lq", tmp_path / "a", frame_folders=True, streams={"gt": tmp_path / "gt"}, workers=1
    )
    assert numbers_in(Store(report.path)["a"].stream("gt").read()) == [0, 0, 2, 2]


def test_files_are_paired_only_without_doubt(tmp_path):
    lq, main_names = tmp_path / "gt/lq", ["1.png", "2.png", "3.png", "4.png", "5.png", "5.jpg", "6x2.png"]
    for name in main_names:
        write(tmp_path / "gt" / name, FRAMES[0])
    for number, name in enumerate(["1.jpg", "1x4.png", "2x4.png", "3x2.png", "3x4.png", "5.png", "6.png"]):
        write(lq / name, FRAMES[number])
    report = pack(tmp_path / "gt", tmp_path / "a", streams={"lq": lq}, raw="video", workers=1)
    found = {video.key: numbers_in(video.stream("lq").read()) for video in Store(report.path)}
    assert found == {"1.png": [0], "2.png": [2], "6x2.png": [6]}
    expected = {"3.png": "both 3x2.png and 3x4.png", "4.png": "nothing of its name", "5.jpg": "same name"}
    reasons(report, expected | {"5.png": "same name", "1x4.png (--stream lq)": "no item"})
    assert Store(report.path).classes == []


def test_sidecars_become_fields(tmp_path):
    files = {
        "a.txt": "\ufeffone\r\ntwo\r\n",
        "a.json": json.dumps({"score": 1.5, "text": "other"}).encode("utf-16"),
        "b.TXT": "café".encode("cp1252"),
        "c.json": "[1, 2]",
        "d.json": "{",
        "e.json": "[" * 100 + "]" * 100,
        "f.json": '"\\ud800"',
        "lost.txt": "",
    }
    for name, content in (files | {f"{name}.png": FRAMES[0] for name in "abcdefg"}).items():
        write(tmp_path / "in" / name, content)
    report = pack(tmp_path / "in", tmp_path / "a", sidecars=True, workers=1)
    assert [video.meta for video in Store(report.path)] == [
        {"score": 1.5, "text": "one\ntwo", "json_text": "other"},
        {"text": "café"},
        {"json": [1, 2]},
        *[{}] * 4,
    ]
    reasons(report, {"lost.txt": "nothing"})
    for words in ("'b.png': a sidecar is not UTF-8", "3 items, such as 'd.png': its .json", "`json_text`"):
        assert any(words in note for note in report.notes)


@pytest.fixture
def options(tmp_path):
    for number, name in enumerate("abc"):
        write(tmp_path / f"in/{name}.png", FRAMES[0])
        write(tmp_path / f"in/{name}.txt", name)
        write(tmp_path / f"in/gt/{name}.png", FRAMES[number])
    return {"streams": {"gt": tmp_path / "in/gt"}, "sidecars": True, "workers": 1}


def content(path):
    return [(video.meta["text"], *numbers_in(video.stream("gt").read())) for video in Store(path)]


def test_lists_parts_and_appending(tmp_path, options):
    listed = write(tmp_path / "in/list.txt", "a 0\nc 1\n")
    for part in ("0/2", "1/2"):
        pack(tmp_path / "in", tmp_path / "a", annotations=listed, part=part, **options)
    assert (finish(tmp_path / "a").num_skipped, content(tmp_path / "a")) == (0, [("a", 0), ("c", 2)])
    write(listed, "b 0\n")
    report = pack(tmp_path / "in", tmp_path / "a", annotations=listed, append=True, **options)
    assert (report.num_skipped, content(report.path)) == (0, [("a", 0), ("c", 2), ("b", 1)])


def test_a_resumed_run_sees_a_changed_sidecar(tmp_path, options, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Draft, "seal", lambda *_, **__: 1 / 0)
        pack(tmp_path / "in", tmp_path / "a", **options)
    write(tmp_path / "in/b.txt", "B")
    assert content(pack(tmp_path / "in", tmp_path / "a", **options).path) == [("a", 0), ("B", 1), ("c", 2)]


def test_wrong_options_are_refused(tmp_path):
    for options, words in [
        ({"raw": ["mask"]}, "--raw names 'mask'"),
        ({"streams": {"video": tmp_path}}, "main folder's"),
        ({"streams": {"gt": tmp_path}}, "main folder itself"),
        ({"streams": {"gt": tmp_path / "missing"}}, "not a folder"),
    ]:
        with pytest.raises(InputError, match=words):
            pack(tmp_path, tmp_path / "a", **options)
    with pytest.raises(InputError, match="for a folder"):
        pack([Item("a", FRAMES[0])], tmp_path / "a", sidecars=True)
