"""Raw streams give back the very numbers that were saved."""

import numpy as np
import pytest
from PIL import Image

from lmdbvid import InputError, Item, Store, Stream, import_dataset, merge, pack, unpack, verify
from tools.support.values import (
    LOSSLESS_HEVC,
    PALETTE,
    handwritten_png,
    handwritten_tiff,
    image_file,
    noise,
    video_file,
)

SHAPE = (5, 20, 28)
IDS, GREY, DEEP = noise((*SHAPE, 1), high=4), noise((*SHAPE, 1)), noise((*SHAPE, 1), np.uint16)
RGB, RGBA, DEEP_RGB = noise((*SHAPE, 3)), noise((*SHAPE, 4)), noise((*SHAPE, 3), np.uint16)
CODES = DEEP >> 4
SIGNED = (DEEP.astype(np.int32) - 30000) * 999
FLOATS = np.where(IDS == 0, np.nan, SIGNED / 7).astype(np.float32)


def files(frames, *args, **options):
    return frames, [image_file(frame, *args, **options) for frame in frames]


def tiffs(frames):
    return frames, [handwritten_tiff(frame) for frame in frames]


def deep_pngs(frames, color_type):
    return frames, [handwritten_png(frame.astype(">u2"), SHAPE[2], 16, color_type) for frame in frames]


def turned_right(values):
    exif = Image.Exif()
    exif[0x0112] = 6
    return np.rot90(values, -1, (1, 2)), files(values, exif=exif)[1]


TWO_BITS = (IDS.reshape(*SHAPE[:2], -1, 4) << np.array([6, 4, 2, 0])).sum(-1).astype(np.uint8)
CASES = {
    "palette": files(IDS, palette=PALETTE),
    "palette with transparency": files(IDS, palette=PALETTE, transparency=0),
    "palette bmp": files(IDS, "BMP", palette=PALETTE),
    "still": (IDS[:1], image_file(IDS[0], palette=PALETTE)),
    "1 bit": (IDS // 2, files(IDS > 1)[1]),
    "2 bits": (IDS, [handwritten_png(frame, SHAPE[2], 2, 0) for frame in TWO_BITS]),
    "grey": files(GREY),
    "rgb": files(RGB),
    "rgba": files(RGBA),
    "webp": files(RGB, "WEBP", lossless=True),
    "deep": files(DEEP),
    "deep pgm": files(DEEP, "PPM"),
    "deep rgb": deep_pngs(DEEP_RGB, 2),
    "deep grey and alpha": deep_pngs(DEEP_RGB[..., :2], 4),
    "exif": turned_right(DEEP),
    "tiff u16": files(DEEP, "TIFF", compression="tiff_lzw"),
    "tiff i8": tiffs(GREY.view(np.int8)),
    "tiff i16": tiffs(DEEP.view(np.int16)),
    "tiff i32": tiffs(SIGNED),
    "tiff u32": tiffs(SIGNED.view(np.uint32)),
    "tiff f32": tiffs(FLOATS),
    "tiff deep rgb": tiffs(DEEP_RGB),
    "tiff turned": (np.rot90(DEEP[:1], -1, (1, 2)), handwritten_tiff(DEEP[0], 6)),
    "tiff deep rgb turned": (np.rot90(DEEP_RGB[:1], -1, (1, 2)), handwritten_tiff(DEEP_RGB[0], 6)),
    "ffv1 grey": (GREY, video_file(GREY, "gray")),
    "ffv1 deep": (DEEP, video_file(DEEP, "gray16le")),
    "ffv1 rgb": (RGB, video_file(RGB, "rgb24", stored_as="bgr0")),
    "ffv1 deep rgb": (DEEP_RGB, video_file(DEEP_RGB, "gbrp16le")),
    "hevc": (CODES, video_file(CODES, "gray12le", "libx265", LOSSLESS_HEVC)),
}


def pack_raw(path, media, **options):
    items = [Item(key, Stream(one, raw=True)) for key, one in media.items()]
    return pack(items, path, workers=1, progress=False, **options)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("raw") / "pack"
    pack_raw(path, {key: media for key, (_, media) in CASES.items()}, transcode=True, short_side=16)
    assert list(Store(path).skipped()) == []
    return path


@pytest.mark.parametrize("key", CASES)
def test_values_survive_transcoding_and_every_way_of_reading(path, key):
    video, values = Store(path)[key], CASES[key][0]
    np.testing.assert_array_equal(video.read(), values, strict=True)
    order = [len(values) - 1, 0, 0]
    # A third of the size takes the middle one of every three.
    options = {"crop": (1, 2, 18, 15), "size": (6, 5), "flip": True}
    expected = values[order, 2:19:3, 3:17:3][:, :, ::-1]
    out = np.zeros_like(expected, order="C")
    assert video.read(order, out=out, **options) is out
    np.testing.assert_array_equal(out, expected)
    frames = [frame for _, frame in video.iter_frames(order, **options)]
    np.testing.assert_array_equal(np.stack(frames), expected, strict=True)


def test_another_dtype_is_refused(path):
    video = Store(path)["deep"]
    with pytest.raises(InputError, match="'deep': dtype must be numpy's uint16"):
        video.read(dtype=np.uint8)
    with pytest.raises(InputError, match=r"uint16 array of shape \(5, 20, 28, 1\)"):
        video.read(out=np.empty((*SHAPE, 3), np.uint8))


def test_a_merged_pack_verifies_and_names_the_feature(path, tmp_path):
    merge([path], tmp_path / "merged", progress=False)
    assert verify(tmp_path / "merged", decode=True, progress=False).problems == {}
    for pack_path in (path, tmp_path / "merged"):
        video = Store(pack_path)["hevc"]
        (part,) = video.row.table.pack.part_files()
        assert part.header["features"] == ["raw"]
        assert np.array_equal(video.read(), CODES)


def test_what_cannot_be_exact_is_refused(tmp_path):
    first, animation = Image.fromarray(RGB[0]), tmp_path / "animation.png"
    first.save(animation, save_all=True, append_images=[Image.fromarray(RGB[1])])
    refused = {
        "its pixels are yuv420p": video_file(RGB, "rgb24", stored_as="yuv420p"),
        "it is 28x20x1 uint16, but the first frame is 28x20x1 uint8": [
            image_file(GREY[0]),
            image_file(DEEP[0]),
        ],
        "it is 9x20x1 uint8": [image_file(GREY[0]), image_file(GREY[0, :, :9])],
        "unusual maximum": b"P5 2 1 100 \x01\x02",
        "an animation cannot": animation,
        "damaged PNG": image_file(DEEP[0])[:-400],
    }
    pack_raw(tmp_path / "pack", {"good": image_file(GREY[0]), **refused}, keep_damaged=True)
    reasons = dict(Store(tmp_path / "pack").skipped())
    assert {key: key in reasons[key] for key in reasons} == dict.fromkeys(refused, True)


@pytest.mark.parametrize("first", ["picture", "files", "video"])
@pytest.mark.parametrize("thinned_by", ["pack", "import"])
def test_raw_streams_lose_the_frames_that_their_picture_loses(tmp_path, first, thinned_by):
    """The three have different rates on their labels, and belong together by their number of frames."""
    numbers = np.arange(25, dtype=np.uint8)[:, None, None, None] + np.zeros((16, 16, 1), np.uint8)
    streams = {
        "picture": video_file(numbers * 10, "gray", fps=25),
        "files": Stream(files(numbers)[1], raw=True),
        "video": Stream(
            video_file(numbers.astype(np.uint16), "gray12le", "libx265", LOSSLESS_HEVC), raw=True
        ),
    }
    streams = {first: streams.pop(first), **streams}
    items = [Item("a", streams, arrays={"number": np.arange(25)})]
    one = {"workers": 1, "progress": False}

    def assert_kept(report, kept):
        video = Store(report.path)[0]
        assert video.streams == list(streams)
        assert np.rint(video.stream("picture").read().mean((1, 2, 3)) / 10).tolist() == kept
        assert video.read_array("number").tolist() == kept
        for name in ("files", "video"):
            assert np.array_equal(video.stream(name).read(), numbers[kept])
        assert not any("streams" in note for note in report.notes)
        assert verify(report.path, decode=True, **one).problems == {}

    thin, kept = {"transcode": True, "fps": 10, "short_side": 10, **one}, [0, 2, 5, 7, 10, 12, 15, 17, 20, 22]
    if thinned_by == "pack":
        report = pack(items, tmp_path / "thin", **thin)
    else:
        report = import_dataset(pack(items, tmp_path / "whole", **one).path, tmp_path / "thin", **thin)
    assert_kept(report, kept)

    unpack(report.path, tmp_path / "files", progress=False)
    back = import_dataset(tmp_path / "files", tmp_path / "back", **one)
    assert_kept(back, kept)
    assert Store(back.path)[0].stream("video").fps == Store(report.path)[0].stream("video").fps
    for source in ("thin", "files"):
        thinner = import_dataset(tmp_path / source, tmp_path / f"{source}-5", transcode=True, fps=5, **one)
        assert_kept(thinner, kept[::2])
