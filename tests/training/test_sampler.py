import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from lmdbvid import Clip, ClipLoader, EpochSampler, InputError, LMDBVideoDataset, RandomResizedCrop
from lmdbvid.training.sampling.permutation import permute


def shares(size, world_size, state=None, **options):
    samplers = [EpochSampler(size, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for sampler in samplers if state else ():
        sampler.load_state_dict(state)
    return samplers


@given(st.integers(0, 3000), st.integers(1, 9), st.integers(0, 2**70))
def test_each_index_once_and_equal_counts_for_training(size, world_size, seed):
    evaluation = [list(sampler) for sampler in shares(size, world_size, shuffle=False)]
    assert sorted(itertools.chain(*evaluation)) == list(range(size))
    samplers = shares(size, world_size, seed=seed)
    training = [list(sampler) for sampler in samplers]
    assert {len(share) for share in training} == {len(s) for s in samplers} == {-(-size // world_size)}
    assert set(itertools.chain(*training)) == set(range(size))


def chi_square(counts):
    """In standard deviations from what a uniform distribution gives."""
    counts = np.ravel(counts)
    return (((counts - counts.mean()) ** 2 / counts.mean()).sum() - (len(counts) - 1)) / (
        2 * len(counts) - 2
    ) ** 0.5


def test_small_permutations_are_equally_likely():
    counts = Counter(tuple(permute(np.arange(4), 4, (0, epoch))) for epoch in range(2400))
    assert len(counts) == 24
    assert abs(chi_square(list(counts.values()))) < 4


@pytest.mark.parametrize("size", [50_000, 10**9 + 7])
def test_a_large_shuffle_has_no_structure(size):
    positions = np.arange(40_000)
    one, two = (permute(positions, size, (0, epoch)) for epoch in (0, 1))
    steps = np.diff(one) % size
    for a, b in [(one[:-1], one[1:]), (one, two), (steps[:-1], steps[1:]), (one, positions * size // 40_000)]:
        assert abs(chi_square(np.bincount(a * 20 // size * 20 + b * 20 // size, minlength=400))) < 4
    assert abs(chi_square(np.bincount(one[:-1] % 16 * 16 + one[1:] % 16))) < 4


def test_a_billion_samples_need_no_memory():
    tracemalloc.start()
    sampler = EpochSampler(10**9)
    sampler.load_state_dict({"epoch": 3, "position": 10**9 - 5000, "seed": 0, "size": 10**9})
    assert sum(1 for _ in sampler) == 5000
    assert tracemalloc.get_traced_memory()[1] < 1 << 20
    tracemalloc.stop()


def test_the_order_is_fixed_for_good():
    assert list(EpochSampler(8, seed=1)) == [2, 0, 7, 1, 5, 3, 6, 4]


@given(st.integers(1, 200), st.integers(1, 5), st.integers(1, 5), st.integers(0, 50))
def test_resuming_on_other_ranks(size, before, after, steps):
    samplers = shares(size, before, seed=5, even=False)
    steps = min(steps, size // before)
    seen = []
    for sampler in samplers:
        sampler.set_epoch(2)
        seen += itertools.islice(sampler, steps)
    state = samplers[0].state_dict()
    assert all(sampler.state_dict() == state for sampler in samplers)
    for sampler in shares(size, after, state, even=False):
        sampler.set_epoch(2)
        seen += sampler
        assert len(list(sampler)) == len(sampler)
    assert sorted(seen) == list(range(size))


def test_a_state_from_other_data_is_refused():
    with pytest.raises(InputError, match="epoch of 10, and this one has 11"):
        EpochSampler(11).load_state_dict({"epoch": 0, "position": 3, "seed": 0, "size": 10})


def random_clips(packed):
    return LMDBVideoDataset(packed, frames=Clip(2), crop=RandomResizedCrop(16, flip=0.5))


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: ConcatDataset([Subset(d, [4, 5, 6]), d])])
def test_the_epoch_alone_decides_and_reaches_persistent_workers(wrap, packed):
    def epochs(**options):
        dataset = wrap(random_clips(packed))
        sampler = EpochSampler(dataset, shuffle=False)
        loader = DataLoader(dataset, batch_size=3, sampler=sampler, **options)
        for epoch in (0, 1, 0):
            sampler.set_epoch(epoch)
            yield torch.cat([batch["video"] for batch in loader]).tolist()

    first, second, third = epochs()
    assert first == third != second
    assert list(epochs(num_workers=2, persistent_workers=True)) == [first, second, third]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", [2, 5])
def test_stateful_dataloader(workers, stop, packed):
    def make():
        dataset = random_clips(packed)
        return StatefulDataLoader(dataset, batch_size=2, sampler=EpochSampler(dataset), num_workers=workers)

    loader, batches = make(), []
    loader.sampler.set_epoch(3)
    for batch in loader:
        batches.append(batch["video"].tolist())
        if len(batches) == stop:
            state = loader.state_dict()
    resumed = make()
    resumed.load_state_dict(state)
    assert [batch["video"].tolist() for batch in resumed] == batches[stop:]
    resumed.sampler.set_epoch(4)
    assert len(list(resumed)) == 5


@pytest.mark.parametrize("kind", ["ClipLoader", 0, 1])
def test_plain_indices_stay_random_beside_an_open_epoch(kind, packed):
    dataset = LMDBVideoDataset(packed, frames=Clip(1))
    if kind == "ClipLoader":
        batches = iter(ClipLoader(dataset, 2, workers=1))
    else:
        batches = iter(DataLoader(dataset, 2, sampler=EpochSampler(dataset), num_workers=kind))
    next(batches)
    assert len({int(dataset[0]["frame_indices"]) for _ in range(10)}) > 1


def test_stateful_dataloader_after_a_finished_epoch():
    def make(epoch):
        (sampler := EpochSampler(10)).set_epoch(epoch)
        return StatefulDataLoader(range(10), batch_size=5, sampler=sampler, num_workers=1)

    list(loader := make(3))
    (resumed := make(4)).load_state_dict(loader.state_dict())
    assert torch.cat(list(resumed)).tolist() == list(make(4).sampler)
