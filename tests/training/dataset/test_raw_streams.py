"""Masks and depth beside their picture, from the pack to the batch."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from examples import segmentation
from lmdbvid import (
    Buckets,
    CenterCrop,
    ClipLoader,
    InputError,
    Item,
    LMDBVideoDataset,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Store,
    Stream,
    View,
    pack,
    show,
)
from tools.support.values import PALETTE, image_file, noise, video_file

HEIGHT, WIDTH, FRAMES = 90, 122, 4
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
# Red and green say where a pixel is, and so do the raw streams' values.
PICTURE = np.dstack([2 * ROWS, 2 * COLUMNS, 0 * ROWS]).astype(np.uint8)
PLACES = (ROWS * 256 + COLUMNS).astype(np.uint16)[..., None]
IDS = noise((HEIGHT, WIDTH, 1), high=4)
STREAMS = ["rgb", "places", "ids"]


def saved_turned(values, **options):
    """On its side, with the EXIF tag that sets it upright."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return image_file(np.ascontiguousarray(np.rot90(values)), exif=exif, **options)


def packed(path, **options):
    streams = {
        "rgb": [image_file(PICTURE)] * FRAMES,
        "places": Stream(video_file(np.stack([PLACES] * FRAMES), "gray16le"), raw=True),
        "ids": Stream([saved_turned(IDS, palette=PALETTE)] * FRAMES, raw=True),
    }
    return pack([Item(key, streams) for key in "abcd"], path, workers=1, progress=False, **options).path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("raw") / "whole")


@pytest.fixture(scope="module")
def shrunk(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("raw") / "shrunk", transcode=True, short_side=50, crf=1)


def assert_aligned(sample, tolerance=0.3):
    """In THWC. The picture's blur and rounding average out; half a pixel's shift would not."""
    rgb, places, ids = (sample[name].numpy() for name in STREAMS)
    assert (places.dtype, ids.dtype) == (np.uint16, np.uint8)
    assert rgb.shape[:-1] == places.shape[:-1] == ids.shape[:-1]
    rows, columns = np.divmod(places[..., 0], 256)
    assert np.array_equal(ids, IDS[rows, columns])
    for channel, expected in enumerate([rows, columns]):
        errors = rgb[..., channel] / 2 - expected
        assert np.abs(errors).max() < 3.5
        assert abs(errors.mean()) < tolerance


CROPS = [
    None,
    Resize(37, flip=1),
    Resize((170, 131)),
    CenterCrop(31, views=3),
    CenterCrop(31, short_side=41, exact=True, flip=1),
    RandomCrop(33, flip=0.5),
    # At 45, exactly half, each centre lies between two values, and either is half a pixel off.
    RandomCrop(33, short_side=(46, 70), flip=0.5, antialias=False),
    RandomResizedCrop(29, flip=0.5, views=2),
    Buckets({(2, 23, 37): 1}).crop,
]


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("streams", [STREAMS, STREAMS[::-1]], ids=["picture first", "mask first"])
def test_raw_streams_show_what_the_picture_shows(whole, shrunk, crop, streams):
    torch.manual_seed(0)
    # FFmpeg's own YUV to RGB rounds down, by as much as a shift of 0.8 would give.
    for path, tolerance in ((whole, 0.2), (shrunk, 0.9)):
        for sample in LMDBVideoDataset(path, frames=2, crop=crop, streams=streams, layout="THWC"):
            assert_aligned(sample, tolerance)


def test_the_value_under_each_pixels_centre_is_taken(shrunk):
    picture = Store(shrunk)[0]
    crop = RandomResizedCrop(29, flip=0.5)
    for sample in LMDBVideoDataset(shrunk, frames=1, crop=crop, streams=STREAMS, layout="THWC"):
        top, left, height, width = sample["crop"].tolist()
        centres = (np.arange(29) + 0.5) / 29
        rows = ((top + centres * height) * HEIGHT / picture.height + 1e-9).astype(int)
        columns = ((left + centres * width) * WIDTH / picture.width + 1e-9).astype(int)
        assert np.array_equal(sample["places"][0], PLACES[rows][:, columns[:: -1 if sample["flip"] else 1]])


def test_a_whole_multiple_keeps_its_scale_if_the_crop_only_cuts(tmp_path):
    streams = {"small": image_file(PICTURE[::2, ::2]), "large": Stream(image_file(PICTURE), raw=True)}
    path = pack([Item("a", streams)], tmp_path / "pack", workers=1, progress=False).path
    sample = LMDBVideoDataset(path, crop=RandomCrop(9), streams=list(streams))[0]
    assert sample["large"].shape == (1, 3, 18, 18)
    assert torch.equal(sample["large"][..., ::2, ::2], sample["small"])


@pytest.mark.parametrize("size", [9, 64])
def test_both_loaders_batch_them(whole, size, monkeypatch):
    if size == 64:
        monkeypatch.setattr("lmdbvid.training.batches.batch.Batch.copy_of_rows", None)  # they lie in place
    dataset = LMDBVideoDataset(
        whole, frames=2, crop=RandomCrop(size, flip=0.5), streams=STREAMS, layout="THWC"
    )
    for loader in (ClipLoader(dataset, 2, workers=1), DataLoader(dataset, 2, num_workers=1)):
        batches = list(loader)
        assert [batch["places"].shape for batch in batches] == [(2, 2, size, size, 1)] * 2
        for batch in batches:
            assert_aligned(batch)


def test_only_pictures_are_normalised(tmp_path):
    streams = {"rgb": image_file(PICTURE), "labels": Stream(image_file(PICTURE), raw=True)}
    path = pack([Item("a", streams)], tmp_path / "pack", workers=1, progress=False).path
    dataset = LMDBVideoDataset(path, streams=list(streams), layout="THWC")
    batch = ClipLoader(dataset, 1, workers=1, mean=0.5, std=0.5, dtype=torch.float16).peek()
    assert (batch["rgb"].dtype, batch["rgb"].min(), batch["labels"].dtype) == (torch.float16, -1, torch.uint8)
    assert np.array_equal(batch["labels"][0, 0], PICTURE)


def test_a_transform_that_takes_raw_draws_alike_for_all(whole):
    def augment(clip, rng, raw=False):
        clip = clip.roll(int(rng.integers(50)), 1).flip(2)
        return clip if raw else clip + torch.tensor([0, 0, 9], dtype=torch.uint8)

    sample = LMDBVideoDataset(whole, frames=2, streams=STREAMS, layout="THWC", transform=augment)[0]
    assert_aligned(sample)
    assert (sample["rgb"][..., 2] == 9).all()
    assert sample["rgb"][0, 0, 0, 1] == 2 * (WIDTH - 1)


def test_another_transform_is_refused_unless_it_is_the_pictures_own(whole):
    options = {"frames": 1, "layout": "THWC"}
    with pytest.raises(InputError, match=r"raw stream 'places' must move.*sample_transform"):
        LMDBVideoDataset(whole, streams=STREAMS, transform=lambda x: x / 255, **options)[0]
    views = {"rgb": View(transform=lambda x: x / 255), "places": View()}
    sample = LMDBVideoDataset(whole, streams=views, **options)[0]
    assert sample["rgb"].max() <= 1
    assert np.array_equal(sample["places"][0], PLACES)


def test_torchvision_moves_them_and_keeps_their_values(whole, v2):
    steps = [v2.ToDtype(torch.float32, scale=True), v2.GaussianNoise(sigma=1e-4), v2.RandomCrop(40)]
    steps += [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.Normalize([0] * 3, [1 / 255] * 3)]
    crop = RandomCrop(80, views=2)
    for sample in LMDBVideoDataset(whole, frames=2, crop=crop, streams=STREAMS, transform=v2.Compose(steps)):
        assert (type(sample["ids"]), sample["ids"].shape) == (torch.Tensor, (2, 2, 1, 40, 40))
        assert_aligned({name: sample[name].movedim(2, -1) for name in STREAMS})
    alone = LMDBVideoDataset(whole, frames=1, streams=["places"], transform=v2.RandomHorizontalFlip(1))
    assert np.array_equal(alone[0]["places"][0, 0], PLACES[:, ::-1, 0])


def test_sheets_draw_them_in_colour(whole):
    def colourful_share(source, strip):
        sheet = np.asarray(show(source, clips=1, frames=2)).astype(int)
        cell = np.array_split(sheet, 3)[strip][30:110, 10:150]
        return (np.ptp(cell, axis=2) > 40).mean()

    dataset = LMDBVideoDataset(whole, frames=2, streams=STREAMS)
    for source in (whole, dataset, ClipLoader(dataset, 2, workers=1).peek()):
        assert colourful_share(source, 1) > 0.9
        assert colourful_share(source, 2) > 0.3


def test_the_segmentation_example_learns(tmp_path):
    colors = np.array([[20, 20, 20], [220, 40, 40], [40, 220, 40]], np.uint8)
    for name in "abcd":
        for folder in ("frames", "masks"):
            (tmp_path / folder / name).mkdir(parents=True)
        for frame in range(5):
            ids = (ROWS > 50).astype(np.uint8)
            ids[10:60, 5 * frame : 5 * frame + 40] = 2
            (tmp_path / f"frames/{name}/{frame}.jpg").write_bytes(image_file(colors[ids], "JPEG"))
            (tmp_path / f"masks/{name}/{frame}.png").write_bytes(image_file(ids[..., None], palette=PALETTE))
    items = segmentation.sequences(tmp_path / "frames", tmp_path / "masks")
    path = pack(items, tmp_path / "pack", workers=1, progress=False, transcode=True, short_side=64).path
    loader = segmentation.clips(path, size=32, batch_size=2)
    torch.manual_seed(0)
    model = segmentation.train(loader, num_ids=3, epochs=5)
    batch = next(iter(loader))
    assert batch["mask"].unique().tolist() == [0, 1, 2]
    assert (model(batch["video"]).argmax(1) == batch["mask"][:, 0]).float().mean() > 0.95
