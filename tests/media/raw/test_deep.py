"""Pictures in 16 bits, and the notes about those that may be no pictures."""

import os
import shutil
import subprocess

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from lmdbvid import Item, Store, pack
from tools.support.media import encode, image_bytes
from tools.support.values import PALETTE, handwritten_png, image_file, noise, video_file

SIZE = (48, 64)
DEEP_RGB = noise((3, *SIZE, 3), np.uint16)
DEEP_GREY = DEEP_RGB[..., :1].copy()
FORMATS = ["yuv420p10le", "yuv422p10le", "yuv444p12le", "gray12le", "gbrp10le"]


def tag_bt2020(stream):
    stream.codec_context.colorspace = 9


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("deep")
    media = {
        name: encode(root / f"{name}.mkv", "ffv1", frames=3, size=SIZE, pix_fmt=name, prepare=prepare)
        for name, prepare in zip([*FORMATS, "yuv420p"], [tag_bt2020, *[None] * 5], strict=True)
    }
    media["video"] = video_file(DEEP_RGB, "gbrp16le")
    media["rgb"] = [handwritten_png(frame.astype(">u2"), SIZE[1], 16, 2) for frame in DEEP_RGB]
    media["grey"] = [image_file(frame) for frame in DEEP_GREY]
    return Store(pack([Item(*pair) for pair in media.items()], root / "pack", workers=1, progress=False).path)


def source_of(store, name):
    return os.path.join(os.path.dirname(store.path), f"{name}.mkv")


@pytest.mark.parametrize("name", FORMATS)
def test_deep_video_is_ffmpegs_rgb48(store, name):
    with av.open(source_of(store, name)) as file:
        frames = [
            VideoReformatter()
            .reformat(frame, format="rgb48le", interpolation="BICUBIC", threads=1)
            .to_ndarray()
            for frame in file.decode()
        ]
    np.testing.assert_array_equal(store[name].read(dtype=np.uint16), np.stack(frames), strict=True)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
@pytest.mark.parametrize("name", FORMATS)
def test_the_ffmpeg_command_agrees(store, name):
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        source_of(store, name),
        "-pix_fmt",
        "rgb48le",
        "-f",
        "rawvideo",
        "-",
    ]
    expected = np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.uint16)
    assert np.abs(store[name].read(dtype=np.uint16).ravel().astype(int) - expected).max() < 64  # 0 with 9.0


@pytest.mark.parametrize(("key", "expected"), [("video", DEEP_RGB), ("rgb", DEEP_RGB), ("grey", DEEP_GREY)])
def test_every_bit_comes_through_a_crop_and_a_flip(store, key, expected):
    options = {"crop": (3, 5, 20, 31), "flip": True, "dtype": np.uint16}
    pixels = store[key].read([2, 0], **options)
    assert pixels.shape == (2, 20, 31, 3)
    assert (pixels == expected[[2, 0], 3:23, 5:36][:, :, ::-1]).all()
    assert np.array_equal([frame for _, frame in store[key].iter_frames([2, 0], **options)], pixels)


def test_resizing_keeps_the_low_bits(store):
    options = {"crop": (3, 5, 40, 50), "size": (17, 23), "flip": True, "exact": True}
    deep, shallow = (store["video"].read(dtype=dtype, **options) for dtype in (np.uint16, np.uint8))
    assert np.abs(deep / 257 - shallow).max() < 2.5
    assert len(np.unique(deep)) > 1000


def test_8_bits_reach_the_full_range(store):
    video = store["yuv420p"]
    assert np.array_equal(video.read(dtype=np.uint16), video.read().astype(int) * 257)


@pytest.mark.parametrize("transcode", [False, True])
def test_a_further_stream_of_ids_or_depth_is_raw_and_a_doubtful_one_gets_a_note(tmp_path, transcode):
    ids = noise((*SIZE, 1), high=4)
    suspects = {
        "palette": [image_file(ids, palette=PALETTE)] * 2,
        "grey": image_file(ids * 80),
        "deep": image_file(DEEP_GREY[0]),
        "video": video_file(DEEP_GREY, "gray16le"),
    }
    items = [Item(key, {"video": image_bytes("PNG", SIZE), "it": media}) for key, media in suspects.items()]
    store = Store(pack(items, tmp_path / "pack", workers=1, progress=False, transcode=transcode).path)
    tracks = {video.key: video.stream("it").reader.track for video in store}
    assert [key for key, track in tracks.items() if "raw" not in track] == ["grey"]
    assert [key for key, track in tracks.items() if "raw=True" in str(track.get("notes"))] == ["grey"]
