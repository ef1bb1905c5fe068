"""The fast ways to pixels are the ones that run. Other tests check what they give."""

import platform

import av
import numpy as np
import pytest

from lmdbvid import LMDBVideoDataset, RandomResizedCrop, Store
from lmdbvid.media import core
from lmdbvid.media.decode import images
from lmdbvid.media.decode.plain import PlainDecoder
from lmdbvid.media.pixels import colors, convert, painter
from lmdbvid.media.reading import compiled, parking
from tools.support.commands import python
from tools.support.media import encode, image_bytes, pack_one, plain_decode, psnr, write

pytestmark = pytest.mark.core
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="FFmpeg rounds differently here")


def refuse(*_):
    pytest.fail("the plain path ran")


@pytest.fixture
def core_alone(monkeypatch):
    monkeypatch.setattr(convert, "to_rgb", refuse)
    monkeypatch.setattr(PlainDecoder, "frames", refuse)
    monkeypatch.setattr(images, "opened", refuse)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=ON_X86),
        pytest.param({"crop": (3, 5, 40, 50), "flip": True}, marks=ON_X86),
        {"size": 40},
        {"size": 200, "interpolation": "bicubic"},
    ],
)
def test_the_core_decodes_and_paints(options, packed, core_alone):
    assert Store(packed)[0].read([1, 30], **options).any()


def test_a_sample_is_one_call_into_the_core(packed, core_alone, monkeypatch):
    calls, feed = [], core.native.feed
    assert compiled.loop_works()
    monkeypatch.setattr(core.native, "feed", lambda *a: calls.append(1) or feed(*a))
    parking.clear()
    LMDBVideoDataset(packed, frames=40, crop=RandomResizedCrop(32, views=2))[0]
    assert calls == [1]  # for runs from three keyframes


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv444p"),
        ("a.mp4", "libx264", "yuv422p10le"),
        ("a.mp4", "libx264", "yuvj420p"),
        ("a.mp4", "libx265", "yuv420p10le"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.mp4", "libsvtav1", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj422p"),
        ("a.mkv", "ffv1", "gray"),
        ("a.mkv", "ffv1", "yuv411p"),
        ("a.mov", "prores_ks", "yuv422p10le"),
    ],
)
def test_the_core_takes_the_usual_codecs_and_formats(name, codec, pixel_format, tmp_path, request):
    video = pack_one(encode(tmp_path / name, codec, frames=6, pix_fmt=pixel_format))
    exact = video.read([5, 1], crop=(3, 5, 81, 111), size=(50, 60), exact=True)
    request.getfixturevalue("core_alone")
    assert psnr(video.read([5, 1], crop=(3, 5, 81, 111), size=(50, 60)), exact) > 40


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_a_resized_jpeg_is_not_decoded_whole(options, tmp_path, request):
    video = pack_one(write(tmp_path / "a.jpg", image_bytes("JPEG", size=(200, 300), **options)))
    request.getfixturevalue("core_alone")
    assert video.read(crop=(10, 10, 100, 120), size=64).any()


@pytest.mark.parametrize("size", [(200, 300), (37, 41), (9, 130)])
@pytest.mark.parametrize("options", [{"subsampling": n} for n in (0, 1, 2)] + [{"progressive": True}])
def test_a_jpeg_without_an_index_gives_the_same_pixels(options, size, tmp_path, request):
    path = write(tmp_path / "a.jpg", image_bytes("JPEG", size=size, **options))
    video, crop = pack_one(path), (1, 2, size[0] - 3, size[1] - 3)
    without = pack_one(path)
    assert bool(without.reader.track.pop("jpeg_index", None)) == ("progressive" not in options)
    assert np.array_equal(without.read(crop=crop), video.read(crop=crop))
    exact = video.read(crop=crop, size=64, exact=True)
    request.getfixturevalue("core_alone")
    assert np.array_equal(without.read(crop=crop, size=64), video.read(crop=crop, size=64))
    assert psnr(video.read(crop=crop, size=64), exact) > 35


@pytest.mark.parametrize("height", [96, 98])
def test_interlaced_frames_are_converted_field_by_field(height, tmp_path):
    if height % 4 and av.library_versions["libswscale"][0] >= 10:
        pytest.skip("FFmpeg 9 refuses fields that share a row of chroma")
    options = {"flags": "+ildct+ilme"}
    path = encode(tmp_path / "a.mpg", "mpeg2video", frames=4, size=(height, 128), options=options)
    assert np.array_equal(pack_one(path).read(crop=(3, 5, 90, 99)), plain_decode(path)[:, 3:93, 5:104])


@pytest.mark.parametrize("width", [8, 14, 16])
def test_narrow_frames_are_exact(width, tmp_path):
    path = encode(tmp_path / "a.mp4", frames=4, size=(32, width))
    assert np.array_equal(pack_one(path).read(), plain_decode(path))


@pytest.fixture
def checks_forgotten():
    yield compiled.loop_works.cache_clear(), painter.rounds_as_ffmpeg.cache_clear()
    compiled.loop_works.cache_clear(), painter.rounds_as_ffmpeg.cache_clear()


@pytest.mark.parametrize("why", ["another version", "another layout"])
def test_with_another_ffmpeg_pyav_feeds_the_painter(why, packed, monkeypatch, request):
    expected = Store(packed)[0].read([1, 30], size=40)
    request.getfixturevalue("checks_forgotten")
    if why == "another version":
        monkeypatch.setattr(compiled, "LIBAVCODEC_VERSIONS", ())
    else:  # as if a frame's colour tags lay elsewhere
        opened = compiled._open
        monkeypatch.setattr(compiled, "_open", lambda codec: opened(codec | {"color": [1, 1, 2, 2]}))
    monkeypatch.setattr(convert, "to_rgb", refuse)
    monkeypatch.setattr(compiled.CompiledDecoder, "read", refuse)
    assert np.array_equal(Store(packed)[0].read([1, 30], size=40), expected)
    assert "PyAV's loop" in compiled.describe()


def test_where_ffmpeg_rounds_otherwise_unresized_frames_are_its_own(packed, checks_forgotten, monkeypatch):
    def rounded_otherwise(*arguments):
        return to_rgb(*arguments) | 1

    to_rgb = convert.to_rgb
    for module in (colors, convert, painter):
        monkeypatch.setattr(module, "to_rgb", rounded_otherwise)
    assert (Store(packed)[0].read([1]) & 1).all()


def test_without_the_core_the_plain_path_reads_and_says_so_once(packed):
    script = """
import sys, warnings
sys.modules["lmdbvid.media.core._core"] = None
import lmdbvid, lmdbvid.cli
with warnings.catch_warnings(record=True, action="always") as said:
    first, second, *_ = lmdbvid.Store(sys.argv[1])
    print((first.read(size=40) == first.read(size=40, exact=True)).all(), second.read([0]).shape)
print([str(warning.message)[:47] for warning in said])
lmdbvid.cli.main(["bench", sys.argv[1], "--seconds", "0"], standalone_mode=False)
"""
    pixels, warned, *bench = python("-c", script, packed).splitlines()
    assert (pixels, warned) == ("True (1, 96, 128, 3)", "['lmdbvid was installed without its compiled core']")
    assert core.NOT_BUILT in bench
