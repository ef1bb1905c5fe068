import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from lmdbvid import (
    CenterCrop,
    Clip,
    Crop,
    DamagedPackError,
    InputError,
    Item,
    LMDBVideoDataset,
    MediaError,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Segments,
    Store,
    pack,
)
from tools.support.media import image_bytes, psnr


def fake(num_frames=100, height=240, width=320):
    return SimpleNamespace(
        key="fake", num_frames=num_frames, height=height, width=width, true_size=(height, width), fps=30.0
    )


def draws(function, video, count=400):
    rng = np.random.default_rng(0)
    return [function(video, rng) for _ in range(count)]


def test_clip():
    clips = np.array(draws(Clip(4, stride=3), fake(14)))
    assert set(clips[:, 0]) == {0, 1, 2, 3, 4}
    assert (np.diff(clips) == 3).all()
    assert Clip(4, stride=3, views=1)(fake(14), None).tolist() == [2, 5, 8, 11]
    assert Clip(2, views=3)(fake(12), None).tolist() == [[0, 1], [5, 6], [10, 11]]
    assert draws(Clip(4, stride=2), fake(5), 1)[0].tolist() == [0, 2, 4, 4]
    assert draws(Clip(4, stride=2, short="loop"), fake(5), 1)[0].tolist() == [0, 2, 4, 1]
    with pytest.raises(MediaError, match="'fake' has 5 frames"):
        draws(Clip(4, stride=2, short="raise"), fake(5))


def test_clip_by_fps(packed):
    video = Store(packed)[0]  # 40 frames at 30 fps
    clips = np.array(draws(Clip(4, fps=10, short="raise"), video))
    assert set(clips[:, 0]) == set(range(31))
    assert (np.diff(clips) == 3).all()
    assert Clip(4, fps=60, views=2)(video, None).tolist() == [[0, 0, 1, 1], [38, 38, 39, 39]]
    assert draws(Clip(4, fps=1.5), video, 1)[0].tolist() == [0, 20, 39, 39]
    assert draws(Clip(4, fps=1.5, short="loop"), video, 1)[0].tolist() == [0, 20, 0, 20]


def test_segments():
    picks = np.array(draws(Segments(3), fake(9)))
    assert [set(column) for column in picks.T] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}]
    assert Segments(3, views=1)(fake(9), None).tolist() == [1, 4, 7]
    assert Segments(4, views=1)(fake(2), None).tolist() == [0, 0, 1, 1]


def test_crop_geometry():
    crops = draws(RandomResizedCrop(64, scale=(0.3, 0.6), flip=0.5), fake())
    boxes = np.array([crop.box for crop in crops])
    assert ((boxes[:, :2] >= 0) & (boxes[:, :2] + boxes[:, 2:] <= (240, 320))).all()
    areas = boxes[:, 2] * boxes[:, 3] / (240 * 320)
    assert 0.29 < areas.min() < 0.32 < 0.58 < areas.max() < 0.61
    assert 150 < sum(crop.flip for crop in crops) < 250
    assert {crop.box for crop in draws(RandomCrop((239, 319)), fake())} == {
        (y, x, 239, 319) for y in (0, 1) for x in (0, 1)
    }
    assert CenterCrop(120)(fake(), None).box == (0, 40, 240, 240)
    assert CenterCrop(60, short_side=120)(fake(), None).box == (60, 100, 120, 120)
    assert [c.box[:2] for c in CenterCrop(120, views=3)(fake(height=320, width=240), None)] == [
        (0, 0),
        (40, 0),
        (80, 0),
    ]
    assert (Resize(120)(fake(), None).size, Resize((5, 6))(fake(), None).size) == ((120, 160), (5, 6))
    with pytest.raises(MediaError, match="short_side="):
        draws(RandomCrop(300), fake())


@pytest.mark.parametrize("shape", [(1, 1), (3, 1000), (1000, 3), (241, 321)])
def test_crops_lie_inside_any_frame(shape):
    for cropper in (
        RandomResizedCrop(9),
        RandomCrop(224, short_side=(200, 300)),
        CenterCrop((224, 100)),
        Resize(7),
    ):
        for crop in draws(cropper, fake(1, *shape), 100):
            top, left, height, width = crop.box
            assert 0 <= top < top + height <= shape[0]
            assert 0 <= left < left + width <= shape[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Clip(0),
        lambda: Clip(4, stride=2, fps=3),
        lambda: Clip(4, short="pad"),
        lambda: Segments(2, views=0),
        lambda: RandomResizedCrop(8, scale=(1, 0.5)),
        lambda: CenterCrop(8, flip=2),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(InputError):
        make()


@pytest.mark.parametrize(
    ("layout", "axes"), [("TCHW", (0, 3, 1, 2)), ("CTHW", (3, 0, 1, 2)), ("THWC", (0, 1, 2, 3))]
)
def test_the_default_sample(layout, axes, packed, truth):
    sample = LMDBVideoDataset(packed, layout=layout)[6]
    assert (sample["label"], sample["index"], sample["key"]) == (1, 6, "swim/6.mp4")
    assert sample["frame_indices"].tolist() == list(range(15, 31))
    assert sample["timestamps"].tolist() == pytest.approx(np.arange(15, 31) / 30)
    assert np.array_equal(sample["video"], truth["swim/6.mp4"][15:31].transpose(axes))


def test_images_of_different_sizes(tmp_path):
    path = pack(
        [Item(f"{n}.png", image_bytes(size=(40 + n, 50))) for n in range(2)], tmp_path / "a.lmdb"
    ).path
    assert LMDBVideoDataset(path)[0]["video"].shape == (1, 3, 40, 50)
    for workers in (0, 1):
        with pytest.raises(InputError, match=r"0\.png.*1\.png.*crop="):
            next(iter(DataLoader(LMDBVideoDataset(path), batch_size=2, num_workers=workers)))
    batch = next(iter(DataLoader(LMDBVideoDataset(path, crop=32), batch_size=2)))
    assert (batch["video"].shape, batch["label"].tolist()) == ((2, 1, 3, 32, 32), [-1, -1])


def test_functions_as_pickers_and_crops(packed, truth):
    dataset = LMDBVideoDataset(
        packed,
        frames=lambda video, rng: [video.num_frames - 1, 0],
        crop=lambda video, rng: Crop((1, 3, 21, 33), (21, 33), flip=True),
        layout="THWC",
    )
    assert np.array_equal(dataset[0]["video"], truth["run/0.mp4"][[39, 0], 1:22, 3:36][:, :, ::-1])


@pytest.mark.parametrize("side", [40, 150])
def test_without_antialiasing_it_is_torchs_interpolate(side, packed, truth):
    video = LMDBVideoDataset(packed, frames=2, crop=CenterCrop(side, antialias=False))[0]["video"]
    frames = torch.from_numpy(truth["run/0.mp4"][19:21]).permute(0, 3, 1, 2).float()
    scaled = torch.nn.functional.interpolate(frames, (side, side * 4 // 3), mode="bilinear")
    left = -(-(side * 4 // 3 - side) // 2)
    assert (video - scaled[..., left : left + side]).abs().max() <= 0.501
    assert psnr(LMDBVideoDataset(packed, frames=2, crop=side)[0]["video"], video) > 28


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_two_datasets_on_one_pack(method, packed, truth):
    train, val = (LMDBVideoDataset(packed, frames=f, layout="THWC") for f in (Clip(4, stride=3), Segments(5)))
    assert (train[0]["index"], val[0]["index"]) == (0, 0)
    assert len(pickle.dumps(train)) < 2048
    for dataset in (train, val):
        batches = list(DataLoader(dataset, batch_size=3, num_workers=1, multiprocessing_context=method))
        assert sum(len(batch["key"]) for batch in batches) == 10
        for batch in batches:
            for key, indices, video in zip(batch["key"], batch["frame_indices"], batch["video"], strict=True):
                assert np.array_equal(video, truth[key][indices])


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_each_epoch_is_new_and_torchs_seed_repeats_it(options, packed):
    def epochs(seed):
        torch.manual_seed(0)
        dataset = LMDBVideoDataset(packed, frames=Clip(2), crop=RandomResizedCrop(8), seed=seed)
        loader = DataLoader(ConcatDataset([Subset(dataset, [1, 2, 3]), dataset]), batch_size=4, **options)
        return [torch.cat([batch["video"] for batch in loader]).tolist() for _ in range(2)]

    first, second = epochs(0)
    assert first != second
    assert epochs(0) == [first, second] != epochs(1)


class Negative(LMDBVideoDataset):
    def __getitem__(self, index):
        one, other = super().__getitem__(index), super().__getitem__(0)
        return {**one, "video": 255 - one["video"], "other": other["video"], "raw": one["video"]}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_subclass_is_honoured(workers, packed):
    batch = next(iter(DataLoader(Negative(packed), batch_size=3, num_workers=workers)))
    plain = torch.stack([LMDBVideoDataset(packed)[i]["video"] for i in range(3)])
    assert torch.equal(batch["video"], 255 - plain)
    assert torch.equal(batch["raw"], plain)
    assert torch.equal(batch["other"], plain[[0, 0, 0]])


def test_on_error(packed, tmp_path):
    path = shutil.copytree(packed, tmp_path / "a.lmdb")
    data = bytearray((path / "data.mdb").read_bytes())
    data[data.index(Store(packed)[3].item.blob.fetch(0, 2000)) + 1500] ^= 1
    (path / "data.mdb").write_bytes(data)
    with pytest.raises(DamagedPackError, match=r"run/3\.mp4"):
        LMDBVideoDataset(path)[3]
    with pytest.warns(UserWarning, match=r"instead of item 3.*run/3\.mp4"):
        sample = LMDBVideoDataset(path, on_error="resample")[3]
    assert sample["index"] != 3
    assert torch.equal(sample["video"], LMDBVideoDataset(packed)[sample["index"]]["video"])
    hopeless = LMDBVideoDataset(packed, frames=Clip(99, short="raise"), on_error="resample")
    with pytest.warns(UserWarning, match="instead"), pytest.raises(MediaError, match="Gave up after 10"):
        hopeless[0]


@pytest.mark.parametrize(
    ("crop", "sizes"),
    [
        (Resize((48, 64)), [(48, 64)] * 2),
        (Resize(np.int64(24)), [(24, 32)] * 2),
        (48, [(48, 48)] * 2),
        (RandomCrop(16), [(16, 16), (32, 32)]),
        (None, [(48, 64), (96, 128)]),
    ],
)
def test_the_kind_of_crop_decides_the_size_of_other_streams(crop, sizes, tmp_path):
    streams = {"small": image_bytes(size=(48, 64)), "large": image_bytes(size=(96, 128))}
    sample = LMDBVideoDataset(pack([Item("a", streams)], tmp_path / "a").path, crop=crop, streams=[*streams])[
        0
    ]
    assert [sample[name].shape[-2:] for name in streams] == sizes


def test_a_transform_may_be_replaced_after_a_read(packed):
    dataset = LMDBVideoDataset(packed, frames=1, transform=lambda video, rng: type(rng))
    assert dataset[0]["video"] is np.random.Generator
    dataset.transform = len
    assert pickle.loads(pickle.dumps(dataset))[0]["video"] == dataset[0]["video"] == 1
