"""`import` of a pack, and of a folder that `unpack` wrote."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from lmdbvid import (
    InputError,
    Item,
    Store,
    Stream,
    annotate,
    finish,
    import_dataset,
    pack,
    remove,
    select,
    unpack,
    verify,
)
from lmdbvid.edit import draft
from tests.media.test_audio import with_sound
from tests.media.test_container_crop import cropped_file
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, picture, psnr, write
from tools.support.packs import comparable

ONE = {"workers": 1, "progress": False}
FRAMES = 30
ODD_META = {"bytes": b"\x00\xff", 3: [1.5, None], "text": "é"}


def depth_files(folder):
    folder.mkdir()
    for number in range(6):
        values = np.random.default_rng(number).integers(0, 65536, (96, 128), np.uint16)
        Image.fromarray(values).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def items_of_every_kind(root):
    video = encode(root / "a.mp4", frames=FRAMES)
    long = encode(root / "long.mkv", frames=FRAMES, options={"g": "12"}, seed=1)
    turned = encode(root / "b.mp4", times=[0, 1, 2, 5, 9, 10], prepare=lambda s: s.set_display_rotation(90))
    frames = [image_bytes("PNG", (96, 128))] * 6
    exif = Image.Exif()
    exif[274] = 6
    picture((96, 128)).save(
        root / "c.webp", save_all=True, append_images=[picture((96, 128), 1)], duration=70
    )
    sound = with_sound(root / "sound.flac", "flac", video=None, seconds=1)
    arrays = {"step": np.arange(FRAMES), "arm.state": np.random.default_rng(0).random((FRAMES, 400))}
    streams = {
        "wrist": Stream(frames, fps=6),
        "depth": Stream(depth_files(root / "depth"), raw=True, fps=6),
        "microphone": sound,
    }
    grey = encode(root / "grey.mkv", "ffv1", frames=6, pix_fmt="gray16le")
    return [
        Item("z/a.mp4", video, "run", ODD_META, arrays),
        Item("gone.mp4", video, "swim"),
        Item("turned.mp4", turned, "dive"),
        Item("loud.mkv", with_sound(root / "loud.mkv", "flac", seconds=1), "run"),
        Item("still.jpg", image_bytes("JPEG", (96, 128), exif=exif), "swim"),
        Item("../frames", Stream(frames, fps=12)),
        Item("episode", streams, meta={"task": "lift"}),
        Item("grey.mkv", {"depth": Stream(grey, raw=True)}),
        Item("span.mkv", Stream(long, start=0.5, end=0.9)),
        Item("moving.webp", root / "c.webp"),
        Item("sound.flac", sound),
    ]


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    root = tmp_path_factory.mktemp("master")
    path = root / "master.lmdb"
    assert not pack(items_of_every_kind(root), path, audio_files=True, **ONE).skipped
    latent = torch.arange(6).reshape(2, 3).to(torch.bfloat16) / 7
    rows = [
        {"path": "z/a.mp4", "start": 0.0, "end": 0.5, "label": "first", "latent": latent},
        {"path": "gone.mp4", "label": "first"},
        {"path": "z/a.mp4", "start": 0.5, "end": 0.9, "label": "second", "latent": np.arange(4, dtype="i2")},
        {"path": "sound.flac", "start": 0.25, "end": 0.75, "label": "second"},
        {"path": "episode", "label": "first", "blob": b"\x01"},
        {"path": "turned.mp4", "label": "second"},
    ]
    annotate(path, rows[:1], split="clips")  # which takes the id 11
    annotate(path, rows, split="clips")
    annotate(path, [{"row_id": 14, "score": 0.5, "label": "third"}], split="clips", update=True)
    select(path, "scored", source="clips", where="score > 0")
    box = {"image_id": 1, "bbox": [8, 16, 32, 64], "category_id": 1}
    coco = {"images": [{"id": 1, "file_name": "still.jpg"}], "annotations": [box]}
    annotate(path, write(root / "coco.json", json.dumps(coco).encode()), split="a/boxes")
    remove(path, ["gone.mp4"])
    return path


def rows_of(path, name):
    return [
        (
            video.row.row_id,
            video.key,
            video.label,
            (video.first_frame, video.num_frames),
            comparable(video.meta),
        )
        for video in Store(path).split(name)
    ]


def assert_same_splits(copy, master):
    assert Store(copy).splits == Store(master).splits
    for name in Store(master).splits:
        assert rows_of(copy, name) == rows_of(master, name)
        ours, theirs = Store(copy).split(name), Store(master).split(name)
        assert (ours.classes, ours.fields) == (theirs.classes, theirs.fields)
    assert len({Store(path).row_table.pack.version["next_row_id"] for path in (copy, master)}) == 1


def assert_same(copy, master, *, lossy=False, rounding=0.0):
    assert verify(copy, decode=True, workers=1).problems == {}
    copy_store, master_store = Store(copy), Store(master)
    assert (list(copy_store.keys()), copy_store.classes) == (list(master_store.keys()), master_store.classes)
    for ours, theirs in zip(copy_store, master_store, strict=True):
        for name in ("label", "meta", "streams", "arrays", "has_audio"):
            assert getattr(ours, name) == getattr(theirs, name), (ours.key, name)
        for name in theirs.arrays:
            assert np.array_equal(ours.read_array(name), theirs.read_array(name))
        if theirs.has_audio:
            assert np.array_equal(ours.read_audio(), theirs.read_audio())
        for name in theirs.streams:
            new, old = ours.stream(name), theirs.stream(name)
            assert new.read().shape == old.read().shape, ours.key
            assert new.fps == old.fps, ours.key
            assert np.abs(new.timestamps - old.timestamps).max() <= rounding
            if lossy and name != "depth":
                assert psnr(new.read(), old.read()) > 27, ours.key
            else:
                assert new.read().dtype == old.read().dtype
                assert np.array_equal(new.read(), old.read()), ours.key
    assert_same_splits(copy, master)


def test_a_copy_without_options_is_exact(master, tmp_path):
    report = import_dataset(master, tmp_path / "copy.lmdb", **ONE)
    assert report.notes[0] == "Recognised the layout: an lmdbvid pack."
    assert [split.name for split in report.splits] == list(Store(master).splits)
    assert_same(report.path, master)
    again = pack([Item("gone.mp4", image_bytes())], report.path, append=True, **ONE)
    assert "gone.mp4" not in Store(report.path)
    assert any("--restore-removed" in note for note in again.notes)


@pytest.mark.parametrize("codec", ["h264", "mpeg2"])
def test_a_transcoded_copy_has_the_same_frames_and_rows(master, codec, tmp_path):
    done = cli("import", master, tmp_path / "fast.lmdb", "--transcode", "--codec", codec, "--workers", 1)
    assert done.exit_code == 0
    assert_same(tmp_path / "fast.lmdb", master, lossy=True)
    codecs = {Store(tmp_path / "fast.lmdb")[key].codec[:5] for key in ("z/a.mp4", "episode", "moving.webp")}
    assert codecs == {codec}


def test_rows_and_arrays_follow_a_smaller_and_slower_copy(master, tmp_path):
    options = {"transcode": True, "short_side": 48, "fps": 10, "audio": False}
    report = import_dataset(master, tmp_path / "small.lmdb", **options, **ONE)
    store, old = Store(report.path), Store(master)
    video = store["z/a.mp4"]
    assert np.array_equal(video.timestamps, old["z/a.mp4"].timestamps[::3])
    assert psnr(video.read(), old["z/a.mp4"].read(range(0, FRAMES, 3), size=(48, 64))) > 25
    for name in video.arrays:
        assert np.array_equal(video.read_array(name), old["z/a.mp4"].read_array(name)[::3])
    assert [row[:1] + row[3:4] for row in rows_of(report.path, "clips")[:2]] == [(12, (0, 5)), (14, (5, 4))]
    columns = store.split("clips").columns()
    assert [columns[name][0] for name in ("height", "width", "fps", "seconds")] == [48, 64, 10, 0.5]
    assert (store["turned.mp4"].height, store["still.jpg"].height) == (64, 64)
    assert store.split("a/boxes")[0].meta["boxes"] == [[4, 8, 16, 32]]
    assert np.array_equal(store["episode"].stream("depth").read(), old["episode"].stream("depth").read())
    assert not any(video.has_audio for video in store)
    assert ([key for key, _ in report.skipped], report.splits[0].rows_without_file) == (["sound.flac"], 1)

    smaller = import_dataset(report.path, tmp_path / "smaller.lmdb", short_side=24, **ONE)
    assert Store(smaller.path).split("a/boxes")[0].meta["boxes"] == [[2, 4, 8, 16]]
    assert any("re-encoded again" in note for note in smaller.notes)


def test_a_row_that_is_left_without_a_frame_is_listed(master, tmp_path):
    source = shutil.copytree(master, tmp_path / "source")
    annotate(source, [{"path": "z/a.mp4", "start": 0.5, "end": 0.55}], split="brief")
    report = import_dataset(source, tmp_path / "slow.lmdb", transcode=True, fps=1, **ONE)
    ((key, reason),) = Store(report.path).split("brief").unmatched()
    assert (key, "no frame appears" in reason) == ("z/a.mp4", True)
    assert Store(report.path).split("scored")[0].num_frames == 1  # the one that is on screen all the while
    assert verify(report.path, workers=1).problems == {}


def test_a_container_crop_stays(tmp_path):
    path, shown = cropped_file(tmp_path, "mp4", turn=5)
    pack([Item("a", path)], tmp_path / "a.lmdb", container_crop=True, **ONE)
    import_dataset(tmp_path / "a.lmdb", tmp_path / "b.lmdb", transcode=True, **ONE)
    assert psnr(Store(tmp_path / "b.lmdb")[0].read(), shown) > 27


@pytest.mark.parametrize("transcode", [False, True])
def test_a_damaged_item_costs_itself_and_its_rows(master, transcode, tmp_path):
    damaged = shutil.copytree(master, tmp_path / "damaged.lmdb")
    blob = Store(master)["turned.mp4"].item.blob
    data = (damaged / "data.mdb").read_bytes()
    (damaged / "data.mdb").write_bytes(data.replace(blob.fetch(800, 40), bytes(40)))
    report = import_dataset(damaged, tmp_path / "copy.lmdb", transcode=transcode, **ONE)
    assert [(key, "damaged" in reason) for key, reason in report.skipped] == [("turned.mp4", True)]
    assert rows_of(report.path, "clips") == rows_of(master, "clips")[:-1]
    assert list(Store(report.path).split("clips").unmatched()) == [
        ("turned.mp4", "row_id 17: its item was skipped")
    ]


def test_a_stopped_import_carries_on(master, tmp_path, monkeypatch):
    added, add = [], draft.Draft.add

    def add_until_stopped(self, key, *arguments):
        if len(added) == 4:
            added.append("stop")
            raise KeyboardInterrupt
        added.append(key)
        add(self, key, *arguments)

    monkeypatch.setattr(draft, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(draft.Draft, "add", add_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        import_dataset(master, tmp_path / "copy.lmdb", **ONE)
    import_dataset(master, tmp_path / "copy.lmdb", **ONE)
    assert sorted(added) == sorted(["stop", *Store(master).keys()])
    assert_same(tmp_path / "copy.lmdb", master)


@pytest.fixture(scope="module")
def unpacked(master):
    unpack(master, master.parent / "unpacked", progress=False)
    return master.parent / "unpacked"


@pytest.mark.parametrize("source", ["master", "unpacked"])
def test_in_parts(source, master, request, tmp_path):
    for part in ("1/2", "0/2"):
        import_dataset(request.getfixturevalue(source), tmp_path / "copy.lmdb", part=part, **ONE)
    assert_same(finish(tmp_path / "copy.lmdb").path, master, rounding=1e-3)
    if source == "master":
        assert remove(tmp_path / "copy.lmdb", ["gone.mp4"]).already_removed == 1


def test_on_dask(master, tmp_path):
    from distributed import LocalCluster

    options = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", protocol="tcp://", **options) as cluster:
        import_dataset(master, tmp_path / "copy.lmdb", scheduler=cluster.scheduler_address, shards=2, **ONE)
    assert_same(tmp_path / "copy.lmdb", master)


@pytest.mark.parametrize(
    "options",
    [{"append": True}, {"annotations": [{"path": "episode"}]}, {"raw": "depth"}, {"container_crop": True}],
)
def test_what_does_not_apply_to_a_pack_is_refused(master, options, tmp_path):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        import_dataset(master, tmp_path / "copy.lmdb", **options)


def test_an_unpacked_folder_comes_back_whole(master, unpacked, tmp_path):
    report = import_dataset(unpacked, tmp_path / "back.lmdb", **ONE)
    assert report.notes == ["Recognised the layout: a folder that `unpack` wrote."]
    assert_same(report.path, master, rounding=1e-3)
    assert any("lmdbvid import" in note for note in pack(unpacked, tmp_path / "plain.lmdb", **ONE).notes)


def test_spans_of_an_unpacked_folder_follow_fps(unpacked, tmp_path):
    report = import_dataset(unpacked, tmp_path / "small.lmdb", transcode=True, fps=10, short_side=48, **ONE)
    assert [row[3] for row in rows_of(report.path, "clips")[:2]] == [(0, 5), (5, 4)]
    assert Store(report.path).split("a/boxes")[0].meta["boxes"] == [[4, 8, 16, 32]]


def test_edits_of_an_unpacked_folder_count_and_losses_are_listed(master, unpacked, tmp_path):
    folder = shutil.copytree(unpacked, tmp_path / "edited")
    clips = folder / ".annotations/split-clips.jsonl"
    clips.write_text(clips.read_text().replace('"score": 0.5', '"score": 0.75'))
    (folder / "z/a.mp4.meta.json").write_text('{"new": 1}')
    (folder / "episode/wrist/000003.png").unlink()
    next((folder / ".annotations/arrays/latent").glob("*.bfloat16.npy")).write_bytes(b"cut")
    write(folder / "z/added.png", image_bytes())
    report = import_dataset(folder, tmp_path / "back.lmdb", **ONE)
    assert [key for key, _ in report.skipped] == ["episode"]
    assert Store(report.path)["z/a.mp4"].meta == {"new": 1}
    first, second, *_ = rows_of(report.path, "clips")
    assert "latent" not in first[4]
    latent = rows_of(master, "clips")[1][4]["latent"]
    assert second == (20, "z/a.mp4", 2, (15, 12), {"new": 1, "labels": [2], "score": 0.75, "latent": latent})
    for said in ("was edited", "1 arrays of 'latent'", "'z/added.png'", "episode: no file"):
        assert said in str(report)


@pytest.mark.parametrize("name", ["pack.json", "items.msgpack", "labels.jsonl", "split-clips.msgpack"])
def test_a_cut_record_is_named(unpacked, name, tmp_path):
    folder = shutil.copytree(unpacked, tmp_path / "cut")
    path = folder / ".annotations" / name
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=f"{name} is not as `unpack` writes it"):
        import_dataset(folder, tmp_path / "back.lmdb", **ONE)


def test_a_full_disk_stops_unpacking_at_once(master, tmp_path):
    """A limit on the size of files stands in for it."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    code = f"import lmdbvid, sys; {limit}; lmdbvid.unpack(*sys.argv[1:], progress=False)"
    result = subprocess.run(
        [sys.executable, "-B", "-c", code, master, tmp_path], capture_output=True, text=True
    )
    assert "cannot be written: File too large. Make room" in result.stderr.splitlines()[-1]
