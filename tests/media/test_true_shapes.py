"""Whatever resamples gives pixels their true shape, and an item's streams stay in line with each other."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from lmdbvid import (
    Buckets,
    BucketSampler,
    CenterCrop,
    Item,
    LMDBVideoDataset,
    PackError,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Store,
    Stream,
    annotate,
    import_dataset,
    merge,
    pack,
)
from lmdbvid.packs.video import read_to_show
from tools.support.media import encode, image_bytes


def png(array, palette=False, **options):
    image, file = Image.fromarray(array), io.BytesIO()
    if palette:
        image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(file, "PNG", **options)
    return file.getvalue()


def anamorphic(path, aspect):
    """96x160 as stored, with what is shown as a square of 24 in the middle."""
    pixels, half = np.zeros((96, 160, 3), np.uint8), round(12 / aspect)
    pixels[36:60, 80 - half : 80 + half] = 255
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 30, {"crf": "0"}, height=96, width=160, thread_count=1)
        stream.codec_context.sample_aspect_ratio = aspect
        planes = np.vstack([pixels[..., 0], np.full((48, 160), 128, np.uint8)])
        for _ in range(2):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        output.mux(stream.encode(None))
    return {"video": path, "mask": [png(pixels[..., 0] // 255, palette=True)] * 2}


def squareness(frame):
    bright = np.asarray(frame)[..., 0] > np.asarray(frame).max() // 2
    return bright.any(0).sum() / bright.any(1).sum()


@pytest.mark.parametrize("options", [{}, {"transcode": True, "short_side": 80}])
@pytest.mark.parametrize("aspect", [Fraction(1, 3), Fraction(3, 2)])
def test_a_square_stays_square(aspect, options, tmp_path):
    path = pack([Item("a", anamorphic(tmp_path / "a.mp4", aspect))], tmp_path / "p", **options).path
    crops = [
        64,
        CenterCrop(64, exact=True),
        CenterCrop(60, short_side=64, antialias=False),
        Resize(64),
        RandomCrop((64, 64), short_side=64),
        RandomResizedCrop(64, scale=(1, 1), ratio=(1, 1)),
    ]
    for crop in crops:
        for streams in (["video", "mask"], ["mask", "video"]):
            sample = LMDBVideoDataset(path, frames=1, crop=crop, streams=streams, layout="THWC")[0]
            if not isinstance(crop, RandomCrop):  # which may cut the square
                assert squareness(sample["video"][0]) == pytest.approx(1, abs=0.12), crop
            else:
                assert sample["crop"][2] / sample["crop"][3] == pytest.approx(float(aspect), rel=0.1)
            assert ((sample["video"][..., :1] > 128) != sample["mask"]).float().mean() < 0.03
    video = Store(path)[0]
    assert squareness(read_to_show(video, [0], (120, 160))[0]) == pytest.approx(1, abs=0.12)
    assert video.read().shape[1:3] == (video.height, video.width) != video.true_size


def test_nearly_square_pixels_count_as_square(tmp_path):
    pack([Item("a", anamorphic(tmp_path / "a.mp4", Fraction(101, 100)))], tmp_path / "p")
    assert Store(tmp_path / "p")[0].true_size == (96, 160)


def test_buckets_go_by_the_true_shape(tmp_path):
    items = [Item(f"{n}.mp4", anamorphic(tmp_path / f"{n}.mp4", Fraction(1, n))) for n in (1, 3)]
    path = merge([pack(items, tmp_path / "p").path], tmp_path / "merged").path
    annotate(path, [{"path": "3.mp4"}, {"path": "1.mp4"}], split="listed")
    buckets = Buckets({(2, 32, 56): 2, (2, 56, 32): 2})
    for split in ("items", "listed"):
        dataset = LMDBVideoDataset(path, split=split, frames=buckets.frames, crop=buckets.crop)
        batches = [[dataset[index] for index in batch] for batch in BucketSampler(dataset, buckets)]
        assert {one["key"]: one["video"].shape[2:] for (one,) in batches} == {
            "1.mp4": (32, 56),
            "3.mp4": (56, 32),
        }


@pytest.mark.parametrize("options", [{}, {"transcode": True}, {"transcode": True, "codec": "lossless"}])
def test_shrinking_keeps_the_scale_of_a_pair(options, tmp_path):
    low, high, other = (image_bytes(size=size) for size in [(30, 50), (120, 200), (90, 100)])
    media = {"gt": high, "lq": low, "camera": other}
    items = [Item("a", {name: [file] for name, file in media.items()} if options else media)]
    direct = pack(items, tmp_path / "direct", short_side=20, **options).path
    copy = import_dataset(
        pack(items, tmp_path / "whole").path, tmp_path / "copy", short_side=20, **options
    ).path
    for item in (Store(direct)[0], Store(copy)[0]):
        sizes = {name: (item.stream(name).height, item.stream(name).width) for name in media}
        assert sizes["gt"] == (80, 4 * sizes["lq"][1]) and sizes["lq"][0] == sizes["camera"][0] == 20


def test_a_further_stream_of_ids_or_depth_is_raw_unless_told(tmp_path):
    ids, depth = np.eye(8, dtype=np.uint8), np.arange(64, dtype=np.uint16).reshape(8, 8)
    clip = encode(tmp_path / "d.mkv", "ffv1", frames=1, size=(8, 8), pix_fmt="gray16le")
    media = {"first": png(ids, True), "ids": png(ids, True), "depth": [png(depth)], "clip": clip}
    media |= {"grey": png(ids), "told": Stream(png(ids, True), raw=False)}
    item = Store(pack([Item("a", media)], tmp_path / "p").path)[0]
    channels = {name: item.stream(name).read().shape[-1] for name in media}
    assert channels == {"first": 3, "ids": 1, "depth": 1, "clip": 1, "grey": 3, "told": 3}
    assert (item.stream("ids").read()[0, ..., 0] == ids).all() and (
        item.stream("depth").read()[0, ..., 0] == depth
    ).all()


@pytest.mark.parametrize("options", [{}, {"short_side": 8}, {"transcode": True, "codec": "lossless"}])
def test_a_mask_follows_the_exif_turn_of_its_picture_or_is_refused(options, tmp_path):
    mask = np.zeros((16, 24), np.uint8)
    mask[:8, :8] = 1

    def turned(array, orientation, palette=False):
        exif = Image.Exif()
        exif[0x0112] = orientation
        return png(array, palette, exif=exif)

    masks = {
        "as stored": (6, png(mask, True)),
        "as shown": (6, png(np.rot90(mask, -1).copy(), True)),
        "tagged alike": (3, turned(mask, 3, True)),
    }
    items = [
        Item(key, {"video": turned(mask * 255, turn), "mask": file}) for key, (turn, file) in masks.items()
    ]
    for item in Store(pack(items, tmp_path / "p", **options).path):
        values = item.stream("mask").read()
        assert ((item.read(size=values.shape[1:3])[..., :1] > 128) == values).mean() > 0.97, item.key
    with pytest.raises(PackError, match="nothing says whether the stream 'mask'"):
        pack(
            [Item("a", {"video": turned(mask * 255, 3), "mask": png(mask, True)})], tmp_path / "q", **options
        )
