import io
import sys

import numpy as np
import pytest
from PIL import Image

from lmdbvid import Item, Store, pack, unpack

from .media import image_bytes, pack_one, picture, plain_image, psnr, write


@pytest.mark.parametrize(
    ("mode", "name"),
    [("CMYK", "a.jpg"), ("L", "a.jpg"), ("LA", "a.png"), ("RGBA", "a.png"), ("1", "a.png"), ("P", "a.gif")]
    + [("RGB", f"a.{suffix}") for suffix in ("bmp", "tif", "webp", "avif", "ppm")],
)
def test_modes_and_formats(mode, name, tmp_path):
    picture().convert(mode).save(tmp_path / name)
    video = pack_one(tmp_path / name)
    assert (video.num_frames, video.fps, video.timestamps.tolist()) == (1, 0, [0])
    assert np.array_equal(video.read()[0], plain_image(tmp_path / name))


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert pack_one(tmp_path / "a.png").read()[0, 0].tolist() == [[v] * 3 for v in (0, 1, 128, 255)]


def test_a_palette_with_alpha_keeps_its_colours(tmp_path):
    image = picture().quantize(16)
    image.save(tmp_path / "a.png", transparency=bytes(range(0, 256, 16)))
    assert np.array_equal(pack_one(tmp_path / "a.png").read()[0], image.convert("RGB"))


def test_content_counts_and_the_name_does_not(tmp_path):
    video = pack_one(write(tmp_path / "a.JPEG", image_bytes("PNG")))
    assert video.codec == "png"
    assert np.array_equal(video.read()[0], picture())


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_exif_orientations(suffix, tmp_path):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture().save(write(tmp_path / f"in/{orientation}.{suffix}", b""), exif=exif)
    store = Store(pack(tmp_path / "in", tmp_path / "a.lmdb").path)
    small = Store(pack(tmp_path / "in", tmp_path / "b.lmdb", short_side=36).path)
    for video, shrunk in zip(store, small, strict=True):
        expected = plain_image(tmp_path / "in" / video.key)
        assert (video.height, video.width) == ((64, 48) if video.index >= 4 else (48, 64))
        assert np.array_equal(video.read()[0], expected)
        assert np.array_equal(video.read(crop=(3, 5, 21, 31))[0], expected[3:24, 5:36])
        crop = {"crop": (3, 5, 41, 31), "size": (20, 16), "flip": True}
        assert psnr(video.read(**crop), video.read(**crop, exact=True)) > 36
        assert (shrunk.codec, min(shrunk.height, shrunk.width)) == ("jpeg", 36)
        assert psnr(shrunk.read(), video.read(size=(shrunk.height, shrunk.width))) > 28


def test_short_side_leaves_small_stills_alone(tmp_path):
    video = pack_one(write(tmp_path / "a.png", image_bytes()), short_side=48)
    assert np.array_equal(video.read()[0], picture())


@pytest.mark.parametrize("transcode", [False, True])
@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animations_are_videos(name, transcode, tmp_path):
    frames = [picture(seed=n).quantize(64).convert("RGB") for n in range(5)]
    durations = [100, 200, 100, 300, 100]
    frames[0].save(
        tmp_path / name, save_all=True, append_images=frames[1:], duration=durations, lossless=True
    )
    video = pack_one(tmp_path / name, transcode=transcode)
    assert video.timestamps == pytest.approx([0, 0.1, 0.3, 0.4, 0.7])
    assert psnr(video.read([4, 0, 2]), [frames[i] for i in (4, 0, 2)]) > (25 if transcode else 99)
    unpack(video._snapshot.path, tmp_path / "out")
    assert np.array_equal(pack_one(tmp_path / "out" / name).read(), video.read())


def test_an_mpo_photo_is_one_image(tmp_path):
    picture().save(tmp_path / "a.mpo", save_all=True, append_images=[picture(seed=1)])
    assert np.array_equal(pack_one(tmp_path / "a.mpo").read(), [plain_image(tmp_path / "a.mpo")])


def test_images_unpack_byte_for_byte(tmp_path):
    files = [image_bytes("JPEG", seed=n) for n in range(3)]
    pack([Item("x/still.jpg", files[0]), Item("frames", files)], tmp_path / "a.lmdb")
    unpack(tmp_path / "a.lmdb", tmp_path / "out")
    assert (tmp_path / "out/x/still.jpg").read_bytes() == files[0]
    assert [path.read_bytes() for path in sorted((tmp_path / "out/frames").iterdir())] == files
    assert np.array_equal(Store(tmp_path / "a.lmdb")["frames"].read([2])[0], Image.open(io.BytesIO(files[2])))


def test_heic_names_its_extra(monkeypatch):
    from lmdbvid.media import images

    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    images._register_heif.cache_clear()
    with pytest.raises(images.MediaError, match=r"lmdbvid\[heic\]"):
        images.decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsampling": 0},
        {"subsampling": 1, "restart_marker_rows": 2},
        {"restart_marker_rows": 1},
        {"restart_marker_blocks": 7},
        {"progressive": True},
        {"keep_rgb": True},
        {"comment": "CS=ITU601"},
    ],
)
def test_a_resized_crop_of_any_jpeg(options, tmp_path):
    video = pack_one(write(tmp_path / "a.jpg", image_bytes("JPEG", (651, 803), quality=92, **options)))
    rng = np.random.default_rng(0)
    for size in (20, 24, 48, 90, 176, 301) * 3:
        height, width = rng.integers(20, (652, 804))
        box = (*rng.integers((652 - height, 804 - width)), height, width)
        for crop in (box, (0, 0, 651, 803)):
            assert psnr(video.read(crop=crop, size=size), video.read(crop=crop, size=size, exact=True)) > 35
