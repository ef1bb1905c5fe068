"""`--codec lossless`: the pixels of a default pack, from tiles."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from lmdbvid import (
    Clip,
    ClipLoader,
    DamagedPackError,
    InputError,
    Item,
    LMDBVideoDataset,
    RandomCrop,
    Store,
    Stream,
    import_dataset,
    merge,
    pack,
    unpack,
    verify,
)
from lmdbvid.media import core
from lmdbvid.media.tiles.planes import planes_of_frame
from tools.support.commands import cli
from tools.support.media import encode, image_bytes, pack_one, plain_decode, psnr
from tools.support.values import PALETTE, handwritten_png, image_file, noise, video_file
from tools.support.web import serving

LOSSLESS = {"transcode": True, "codec": "lossless"}
SIZE = (150, 276)  # two rows of three tiles, of which the last are cut short
READS = [
    {},
    {"crop": (0, 0, 100, 100)},
    {"crop": (127, 127, 3, 131), "flip": True},
    {"crop": (131, 1, 18, 270)},
    {"crop": (3, 140, 140, 130), "size": (50, 60), "exact": True},
    {"crop": (3, 140, 140, 130), "size": 70},
    {"crop": (129, 130, 20, 40), "dtype": np.uint16},
]


def packed(items, folder, **options):
    path = folder / f"{len(list(folder.iterdir()))}.lmdb"
    return Store(pack(items, path, workers=1, progress=False, strict=True, **options).path)


def imported(folder):
    return Store(import_dataset(folder, f"{folder}.lmdb", workers=1, progress=False).path)


def assert_same_pixels(video, default, reads=READS):
    assert video.codec == "lossless"
    assert np.array_equal(video.timestamps, default.timestamps)
    for options in reads:
        frames = [video.num_frames - 1, 0, 0]
        assert np.array_equal(video.read(frames, **options), default.read(frames, **options)), options


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.mp4", "libx264", "yuv420p", {}),
        ("a.mp4", "libx264", "yuvj420p", {}),
        ("a.mp4", "libx264", "yuv444p", {}),
        ("a.mp4", "libx264", "yuv422p10le", {}),
        ("a.mpg", "mpeg2video", "yuv420p", {"flags": "+ildct+ilme"}),
        ("a.mkv", "ffv1", "yuv420p16le", {}),
        ("a.mkv", "ffv1", "yuv410p", {}),
        ("a.mkv", "ffv1", "gray", {}),
        ("a.mkv", "ffv1", "gray12le", {}),
        ("a.mkv", "ffv1", "gbrp12le", {}),
        ("a.mkv", "ffv1", "yuva420p", {}),
        ("a.mkv", "ffv1", "bgr0", {}),
        ("a.mov", "png", "rgb48be", {}),
        ("a.avi", "rawvideo", "yuyv422", {}),
    ],
)
def test_video_gives_the_pixels_of_a_default_pack(name, codec, pixel_format, options, tmp_path):
    size = (152, 276) if options else SIZE  # each field needs its own chroma
    path = encode(tmp_path / name, codec, frames=4, size=size, pix_fmt=pixel_format, options=options)
    video, default = pack_one(path, **LOSSLESS), pack_one(path)
    assert np.array_equal(video.read(), plain_decode(path))
    assert_same_pixels(video, default, [one for one in READS if one.get("size") != 70])
    assert psnr(video.read(size=70), default.read(size=70)) > 40


def test_colour_tags_and_rotation_are_kept(tmp_path):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2
        stream.set_display_rotation(90)

    path = encode(tmp_path / "a.mp4", frames=3, size=SIZE[::-1], prepare=prepare)
    assert_same_pixels(pack_one(path, **LOSSLESS), pack_one(path))


def deep_png(seed, channels):
    values = noise((*SIZE, channels), np.uint16, seed=seed).astype(">u2")
    return handwritten_png(list(values), SIZE[1], 16, 2 if channels == 3 else 0)


FRAME_FILES = {
    "png": lambda seed: image_bytes("PNG", SIZE, seed),
    "tiff": lambda seed: image_bytes("TIFF", SIZE, seed),
    "grey": lambda seed: image_file(noise((*SIZE, 1), seed=seed)),
    "palette": lambda seed: image_file(noise((*SIZE, 1), high=4, seed=seed), palette=PALETTE),
    "deep": lambda seed: deep_png(seed, 3),
    "deep grey": lambda seed: deep_png(seed, 1),
}


@pytest.mark.parametrize("kind", FRAME_FILES)
def test_frame_files_and_stills_do_too(kind, tmp_path):
    files = list(map(FRAME_FILES[kind], range(3)))
    items = [Item("frames", files), Item("still", files[0])]
    for video, default in zip(packed(items, tmp_path, **LOSSLESS), packed(items, tmp_path), strict=True):
        assert_same_pixels(video, default, [one for one in READS if one.get("size") != 70])
        assert psnr(video.read(size=70), default.read(size=70)) > 40


def test_files_with_transparency_stay_as_they_are(tmp_path):
    """Tiles hold one set of numbers, and these have two: as shown and as stored."""
    items = [Item("frames", [image_file(noise((*SIZE, 4), seed=seed)) for seed in range(2)])]
    video, default = packed(items, tmp_path, **LOSSLESS)[0], packed(items, tmp_path)[0]
    assert (video.codec, np.array_equal(video.read(), default.read())) == ("png", True)


def test_jpegs_stay_as_they_are(tmp_path):
    files = [image_bytes("JPEG", seed=seed) for seed in range(2)]
    store = packed([Item("frames", files), Item("still.jpg", files[0])], tmp_path, **LOSSLESS)
    unpack(store.path, tmp_path / "out")
    found = [path.read_bytes() for path in sorted((tmp_path / "out").rglob("*.jpg"))]
    assert found == [*files, files[0]]


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "uint16", "int32", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_raw_arrays_keep_every_bit_and_unpack(dtype, channels, tmp_path):
    bits = noise((3, *SIZE, channels * np.dtype(dtype).itemsize), high=2 if dtype == "bool" else None)
    values, picture = bits.view(dtype), noise((3, *SIZE, 3))
    store = packed([Item("a", {"rgb": Stream(picture), "depth": Stream(values, raw=True)})], tmp_path)
    unpack(store.path, tmp_path / "out")
    for video in (store[0], imported(tmp_path / "out")[0]):
        assert np.array_equal(video.read(), picture)
        assert video.stream("depth").read().tobytes() == bits.tobytes()
        assert (
            video.stream("depth").read([1], crop=(120, 130, 20, 9)).tobytes()
            == bits[1, 120:140, 130:139].tobytes()
        )


def test_arrays_are_lossless_unless_another_codec_is_named(tmp_path):
    frames = plain_decode(encode(tmp_path / "a.mp4", frames=20))
    deep = noise((2, 20, 30, 3), np.uint16)
    items = [Item("a", Stream(frames, fps=10, start=0.5, end=1.5)), Item("deep", Stream(deep))]
    store, small = packed(items, tmp_path), packed(items[:1], tmp_path, transcode=True)[0]
    assert (store[0].codec, store[0].fps, small.codec) == ("lossless", 10, "h264")
    assert np.array_equal(store[0].read(), frames[5:15])
    assert np.array_equal(store[1].read(dtype=np.uint16), deep)
    assert psnr(small.read(), frames[5:15]) > 28


@pytest.mark.parametrize("shape_and_type", [((2, 3, 8, 8), "u1"), ((2, 8, 8, 3), "f4"), ((0, 8, 8, 3), "u1")])
def test_an_array_that_is_no_picture_is_refused(shape_and_type, tmp_path):
    with pytest.raises(InputError, match=r"'a'.*shaped \(T, H, W, 3\).*raw=True"):
        packed([Item("a", Stream(np.zeros(*shape_and_type)))], tmp_path)


def test_raw_files_and_videos_keep_their_values(tmp_path):
    ids, depths = noise((6, *SIZE, 1), high=4), noise((6, *SIZE, 1), np.uint16)
    streams = {
        "rgb": encode(tmp_path / "a.mp4", frames=6, size=SIZE),
        "mask": Stream([image_file(one, palette=PALETTE) for one in ids], raw=True),
        "depth": Stream(video_file(depths, "gray16le"), raw=True),
    }
    for options, kept in [({}, slice(None)), ({"fps": 15, "short_side": 64}, slice(0, 6, 2))]:
        video = packed([Item("a", streams)], tmp_path, **LOSSLESS, **options)[0]
        assert [video.stream(name).codec for name in streams] == ["lossless"] * 3
        assert np.array_equal(video.stream("mask").read(), ids[kept])
        assert np.array_equal(video.stream("depth").read(), depths[kept])


@pytest.mark.parametrize("source", ["video", "files", "array"])
def test_short_side_and_fps(source, tmp_path):
    path = encode(tmp_path / "a.mp4", frames=12)
    frames = plain_decode(path)
    media = {"video": path, "files": list(map(image_file, frames)), "array": Stream(frames)}[source]
    video = packed([Item("a", media)], tmp_path, **LOSSLESS, short_side=48, fps=10)[0]
    expected = [Image.fromarray(frame).resize((64, 48), Image.Resampling.BICUBIC) for frame in frames[::3]]
    assert np.allclose(video.timestamps, np.arange(4) / 10)
    assert psnr(video.read(), expected) > 30


def test_unpack_gives_ffv1_and_png(tmp_path):
    path = encode(tmp_path / "a.mp4", frames=5, pix_fmt="yuv420p10le")
    files = [image_bytes(seed=seed) for seed in range(2)]
    store = packed([Item("a.mp4", path), Item("b", files)], tmp_path, **LOSSLESS)
    unpack(store.path, tmp_path / "out")
    (video,) = (tmp_path / "out").glob("a.*")
    with av.open(str(video)) as found, av.open(str(path)) as source:
        assert found.streams.video[0].codec.name == "ffv1"
        for pair in zip(found.decode(), source.decode(), strict=True):
            assert all(map(np.array_equal, *map(planes_of_frame, pair)))
    for found, file in zip(sorted((tmp_path / "out" / "b").glob("*.png")), files, strict=True):
        assert np.array_equal(Image.open(found), Image.open(io.BytesIO(file)))
    assert list(imported(tmp_path / "out").keys()) == ["a.mp4", "b"]


@pytest.mark.parametrize("options", [{}, LOSSLESS])
def test_deep_video_has_its_pixels_after_unpack_and_import(options, tmp_path):
    path = encode(tmp_path / "a.mp4", frames=3, pix_fmt="yuv420p10le")
    store = packed([Item("a.mp4", path)], tmp_path, **LOSSLESS)
    expected = [store[0].read(), store[0].read(dtype=np.uint16)]
    for folder in (tmp_path / "once", tmp_path / "twice"):
        unpack(store.path, folder)
        store = Store(import_dataset(folder, folder.with_suffix(".lmdb"), workers=1, **options).path)
        assert np.array_equal(store[0].read(), expected[0])
        assert np.array_equal(store[0].read(dtype=np.uint16), expected[1])


def test_import_and_merge_keep_the_pixels(folder, truth, packed_path, tmp_path):
    import_dataset(packed_path, tmp_path / "tiles", **LOSSLESS, workers=1, progress=False)
    merge([tmp_path / "tiles"], tmp_path / "merged")
    import_dataset(tmp_path / "merged", tmp_path / "h264", transcode=True, workers=1, progress=False)
    for video in Store(tmp_path / "merged"):
        assert video.codec == "lossless" and np.array_equal(video.read(), truth[video.key])
    assert psnr(Store(tmp_path / "h264")["run/0.mp4"].read(), truth["run/0.mp4"]) > 30
    assert not verify(tmp_path / "merged", decode=True).problems


@pytest.fixture
def packed_path(folder, tmp_path):
    return pack(folder, tmp_path / "default", workers=1, progress=False).path


def test_without_the_core_numpy_unpacks(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", frames=3, size=SIZE)
    store = packed([Item("a", path), Item("b", Stream(noise((2, *SIZE, 3))))], tmp_path, **LOSSLESS)
    expected = [[video.read(**options) for options in READS[:5]] for video in store]
    monkeypatch.setattr(core, "BUILT", False)
    monkeypatch.setattr(core, "native", None)
    monkeypatch.setattr(core, "warn_if_not_built", lambda: None)
    for video, pixels in zip(store, expected, strict=True):
        assert all(
            np.array_equal(video.read(**options), one) for options, one in zip(READS, pixels, strict=False)
        )


def test_damage_spoils_only_the_crops_of_its_tile(tmp_path):
    frames = noise((2, 256, 256, 3))
    store = packed([Item("a", Stream(frames))], tmp_path)
    row, file = store[0].reader.table.slice(0, 1)[0], store.path / "data.mdb"
    last_tile = store[0].item.blob.fetch(int(row["offset"] + row["size"]) - 100, 50)
    file.write_bytes(file.read_bytes().replace(last_tile, bytes(50)))
    assert np.array_equal(store[0].read(crop=(0, 0, 128, 256)), frames[:, :128])
    with pytest.raises(DamagedPackError, match="'a'"):
        store[0].read(crop=(127, 127, 2, 2))
    assert verify(store.path).problems


@pytest.mark.parametrize("through_loader", [False, True])
def test_a_crop_fetches_only_its_tiles_from_a_url(through_loader, tmp_path):
    frames = noise((4, 1024, 1024, 3))
    name = packed([Item("a", Stream(frames))], tmp_path).path.name
    with serving(tmp_path) as server:
        store = Store(f"{server.url}/{name}")
        dataset = LMDBVideoDataset(store, frames=Clip(2), crop=RandomCrop(100), layout="THWC")
        dataset.video(0)
        server.requests.clear()
        if through_loader:
            with ClipLoader(dataset, 1, workers=1, processes=0, prefetch=1) as loader:
                sample = {name: values[0] for name, values in next(iter(loader)).items()}
        else:
            sample = dataset[0]
    ranges = [request.headers["Range"].removeprefix("bytes=").split("-") for request in server.requests]
    sizes = [int(last) - int(first) for first, last in ranges]
    top, left = sample["crop"][:2].int()
    assert np.array_equal(
        sample["video"], frames[sample["frame_indices"], top : top + 100, left : left + 100]
    )
    assert max(sizes) < 3 * frames[0, :128, :128].nbytes
    assert through_loader or sum(sizes) < frames[0].nbytes / 4  # a loader fetches for later epochs too


def test_the_packer_says_early_how_large_the_pack_will_be(folder, tmp_path):
    result = cli("pack", folder, tmp_path / "a.lmdb", "--transcode", "--codec", "lossless")
    forecast = float(result.output.split("will take about ")[1].split(" MB")[0])
    assert 0.6 < forecast * 1e6 / (tmp_path / "a.lmdb" / "data.mdb").stat().st_size < 1.4
