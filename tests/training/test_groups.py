"""Buckets, weights and windows."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset

from lmdbvid import (
    Buckets,
    BucketSampler,
    ClipLoader,
    EpochSampler,
    InputError,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    WeightedSampler,
    Windows,
    pack,
)
from tools.support.media import image_bytes, picture

SIZES = [(16, 32), (32, 16), (20, 20)]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """150 items of 1 to 7 frames and three shapes; a tenth of them are of class 1."""
    frames = [image_bytes(size=size) for size in SIZES]
    items = [Item(str(n), [frames[n % 3]] * (1 + n % 7), int(n % 10 == 0)) for n in range(150)]
    return pack(items, tmp_path_factory.mktemp("mixed") / "a.lmdb").path


def test_columns(mixed):
    columns = LMDBVideoDataset(mixed).rows.columns()
    assert columns["num_frames"].tolist() == [1 + n % 7 for n in range(150)]
    assert list(zip(columns["height"], columns["width"], strict=True)) == SIZES * 50
    assert set(columns["fps"]) == {30}


def test_buckets(mixed):
    buckets = Buckets({(1, 8, 8): 16, (2, 8, 16): 5, (2, 16, 8): 5, (2, 12, 12): 3})
    dataset = LMDBVideoDataset(mixed, frames=buckets.frames, crop=buckets.crop)
    samplers = [BucketSampler(dataset, buckets, rank=rank, world_size=4) for rank in range(4)]
    shares = [list(DataLoader(dataset, batch_sampler=sampler)) for sampler in samplers]
    assert {len(share) for share in shares} == {len(samplers[0])}
    batches = list(itertools.chain(*shares))
    assert {n for batch in batches for n in batch["index"].tolist()} == set(range(150))
    for batch in batches:
        for n in batch["index"].tolist():
            expected = buckets.shapes[1 + n % 3 if n % 7 else 0]
            assert (batch["video"].shape[1], *batch["video"].shape[3:]) == expected

    def loader():
        return ClipLoader(dataset, sampler=BucketSampler(dataset, buckets, rank=0, world_size=4))

    first, resumed = loader(), loader()
    seen = list(itertools.islice(first, 2))
    resumed.load_state_dict(first.state_dict())
    assert [b["video"].tolist() for b in [*seen, *resumed]] == [b["video"].tolist() for b in shares[0]]
    with pytest.warns(UserWarning, match="66 rows are too short"):
        BucketSampler(dataset, Buckets({(4, 8, 8): 2}))


@pytest.mark.parametrize("world_sizes", [(2, 2), (3, 4, 2), (1, 3, 1), (4, 1, 4)])
def test_ranks_share_a_bucket_and_resume_on_any_number(world_sizes, mixed):
    buckets, dataset = Buckets({(1, 8, 16): 3, (1, 16, 8): 2, (1, 12, 12): 4}), LMDBVideoDataset(mixed)
    state, seen = None, []
    for leg, world_size in enumerate(world_sizes, 1):
        samplers = [
            BucketSampler(dataset, buckets, rank=rank, world_size=world_size) for rank in range(world_size)
        ]
        for sampler in samplers if state else ():
            sampler.load_state_dict(state)
        steps = list(itertools.islice(zip(*samplers, strict=True), None if leg == len(world_sizes) else 4))
        are_mixed = [len({index % 3 for batch in step for index in batch}) > 1 for step in steps]
        assert not any(are_mixed[:-3])
        assert sum(are_mixed) <= 2
        seen += [tuple(batch) for step in steps for batch in step]
        state = samplers[-1].state_dict()
    assert sorted(itertools.chain(*set(seen))) == list(range(150))
    assert len(seen) - len(set(seen)) < world_size
    assert len(set(seen[: 1 - world_size or None])) == len(seen) + 1 - world_size


def test_a_state_from_before_ranks_shared_buckets_gives_the_rest(mixed):
    buckets, dataset = Buckets({(1, 8, 16): 3, (1, 16, 8): 2}), LMDBVideoDataset(mixed)
    order, rest = list(BucketSampler(dataset, buckets)), set()
    for rank in range(2):
        sampler = BucketSampler(dataset, buckets, rank=rank, world_size=2, even=False)
        sampler.load_state_dict({"epoch": 0, "position": 10, "seed": 0, "size": len(order)})
        rest.update(map(tuple, sampler))
    assert rest == set(map(tuple, order[10:]))


def test_one_label_means_one_class_in_a_mix(tmp_path):
    picture, paths = image_bytes(), []
    for names in (["cat", "dog"], ["dog"], ["cat"]):
        paths.append(
            pack([Item(name, picture, name) for name in names], tmp_path / "".join(names), workers=1).path
        )
    for make in (LMDBVideoDataset, LMDBImageFolder):
        for user in (ClipLoader, EpochSampler, lambda mix: WeightedSampler(mix, by="label")):
            with pytest.raises(InputError, match=r"0 is 'cat' in one, and 'dog' in the other.*classes="):
                user(Subset(ConcatDataset(map(make, paths[:2])), [0, 2]))
            user(ConcatDataset(map(make, paths[::2])))  # one's classes begin with the other's
    classes = ["dog", "eel", "cat"]
    mix = ConcatDataset(LMDBVideoDataset(path, classes=classes, fields=["labels"]) for path in paths)
    batch = ClipLoader(mix, 4, processes=0).peek()
    assert [classes[label] for label in batch["label"]] == batch["key"]
    assert batch["labels"] == [[label] for label in batch["label"].tolist()]
    assert Counter(WeightedSampler(mix, by="label", weights=[1, 0, 0])) == {1: 2, 2: 2}
    assert LMDBImageFolder(paths[0], classes=classes).targets.tolist() == [2, 0]
    with pytest.raises(InputError, match=r"lacks \['cat'\]"):
        LMDBVideoDataset(paths[0], classes=["dog"])


def test_a_weighted_mix(mixed, packed):
    both = ConcatDataset(
        [LMDBVideoDataset(mixed, frames=1, crop=8), LMDBVideoDataset(packed, frames=1, crop=8)]
    )
    sampler = WeightedSampler(both, by="dataset", weights=[1, 3], num_samples=40)
    epochs = [sampler.set_epoch(epoch) or list(sampler) for epoch in range(15)]
    assert all(Counter(n for n in epoch if n >= 150) == dict.fromkeys(range(150, 160), 3) for epoch in epochs)
    assert sorted(n for epoch in epochs for n in epoch if n < 150) == list(range(150))
    sampler.load_state_dict({"epoch": 2, "position": 8, "seed": 0, "size": 40})
    assert [n for b in ClipLoader(both, 8, sampler=sampler) for n in b["index"].tolist()] == [
        n % 150 for n in epochs[2][8:]
    ]
    with pytest.raises(InputError, match="3 weights"):
        WeightedSampler(both, by="dataset", weights=[1, 2, 3])


def test_balanced_classes(mixed):
    drawn = Counter(WeightedSampler(LMDBVideoDataset(mixed), by="label"))
    assert [drawn[n] for n in range(0, 150, 10)] == [5] * 15
    assert sorted(count for n, count in drawn.items() if n % 10) == [1] * 75


@pytest.mark.filterwarnings("ignore:66 of 150 rows have too few frames for one window")
@pytest.mark.parametrize("pad", [False, True])
def test_windows_across_pages(pad, mixed):
    dataset = LMDBVideoDataset(mixed, frames=Windows(2, stride=3, step=2, pad=pad))
    counts = [1 + n % 7 for n in range(150)]
    expected = [
        (str(n), a, a + 3 >= c) for n, c in enumerate(counts) for a in range(0, c, 2) if pad or a + 3 < c
    ]
    assert [
        (s["key"], s["start"], bool(s["is_pad"][1])) for s in pickle.loads(pickle.dumps(dataset))
    ] == expected


def test_an_image_folder(tmp_path):
    path = pack(
        [Item("a", image_bytes(), "dog"), Item("b", image_bytes(seed=1), "cat")], tmp_path / "a.lmdb"
    ).path
    images = LMDBImageFolder(root=path)
    assert list(images.samples) == images.imgs[:] == [("a", 1), ("b", 0)]
    assert (images.class_to_idx, images.targets.tolist()) == ({"cat": 0, "dog": 1}, [1, 0])
    assert (images[1][0].mode, images[1][0].tobytes(), images[1][1]) == ("RGB", picture(seed=1).tobytes(), 0)
    pixels, labels = next(iter(ClipLoader(LMDBImageFolder(path, np.array, lambda label: label + 5), 2)))
    assert (pixels.shape, labels.tolist()) == ((2, 48, 64, 3), [6, 5])


class Labelled:
    def __init__(self, targets):
        self.targets = targets


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([0, 0.01, 0.1, 1, 1, 3, 7.5]), min_size=1, max_size=30).filter(any),
    st.integers(1, 40),
    st.integers(0, 2**40),
    st.sampled_from([0, 5, 1000]),
)
def test_every_group_gets_its_share_in_the_long_run(weights, num_samples, seed, first_epoch):
    count = len(weights)
    labels = np.arange(3 * count) % count
    sampler = WeightedSampler(
        Labelled(labels), by="label", weights=weights, num_samples=num_samples, seed=seed
    )
    shares = np.array(weights) / sum(weights) * num_samples
    draws_of_row = np.zeros(len(labels), int)
    for epoch in range(first_epoch, first_epoch + 24):
        sampler.set_epoch(epoch)
        rows = list(sampler)
        assert (abs(np.bincount(labels[rows], minlength=count) - shares) < 1).all()
        draws_of_row += np.bincount(rows, minlength=len(labels))
        # A group's rows take turns. Counting from a later epoch may begin in the middle of a turn.
        assert np.ptp(draws_of_row.reshape(3, count), axis=0).max() <= (2 if first_epoch else 1)
    # Each run of 2**n epochs is off by less than one draw, and these 24 are at most five such runs.
    error = abs(draws_of_row.reshape(3, count).sum(axis=0) - 24 * shares)
    assert error.max() < (5 if first_epoch == 5 else 2)


@pytest.mark.parametrize("changing", ["epoch", "seed"])
def test_an_epoch_shorter_than_the_classes_reaches_all_in_time(changing):
    drawn = set()
    for turn in range(30):
        seed, epoch = (turn, 0) if changing == "seed" else (0, turn)
        sampler = WeightedSampler(Labelled(range(100)), by="label", num_samples=64, seed=seed)
        sampler.set_epoch(epoch)
        drawn.update(sampler)
    assert len(drawn) == 100


def test_buckets_of_subsets_and_concatenations(mixed):
    buckets = Buckets({(1, 8, 16): 4, (1, 16, 8): 4, (1, 12, 12): 3})
    dataset = LMDBVideoDataset(mixed, frames=buckets.frames, crop=buckets.crop)
    nested = Subset(ConcatDataset([Subset(dataset, [7, 2, 9]), dataset]), [0, 1, 2, *range(152, 140, -1)])
    loader = DataLoader(nested, batch_sampler=BucketSampler(nested, buckets))
    assert sorted(n for batch in loader for n in batch["index"].tolist()) == [2, 7, 9, *range(138, 150)]
    with pytest.raises(InputError, match="not range"):
        BucketSampler(ConcatDataset([dataset, range(3)]), buckets)
    with pytest.warns(UserWarning, match="2 rows are in buckets that cannot fill one batch"):
        BucketSampler(Subset(dataset, [0, 1, 2, 5, 8]), buckets, drop_last=True)
