import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from lmdbvid import InputError, Item, PackError, Store, pack, unpack
from lmdbvid.sources.folder import FolderSource
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, pack_one, picture, plain_decode, psnr, write


def test_classes_order_and_hidden_files(tmp_path):
    keys = ["top.png", "B/z.png", "a/10.png", "a/2.png", "a/deep/1.png", "c d/é.png"]
    for key in [*keys, ".git/x.png", "a/._2.png", "a/Thumbs.db", "__MACOSX/a/2.png"]:
        write(tmp_path / "in" / key, image_bytes())
    (tmp_path / "in/b-empty").mkdir()
    store = Store(pack(tmp_path / "in", tmp_path / "a.lmdb", strict=True).path)
    assert list(store.keys()) == keys
    assert store.classes == ["B", "a", "b-empty", "c d"]
    assert [video.label for video in store] == [-1, 0, 1, 1, 1, 3]
    assert os.listdir(store.path) == ["data.mdb"]


def test_a_large_folder_is_sorted_through_files(tmp_path, monkeypatch):
    monkeypatch.setattr("lmdbvid.scratch._SORT_IN_MEMORY", 7)
    names = [f"{n * 37 % 50}.mp4" for n in range(50)]
    for name in names:
        write(tmp_path / name, b"")
    assert [item.key for item in FolderSource(str(tmp_path))] == sorted(names)


def test_unreadable_files_are_listed_each_with_its_reason(tmp_path):
    root = tmp_path / "in"
    base = encode(root / "base.mp4", options={"g": "30", "crf": "10"}).read_bytes()
    fast = encode(tmp_path / "fast.mp4", container_options={"movflags": "+faststart"}).read_bytes()
    middle = len(base) // 2
    mkv, avi = (encode(tmp_path / name).read_bytes() for name in ("a.mkv", "a.avi"))
    cases = {
        "empty.mp4": (b"", "empty"),
        "text.mp4": ("not a video\n" * 300, "text"),
        "half.mp4": (base[:middle], "without a readable index"),
        "half-faststart.mp4": (fast[: len(fast) * 3 // 4], "damaged"),
        "half.mkv": (mkv[: len(mkv) * 3 // 4], "cut off"),
        "half.avi": (avi[: len(avi) * 3 // 4], "damaged"),
        "zeroed.mp4": (base[:middle] + bytes(2048) + base[middle + 2048 :], "damaged"),
        "playlist.mp4": ("ffconcat version 1.0\nfile base.mp4\n", "playlist"),
        "hls.mp4": ("#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nbase.mp4\n#EXT-X-ENDLIST\n", "playlist"),
        "half.jpg": (image_bytes("JPEG", (200, 200))[:3000], "damaged JPEG"),
        "sound.wav": (
            b"RIFF$\x10\0\0WAVEfmt \x10\0\0\0\1\0\1\0@\x1f\0\0@\x1f\0\0\1\0\x08\0data\0\x10\0\0"
            + bytes(4096),
            "no video",
        ),
    }
    for name, (data, _) in cases.items():
        write(root / name, data)
    result = cli("pack", root, tmp_path / "a.lmdb")
    store = Store(tmp_path / "a.lmdb")
    assert (result.exit_code, list(store.keys())) == (0, ["base.mp4"])
    reasons = dict(store.skipped())
    assert list(reasons) == sorted(cases)
    for name, (_, words) in cases.items():
        assert words in reasons[name]
        assert f"skipped {name}: {reasons[name]}" in result.stderr
    assert cli("pack", root, tmp_path / "b.lmdb", "--strict").exit_code == 1

    kept = Store(pack(root, tmp_path / "c.lmdb", keep_damaged=True).path)
    damaged = ["half-faststart.mp4", "half.avi", "half.jpg", "half.mkv", "zeroed.mp4"]
    assert [v.key for v in kept if v.damage] == damaged
    assert np.array_equal(kept["zeroed.mp4"].read([0, 5, -1]), kept["base.mp4"].read([0, 5, -1]))
    assert np.array_equal(kept["half.mkv"].read(), plain_decode(root / "half.mkv"))


def test_nothing_packed_is_an_error_and_leaves_nothing(tmp_path):
    write(tmp_path / "in/notes.txt", "hello")
    result = cli("pack", tmp_path / "in", tmp_path / "a.lmdb")
    assert (result.exit_code, "Nothing was packed" in result.stderr) == (1, True)
    assert "does not exist" in cli("pack", tmp_path / "nowhere", tmp_path / "a.lmdb").stderr
    assert os.listdir(tmp_path) == ["in"]


def test_only_a_pack_is_overwritten_and_only_on_request(tmp_path):
    output = pack([Item("old", image_bytes())], tmp_path / "a.lmdb").path
    with pytest.raises(PackError, match="--overwrite"):
        pack([Item("new", image_bytes())], output)
    with pytest.raises(PackError, match="Nothing was packed"):
        pack([Item("new", b"junk")], output, overwrite=True)
    assert (list(Store(output).keys()), os.listdir(output)) == (["old"], ["data.mdb"])
    pack([Item("new", image_bytes())], output, overwrite=True)
    assert list(Store(output).keys()) == ["new"]
    precious = write(tmp_path / "thesis/chapter.tex", "words")
    for target in (precious, precious.parent):
        with pytest.raises(PackError, match="never overwritten"):
            pack([Item("new", image_bytes())], target, overwrite=True)
    assert (precious.read_text(), os.listdir(precious.parent)) == ("words", ["chapter.tex"])


def test_an_unfinished_pack_does_not_open(tmp_path):
    def items():
        yield Item("a", image_bytes())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pack(items(), tmp_path / "a.lmdb")
    with pytest.raises(PackError, match="unfinished"):
        Store(tmp_path / "a.lmdb")


def test_frame_folders(tmp_path):
    for n in range(1, 12):
        write(tmp_path / f"in/run/clip/f{n}.png", image_bytes(seed=n))
    for name in ("img_1.png", "img_2.png", "flow_1.png", "flow_2.png"):
        write(tmp_path / "in/swim/mixed" / name, image_bytes())
    write(tmp_path / "in/swim/broken/1.png", image_bytes())
    write(tmp_path / "in/swim/broken/2.png", b"")
    encode(tmp_path / "in/swim/video.mp4", frames=3)
    assert "--frame-folders" in cli("pack", tmp_path / "in", tmp_path / "a.lmdb").stdout
    cli("pack", tmp_path / "in", tmp_path / "b.lmdb", "--frame-folders", "--source-fps", 12.5)
    store = Store(tmp_path / "b.lmdb")
    assert [(v.key, v.label) for v in store] == [("run/clip", 0), ("swim/video.mp4", 1)]
    assert np.array_equal(store[0].read(), [picture(seed=n) for n in range(1, 12)])
    assert store[0].timestamps == pytest.approx(np.arange(11) / 12.5)
    assert "2.png" in dict(store.skipped())["swim/broken"]
    assert "mixes series" in dict(store.skipped())["swim/mixed"]
    pack(tmp_path / "in", tmp_path / "c.lmdb", frame_folders=True, transcode=True, crf=8)
    assert psnr(Store(tmp_path / "c.lmdb")[0].read(), store[0].read()) > 33


def test_items(tmp_path):
    path, state = encode(tmp_path / "a.mp4", frames=10), np.arange(20000, dtype=">f4").reshape(10, 2, 1000)
    long_key = "k" * 5000
    items = [
        Item("path", path, "zebra", {"n": np.int64(3), "text": "é", "ids": {1: [b"x"]}}, {"state": state}),
        Item(long_key, path.read_bytes(), "ant"),
        Item("pair", {"lq": [image_bytes()] * 2, "gt": path}),
        Item("path", image_bytes()),
        Item("short", path, arrays={"state": state[:9]}),
    ]
    report = pack(iter(items), tmp_path / "a.lmdb")
    store = Store(report.path)
    assert [(v.label, v.num_frames) for v in store] == [(1, 10), (0, 10), (-1, 2)]
    assert store["path"].meta == {"n": 3, "text": "é", "ids": {1: [b"x"]}}
    assert np.array_equal(store["path"].read_array("state", [9, 0, 9]), state[[9, 0, 9]])
    assert np.array_equal(store[long_key].read(), store["pair"].stream("gt").read())
    assert [(key, reason.split()[-1]) for key, reason in report.skipped] == [
        ("path", "own"),
        ("short", "rows"),
    ]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (["a.mp4"], {}, "iterable of lmdbvid.Item"),
        ([Item(3, b"")], {}, "key must be a string"),
        ([Item("a", 3)], {}, "'a': media must be"),
        ([Item("a", b"", meta={"x": object()})], {}, "'a': meta must be"),
        ([Item("a", b"", label=1.5)], {}, "'a': a label"),
        ([Item("a", image_bytes(), 1), Item("b", image_bytes(), "cat")], {}, "classes="),
        ([], {"crf": 20}, "need --transcode"),
        ([], {"workers": 0}, "workers must be"),
    ],
)
def test_bad_arguments(items, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        pack(items, tmp_path / "a.lmdb", **options)


def test_transcoding(tmp_path):
    path = encode(tmp_path / "a.mp4", size=(120, 214), options={"crf": "12"})
    source = pack_one(path)
    same = pack_one(path, transcode=True, short_side=500, fps=60)
    assert (same.height, same.width, same.num_frames) == (120, 214, 120)
    assert psnr(same.read(), source.read()) > 32
    assert same.reader.track["decodes"] < 5 < source.reader.track["decodes"]
    small = pack_one(path, transcode=True, short_side=60, fps=12)
    kept = [int(k * 2.5) for k in range(48)]
    assert (small.height, small.width, small.fps) == (60, 108, 12)
    assert np.array_equal(small.timestamps, source.timestamps[kept])
    assert psnr(small.read(), source.read(kept, size=(60, 108))) > 28
    odd = pack_one(encode(tmp_path / "a.webm", "libvpx-vp9", frames=4, size=(75, 131)), transcode=True)
    assert odd.read().shape == (4, 75, 131, 3)


def test_a_video_larger_than_a_chunk(tmp_path):
    path = encode(tmp_path / "a.avi", "rawvideo", frames=100, size=(240, 320), pix_fmt="bgr24")
    assert np.array_equal(pack_one(path).read(), plain_decode(path))


def test_info(packed):
    info = json.loads(cli("info", packed, "--json").stdout)
    assert (info["videos"], info["images"], info["frames"]) == (10, 0, 445)
    assert info["hours"] == pytest.approx(445 / 30 / 3600)
    assert (info["codecs"], info["sizes"], info["classes"]) == ({"h264": 10}, {"128x96": 10}, ["run", "swim"])
    assert info["bytes"] == (packed / "data.mdb").stat().st_size
    assert "run (5), swim (5)" in cli("info", packed).stdout


def test_an_ordinary_pack_gets_no_note(tmp_path):
    encode(tmp_path / "in/a.mp4", options={"bf": "0"})
    assert len(cli("pack", tmp_path / "in", tmp_path / "a.lmdb").stdout.splitlines()) == 1
    assert "--transcode" not in cli("info", tmp_path / "a.lmdb").stdout


def test_unpack_stays_in_its_folder_and_keeps_what_is_there(tmp_path):
    keys = ["../up.png", "/abs.png", "a/../../b.png", "nul\0.png", "x" * 400]
    pack([Item(key, image_bytes(seed=n)) for n, key in enumerate(keys)], tmp_path / "a.lmdb")
    assert cli("unpack", tmp_path / "a.lmdb", tmp_path / "deep/out").exit_code == 0
    written = [path for path in (tmp_path / "deep").rglob("*") if path.is_file()]
    assert sum(path.parent.name != ".annotations" for path in written) == 5
    assert all(path.is_relative_to(tmp_path / "deep/out") for path in written)
    with pytest.raises(PackError, match="--overwrite"):
        unpack(tmp_path / "a.lmdb", tmp_path / "deep/out")


def test_packing_and_reading_need_neither_torch_nor_a_main_guard(folder, tmp_path):
    script = f"""
import sys, lmdbvid, lmdbvid.cli
lmdbvid.Store(lmdbvid.pack({str(folder)!r}, "a.lmdb", workers=2).path)[0].read([0])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, write(tmp_path / "script.py", script)], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-m", "lmdbvid", "info", "a.lmdb"], cwd=tmp_path, check=True)


def test_bench(tmp_path):
    encode(tmp_path / "in/a.mp4", options={"bf": "0"})
    for name, flags in (("a.lmdb", []), ("b.lmdb", ["--transcode"])):
        cli("pack", tmp_path / "in", tmp_path / name, *flags)
        began = time.perf_counter()
        result = json.loads(cli("bench", tmp_path / name, "--seconds", 0.5, "--json").stdout)
        elapsed_seconds = time.perf_counter() - began
        assert min(result["milliseconds"].values()) > 0
        # Against our own clock. The command may repeat work to time its stages, so they add up to less.
        by_stages = result["clips"] * sum(result["milliseconds"].values()) / 1000
        by_rate = result["clips"] / result["clips_per_second_per_core"]
        for reported_seconds in (by_stages, by_rate):
            assert 0.1 < reported_seconds < elapsed_seconds


@pytest.mark.parametrize("flags", [["--size", 32], ["--size", 32, "--patch"]])
def test_bench_prices_each_storage_and_names_the_fastest(flags, tmp_path):
    encode(tmp_path / "in/a.mp4", options={"bf": "0"})
    cli("pack", tmp_path / "in", tmp_path / "a.lmdb")
    result = json.loads(cli("bench", tmp_path / "a.lmdb", "--seconds", 0, "--json", *flags).stdout)
    ways = {way["flags"].removeprefix("--transcode --codec "): way for way in result["storage"]}
    lossy = ways["h264" if "--patch" in flags else "h264 --short-side 36"]
    assert (ways["lossless"]["psnr"], ways["lossless"]["shrinks"], ways[""]["bytes"]) == (None, False, 1)
    assert ways["lossless"]["bytes"] > 5 and 25 < lossy["psnr"] < 50
    assert lossy["shrinks"] == ("--patch" not in flags)
    speeds = [way["speed"] for way in result["storage"]]
    assert speeds == sorted(speeds, reverse=True)
    assert (result["storage"][0]["flags"] in result["advice"][-1]) or speeds[0] < 1.25
    assert (
        "exact     --transcode --codec lossless" in cli("bench", tmp_path / "a.lmdb", "--seconds", 0).stdout
    )


def test_unpack_replaces_a_file_only_with_a_whole_one(tmp_path):
    data, kept = image_bytes(), write(tmp_path / "out" / "a.png", "precious")
    items = [Item("a.png", data), Item("/x", image_bytes(seed=1), meta={b"raw": 1}), Item("%2F/x", data)]
    file = pack(items, tmp_path / "a.lmdb", workers=1).path / "data.mdb"
    file.write_bytes(file.read_bytes().replace(data, data[::-1], 1))
    with pytest.raises(PackError, match=r"(?s)2 of 3.*a\.png.*also the name of another item"):
        unpack(file.parent, kept.parent, overwrite=True)
    assert kept.read_text() == "precious"
    assert (kept.parent / "%2F" / "x").read_bytes() == image_bytes(seed=1)


def test_a_stray_image_does_not_cost_a_class_of_frame_folders(tmp_path):
    for name in ("run/a/1.png", "run/cover.png", "swim/b/1.png"):
        write(tmp_path / "in" / name, image_bytes())
    store = Store(pack(tmp_path / "in", tmp_path / "out", frame_folders=True).path)
    assert (store.classes, store["run/a"].label, store["swim/b"].label) == (["run", "swim"], 0, 1)
