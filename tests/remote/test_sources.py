"""Packing and importing sources that lie at URLs gives the pack that their local copies give."""

import numpy as np
import pytest

from lmdbvid import InputError, Item, StorageError, Store, Stream, finish, import_dataset, merge, pack
from lmdbvid.edit import draft
from lmdbvid.edit.workers import pool
from tests.sources.test_lerobot import make_dataset
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, plain_decode, write
from tools.support.packs import content
from tools.support.shards import embedded, write_parquet, write_tar
from tools.support.web import serving

QUIET = {"workers": 1, "progress": False}
IMAGES = [image_bytes(size=(16, 16), seed=seed) for seed in range(6)]


def everything(path):
    store = Store(path)
    splits = {name: [(row.key, row.label, row.meta) for row in store.split(name)] for name in store.splits}
    return content(path), splits


def test_a_folder_with_a_list_through_faults(minio, bucket, relay, tmp_path):
    root = tmp_path / "in"
    video = encode(root / "run/a b%20?.mp4", frames=9)
    for name, data in {"swim/deep/é.png": IMAGES[0], "swim/bad.mp4": b"no", "swim/empty.mp4": b""}.items():
        write(root / name, data)
    write(root / ".hidden/a.png", IMAGES[1])
    write(tmp_path / "lists/train.csv", "path,label,text\nrun/a b%20?.mp4,b,one\nswim/deep/é.png,a,two\n")
    write(tmp_path / "lists/classInd.txt", "0 b\n1 a\n")
    url, lists = minio.upload(root, f"{bucket}/in"), minio.upload(tmp_path / "lists", f"{bucket}/lists")
    minio.client.put_object(Bucket=bucket[5:], Key="in/run/")  # as a console marks a folder
    relay.failure_rate = 0.25
    report = pack(url, tmp_path / "a", **QUIET)
    assert everything(report.path) == everything(pack(root, tmp_path / "b", **QUIET).path)
    assert [key for key, _ in report.skipped] == ["swim/bad.mp4", "swim/empty.mp4"]
    assert np.array_equal(Store(report.path)[0].read(), plain_decode(video))
    relay.failure_rate = 0
    for part in ("0/2", "1/2"):
        pack(url, tmp_path / "c", annotations=f"{lists}/train.csv", part=part, **QUIET)
    listed = pack(root, tmp_path / "d", annotations=tmp_path / "lists/train.csv", **QUIET)
    assert everything(finish(tmp_path / "c").path) == everything(listed.path)
    assert (Store(tmp_path / "c").classes, relay.failures > 0) == (["b", "a"], True)


def test_frame_folders_streams_and_sidecars(minio, bucket, tmp_path):
    for n in range(11):
        write(tmp_path / f"in/rgb/a/{n}.png", IMAGES[n % 6])
        write(tmp_path / f"in/mask/a/{n}.png", IMAGES[-n % 6])
    write(tmp_path / "in/rgb/a.txt", "a caption")
    packs = [
        pack(
            f"{root}/rgb",
            tmp_path / str(n),
            streams={"mask": f"{root}/mask"},
            raw="mask",
            frame_folders=True,
            sidecars=True,
            **QUIET,
        ).path
        for n, root in enumerate([tmp_path / "in", minio.upload(tmp_path / "in", f"{bucket}/in")])
    ]
    assert everything(packs[0]) == everything(packs[1])
    assert (Store(packs[1])["a"].meta, Store(packs[1])["a"].stream("mask").num_frames) == (
        {"text": "a caption"},
        11,
    )


def tars(root):
    large = encode(root.parent / "large.mp4", frames=3).read_bytes() + b"\0\x50\0\0free" + bytes(0x500000 - 8)
    write_tar(
        root / "train-0.tar", [("a.png", IMAGES[0]), ("a.txt", "one"), ("b.mp4", large), ("b.cls", "1")]
    )
    write_tar(root / "train-1.tar.gz", [("a.png", IMAGES[1]), ("a.json", '{"n": 2}')])
    write(root / "train-2.tar", (root / "train-0.tar").read_bytes()[:9000])


def parquet(root):
    write(root / "a.png", IMAGES[3])
    for n in range(2):
        columns = {"image": embedded(IMAGES[n : n + 2]), "label": ["b", "a"]}
        write_parquet(root / f"data/train-0000{n}-of-00002.parquet", columns, {"image": {"_type": "Image"}})


def small_pack(root):
    pack([Item("a", encode(root.parent / "a.mp4", frames=9), "x"), Item("b", IMAGES[0], "y")], root, **QUIET)


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (tars, ""),
        (tars, "/train-{0..3}.tar"),
        (parquet, "/**/*.parquet"),
        (lambda root: make_dataset(root, "v2.1"), ""),
        (lambda root: make_dataset(root, "v3.0"), ""),
        (small_pack, ""),
    ],
)
def test_published_layouts_in_parts(make, pattern, minio, bucket, tmp_path):
    make(tmp_path / "in")
    url = minio.upload(tmp_path / "in", f"{bucket}/in")
    local = import_dataset(f"{tmp_path}/in{pattern}", tmp_path / "a", **QUIET)
    for part in ("1/2", "0/2"):
        import_dataset(url + pattern, tmp_path / "b", part=part, **QUIET)
    assert everything(finish(tmp_path / "b").path) == everything(local.path)


def test_a_part_fetches_only_its_own_shards_and_each_byte_about_once(tmp_path):
    noise = np.random.default_rng(0).bytes(100_000)
    for n in range(2):
        members = [(f"{k}.png", IMAGES[0] + noise) for k in range(40)]
        size = write_tar(tmp_path / f"in/{n}.tar", members).stat().st_size
    with serving(tmp_path / "in") as web:
        sent = []
        web.interfere = lambda handler: sent.append((handler.path, len(handler.normal_reply()[2])))
        report = import_dataset(f"{web.url}/{{0..1}}.tar", tmp_path / "a", part="1/2", **QUIET)
    assert (report.images, len(sent) < 15) == (40, True)
    assert sum(length for path, length in sent if path == "/0.tar") < 10
    assert size <= sum(length for path, length in sent if path == "/1.tar") < 1.1 * size


def test_items_fetch_a_recording_once_for_its_spans_and_list_only_what_is_absent(tmp_path):
    frames = plain_decode(encode(tmp_path / "in/a.mp4", frames=30))
    with serving(tmp_path / "in") as web:
        items = [Item(str(n), Stream(f"{web.url}/a.mp4", start=n / 3, end=(n + 1) / 3)) for n in range(3)]
        report = pack([*items, Item("gone", f"{web.url}/gone.mp4")], tmp_path / "a", **QUIET)
    assert np.array_equal(np.concatenate([video.read() for video in Store(report.path)]), frames)
    assert report.skipped == [("gone", "it cannot be opened: No such file or directory")]
    assert (
        sum(request.path == "/a.mp4" and request.headers["Range"] != "bytes=0-0" for request in web.requests)
        == 1
    )


def test_files_that_differ_only_in_their_query(tmp_path):
    with serving(tmp_path) as web:
        web.interfere = lambda handler: setattr(handler, "path", f"/{handler.path[-1]}.mp4")
        videos = [encode(tmp_path / f"{n}.mp4", frames=3, seed=n) for n in range(2)]
        items = [Item(str(n), f"{web.url}/get?id={n}") for n in range(2)]
        store = Store(pack(items, tmp_path / "a", **QUIET).path)
    assert np.array_equal([video.read() for video in store], [plain_decode(video) for video in videos])


def test_a_refusal_stops_the_run_which_carries_on_and_keeps_no_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "CHECKPOINT_SECONDS", 0)
    for n in range(4):
        write(tmp_path / f"in/{n}.png", IMAGES[n])
    write(tmp_path / "in/list.csv", "path,text\n" + "".join(f"{n},text {n}\n" for n in range(4)))

    def fetched(handler):
        return handler.headers["Range"] != "bytes=0-0"

    def run():
        url = web.url.replace("//", "//me:hunter2@") + "/{}?token=hunter3"
        items = [Item(str(n), url.format(f"{n}.png")) for n in range(4)]
        return pack(items, tmp_path / "a", annotations=url.format("list.csv"), **QUIET)

    def stored():
        return b"".join(path.read_bytes() for path in (tmp_path / "a").rglob("*") if path.is_file())

    with serving(tmp_path / "in") as web:
        web.interfere = lambda handler: "/2.png" in handler.path and fetched(handler) and handler.reply(403)
        with pytest.raises(StorageError, match=r"2\.png was refused") as refusal:
            run()
        assert b"hunter" not in stored() + str(refusal.value).encode()
        write(tmp_path / "in/0.png", IMAGES[5])
        again = []
        web.interfere = lambda handler: fetched(handler) and again.append(handler.path)
        report = run()
    assert all(
        "token=hunter3" in request.path and "Authorization" in request.headers for request in web.requests
    )
    assert [path[1] for path in again if ".png" in path] == ["0", "2", "3"]
    assert (report.images, report.skipped, b"hunter" in stored() + str(report).encode()) == (4, [], False)


def test_waiting_for_a_pack_at_a_url_is_no_hang(web, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "TIMEOUT_SECONDS", 2)
    pauses = [3, 3]  # one for each chance that an item gets

    def pause(handler):
        first, last = map(int, handler.headers.get("Range", "=0-0").partition("=")[2].split("-"))
        return last - first > 100_000 and pauses and handler.reply(503, {"Retry-After": pauses.pop()})

    web.interfere = pause
    report = import_dataset(f"{web.url}/pack", tmp_path / "a", **QUIET)
    assert (report.videos, report.skipped, pauses) == (6, [], [])


def test_what_cannot_be_read_at_a_url_is_refused(minio, bucket, tmp_path):
    write(tmp_path / "in/data.mdb", bytes(9000))
    with pytest.raises(InputError, match=r"older LMDB.*Download"):
        import_dataset(minio.upload(tmp_path / "in", f"{bucket}/in"), tmp_path / "a")
    with pytest.raises(InputError, match="nothing does not exist"):
        pack(f"{bucket}/nothing", tmp_path / "a")
    with serving(tmp_path) as web:
        message = cli("pack", f"{web.url}/in?token=hunter2", tmp_path / "a").stderr
    assert ("cannot list files" in message, "hunter2" in message) == (True, False)


@pytest.mark.parametrize("name", ["0.tar", "0.tar.gz", "0.parquet"])
def test_a_refusal_inside_a_shard_is_no_damage(name, tmp_path):
    images = [IMAGES[0] + np.random.default_rng(n).bytes(200_000) for n in range(8)]
    if name == "0.parquet":
        write_parquet(tmp_path / name, {"image": embedded(images)}, {"image": {"_type": "Image"}})
    else:
        write_tar(tmp_path / name, [(f"{n}.png", image) for n, image in enumerate(images)])

    def refuse_the_middle(handler):
        first, last = map(int, handler.headers["Range"].partition("=")[2].split("-"))
        return first <= 900_000 <= last and handler.reply(403)

    with serving(tmp_path) as web, pytest.raises(StorageError, match="was refused"):
        web.interfere = refuse_the_middle
        import_dataset(f"{web.url}/{name}", tmp_path / "a", **QUIET)


@pytest.mark.parametrize("transcode", [False, True])
def test_a_refusal_inside_a_pack_is_no_damage(transcode, web, tmp_path):
    def refuse_packets(handler):
        first, last = map(int, handler.headers.get("Range", "=0-0").partition("=")[2].split("-"))
        return last - first > 100_000 and handler.reply(403)

    web.interfere = refuse_packets
    with pytest.raises(StorageError, match="was refused"):
        import_dataset(f"{web.url}/pack", tmp_path / "a", transcode=transcode, **QUIET)
    with pytest.raises(StorageError, match="was refused"):
        merge([f"{web.url}/pack"], tmp_path / "b", skip_damaged=True)
