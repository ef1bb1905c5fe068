"""JPEGs are stored as they are, with an index that changes no pixel."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from lmdbvid import DamagedPackError, Item, Store, import_dataset, pack, unpack, verify
from lmdbvid.media.decode import images
from tools.support.commands import ROOT
from tools.support.jpegs import random_jpeg
from tools.support.media import image_bytes, picture, plain_image

pytestmark = pytest.mark.core
RELEASED = ROOT / "tests" / "released" / "format1" / "single"


def packed(items, path):
    return Store(pack(items, path, workers=1, progress=False, strict=True).path)


def has_index(video):
    return "jpeg_index" in video.reader.track and all(size for _, size, _ in video.reader.files_of([0]))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return image_bytes("JPEG", (70, 90), exif=exif)


def test_any_crop_is_pillows_without_pillow(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    files = [*(random_jpeg(rng) for _ in range(40)), *map(turned, range(1, 9))]
    store = packed([Item(f"{n:02}.jpg", file) for n, file in enumerate(files)], tmp_path / "a")
    for video, file in zip(store, files, strict=True):
        expected = plain_image(io.BytesIO(file))
        top, left = (int(rng.integers(side)) for side in expected.shape[:2])
        height, width = int(rng.integers(video.height - top)) + 1, int(rng.integers(video.width - left)) + 1
        with monkeypatch.context() as patch:
            if video.width > 4:
                patch.delattr(images, "opened")
            found, resized = (
                video.read(crop=(top, left, height, width), flip=True, **options)[0]
                for options in ({}, {"size": (9, 13), "exact": True})
            )
        cut = expected[top : top + height, left : left + width]
        assert np.array_equal(found, cut[:, ::-1])
        assert np.array_equal(
            resized[:, ::-1], Image.fromarray(cut).resize((13, 9), Image.Resampling.BILINEAR)
        )
    unpack(store.path, tmp_path / "out")
    assert [path.read_bytes() for path in sorted((tmp_path / "out").glob("*.jpg"))] == files


def test_frames_may_be_of_every_kind(tmp_path):
    cmyk = io.BytesIO()
    picture().convert("CMYK").save(cmyk, "JPEG")
    files = [image_bytes("JPEG"), image_bytes("JPEG", progressive=True), image_bytes("PNG"), cmyk.getvalue()]
    (video,) = packed([Item("a", files)], tmp_path / "a")
    assert [size > 0 for _, size, _ in video.reader.files_of(range(4))[1::2]] == [True, False, False, False]
    expected = np.stack([plain_image(io.BytesIO(file)) for file in files])
    assert np.array_equal(video.read(crop=(5, 7, 30, 31)), expected[:, 5:35, 7:38])


def test_import_adds_an_index_to_a_released_pack(tmp_path):
    (key,) = [key for key in Store(RELEASED).keys() if key.startswith("caf")]
    import_dataset(RELEASED, tmp_path / "new", workers=1, progress=False)
    before, after = Store(RELEASED)[key], Store(tmp_path / "new")[key]
    assert (has_index(before), has_index(after)) == (False, True)
    assert np.array_equal(before.read(crop=(1, 2, 9, 10)), after.read(crop=(1, 2, 9, 10)))
    assert before.item.media_hash() == after.item.media_hash()


def test_a_damaged_index_is_noticed(tmp_path):
    video = packed([Item("a", image_bytes("JPEG", (200, 300)))], tmp_path / "a")[0]
    index = video.item.blob.read_one(video.reader.files_of([0])[1])
    file = shutil.copytree(tmp_path / "a", tmp_path / "b") / "data.mdb"
    file.write_bytes(file.read_bytes().replace(index, index[:-20] + bytes(20)))
    with pytest.raises(DamagedPackError, match="'a'"):
        Store(tmp_path / "b")[0].read()
    assert verify(tmp_path / "b").problems
