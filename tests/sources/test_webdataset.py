"""Importing WebDataset tars."""

import contextlib
import gzip
import io
import json
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image

from lmdbvid import InputError, PackError, Store, finish, import_dataset, pack
from lmdbvid.edit import build as pack_items
from lmdbvid.edit import draft
from lmdbvid.sources.shards import tar, webdataset
from lmdbvid.sources.shards.files import ShardFile, find_shards
from lmdbvid.sources.shards.source import place_of
from lmdbvid.sources.source import ImportRequest
from tests.edit.test_shards import cluster  # noqa: F401
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, plain_decode, plain_image, write
from tools.support.packs import content
from tools.support.shards import wav_bytes, write_tar


def imported(source, output, **options):
    report = import_dataset(source, output, workers=1, progress=False, **options)
    return report, Store(output)


def samples(count, seed=0):
    for n in range(count):
        yield f"{n}.cls", str(n % 3)
        yield f"{n}.png", image_bytes(size=(16, 16), seed=seed + n)
        yield f"{n}.txt", f"text {seed + n}"


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.fixture
def shards(tmp_path):
    """Three samples in each, with the same keys."""
    for n, name in enumerate(["train-0.tar", "train-1.tar.gz", "val-0.tar"]):
        write_tar(tmp_path / "in" / name, samples(3, seed=10 * n))
    write(tmp_path / "in/train-0.parquet", "img2dataset's log, which is never opened")
    return tmp_path / "in"


def test_keys_that_repeat_across_shards_all_stay(shards, tmp_path):
    report, store = imported(shards, tmp_path / "a.lmdb")
    assert report.notes == ["Recognised the layout: WebDataset, in 3 files."]
    assert list(store.keys()) == [f"{name}/{n}" for name in ("train-0", "train-1", "val-0") for n in range(3)]
    for video, seed in zip(store, [0, 1, 2, 10, 11, 12, 20, 21, 22], strict=True):
        assert (video.label, video.meta) == (seed % 10, {"text": f"text {seed}"})
        assert np.array_equal(video.read()[0], plain_image(io.BytesIO(image_bytes(size=(16, 16), seed=seed))))
    assert [video.key for video in store.split("validation")] == ["val-0/0", "val-0/1", "val-0/2"]
    assert len(store.split("train")) == 6


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("a pickle ran",)


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_each_kind_of_member(name, tmp_path):
    clip = encode(tmp_path / "clip.mp4", frames=6, size=(32, 32))
    depth = np.arange(256, dtype=np.uint16).reshape(16, 16) * 200
    Image.fromarray(depth).save(tmp_path / "depth.png")
    image, bomb = image_bytes(size=(16, 16)), pickle.dumps(Explosive())
    members = [
        ("__meta__/about.json", "{}"),
        ("./v/1.json", json.dumps({"url": "u", "text": "other", "id": 1 << 70})),
        ("./v/._1.mp4", "macOS"),
        ("./v/1.m4a", wav_bytes()),
        ("./v/1.MP4", clip.read_bytes()),
        ("./v/1.txt.gz", gzip.compress("caf\xe9".encode())),
        ("2.depth.png", (tmp_path / "depth.png").read_bytes()),
        ("2.png", image),
        ("2.npy", npy(np.eye(2))),
        ("2.objects.npy", npy(np.array([Explosive()]))),
        ("2.pyd", bomb),
        ("2.big", bytes(2 << 20)),
        ("3.wav", wav_bytes()),
        ("2.png", image),
        ("2.cls", "cat"),
    ]
    report, store = imported(write_tar(tmp_path / name, members), tmp_path / "a.lmdb", raw="depth")
    assert (list(store.keys()), report.skipped) == (["a/v/1", "a/2", "a/3", "a/2~2"], [])
    video, pair, sound, again = store
    assert np.array_equal(video.read(), plain_decode(clip))
    assert (video.streams, video.has_audio, sound.has_audio) == (["video"], True, True)
    assert video.meta == {"text": "caf\xe9", "json_text": "other", "url": "u", "id": str(1 << 70)}
    assert pair.streams == ["video", "depth"]
    assert np.array_equal(pair.stream("depth").read()[0, ..., 0], depth)
    assert (pair.meta["npy"], pair.meta["pyd"], again.meta) == ([[1, 0], [0, 1]], bomb, {"cls": "cat"})
    assert len(pair.meta["big"]) == 2 << 20
    for said in ("kept unread", "more than once", "not a class number", "no such stream"):
        assert said in str(report)

    report, store = imported(tmp_path / name, tmp_path / "b.lmdb", audio=False)
    assert (store[0].has_audio, [key for key, _ in report.skipped]) == (False, ["a/3"])


def test_a_bad_member_costs_its_sample(tmp_path):
    image = image_bytes(size=(16, 16))
    bad = [("0.json", "{"), ("1.json", "[" * 100 + "]" * 100), ("2.txt", b"\xff"), ("3.txt.gz", "plain")]
    members = [pair for name, data in bad for pair in [(name, data), (f"{name[0]}.png", image)]]
    members += [("4.png", image[:40]), ("5.txt", "alone"), ("6.png", image)]
    write_tar(tmp_path / "in/a.tar", members)
    write(tmp_path / "in/b.tar", "<html>Not found</html>" * 100)
    report, store = imported(tmp_path / "in/{a,b,c}.tar", tmp_path / "a.lmdb")
    assert list(store.keys()) == ["a/6"]
    assert [key for key, _ in report.skipped] == [*(f"a/{n}" for n in range(6)), "b.tar", "c.tar"]


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_a_cut_anywhere_is_listed_and_gives_no_partial_sample(name, tmp_path):
    path = write_tar(tmp_path / name, samples(4))
    whole, counts = path.read_bytes(), []
    end = len(whole) if name == "a.tgz" else len(whole.rstrip(b"\0"))
    for size in range(0, end, 128 if name == "a.tar" else 31):
        path.write_bytes(whole[:size])
        *found, last = webdataset.read_tar(ShardFile(str(path), "a"), request=ImportRequest(str(path)))
        assert (last.key, "is missing" in last.reason) == (name, True), size
        items = [item for item in found if hasattr(item, "media")]
        assert [(item.label, item.meta) for item in items] == [
            (n % 3, {"text": f"text {n}"}) for n in range(len(items))
        ]
        counts.append(len(items))
    assert counts == sorted(counts)
    assert counts[-1] >= 3


def test_joined_tars_are_read_to_the_end_and_a_damaged_header_is_listed(tmp_path):
    one = write_tar(tmp_path / "a.tar", samples(2)).read_bytes()
    write(tmp_path / "a.tar", one + one + b"x" * 512 + one)
    report, store = imported(tmp_path / "a.tar", tmp_path / "a.lmdb")
    assert list(store.keys()) == ["a/0", "a/1", "a/0~2", "a/1~2"]
    assert "damaged" in dict(report.skipped)["a.tar"]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_each_format_of_header(format, tmp_path):
    path, huge = tmp_path / "a.tar", tarfile.TarInfo("huge.mp4")
    long_name = "long/" * 25 + "caf\xe9 =\n.jpg"
    with tarfile.open(path, "w", format=format, pax_headers={"comment": "global"}) as archive:
        for name, kind, size in [
            ("folder", tarfile.DIRTYPE, 0),
            (long_name, tarfile.REGTYPE, 512),
            ("link.jpg", tarfile.SYMTYPE, 0),
            ("empty", tarfile.REGTYPE, 0),
            ("\udcff.txt", tarfile.REGTYPE, 513),
        ]:
            info = tarfile.TarInfo(name)
            info.type, info.size = kind, size
            archive.addfile(info, io.BytesIO(b"x" * size))
    if format != tarfile.USTAR_FORMAT:  # which ends at 8 GiB
        huge.size = 9 << 30
        with open(path, "r+b") as file:
            file.seek(0, io.SEEK_END)
            file.truncate(file.tell() + file.write(huge.tobuf(format)) + huge.size + 1024)
    wanted = [(long_name, 512, True), ("link.jpg", 0, False), ("empty", 0, True), ("\udcff.txt", 513, True)]
    wanted += [("huge.mp4", huge.size, True)] if huge.size else []
    with contextlib.closing(tar.Tar(ShardFile(str(path), "a"))) as ours:
        assert [(member.name, member.size, member.is_plain) for member in ours.members()] == wanted


def test_an_extension_header_of_any_size_is_refused(tmp_path):
    header = tarfile.TarInfo("a")
    header.type, header.size = tarfile.XHDTYPE, 1 << 32
    write(tmp_path / "a.tar", write_tar(tmp_path / "a.tar", samples(2)).read_bytes() + header.tobuf())
    report, store = imported(tmp_path / "a.tar", tmp_path / "a.lmdb")
    assert (len(store), "damaged" in dict(report.skipped)["a.tar"]) == (2, True)


def test_patterns_and_names(tmp_path):
    root = tmp_path / "in [1]"
    for name in ("08.tar", "09.tar", "10.tar", "10.tgz", "09/b.tar", ".cache/c.tar"):
        write(root / name, "")

    def names(pattern):
        return [shard.name for shard in find_shards(str(root / pattern), webdataset.SUFFIXES)]

    assert names("{08..10}.tar") == names("*.tar") == ["08", "09", "10"]
    assert names("") == names("**") == ["08", "09.tar", "09/b", "10.tar", "10.tgz"]
    with pytest.raises(InputError, match="names more than"):
        names("{0..99999999999}.tar")
    with pytest.raises(InputError, match="No tar or Parquet file matches"):
        import_dataset(root / "{1..3}.tar", tmp_path / "a.lmdb")
    with pytest.raises(InputError, match=r"(?s)looked for.*WebDataset"):
        import_dataset(write(tmp_path / "other/a.txt", "").parent, tmp_path / "a.lmdb")
    splits = {"data/extra-00000-of-00001": "extra", "val/0": "validation", "latest-0": None}
    splits |= {"in1k-train-0001": "train", "test/data-00000-of-00002": "test"}
    assert {name: place_of(name).split for name in splits} == splits


def test_a_part_opens_only_its_own_shards(shards, tmp_path, monkeypatch):
    wanted = content(imported(shards, tmp_path / "whole.lmdb")[0].path)
    opened, open_shard = [], tar.open_shard
    monkeypatch.setattr(tar, "open_shard", lambda shard: opened.append(shard.name) or open_shard(shard))
    for part in (3, 0, 1, 2):  # one has nothing to do
        assert cli("import", shards, tmp_path / "a.lmdb", "--part", f"{part}/4").exit_code == 0
    report = finish(tmp_path / "a.lmdb")
    assert opened == ["val-0", "train-0", "train-1"]
    assert content(report.path) == wanted


def test_the_driver_of_a_cluster_opens_no_shard(shards, cluster, tmp_path, monkeypatch):  # noqa: F811
    wanted = content(imported(shards, tmp_path / "whole.lmdb")[0].path)
    monkeypatch.setattr(tar, "open_shard", lambda shard: pytest.fail("the driver opened a shard"))
    assert content(imported(shards, tmp_path / "a.lmdb", scheduler=cluster[0])[0].path) == wanted


def test_append_mends_a_cut_shard_and_extends_the_splits(shards, tmp_path):
    whole = (shards / "train-0.tar").read_bytes()
    write(shards / "train-0.tar", whole[:9000])
    assert len(imported(shards / "train-*", tmp_path / "a.lmdb")[1].split("train")) == 4
    write(shards / "train-0.tar", whole)
    _, store = imported(shards, tmp_path / "a.lmdb", append=True)
    assert sorted(video.key for video in store.split("train")) == sorted(store.keys())[:6]
    assert (len(store), len(store.split("validation"))) == (9, 3)
    assert "nothing new" in str(imported(shards, tmp_path / "a.lmdb", append=True)[0])


def test_a_stopped_import_carries_on(shards, tmp_path, monkeypatch):
    added, add = [], pack_items._Recorder.add

    def stopping_add(self, key, *arguments):
        added.append(key)
        if len(added) == 5:
            raise KeyboardInterrupt
        add(self, key, *arguments)

    wanted = content(imported(shards, tmp_path / "whole.lmdb")[0].path)
    monkeypatch.setattr(draft, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(pack_items._Recorder, "add", stopping_add)
    with pytest.raises(KeyboardInterrupt):
        imported(shards, tmp_path / "a.lmdb")
    assert content(imported(shards, tmp_path / "a.lmdb")[0].path) == wanted
    assert len(added) == 10


def test_pack_names_import(shards, tmp_path):
    with pytest.raises(PackError, match="`lmdbvid import`"):
        pack(shards, tmp_path / "a.lmdb", workers=1, progress=False)
    write(shards / "a.png", image_bytes())
    assert "`lmdbvid import`" in str(pack(shards, tmp_path / "a.lmdb", workers=1, progress=False))


@pytest.mark.parametrize(("name", "count"), [("video2dataset/00000.tar", 6), ("webdataset/sample.tgz", 90)])
def test_real_shards(name, count, corpus, tmp_path):
    path = corpus / "datasets" / name
    report, store = imported(path.parent, tmp_path / "a.lmdb")
    assert (len(store), report.skipped) == (count, [])
    with tarfile.open(path) as archive:
        files = {info.name: archive.extractfile(info).read() for info in archive}
    for video in store:
        key = video.key.partition("/")[2]
        own = {name.partition(".")[2]: data for name, data in files.items() if name.startswith(f"{key}.")}
        media = own.get("png") or own["mp4"]  # three of video2dataset's are JPEGs under that name
        if video.num_frames > 1:
            assert np.array_equal(video.read(), plain_decode(write(tmp_path / "a.mp4", media)))
        else:
            assert np.array_equal(video.read()[0], plain_image(io.BytesIO(media)))
        if "cls" in own:
            assert video.label == int(own["cls"])
        else:
            assert video.meta == json.loads(own["json"]) | {"text": own["txt"].decode()}


@pytest.mark.parametrize("name", ["a.tar", "a.tgz"])
def test_a_large_image_under_any_name_is_media(name, tmp_path):
    large = image_bytes("BMP", size=(700, 700))
    report = import_dataset(
        write_tar(tmp_path / name, [("0.image", large), ("1.img", large)]), tmp_path / "p"
    )
    assert [item.height for item in Store(report.path)] == [700, 700]


def test_a_tar_whose_samples_are_scattered_is_refused_whole(tmp_path):
    members = [("0.png", image_bytes()), ("1.png", image_bytes()), ("0.cls", "0"), ("1.cls", "1")]
    with pytest.raises(InputError, match="--sort=name"):
        import_dataset(write_tar(tmp_path / "a.tar", members), tmp_path / "p")
    assert not (tmp_path / "p" / "data.mdb").exists()
