"""8-bit RGB is what a viewer shows, in every way of storing and reading it, unless the Store says not."""

import io
import pickle
import struct
import zlib

import av
import numpy as np
import pytest
from PIL import Image

from lmdbvid import (
    InputError,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    Store,
    Stream,
    import_dataset,
    pack,
    unpack,
    verify,
)
from lmdbvid.media import core
from lmdbvid.media.pixels import tone_map
from tools.support.colors import HLG, PQ, PROFILES, SRGB, hdr_video, shown_by_pillow, tone_mapped_by_ffmpeg
from tools.support.media import picture, plain_decode

STORAGES = [{}, {"transcode": True, "codec": "lossless"}]


def packed(tmp_path, media, **options):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.lmdb"
    assert not pack([Item("a", media)], path, workers=1, progress=False, **options).skipped
    return path


def distance(one, other):
    return np.abs(one.astype(float) - other)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def assert_every_read_agrees(video):
    whole = video.read()
    assert np.array_equal(video.read(crop=(5, 7, 20, 31), flip=True), whole[:, 5:25, 7:38][:, :, ::-1])
    assert np.array_equal(np.stack([frame for _, frame in video.iter_frames()]), whole)
    resized = np.stack(
        [Image.fromarray(frame).resize((32, 24), Image.Resampling.BILINEAR) for frame in whole]
    )
    assert np.array_equal(video.read(size=(24, 32), exact=True), resized)
    assert distance(video.read(size=(24, 32)), resized).mean() < 6


@pytest.fixture(scope="module", params=[(PQ, True), (HLG, False)], ids=["hdr10", "hlg"])
def hdr(request, tmp_path_factory):
    transfer, with_screen = request.param
    path = hdr_video(tmp_path_factory.mktemp("hdr") / "a.mp4", transfer, with_screen=with_screen)
    return path, tone_mapped_by_ffmpeg(path)


def test_hdr_is_tone_mapped_as_by_ffmpeg(hdr, tmp_path, monkeypatch):
    source, wanted = hdr
    assert distance(plain_decode(source), wanted).mean() > 12
    paths = [packed(tmp_path, source, **options) for options in STORAGES]
    copies = [import_dataset(path, f"{path}.copy", workers=1).path for path in paths]
    monkeypatch.setattr(tone_map, "of_tags", None)  # a reader needs nothing but the pack
    for path in [*paths, *copies]:
        video, stored = Store(path)[0], Store(path, colors="stored")[0]
        assert distance(video.read(), wanted).mean() < 4
        assert np.array_equal(video.read(), Store(paths[0])[0].read())
        assert np.array_equal(stored.read(), plain_decode(source))
        assert np.array_equal(video.read(dtype=np.uint16), stored.read(dtype=np.uint16))
        assert_every_read_agrees(video)
        assert not verify(path, decode=True, progress=False).problems


def test_transcoding_and_spans_of_hdr_show_the_same(hdr, tmp_path):
    source, wanted = hdr
    lossy = {"transcode": True, "crf": 0}
    copy = import_dataset(packed(tmp_path, source), tmp_path / "copy", workers=1, **lossy).path
    for path in (packed(tmp_path, source, **lossy), copy):
        assert distance(Store(path)[0].read(), wanted).mean() < 8
        assert np.array_equal(Store(path)[0].read(), Store(path, colors="stored")[0].read())
    for options in ({}, lossy):
        span = Store(packed(tmp_path, Stream(source, start=7 / 30), **options))[0]
        assert distance(span.read(), wanted[7:]).mean() < 8


def test_a_sweep_maps_each_frame_once_and_keeps_two_stores_apart(hdr, tmp_path):
    path = packed(tmp_path, hdr[0])
    videos = [Store(path, colors=colors)[0] for colors in ("shown", "stored")]
    wanted = [np.stack([frame for _, frame in video.iter_frames(size=16)]) for video in videos]
    for start in range(0, 8, 2):
        for video, frames in zip(videos, wanted, strict=True):
            assert np.array_equal(video.read(range(start, start + 4), size=16), frames[start : start + 4])


def test_a_track_without_its_tone_map_gets_that_of_its_first_frame(hdr, tmp_path):
    """As in a pack of release 0.1."""
    video = Store(packed(tmp_path, hdr[0]))[0]
    wanted = video.read([3])
    del video.reader.track["tone_map"]
    assert np.array_equal(video.read([3]), wanted)


@pytest.mark.core
def test_the_core_looks_colours_up_as_numpy_does(monkeypatch):
    rng = np.random.default_rng(0)
    table = tone_map.ToneMap(zlib.compress(rng.bytes(3 * 33**3)))
    pixels = rng.integers(0, 256, (300, 300, 3), np.uint8)
    by_core, by_numpy = pixels.copy(), pixels.copy()
    table(by_core)
    monkeypatch.setattr(core, "BUILT", False)
    table(by_numpy)
    assert np.array_equal(by_core, by_numpy) and not np.array_equal(by_core, pixels)


def test_a_png_that_names_hdr_colours(tmp_path):
    file, chunk = saved(picture(), "PNG"), b"cICP" + bytes([9, HLG, 0, 1])
    file = file[:33] + struct.pack(">I", 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + file[33:]
    wanted = np.array(picture())
    tone_map.of_tags(9, HLG)(wanted)
    assert np.array_equal(Store(packed(tmp_path, file))[0].read()[0], wanted)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *(("RGB", format, {}) for format in ("JPEG", "PNG", "TIFF", "WEBP")),
        ("RGB", "JPEG", {"progressive": True}),
        ("L", "JPEG", {}),
        ("L", "PNG", {}),
        ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}),
    ],
)
def test_a_profile_is_applied_as_by_pillow(mode, format, options, tmp_path):
    file = saved(picture().convert(mode), format, icc_profile=PROFILES[mode], **options)
    wanted, own = shown_by_pillow(file), np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    assert distance(wanted, own).max() > 10
    for media, storage in [(file, {}), ([file, file], {}), *((one, STORAGES[1]) for one in (file, [file]))]:
        path = packed(tmp_path, media, **storage)
        assert distance(Store(path)[0].read(), wanted).max() <= 2
        assert (Store(path, colors="stored")[0].read() == own).all()
        assert (Store(path)[0].read(dtype=np.uint16) == own * np.uint16(257)).all()
        assert_every_read_agrees(Store(path)[0])
    encoded = Store(packed(tmp_path, [file] * 2, transcode=True, crf=0))[0].read()
    shrunk = Store(packed(tmp_path, file, short_side=47))[0].read(size=(48, 64))
    for pixels in (encoded, shrunk):
        assert distance(pixels.mean((0, 1, 2)), wanted.mean((0, 1))).max() < 2.5


@pytest.mark.parametrize(
    "profile", [SRGB, PROFILES["CMYK"], PROFILES["RGB"][:200], b"nonsense"], ids=range(4)
)
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_srgb_and_profiles_that_do_not_apply_change_nothing(format, profile, tmp_path):
    file = saved(picture(), format, icc_profile=profile)
    assert np.array_equal(Store(packed(tmp_path, file))[0].read()[0], Image.open(io.BytesIO(file)))


def test_a_profile_in_several_segments(tmp_path):
    file = saved(picture(), "JPEG", icc_profile=PROFILES["RGB"] + bytes(150_000))
    assert distance(Store(packed(tmp_path, file))[0].read(), shown_by_pillow(file)).max() <= 2


def cut_out():
    """Hidden colours at the left, and half transparent in the middle."""
    rgba = np.array(picture().convert("RGBA"))
    rgba[:, :16, 3], rgba[:, 16:32, 3] = 0, 128
    alpha = rgba[..., 3:] / 255
    return rgba, np.rint(rgba[..., :3] * alpha + 255 * (1 - alpha))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "animation", "after an opaque frame"])
def test_transparency_lies_over_white(format, storage, tmp_path):
    rgba, wanted = cut_out()
    image = Image.fromarray(rgba)
    if format == "animation":
        media = saved(picture().convert("RGBA"), "PNG", save_all=True, append_images=[image])
    elif format == "after an opaque frame":
        media = [saved(picture(), "PNG"), saved(image, "PNG")]
    else:
        media = saved(image, format, lossless=True, exact=True)
    path = packed(tmp_path, media, **storage)
    assert distance(Store(path)[0].read([-1]), wanted).max() <= 1
    assert_every_read_agrees(Store(path)[0])
    if not (storage and format == "animation"):
        assert np.array_equal(Store(path, colors="stored")[0].read([-1])[0], rgba[..., :3])


@pytest.mark.parametrize("storage", [*STORAGES, {"transcode": True, "crf": 0}])
@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mov", "png", "rgba"), ("a.mkv", "ffv1", "yuva420p"), ("a.webm", "libvpx-vp9", "yuva420p")],
)
def test_a_transparent_video_lies_over_white(name, codec, pixel_format, storage, tmp_path):
    rgba, wanted = cut_out()
    with av.open(str(tmp_path / name), "w") as output:
        stream = output.add_stream(
            codec, 30, {"lossless": "1"}, pix_fmt=pixel_format, height=48, width=64, thread_count=1
        )
        for _ in range(3):
            frame = av.video.reformatter.VideoReformatter().reformat(
                av.VideoFrame.from_ndarray(rgba, "rgba"), format=pixel_format, threads=1
            )
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    path = packed(tmp_path, tmp_path / name, **storage)
    unpack(path, tmp_path / "files", progress=False)
    for video in (Store(path)[0], Store(import_dataset(tmp_path / "files", tmp_path / "again").path)[0]):
        assert video.read()[:, :, :14].min() > 245 and distance(video.read(), wanted).mean() < 5
        assert_every_read_agrees(video)
    if not storage:
        assert np.array_equal(Store(path, colors="stored")[0].read(), plain_decode(tmp_path / name))


def test_the_choice_goes_wherever_the_store_does(tmp_path):
    rgba, shown = cut_out()
    path, own = packed(tmp_path, saved(Image.fromarray(rgba), "PNG")), rgba[..., :3]
    stored = Store(path, colors="stored")
    for store in (pickle.loads(pickle.dumps(stored)), Store(stored)):
        dataset = pickle.loads(pickle.dumps(LMDBVideoDataset(store, layout="THWC")))
        assert store.colors == "stored" and np.array_equal(dataset[0]["video"][0], own)
    assert np.array_equal(LMDBImageFolder(path)[0][0], own)  # as torchvision's
    assert distance(np.asarray(LMDBImageFolder(Store(path))[0][0]), shown).max() <= 1
    with pytest.raises(InputError, match="colors"):
        Store(path, colors="srgb")


def test_dropping_bits_is_said(tmp_path):
    file = saved(Image.fromarray(np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)), "PNG")
    for number, (options, drops) in enumerate(
        [({}, False), (STORAGES[1], False), ({"transcode": True}, True)]
    ):
        report = pack([Item("a", [file] * 2)], tmp_path / str(number), workers=1, **options)
        assert ["more than 8 bits" in note for note in report.notes] == [True] * drops
