import io
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from lmdbvid import Item, Store, pack, unpack
from lmdbvid.errors import MediaError
from lmdbvid.format.spool import Spool
from lmdbvid.media.ingest.files import StreamSource
from lmdbvid.media.ingest.images import common
from lmdbvid.media.ingest.ingester import Ingester, Settings
from lmdbvid.media.track import TrackReader, extents
from tools.support.media import image_bytes, pack_one, picture, plain_image, psnr, write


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
    stored = Store(pack_one(tmp_path / "a.png").row.table.pack.path, colors="stored")
    assert np.array_equal(stored[0].read()[0], image.convert("RGB"))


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
    unpack(video.row.table.pack.path, tmp_path / "out")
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
    from lmdbvid.media.decode import images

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


def ingested(media, **settings):
    """The track of a file or of frame files, and its pixels."""
    spool = Spool(io.BytesIO())
    track = Ingester(spool, Settings(**settings)).track(StreamSource(media))
    if track["kind"] != "images":
        return track, None
    files = spool.read(extents(TrackReader(track, spool).packet_rows()))
    return track, np.stack([plain_image(io.BytesIO(file)) for file in files])  # with Pillow's defaults


def png_chunk(name, content):
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


JPEG_LAYOUTS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_LAYOUTS)
@pytest.mark.parametrize("missing_bytes", [1, 2])
def test_a_jpeg_needs_no_end_marker(missing_bytes, options):
    data = image_bytes("JPEG", **options)
    track, pixels = ingested(data[:-missing_bytes])
    assert np.array_equal(pixels[0], plain_image(io.BytesIO(data)))
    assert track["damage"] is None


@pytest.mark.parametrize("options", JPEG_LAYOUTS)
def test_a_jpeg_that_is_cut_anywhere_is_never_taken_for_whole(options):
    data = image_bytes("JPEG", **options)
    first_scan = data.index(b"\xff\xda")
    markers = [offset for offset in range(first_scan + 20, len(data) - 2) if data[offset] == 0xFF]
    for length in [*range(first_scan + 20, len(data) - 6, 23), *markers]:
        with pytest.raises(MediaError, match="--keep-damaged"):
            ingested(data[:length])
        assert ingested(data[:length], keep_damaged=True)[0]["damage"]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "PPM"])
def test_keep_damaged_keeps_the_pixels_that_there_are(format):
    data = image_bytes(format, size=(96, 128))
    cut, top = data[: len(data) * 3 // 4], plain_image(io.BytesIO(data))[:30]
    with pytest.raises(MediaError, match="--keep-damaged"):
        ingested(cut)
    track, pixels = ingested([data, cut], keep_damaged=True)
    assert track["damage"]
    assert np.array_equal(pixels[1, :30], top)
    assert ingested(cut, keep_damaged=True, short_side=48)[0]["damage"]
    assert ingested([data, cut], keep_damaged=True, transcode=True)[0]["damage"]


def test_a_damaged_jpeg_is_the_same_picture_at_every_size(tmp_path):
    data = image_bytes("JPEG", size=(256, 256))
    video = pack_one(write(tmp_path / "a.jpg", data[: len(data) // 2]), keep_damaged=True)
    for size in ((200, 200), (32, 32)):
        assert psnr(video.read(size=size), video.read(size=size, exact=True)) > 33


def test_an_image_without_pixels_is_refused_even_so():
    for data in (image_bytes("WEBP")[:-100], image_bytes("PNG")[:43], image_bytes("JPEG")[:300]):
        with pytest.raises(MediaError):
            ingested(data, keep_damaged=True)


def test_a_jpeg_that_was_cut_and_closed_is_marked():
    assert ingested(image_bytes("JPEG")[:-150] + b"\xff\xd9")[0]["damage"]
    without_last_scan, _, _ = image_bytes("JPEG", progressive=True).rpartition(b"\xff\xda")
    assert ingested(without_last_scan + b"\xff\xd9")[0]["damage"]
    grey = io.BytesIO()
    Image.new("RGB", (32, 32), (128, 128, 128)).save(grey, "JPEG")
    assert not ingested(grey.getvalue())[0]["damage"]


def test_bad_metadata_does_not_keep_an_image_out():
    exif = Image.Exif()
    exif[0x0112] = 6
    png, jpeg = image_bytes("PNG", exif=exif), image_bytes("JPEG", exif=exif)
    huge_text = png_chunk(b"zTXt", b"xmp\0\0" + zlib.compress(bytes(5_000_000)))
    wrong_checksum = png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4)
    after_header, before_end = 33, -12
    for whole, offset, inserted in (
        (png, after_header, huge_text),
        (png, before_end, huge_text),
        (png, after_header, wrong_checksum),
        (png, after_header, png_chunk(b"pHYs", b"\0")),
        (jpeg, 2, b"\xff\xe2\0\x0eICC_PROFILE\0"),
    ):
        track, pixels = ingested(whole[:offset] + inserted + whole[offset:])
        assert np.array_equal(pixels[0], plain_image(io.BytesIO(whole)))
        assert (track["damage"], track["height"], track.get("notes")) == (None, 64, None)


def test_further_pages_are_counted():
    data = image_bytes("TIFF", save_all=True, append_images=[picture(seed=n) for n in range(4)])
    for short_side in (None, 24):
        assert ingested(data, short_side=short_side)[0]["notes"] == {common.PAGES_LEFT_OUT: 4}
    for transcode in (False, True):
        assert ingested([data, data], transcode=transcode)[0]["notes"] == {common.PAGES_LEFT_OUT: 8}


def test_jpeg_xl_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_jxl", None)
    for data in (b"\xff\x0a" + bytes(30), b"\0\0\0\x0cJXL \r\n\x87\n"):
        with pytest.raises(MediaError, match=r"lmdbvid\[jxl\]"):
            ingested(data)


def test_jpeg_xl(tmp_path):
    pytest.importorskip("pillow_jxl")
    video = pack_one(write(tmp_path / "a.jxl", image_bytes("JXL", lossless=True)))
    assert np.array_equal(video.read()[0], picture())
    assert "notes" not in video.reader.track
    three_red_frames = bytes.fromhex(  # the plug-in writes no animations
        "ff0a4104250020260800010038004b188b15805dd67f14294f4df4010800010038004b188b15805dd67f14294f4df401"
        "0800050038004b188b15805dd67f14294f4df401"
    )
    with pytest.raises(MediaError, match="animat"):
        ingested(three_red_frames)
