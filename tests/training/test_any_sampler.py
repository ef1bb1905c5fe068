"""ClipLoader with samplers that are not lmdbvid's, and lmdbvid's under frameworks that split epochs too."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

from lmdbvid import ClipLoader, EpochSampler, InputError, LMDBVideoDataset, RandomResizedCrop

NUMBERS = range(20)


class Echo:
    def __getitem__(self, index):
        return index


def echoing(batch_size=1, **options):
    return ClipLoader(Echo(), batch_size, **{"collate_fn": list, "workers": 2, "processes": 0} | options)


def distributed(rank=0):
    return DistributedSampler(NUMBERS, 2, rank)


def order_of(epoch, rank=0):
    (sampler := distributed(rank)).set_epoch(epoch)
    return list(BatchSampler(sampler, 3, drop_last=False))


KINDS = {
    "sampler": lambda rank=0: echoing(3, sampler=distributed(rank)),
    "batch_sampler": lambda rank=0: echoing(
        batch_sampler=BatchSampler(distributed(rank), 3, drop_last=False)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_epochs_count_up_unless_the_loop_tells_the_sampler(kind):
    loader = KINDS[kind]()
    assert (len(loader), list(loader), list(loader)) == (4, order_of(0), order_of(1))
    getattr(loader.sampler, "sampler", loader.sampler).set_epoch(7)
    assert (loader.peek(), list(loader), list(loader)) == (order_of(7)[0], order_of(7), order_of(8))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stop", [0, 1, 3, 4])
def test_every_rank_resumes_from_the_first_ranks_state(kind, stop, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    (first := KINDS[kind]()).set_epoch(2)
    list(itertools.islice(first, stop))
    state = first.state_dict()
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        (resumed := KINDS[kind](rank)).load_state_dict(state)
        assert (list(resumed), list(resumed)) == (order_of(2, rank)[stop:], order_of(3, rank))
    if 0 < stop < 4:
        monkeypatch.setenv("WORLD_SIZE", "3")
        with pytest.raises(InputError, match="on 2 ranks"):
            KINDS[kind]().load_state_dict(state)


def test_an_order_that_cannot_be_repeated_is_refused_in_mid_epoch():
    loader, resumed = (echoing(4, sampler=RandomSampler(NUMBERS)) for _ in range(2))
    states = [loader.state_dict() for _ in loader]
    resumed.load_state_dict(states[1])
    with pytest.raises(InputError, match=r"other indices for epoch 0.*set_epoch\(1\)"):
        list(resumed)
    resumed.load_state_dict(states[-1])
    assert (len(list(resumed)), len(list(resumed))) == (0, 5)


def test_a_random_order_survives_a_peek_and_a_restart_of_the_workers():
    loader, seen = echoing(4, sampler=RandomSampler(NUMBERS)), []
    peeked = loader.peek()
    for batch in loader:
        seen += batch
        loader.close()
    assert (seen[:4], sorted(seen)) == (peeked, list(NUMBERS))


@pytest.mark.parametrize("processes", [0, 1])
def test_any_indices_and_any_length(processes):
    assert list(echoing(2, sampler=["a", (1, 2), np.int8(3)], processes=processes)) == [["a", (1, 2)], [3]]
    assert list(echoing(2, sampler=iter(torch.arange(5)), drop_last=True, processes=processes)) == [
        [0, 1],
        [2, 3],
    ]
    assert next(itertools.islice(echoing(2, sampler=itertools.count(), processes=processes), 50, None)) == [
        100,
        101,
    ]


def test_a_subclass_keeps_its_own_order():
    class Backwards(EpochSampler):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    loader, plain = echoing(20, sampler=Backwards(20)), EpochSampler(20)
    assert [batch[::-1] for _ in range(2) for batch in loader] == [list(plain), list(plain)]


def test_each_draw_has_its_own_crop_which_a_resumed_run_repeats(packed):
    dataset = LMDBVideoDataset(packed, frames=1, crop=RandomResizedCrop(8))
    loader, resumed = (ClipLoader(dataset, 2, sampler=[3] * 6, seed=5, processes=0) for _ in range(2))
    found = [(batch["crop"], loader.state_dict()) for _ in range(2) for batch in loader]
    assert len(torch.cat([crop for crop, _ in found]).unique(dim=0)) == 12
    resumed.load_state_dict(found[3][1])
    assert [batch["crop"].tolist() for batch in resumed] == [crop.tolist() for crop, _ in found[4:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0], "batch_sampler": [[0]]}, "not both"),
        ({"sampler": [0], "shuffle": True}, "Give shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "whole batches"),
        ({"batch_sampler": EpochSampler(3)}, "Pass it as sampler="),
        ({"batch_sampler": [[0], []]}, "empty batch"),
        ({"sampler": 3}, "must give indices"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        list(echoing(**options))


@pytest.mark.filterwarnings("ignore")
def test_lightning_does_not_split_a_share_again():
    lightning = pytest.importorskip("lightning")
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", barebones=True)
    loader = DataLoader(NUMBERS, sampler=EpochSampler(NUMBERS))
    assert trainer._data_connector._requires_distributed_sampler(DataLoader(NUMBERS))
    assert not trainer._data_connector._requires_distributed_sampler(loader)


def test_accelerate_may_split_only_a_whole_epoch():
    prepare = pytest.importorskip("accelerate.data_loader").prepare_data_loader

    def prepared(process, **ranks):
        loader = DataLoader(NUMBERS, 2, sampler=EpochSampler(NUMBERS, **ranks))
        return torch.cat(list(prepare(loader, num_processes=2, process_index=process, rng_types=[]))).tolist()

    with pytest.raises(InputError, match="Accelerate would split that again"):
        prepared(0, rank=0, world_size=2)
    assert sorted(prepared(0, rank=0, world_size=1) + prepared(1, rank=0, world_size=1)) == list(NUMBERS)
