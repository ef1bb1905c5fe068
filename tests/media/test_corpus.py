"""Real files by other people, against what the ffmpeg command decodes from them."""

import csv
import shutil

import numpy as np
import pytest
import xxhash
from PIL import Image, ImageSequence

from lmdbvid import Item, RandomResizedCrop, Store, pack, unpack
from tools.support.media import CORPUS, plain_decode, plain_image, play, psnr

TABLE = CORPUS / "expected.tsv"
ROWS = (
    {row[0]: row[1:] for row in csv.reader(TABLE.read_text().splitlines()[1:], delimiter="\t")}
    if TABLE.exists()
    else {}
)
VIDEOS = [key for key, row in ROWS.items() if row[0] != "0"]


def pack_all(corpus, output, **options):
    """The ffmpeg command, which the table is of, gives a file's own numbers."""
    return Store(pack([Item(key, corpus / key) for key in ROWS], output, **options).path, colors="stored")


@pytest.fixture(scope="module")
def lossless(corpus, tmp_path_factory):
    return pack_all(corpus, tmp_path_factory.mktemp("corpus") / "lossless.lmdb")


@pytest.fixture(scope="module")
def transcoded(corpus, tmp_path_factory):
    return pack_all(corpus, tmp_path_factory.mktemp("corpus") / "fast.lmdb", transcode=True, short_side=256)


@pytest.fixture(scope="module")
def unpacked(lossless):
    unpack(lossless.path, folder := lossless.path.parent / "files")
    return folder


def digests(frames):
    return [xxhash.xxh3_64_intdigest(np.ascontiguousarray(frame)) for frame in frames]


def quadrants(frame):
    y, x = frame.shape[0] // 2, frame.shape[1] // 2
    return np.array(
        [part.mean((0, 1)) for part in (frame[:y, :x], frame[:y, x:], frame[y:, :x], frame[y:, x:])]
    )


def assert_quadrants(video, key):
    expected = [[int(value) for value in quadrant.split(",")] for quadrant in ROWS[key][4].split()]
    assert np.abs(quadrants(video.read([int(ROWS[key][3])])[0]) - expected).max() <= 4


@pytest.mark.parametrize("key", VIDEOS)
def test_lossless(key, corpus, lossless, unpacked):
    video, expected = lossless[key], digests(play(corpus / key))
    assert [video.num_frames, video.height, video.width] == [int(value) for value in ROWS[key][:3]]
    assert_quadrants(video, key)
    assert video.reader.track["origin"] == "copied"
    rng = np.random.default_rng(0)
    for indices in [[0], [-1], *(rng.integers(0, len(expected), size) for size in (1, 4, 24))]:
        assert digests(video.read(indices)) == [expected[i] for i in indices]
    assert digests(play(unpacked / key)) == expected


@pytest.mark.parametrize("key", VIDEOS)
def test_transcoded(key, lossless, transcoded):
    video, source = transcoded[key], lossless[key]
    assert min(video.height, video.width) == min(256, source.height, source.width)
    assert np.array_equal(video.timestamps, source.timestamps)
    middle = [int(ROWS[key][3])]
    shown = quadrants(Store(lossless.path)[key].read(middle)[0])
    assert np.abs(quadrants(video.read(middle)[0]) - shown).max() <= 4
    indices = np.random.default_rng(0).integers(0, video.num_frames, 6)
    assert np.array_equal(video.read(indices), video.read()[indices])


def test_files_without_video_are_listed(lossless):
    assert dict.fromkeys(set(ROWS) - set(VIDEOS), True) == {
        k: "no video" in why for k, why in lossless.skipped()
    }


@pytest.mark.parametrize("size", [64, 112, 224, 225])
def test_resizing_in_yuv_averages_38_db(size, lossless):
    rng, scores = np.random.default_rng(size), []
    for video in (lossless[key] for key in VIDEOS if key.startswith("footage")):
        height, width = rng.integers([video.height // 2, video.width // 2], [video.height, video.width])
        top, left = rng.integers([video.height - height + 1, video.width - width + 1])
        cut = Image.fromarray(video.read([1])[0, top : top + height, left : left + width])
        fast = video.read([1], crop=(top, left, height, width), size=size)[0]
        scores.append(psnr(fast, cut.resize((size, size), Image.BILINEAR)))
    assert np.mean(scores) >= 38
    assert min(scores) >= 33


def test_images(corpus, tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    store = Store(pack(corpus / "image", tmp_path / "a.lmdb", strict=True).path, colors="stored")
    assert len(store) == sum(path.is_file() for path in (corpus / "image").rglob("*"))
    for video in store:
        path = corpus / "image" / video.key
        if path.name in ("pillow_iss634.webp", "pillow_iss634.apng"):
            expected = np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(Image.open(path))])
        else:
            expected = plain_decode(path) if path.suffix == ".gif" else plain_image(path)[None]
        assert np.array_equal(video.read(), expected), video.key
    assert store["pillow_sugarshack.mpo"].num_frames == 1
    upright = store["exif_Landscape_1.jpg"].read()
    assert all(psnr(store[f"exif_Landscape_{n}.jpg"].read(), upright) > 20 for n in (2, 3, 4, 6, 8))


def test_frame_folders(corpus, tmp_path):
    shutil.copytree(corpus / "image/frames", tmp_path / "in")
    store = Store(pack(tmp_path / "in", tmp_path / "a.lmdb", frame_folders=True).path)
    assert [(v.key, v.num_frames, v.label) for v in store] == [
        ("jumping_0001", 17, -1),
        ("mmaction2_imgs", 10, -1),
    ]
    assert np.array_equal(store[0].read([9])[0], plain_image(tmp_path / "in/jumping_0001/img_00010.jpg"))


@pytest.mark.parametrize("size", [32, 96, 224])
def test_resizing_jpegs_averages_38_db(size, corpus, tmp_path):
    paths = [
        path for path in (corpus / "image").iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".mpo")
    ]
    store, rng = (
        Store(pack([Item(p.name, p) for p in paths], tmp_path / "a.lmdb").path),
        np.random.default_rng(0),
    )
    crops = [(video, RandomResizedCrop(size)(video, rng).box) for video in store for _ in range(4)]
    scores = [psnr(v.read(crop=box, size=size), v.read(crop=box, size=size, exact=True)) for v, box in crops]
    assert np.mean(np.minimum(scores, 50)) >= 38
    assert min(scores) >= 28
