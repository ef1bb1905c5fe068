import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader, Subset, default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from lmdbvid import (
    CenterCrop,
    Clip,
    ClipLoader,
    EpochSampler,
    LMDBVideoDataset,
    LMDBVidError,
    MediaError,
    RandomResizedCrop,
)
from tools.support.commands import running, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def clips(packed, **options):
    return LMDBVideoDataset(packed, frames=Clip(4, stride=2), crop=RandomResizedCrop(64, flip=0.5), **options)


def plain(batch):
    return {name: value.tolist() if torch.is_tensor(value) else value for name, value in batch.items()}


def epochs(loader, count=2):
    return [[plain(batch) for batch in loader] for _ in range(count)]


def slots(pid="self"):
    with open(f"/proc/{pid}/maps") as maps:
        return {line.split()[4] for line in maps if "lmdbvid-batch" in line}


def noisy(video, rng):
    return video.float() + rng.random()


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 5},
        {"workers": 2, "processes": 0, "prefetch": 1},
        {"workers": 3, "processes": 3, "prefetch": 6},
        {"workers": 2, "multiprocessing_context": "spawn"},
    ],
)
def test_the_seed_alone_decides(options, packed):
    dataset = Subset(clips(packed, transform=noisy), range(9, -1, -1))
    stock = DataLoader(dataset, batch_size=4, sampler=EpochSampler(dataset, seed=3))
    expected = [stock.sampler.set_epoch(epoch) or [plain(batch) for batch in stock] for epoch in (0, 1)]
    loader = ClipLoader(dataset, 4, shuffle=True, seed=3, **options)
    assert epochs(loader) == expected
    assert expected[0] != expected[1]
    assert (len(loader), loader.epoch) == (3, 2)
    stats = loader.stats()
    assert (stats["batches"], stats["samples"]) == (6, 20)
    assert 0 < stats["wait_seconds"] <= stats["total_seconds"]


def test_drop_last_and_ranks(packed):
    def sizes(drop_last, shuffle):
        samplers = [EpochSampler(10, shuffle=shuffle, rank=rank, world_size=3) for rank in range(3)]
        loaders = [ClipLoader(clips(packed), 3, sampler=sampler, drop_last=drop_last) for sampler in samplers]
        result = [[len(batch["key"]) for batch in loader] for loader in loaders]
        assert [len(loader) for loader in loaders] == [len(batches) for batches in result]
        return result

    assert sizes(False, True) == [[3, 1]] * 3
    assert sizes(True, True) == [[3]] * 3
    assert sizes(False, False) == [[3, 1], [3], [3]]
    assert list(ClipLoader(clips(packed), 11, drop_last=True)) == []


def test_resume_break_and_set_epoch(packed):
    def make(**options):
        return ClipLoader(clips(packed), 2, shuffle=True, **options)

    expected, loader = epochs(make(), 4), make(prefetch=4)
    list(loader)
    assert [plain(batch) for batch in itertools.islice(loader, 2)] == expected[1][:2]
    resumed = make(workers=1)
    resumed.load_state_dict(loader.state_dict())
    assert resumed.state_dict() == loader.state_dict()
    resumed.set_epoch(1)
    assert epochs(resumed) == [expected[1][2:], expected[2]]
    assert epochs(loader, 1) == [expected[2]]
    resumed.load_state_dict(loader.state_dict())
    assert epochs(resumed, 1) == [expected[3]]
    loader.set_epoch(0)
    assert epochs(loader, 1) == [expected[0]]


def loaders(dataset, batch_size, kind, **options):
    if kind == "stock":
        sampler = EpochSampler(dataset, shuffle=False)
        return DataLoader(
            dataset, batch_size, sampler=sampler, num_workers=2, persistent_workers=True, **options
        )
    return ClipLoader(dataset, batch_size, workers=2, processes=kind, **options)


@pytest.mark.parametrize("kind", ["stock", 0, 1])
@pytest.mark.parametrize(
    "keep", [lambda t: t, torch.Tensor.detach, torch.Tensor.numpy, lambda t: t.data[0, 1]]
)
def test_a_kept_batch_is_never_overwritten(kind, keep, packed):
    loader, kept = loaders(Subset(clips(packed), list(range(10)) * 9), 2, kind), []
    for step, batch in enumerate(loader):
        assert type(batch["video"]) is torch.Tensor
        if step % 5:
            kept.append((keep(batch["video"]), keep(batch["video"].clone())))
    del loader
    assert len(kept) == 36
    assert all(np.array_equal(view, copy) for view, copy in kept)


class Caching(LMDBVideoDataset):
    cache = None

    def __getitem__(self, index):
        self.cache = self.cache or {}
        return self.cache.setdefault(int(index), super().__getitem__(index))


@pytest.mark.parametrize("kind", ["stock", 1])
def test_a_sample_that_the_dataset_keeps_is_never_overwritten(kind, packed):
    first, second, third = epochs(loaders(Caching(packed, frames=2), 2, kind), 3)
    assert first == second == third == epochs(DataLoader(LMDBVideoDataset(packed, frames=2), 2), 1)[0]


def is_ours(child):
    """Whether a loader must not leave it behind. Python keeps multiprocessing's servers on purpose."""
    try:
        return "multiprocessing" not in " ".join(child.cmdline())
    except psutil.ZombieProcess:
        return True  # it has ended, but nobody has waited for it
    except psutil.NoSuchProcess:
        return False


@linux
@pytest.mark.parametrize(("kind", "most"), [("stock", 10), (0, 4), (1, 4)])
def test_batches_are_recycled_and_nothing_is_left(kind, most, packed):
    def census():
        gc.collect()
        helpers = filter(is_ours, psutil.Process().children())
        return slots(), set(threading.enumerate()), set(helpers)

    before, seen, labels = census(), set(), []
    descriptors = psutil.Process().num_fds()
    loader = loaders(clips(packed), 2, kind)
    for _ in range(8):
        for batch in loader:
            labels.append(batch["frame_indices"])
            seen |= slots() - before[0]
    for batch in loader:  # noqa: B007
        break
    assert 0 < len(seen) <= most
    del loader, batch
    assert until(lambda: all(now <= then for now, then in zip(census(), before, strict=True)))
    assert psutil.Process().num_fds() <= descriptors


@linux
def test_prefetching_waits_for_the_slot_that_the_loop_is_about_to_release(packed):
    before, seen = slots(), set()
    with ClipLoader(clips(packed), 1, workers=1, processes=0, prefetch=2) as loader:
        held = []
        for batch in loader:
            held.append(batch)
            time.sleep(0.1)  # while the previous batch is still held
            del held[:-1]
            seen |= slots() - before
    assert len(seen) == 3


def ragged(samples):
    batch = default_collate([{"video": s["video"], "label": s["label"]} for s in samples])
    batch["video"][0] = 7
    return {
        **batch,
        "half": batch["video"].bfloat16(),
        "clips": [s["video"][: 1 + s["index"]] for s in samples[1:]],
    }


@pytest.mark.parametrize("kind", ["stock", 0, 1])
def test_a_custom_collate(kind, packed):
    dataset = LMDBVideoDataset(packed, frames=4)
    for first, batch in zip((0, 5), list(loaders(dataset, 5, kind, collate_fn=ragged)), strict=True):
        expected = ragged([dataset[first + row] for row in range(5)])
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    assert [s["key"] for s in next(iter(loaders(dataset, 2, kind, collate_fn=list)))] == [
        "run/0.mp4",
        "run/1.mp4",
    ]


def test_torch_can_pin_a_batch_that_lies_in_a_slot(packed, monkeypatch):
    pinned = []

    def pin(tensor):
        pinned.append(tensor.clone())
        return pinned[-1]

    dataset = LMDBVideoDataset(packed, frames=4)
    batch = next(iter(DataLoader(dataset, 2, num_workers=1)))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    batch = pin_memory(batch)  # what `pin_memory=True` does, but only where there is a GPU
    assert torch.equal(batch["video"][1], dataset[1]["video"])
    assert any(batch["video"] is tensor for tensor in pinned)


@pytest.mark.gpu
def test_pin_memory(packed):
    dataset = LMDBVideoDataset(packed, frames=4)
    batch = next(iter(DataLoader(dataset, 2, num_workers=1, pin_memory=True)))
    assert torch.equal(batch["video"][1], dataset[1]["video"])
    assert batch["video"].is_pinned()


@pytest.mark.parametrize("processes", [0, 1])
def test_errors_name_their_key(processes, packed):
    with pytest.raises(MediaError, match=r"run/[01]\.mp4"):
        list(ClipLoader(LMDBVideoDataset(packed, frames=Clip(42, short="raise")), 2, processes=processes))
    with pytest.raises(ZeroDivisionError, match=r"run/0\.mp4"):
        list(ClipLoader(clips(packed, transform=lambda video: 1 / 0), 1, processes=processes))


def test_a_loader_may_be_collected_under_a_lock_that_its_workers_wait_for():
    lock, waiting, before = threading.Lock(), threading.Event(), set(threading.enumerate())

    class Blocking(list):
        def __getitem__(self, index):
            if index:
                waiting.set()
                with lock:
                    pass
            return index

    with lock:
        loader = ClipLoader(Blocking(range(4)), workers=1, processes=0)
        next(iter(loader))
        waiting.wait()
        del loader
        gc.collect()
    assert until(lambda: set(threading.enumerate()) <= before)


def test_a_death_is_an_error_and_the_loader_starts_again(packed):
    loader = ClipLoader(Subset(clips(packed), list(range(10)) * 20), 2, processes=1)
    others = set(multiprocessing.active_children())
    with pytest.raises(LMDBVidError, match=r"helper process died \(Killed"):
        for step, _ in enumerate(loader):
            if step == 1:
                (helper,) = set(multiprocessing.active_children()) - others
                os.kill(helper.pid, signal.SIGKILL)
    assert len(list(loader)) == 100


TRAINER = """
import multiprocessing, resource, sys, time, torch, lmdbvid
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
dataset = torch.utils.data.Subset(lmdbvid.LMDBVideoDataset(sys.argv[1], frames=2), [0] * 300)
train, val = (lmdbvid.ClipLoader(dataset, 1, processes=1) for _ in range(2))
kept = list(train), next(iter(val))
print(*(helper.pid for helper in multiprocessing.active_children()), flush=True)
while sys.argv[2] != "None":
    for batch in train: pass
"""


@pytest.mark.parametrize("how", [None, signal.SIGINT, signal.SIGKILL])
def test_helpers_end_with_the_trainer(how, packed):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running("-c", TRAINER, packed, str(how), **pipes) as trainer:
        helpers = [int(pid) for pid in trainer.stdout.readline().split()]
        if how:
            trainer.send_signal(how)
        try:
            errors = trainer.communicate(timeout=60)[1]
        except subprocess.TimeoutExpired:  # Python drops a Ctrl-C that lands in a finalizer, and says so
            trainer.send_signal(signal.SIGINT)
            errors = trainer.communicate(timeout=60)[1]
            assert errors.startswith("Exception ignored")
            errors = errors.partition("KeyboardInterrupt")[2]

    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert (len(helpers), trainer.returncode) == (2, -how if how else 0), errors
    assert errors.count("Traceback") == (how == signal.SIGINT)
    assert until(lambda: all(map(ended, helpers)))


def test_ten_by_three_views_decode_no_frame_twice(packed, truth, sent):
    dataset = LMDBVideoDataset(
        packed, frames=Clip(4, stride=4, views=10), crop=CenterCrop(96, views=3), layout="THWC"
    )
    sample = dataset[0]
    assert sample["video"].shape == (30, 4, 96, 96, 3)
    assert len(sent) == len(set(sent)) > 0
    for view in range(30):
        indices, left = view // 3 * 3 + np.arange(4) * 4, view % 3 * 16
        assert sample["frame_indices"][view].tolist() == indices.tolist()
        assert np.array_equal(sample["video"][view], truth["run/0.mp4"][indices, :, left : left + 96])


def test_several_augmentations_of_one_decode(packed):
    dataset = LMDBVideoDataset(packed, frames=Clip(2), crop=RandomResizedCrop(32, views=2), transform=noisy)
    batch = next(iter(ClipLoader(dataset, 3)))
    assert batch["video"].shape == (3, 2, 2, 3, 32, 32)
    assert torch.equal(batch["frame_indices"][:, 0], batch["frame_indices"][:, 1])
    assert not torch.equal(batch["video"][:, 0].floor(), batch["video"][:, 1].floor())


def test_descriptors_cross_where_multiprocessing_would_acknowledge_them(packed, monkeypatch):
    """That is macOS, and Python 3.14. The byte in reply went to the thread that waits for batches."""
    monkeypatch.setattr(multiprocessing.reduction, "ACKNOWLEDGE", True, raising=False)
    dataset = LMDBVideoDataset(packed, frames=8)
    for _ in range(20):
        with ClipLoader(dataset, 1, workers=2, prefetch=8, multiprocessing_context="fork") as loader:
            assert [batch["index"].item() for batch in loader] == [*range(10)]
