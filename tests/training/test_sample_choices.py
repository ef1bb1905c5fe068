"""What decides a sample's random choices and its stand-in, and which entries it may have."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from random import random as imported_random

import numpy as np
import pytest
import torch
from numpy.random import rand as imported_rand
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, default_collate

from lmdbvid import (
    Audio,
    Buckets,
    BucketSampler,
    ClipLoader,
    Crop,
    EpochSampler,
    InputError,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    RandomResizedCrop,
    Store,
    Windows,
    pack,
)
from lmdbvid.training.generators import seeded
from tools.support.media import encode, image_bytes

PAIR = ["picture", "mask"]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    items = [Item(str(n), dict.fromkeys([*PAIR, "label"], image_bytes())) for n in range(12)]
    return pack(items, tmp_path_factory.mktemp("pairs") / "a.lmdb", workers=1).path


def draw(_):
    return torch.rand(2)


def stock(dataset, epoch=0, **options):
    sampler = EpochSampler(dataset)
    sampler.set_epoch(epoch)
    return DataLoader(dataset, 5, sampler=sampler, **options)


def threaded(dataset):
    return ClipLoader(dataset, 5, shuffle=True, workers=2, processes=0)


def column(loader, name):
    return torch.cat([batch[name] for batch in loader])


@pytest.mark.parametrize("loader", [DataLoader, stock, threaded])
def test_torch_draws_alike_for_every_stream(loader, pairs):
    batches = list(loader(LMDBVideoDataset(pairs, streams=PAIR, transform=draw)))
    assert torch.equal(column(batches, "picture"), column(batches, "mask"))
    assert len(column(batches, "mask").unique()) == 24


@pytest.mark.parametrize(("kind", "name"), [(LMDBVideoDataset, "video"), (LMDBImageFolder, 0)])
def test_the_samplers_seeds_decide_torchs_draws(kind, name, pairs):
    dataset = kind(pairs, transform=draw)
    expected = column(stock(dataset), name)
    assert len(expected.unique()) == 24
    assert torch.equal(column(stock(dataset, num_workers=2), name), expected)
    assert torch.equal(column(threaded(dataset), name), expected)
    assert not torch.isin(column(stock(dataset, epoch=1), name), expected).any()


def test_without_our_sampler_one_stream_draws_on_from_the_global_generator(pairs):
    torch.manual_seed(1)
    drawn = LMDBVideoDataset(pairs, transform=draw)[0]["video"]
    torch.manual_seed(1)
    torch.randint(1 << 62, ())
    assert torch.equal(drawn, torch.rand(2))


def every_kind_of_draw():
    ones = torch.ones(20)
    draws = [
        *(torch.rand(1), torch.randn(3), torch.randint(99, (2,)), torch.randperm(9), torch.normal(ones, 1)),
        *(torch.empty(1).uniform_(), torch.empty(20).normal_(), torch.bernoulli(ones / 2)),
        *(torch.multinomial(ones, 3), torch.poisson(ones), torch.nn.init.uniform_(torch.empty(2))),
        *(torch.rand_like(ones), torch.randn_like(ones), torch.randint_like(ones, 99)),
        *(torch.nn.Dropout()(ones), torch.distributions.Beta(ones, ones).sample()),
        torch.rand(2, generator=torch.Generator().manual_seed(8)),
    ]
    return [values.tolist() for values in draws]


def test_any_thread_draws_as_after_manual_seed_and_leaves_the_global_generator():
    def drawn():
        with seeded(5):
            return every_kind_of_draw()

    torch.manual_seed(5)
    expected, state = every_kind_of_draw(), torch.get_rng_state()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(drawn).result() == drawn() == expected
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("loader", [stock, threaded])
def test_a_transform_may_seed_save_and_restore_the_generators(loader, pairs):
    def twice(_, rng):
        seed, draws = int(rng.integers(1 << 30)), []
        for _ in range(2):
            torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
            with torch.random.fork_rng(devices=[]):
                draws.append(any_draws())
        return torch.stack(draws)

    first, second = column(loader(LMDBVideoDataset(pairs, transform=twice)), "video").unbind(1)
    assert torch.equal(first, second)
    assert len(first.unique()) == first.numel()


def any_draws(*_):
    """From each global generator, also through names that were imported before any loader began."""
    drawn = [random.random(), random.gauss(), imported_random(), np.random.normal(), imported_rand()]
    return torch.tensor([*drawn, torch.rand(())], dtype=torch.float64)


@pytest.mark.parametrize("loader", [DataLoader, stock, threaded])
def test_every_global_generator_draws_alike_for_every_stream(loader, pairs):
    batches = list(loader(LMDBVideoDataset(pairs, streams=PAIR, transform=any_draws)))
    assert torch.equal(column(batches, "picture"), column(batches, "mask"))
    assert len(column(batches, "mask").unique()) == 12 * 6


def random_box(video, rng):
    return Crop((random.randrange(9), np.random.randint(9), 8, 8))


def with_draws(sample, rng):
    return sample | {"drawn": any_draws() + rng.random()}


def test_all_of_a_samples_code_follows_its_seeds_under_any_loader(pairs):
    dataset = LMDBVideoDataset(pairs, crop=random_box, transform=any_draws, sample_transform=with_draws)
    states = random.getstate(), np.random.get_state()[1].tolist()
    loaders = [stock(dataset), stock(dataset, num_workers=2), threaded(dataset)]
    loaders += [
        ClipLoader(dataset, 5, shuffle=True, workers=3, multiprocessing_context=how)
        for how in ("fork", "spawn")
    ]
    first, *others = [
        [column(batches, name) for name in ("crop", "video", "drawn")] for batches in map(list, loaders)
    ]
    assert len(torch.cat(first[1:]).unique()) == 2 * 12 * 6
    for other in others:
        assert all(map(torch.equal, other, first))
    assert states == (random.getstate(), np.random.get_state()[1].tolist())


class Drawing(Subset):
    __getitems__ = None

    def __getitem__(self, index):
        return {"before": any_draws(), **super().__getitem__(index), "after": any_draws()}


def drawing_collate(samples):
    return default_collate(samples) | {"batch": any_draws()[None]}


@pytest.mark.parametrize("kind", ["threads", "helper", "stock"])
def test_wrappers_and_collate_functions_resume_exactly(kind, pairs):
    dataset = Drawing(LMDBVideoDataset(pairs), range(12))

    def drawn(position):
        sampler = EpochSampler(dataset)
        sampler.load_state_dict({"epoch": 1, "position": position, "seed": 0, "size": 12})
        options = {"sampler": sampler, "collate_fn": drawing_collate}
        if kind == "stock":
            batches = list(DataLoader(dataset, 2, num_workers=2, **options))
        else:
            batches = list(ClipLoader(dataset, 2, workers=3, processes=int(kind == "helper"), **options))
        return torch.cat([batch[name] for batch in batches for name in ("before", "after", "batch")])

    unbroken = drawn(0)
    assert len(unbroken.unique()) == unbroken.numel()
    assert torch.equal(drawn(6), unbroken[15:])


def test_transforms_that_draw_run_side_by_side(pairs):
    both_are_inside = threading.Barrier(2, timeout=60)

    def meeting(clip):
        before = any_draws()
        both_are_inside.wait()
        return before

    with ClipLoader(
        LMDBVideoDataset(pairs, transform=meeting), 2, sampler=range(12), workers=2, processes=0
    ) as loader:
        assert len(column(loader, "video")) == 12


class Twice:
    def __init__(self, inner, place):
        self.inner, self.place = inner, place

    def __len__(self):
        return 2 * len(self.inner)

    def __getitem__(self, index):
        return self.inner[self.place(index)]


REPEATING = {
    "concatenated": lambda make: ConcatDataset([dataset := make(), dataset]),
    "made twice": lambda make: ConcatDataset([make(), make()]),
    "subset": lambda make: Subset(make(), [*range(12), *range(12)]),
    "overlapping": lambda make: ConcatDataset(
        [Subset(dataset := make(), range(12)), Subset(dataset, [*range(12)])]
    ),
    "modulo": lambda make: Twice(make(), lambda index: index % 12),
    "halved": lambda make: Twice(make(), lambda index: index // 2),
}


@pytest.mark.parametrize("kind", REPEATING)
def test_a_repeat_through_a_wrapper_is_drawn_afresh(kind, pairs):
    dataset = REPEATING[kind](lambda: cropped(pairs))
    drawn = column(threaded(dataset), "video")
    assert len(drawn.unique()) == 48
    assert torch.equal(column(stock(dataset), "video"), drawn)
    assert torch.equal(column(stock(dataset, num_workers=2), "video"), drawn)


def test_a_wrapper_that_repeats_nothing_changes_no_sample(pairs):
    dataset = cropped(pairs)
    folds = ConcatDataset([Subset(dataset, [7, 1, 11, 3]), Subset(dataset, [0, 2, 4, 5, 6, 8, 9, 10])])
    found = [
        {int(i): v.tolist() for b in threaded(one) for i, v in zip(b["index"], b["video"], strict=True)}
        for one in (dataset, folds)
    ]
    assert found[0] == found[1]


class Together:
    def __init__(self, *datasets):
        self.datasets = datasets

    def __len__(self):
        return len(self.datasets[0])

    def __getitem__(self, index):
        samples = [dataset[index] for dataset in self.datasets]
        return {"choices": torch.stack([torch.cat([one["crop"], one["video"]]) for one in samples])}


def cropped(path):
    return LMDBVideoDataset(path, crop=RandomResizedCrop(8), transform=draw)


@pytest.mark.parametrize("loader", [stock, threaded])
@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: ConcatDataset([Subset(d, range(11, -1, -1))])])
def test_each_read_for_one_sample_differs_and_two_datasets_agree(loader, wrap, pairs):
    one, other = wrap(cropped(pairs)), wrap(cropped(pairs))
    choices = column(loader(Together(one, one, other, other, one)), "choices")
    first, second, others_first, others_second, third = choices.unbind(1)
    for a, b in [(first, second), (first, third), (second, third)]:
        assert (a[:, :4] != b[:, :4]).any(1).all()
        assert (a[:, 4:] != b[:, 4:]).all()
    assert torch.equal(first, others_first)
    assert torch.equal(second, others_second)
    assert torch.equal(column(stock(Together(one, one)), "choices"), choices[:, :2])
    assert torch.equal(column(stock(Together(one)), "choices")[:, 0], first)


def test_a_dataset_stacked_twice_gives_two_views(pairs):
    dataset = cropped(pairs)
    expected = column(stock(Together(dataset, dataset)), "choices")[:, :, :4]
    assert (expected[:, 0] != expected[:, 1]).any(1).all()
    for loader in (stock, threaded):
        views = zip(*loader(StackDataset(dataset, dataset)), strict=True)
        assert torch.equal(torch.stack([column(view, "crop") for view in views], 1), expected)


def test_kept_indices_repeat_their_own_samples_and_freeze_no_others(pairs):
    dataset = cropped(pairs)
    kept = list(EpochSampler(dataset))
    for view in (dataset, Subset(dataset, [1])):
        assert len({tuple(view[0]["crop"].tolist()) for _ in range(8)}) == 8
    assert torch.equal(*(torch.stack([dataset[index]["crop"] for index in kept]) for _ in range(2)))
    assert torch.equal(*(column(DataLoader(dataset, sampler=kept[:1]), "crop") for _ in range(2)))


@pytest.mark.filterwarnings("ignore:Using item")
@pytest.mark.parametrize("damaged", [[0], [0, 1], [0, 1, 2]])
def test_a_stand_in_fits_its_batch(damaged, tmp_path):
    sizes = [(64, 32 + n) for n in range(3)] + [(32, 64)] * 9 + [(40, 40)] * 9
    items = [Item(f"{n:02}", image_bytes(size=size)) for n, size in enumerate(sizes)]
    path = pack(items, tmp_path / "a.lmdb", workers=1).path
    data = bytearray((path / "data.mdb").read_bytes())
    for row in damaged:
        data[data.index(Store(path)[row].item.blob.fetch(0, 200)) + 150] ^= 1
    (path / "data.mdb").write_bytes(data)
    buckets = Buckets({(1, 16, 8): 3, (1, 8, 16): 3, (1, 8, 8): 3})
    dataset = LMDBVideoDataset(path, frames=buckets.frames, crop=buckets.crop, on_error="resample")
    sampler = BucketSampler(dataset, buckets)
    for epoch in range(5):
        sampler.set_epoch(epoch)
        indices = column(DataLoader(dataset, batch_sampler=sampler), "index").tolist()
        assert len(indices) == 21
        assert not set(indices) & set(damaged)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["crop", "flip", "timestamps", "frame_indices", "is_pad"], {}),
        (["start"], {"frames": Windows(1)}),
        (["audio", "has_audio"], {"audio": Audio(seconds=0.1)}),
    ],
)
def test_a_stream_is_refused_exactly_if_its_pixels_would_be_lost(names, options, pairs):
    entries = set(LMDBVideoDataset(pairs, **options)[0]) - {"video", "label", "key", "index"}
    assert set(names) <= entries
    for name in entries:
        with pytest.raises(InputError, match=f"streams= names '{name}'"):
            LMDBVideoDataset(pairs, streams=["picture", name], **options)
    LMDBVideoDataset(pairs, streams=sorted({"start", "is_pad", "audio", "has_audio"} - entries), **options)
    assert LMDBVideoDataset(pairs, streams=["label"], **options)[0]["label"].shape[:2] == (1, 3)


def test_frames_and_crop_can_be_set_to_what_the_constructor_takes(tmp_path):
    path = pack([Item("a", encode(tmp_path / "a.mp4", frames=20))], tmp_path / "a.lmdb", workers=1).path
    dataset = LMDBVideoDataset(path, frames=Windows(4, step=4), crop=16)
    dataset.frames, dataset.crop = Windows(8, step=6), 24
    assert [sample["start"] for sample in map(dataset.__getitem__, range(len(dataset)))] == [0, 6, 12]
    dataset.frames = 2
    assert (len(dataset), dataset[0]["video"].shape) == (1, (2, 3, 24, 24))
