"""Buckets at a frame rate, without enlarging, and by the user's own function."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from lmdbvid import (
    Buckets,
    BucketSampler,
    Clip,
    ClipLoader,
    InputError,
    Item,
    LMDBVideoDataset,
    MediaError,
    Store,
    annotate,
    pack,
)
from tools.support.media import encode, image_bytes, write

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are too short")

STILL, SHORT, LONG = (1, 16, 16), (3, 16, 16), (6, 16, 16)
TIMES = {  # on a clock of 30 fps
    "30fps-1s.mp4": range(30),
    "15fps-1s.mp4": range(0, 30, 2),
    "30fps-0.5s.mp4": range(15),
    "30fps-0.1s.mp4": range(3),
    "varying.mkv": [*range(12), *range(12, 40, 3)],
}


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rates")
    for name, times in TIMES.items():
        encode(folder / "in" / name, size=(16, 16), times=times, options={"bf": "0"})
    write(folder / "in" / "still.png", image_bytes(size=(16, 16)))
    return pack(folder / "in", folder / "a.lmdb", workers=1).path


@pytest.fixture
def sizes(tmp_path):
    sizes = {"tiny": (8, 8), "narrow": (64, 12), "exact": (16, 16), "nearly": (30, 30), "large": (40, 40)}
    items = [Item(key, image_bytes(size=size), meta={"good": key != "exact"}) for key, size in sizes.items()]
    return pack(items, tmp_path / "a.lmdb", workers=1).path


def shaped(path, buckets, **options):
    return LMDBVideoDataset(path, frames=buckets.frames, crop=buckets.crop, **options)


def shapes_and_warnings(dataset, buckets):
    """The (frames, height, width) that each key is served in, and what the sampler says."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sampler = BucketSampler(dataset, buckets)
    shapes = {
        key: (batch["video"].shape[1], *batch["video"].shape[3:])
        for batch in DataLoader(dataset, batch_sampler=sampler)
        for key in batch["key"]
    }
    assert sampler.left_out == len(dataset) - len(shapes)
    return shapes, [str(warning.message) for warning in caught]


def test_with_an_fps_the_clips_of_a_batch_last_equally_long(rates):
    buckets = Buckets({STILL: 8, SHORT: 8, LONG: 8}, fps=10)
    dataset = shaped(rates, buckets)
    expected = {"30fps-1s.mp4": LONG, "15fps-1s.mp4": LONG, "varying.mkv": LONG, "30fps-0.5s.mp4": SHORT}
    said = ["1 rows are too short for any bucket at 10 fps, and are left out."]  # and not trained as a still
    assert shapes_and_warnings(dataset, buckets) == (expected | {"still.png": STILL}, said)
    for batch in ClipLoader(dataset, sampler=BucketSampler(dataset, buckets), processes=0):
        for key, indices in zip(batch["key"], batch["frame_indices"].tolist(), strict=True):
            ticks = np.array(TIMES.get(key, [0]))
            wanted_ticks = ticks[indices[0]] + 3 * np.arange(len(indices))
            assert indices == (np.searchsorted(ticks, wanted_ticks, "right") - 1).tolist()


def test_rows_too_short_or_too_slow_for_the_fps_are_counted(rates):
    buckets = Buckets({(16, 16, 16): 8}, fps=20)
    shapes, said = shapes_and_warnings(shaped(rates, buckets), buckets)
    assert set(shapes) == {"30fps-1s.mp4", "15fps-1s.mp4", "varying.mkv"}
    assert said[0] == "3 rows are too short for any bucket at 20 fps, and are left out."
    assert "rows have fewer than 20 frames a second" in said[1]
    with pytest.warns(UserWarning, match="^1 rows have fewer than 20"):
        BucketSampler(Subset(shaped(rates, buckets), [0]), buckets)


@pytest.mark.filterwarnings("ignore:.*rows have fewer")
@pytest.mark.parametrize("fps", [7.5, 10, 24, 29.97, 30, 60])
def test_every_span_gets_the_longest_clip_that_it_can_fill(rates, tmp_path, fps):
    rows = [
        f"{key},{first},{stop}"
        for key in ("30fps-1s.mp4", "varying.mkv")
        for first in (0, 1)
        for stop in range(2, 21)
    ]
    split = f"spans-{fps}"
    annotate(rates, write(tmp_path / "a.csv", "\n".join(["path,start_frame,end_frame", *rows])), split=split)
    buckets = Buckets({(length, 16, 16): 99 for length in range(1, 80)}, fps=fps)
    dataset, rng = shaped(rates, buckets, split=split), np.random.default_rng(0)
    for batch in BucketSampler(dataset, buckets):
        videos = [dataset.video(index) for index in batch]
        (length,) = {len(buckets.frames(video, rng)) for video in videos}
        for video in videos:
            Clip(length, fps=fps, short="raise")(video, rng)
            with pytest.raises(MediaError, match="too few"):
                Clip(length + 1, fps=fps, short="raise")(video, rng)


def test_buckets_of_one_frame_alone_take_videos_too(rates):
    buckets = Buckets({STILL: 8})
    assert shapes_and_warnings(shaped(rates, buckets), buckets) == (
        dict.fromkeys([*TIMES, "still.png"], STILL),
        [],
    )


@pytest.mark.parametrize("options", [{"stride": 3}, {"fps": 10}])
def test_clips_from_the_start(options, rates):
    video, buckets = Store(rates)["30fps-1s.mp4"], Buckets({SHORT: 1}, from_start=True, **options)
    for picker in (buckets.frames, Clip(3, from_start=True, **options)):
        assert {tuple(picker(video, np.random.default_rng(seed))) for seed in range(9)} == {(0, 3, 6)}


def test_refusing_to_enlarge(sizes):
    small, large = (1, 16, 16), (1, 32, 32)
    buckets = Buckets({small: 4, large: 4})
    shapes, said = shapes_and_warnings(shaped(sizes, buckets), buckets)
    assert (shapes["tiny"], shapes["nearly"], said) == (small, large, [])
    for batch_sizes in ({small: 4, large: 4}, {large: 4, small: 4}):
        buckets = Buckets(batch_sizes, enlarge=False)
        assert shapes_and_warnings(shaped(sizes, buckets), buckets) == (
            {"exact": small, "nearly": small, "large": large},
            ["2 rows are too small for any bucket with enlarge=False, and are left out."],
        )
    with pytest.raises(MediaError, match="'tiny', with 1 frames of 8x8, is too small"):
        shaped(sizes, buckets)[0]
    buckets = Buckets({small: 4}, enlarge=False, short_side=20)
    assert set(shapes_and_warnings(shaped(sizes, buckets), buckets)[0]) == {"nearly", "large"}


def by_quality(video):
    if not video.meta["good"]:
        return None
    return SHORT if video.key == "narrow" else STILL


def test_a_function_of_the_users(sizes):
    buckets = Buckets({(1, 32, 32): 4, STILL: 4, SHORT: 4}, assign=by_quality, enlarge=False)
    dataset = pickle.loads(pickle.dumps(shaped(sizes, buckets)))
    assert shapes_and_warnings(dataset, buckets) == (
        {"nearly": STILL, "large": STILL},
        [
            "1 rows are too short for the bucket that assign= chose, and are left out.",
            "1 rows are too small for the bucket that assign= chose with enlarge=False, and are left out.",
            "1 rows are given no bucket by assign=, and are left out.",
        ],
    )
    nested = ConcatDataset([Subset(dataset, [4]), Subset(dataset, [3])])
    assert shapes_and_warnings(nested, buckets) == ({"nearly": STILL, "large": STILL}, [])


@pytest.mark.filterwarnings("ignore:Using item")
def test_damage_under_a_function_of_the_users(tmp_path):
    items = [Item(f"key-{n:04}", image_bytes(seed=n), meta={"side": 8 + 8 * (n % 2)}) for n in range(150)]
    path = pack(items, tmp_path / "a.lmdb", workers=1).path
    data = bytearray((path / "data.mdb").read_bytes())
    data[data.index(Store(path)[0].item.blob.fetch(0, 200)) + 150] ^= 1  # its pixels
    record = data.index(b"key-0003\xa4meta")
    data[record] ^= 1
    (path / "data.mdb").write_bytes(data)
    buckets = Buckets({(1, 8, 8): 2000, STILL: 2000}, assign=lambda v: (1, v.meta["side"], v.meta["side"]))
    dataset = shaped(path, buckets, on_error="resample")
    with pytest.warns(UserWarning, match="1 rows are too damaged"):
        batches = list(BucketSampler(dataset, buckets, shuffle=False))
    assert batches == [list(range(0, 150, 2)), [1, *range(5, 150, 2)]]
    torch.manual_seed(0)
    assert {dataset[0]["index"] % 2 for _ in range(8)} == {0}


def test_rows_are_grouped_alike_whatever_the_dataset_reads(rates):
    """Training on cached latents reads fields only, and needs the batches that the latents were made in."""
    buckets = Buckets({STILL: 2, SHORT: 2, LONG: 2}, fps=10, enlarge=False)
    made, cached = (
        BucketSampler(shaped(rates, buckets), buckets),
        BucketSampler(LMDBVideoDataset(rates), buckets),
    )
    assert list(cached) == list(made)


def test_mistakes(sizes):
    with pytest.raises(InputError, match="a stride or an fps"):
        Buckets({SHORT: 1}, stride=2, fps=8)
    with pytest.raises(InputError, match="fps must be a number above 0"):
        Buckets({SHORT: 1}, fps=0)
    with pytest.raises(InputError, match="assign must be a function"):
        Buckets({SHORT: 1}, assign="area")
    for wrong in (0, (1, 8, 8)):
        with pytest.raises(InputError, match=r"for 'tiny'. Return None, or one of \[\(1, 16, 16\)\]"):
            BucketSampler(LMDBVideoDataset(sizes), Buckets({STILL: 1}, assign=lambda _, wrong=wrong: wrong))
    with pytest.raises(KeyError, match="failed on 'tiny'"):
        BucketSampler(LMDBVideoDataset(sizes), Buckets({STILL: 1}, assign=lambda video: video.meta["score"]))
