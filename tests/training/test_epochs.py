"""What a loop may do between and within epochs: look, break, fail, save, resume, change the dataset, fork."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset

from lmdbvid import CenterCrop, ClipLoader, EpochSampler, InputError, LMDBImageFolder, LMDBVideoDataset
from tools.support.commands import ROOT


class Numbers:
    """Each sample is its index."""

    def __init__(self, size, bad=(), error=ValueError):
        self.size, self.bad, self.error = size, bad, error

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index in self.bad:
            raise self.error("a bad sample")
        return int(index)


def rank_loaders(dataset, batch_size, world_size):
    samplers = [EpochSampler(dataset, rank=rank, world_size=world_size) for rank in range(world_size)]
    return [
        ClipLoader(dataset, batch_size, sampler=sampler, workers=1, processes=0, collate_fn=list)
        for sampler in samplers
    ]


def outcome(step):
    try:
        return step()
    except ValueError:
        return "error"


def modelled_batches(dataset, batch_size, epoch, start, rank, world_size):
    """The rest of the epoch's order, padded from its beginning, and dealt out like cards."""
    (whole := EpochSampler(dataset)).set_epoch(epoch)
    order = list(whole)
    padding = (start - len(order)) % world_size
    share = (order[start:] + (order * world_size)[:padding])[rank::world_size]
    batches = [share[first : first + batch_size] for first in range(0, len(share), batch_size)]
    return ["error" if set(batch) & set(dataset.bad) else batch for batch in batches]


ACTIONS = st.one_of(
    st.tuples(st.just("iterate"), st.just(100)),
    st.tuples(st.just("break after"), st.integers(1, 4)),
    st.tuples(st.just("resume on ranks"), st.integers(1, 3)),
    st.tuples(st.sampled_from(["set_epoch", "sampler.set_epoch"]), st.integers(0, 2)),
    st.tuples(st.just("peek on rank"), st.integers(0, 2)),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 20),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sets(st.integers(0, 19), max_size=2),
    st.lists(ACTIONS, min_size=3, max_size=8),
)
def test_any_sequence_follows_the_model(size, batch_size, world_size, bad, actions):
    dataset = Numbers(size, bad)
    loaders = rank_loaders(dataset, batch_size, world_size)
    epoch, start = 0, 0  # of the latest iteration while that is open, and else of the next
    is_open, left_early, saved = False, False, (0, 0)  # `saved` is the epoch and position of rank 0's state

    has_place = False  # whether the state is still that of an iteration which did not end

    def expected(epoch, start, rank):
        return modelled_batches(dataset, batch_size, epoch, start, rank, len(loaders))

    for action, number in actions:
        if action in ("iterate", "break after"):
            if is_open:
                epoch, start = epoch + 1, 0
            for rank, loader in enumerate(loaders):
                if left_early and len(loaders) > 1:
                    with pytest.raises(InputError, match="left early"):
                        next(iter(loader))
                    loader.set_epoch(epoch)
                batches, got = iter(loader), []
                with contextlib.suppress(StopIteration):
                    while len(got) < number:
                        got.append(outcome(batches.__next__))
                assert got == expected(epoch, start, rank)[:number]
            all_batches = expected(epoch, start, 0)
            is_open, left_early = number <= len(all_batches), number < len(all_batches)
            has_place = is_open
            if is_open:
                received = max((n + 1 for n in range(number) if all_batches[n] != "error"), default=0)
                saved = epoch, min(size, start + received * batch_size * len(loaders))
            else:
                epoch, start = saved = epoch + 1, 0
        elif action == "peek on rank":
            rank = number % len(loaders)
            place = (epoch + 1, 0) if is_open or start == size else (epoch, start)
            assert outcome(loaders[rank].peek) == expected(*place, rank)[0]
        elif action == "resume on ranks":
            state = loaders[0].state_dict()
            loaders = rank_loaders(dataset, batch_size, number)
            for loader in loaders:
                loader.load_state_dict(state)
            epoch, start = saved
            is_open = left_early = has_place = False
        else:
            for loader in loaders:
                (loader if action == "set_epoch" else loader.sampler).set_epoch(number)
            epoch, start = number, start if number == epoch else 0
            is_open = left_early = False
            if action == "set_epoch" or not has_place:
                saved, has_place = (epoch, start), False
        state = loaders[0].state_dict()
        assert (state["epoch"], state["position"]) == saved


def test_a_peek_within_an_epoch_moves_nothing():
    loader = ClipLoader(Numbers(6), 2, processes=0, collate_fn=list)
    assert [(batch, loader.peek()) for batch in loader] == [([n, n + 1], [0, 1]) for n in (0, 2, 4)]
    assert (loader.epoch, loader.stats()["batches"]) == (1, 3)
    with pytest.raises(InputError, match="no batch"):
        ClipLoader(Numbers(1), 2, drop_last=True).peek()


def test_a_look_leaves_a_samplers_loaded_position():
    sampler, unbroken = (EpochSampler(20, rank=0, world_size=2) for _ in range(2))
    sampler.load_state_dict({"epoch": 1, "position": 8, "seed": 0, "size": 20})
    next(iter(sampler))
    with pytest.raises(InputError, match="Epoch 1 was left early"):
        list(sampler)
    for one in (sampler, unbroken):
        one.set_epoch(1)
    assert list(sampler) == list(unbroken)[4:]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}])
def test_a_stock_loaders_epochs_count_up_by_themselves(options):
    told, loader = EpochSampler(20), DataLoader(range(20), 2, sampler=EpochSampler(20), **options)
    for epoch, num_batches in enumerate([None, 1, None, None]):
        told.set_epoch(epoch)
        found = [int(index) for batch in itertools.islice(loader, num_batches) for index in batch]
        assert found == list(told)[: 2 * (num_batches or 10)]


@pytest.mark.parametrize(("error", "raised"), [(ValueError, ValueError), (StopIteration, RuntimeError)])
def test_an_error_in_a_helper_costs_one_batch(error, raised):
    batches = iter(ClipLoader(Numbers(6, [1], error), 2, workers=1, collate_fn=list))
    with pytest.raises(raised):
        next(batches)
    assert list(batches) == [[2, 3], [4, 5]]


class Wrapper:
    def __init__(self, inner):
        self._inner = inner

    def __len__(self):
        return len(self._inner)

    def __getitem__(self, index):
        return self._inner[index]


class Narrow:
    def __init__(self, width):
        self.width = width

    def __call__(self, video):
        return video[..., : self.width]


@pytest.mark.parametrize("processes", [0, 1])
@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: Wrapper(ConcatDataset([Subset(d, [0, 1, 2, 3])]))])
def test_a_change_to_the_dataset_applies_from_the_next_epoch(processes, wrap, packed):
    dataset = LMDBVideoDataset(packed, frames=1, crop=32, transform=Narrow(100))
    loader = ClipLoader(wrap(dataset), 2, workers=1, processes=processes)

    def widths():
        return {batch["video"].shape[-1] for batch in loader}

    assert widths() == {32}
    dataset.crop = CenterCrop(64)
    assert widths() == {64}
    dataset.transform.width = 8
    assert widths() == {8}
    workers = set(multiprocessing.active_children()), set(threading.enumerate())
    dataset[0]  # which is no change
    assert widths() == {8}
    assert set(multiprocessing.active_children()) <= workers[0]
    assert set(threading.enumerate()) <= workers[1]


def test_a_change_to_an_image_folder_applies_too(packed):
    images = LMDBImageFolder(packed, lambda image: 1)
    loader = ClipLoader(images, 10, workers=1)
    list(loader)
    images.transform = lambda image: 2
    assert [batch[0].tolist() for batch in loader] == [[2] * 10]


@pytest.mark.parametrize("kind", ["stock", 0, 1])
def test_a_batch_that_a_forked_child_keeps_is_never_overwritten(kind, packed):
    dataset = Subset(LMDBVideoDataset(packed, frames=2), [0] + [1] * 12)
    if kind == "stock":
        loader = DataLoader(dataset, num_workers=1)
    else:
        loader = ClipLoader(dataset, workers=1, processes=kind)
    context = multiprocessing.get_context("fork")
    epoch_is_over, expected = context.Event(), dataset[0]["video"].numpy().tobytes()

    def check():
        epoch_is_over.wait(60)
        sys.exit(batch["video"][0].numpy().tobytes() != expected)

    child = context.Process(target=check)
    for step, batch in enumerate(loader):  # noqa: B007
        if step == 0:
            child.start()
    epoch_is_over.set()
    child.join()
    assert child.exitcode == 0


def run_script(text, tmp_path):
    (tmp_path / "script.py").write_text(text)
    command = [sys.executable, tmp_path / "script.py"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment, check=False)


FORK_THEN_CTRL_C = """
import os, signal, sys, threading, lmdbvid
loaders = [lmdbvid.ClipLoader(range(20), 2, workers=1, processes=n, multiprocessing_context="fork")
           for n in (0, 1)]
def count_batches(who):
    print(who, *(len(list(loader)) for loader in loaders), flush=True)
count_batches("parent")
if not os.fork():
    signal.alarm(60)
    count_batches("child")
    sys.exit()
os.wait()
count_batches("parent")

class Stuck(list):
    def __getitem__(self, index):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(lmdbvid.ClipLoader(Stuck([0]), workers=1, processes=0))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_neither_a_fork_nor_a_stuck_sample_hangs_the_trainer(tmp_path):
    ended = run_script(FORK_THEN_CTRL_C, tmp_path)
    assert ended.stdout.splitlines() == ["parent 10 10", "child 10 10", "parent 10 10", "interrupted"]
    assert ended.returncode == 0
    assert "Traceback" not in ended.stderr


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = (
        "import lmdbvid\nlist(lmdbvid.ClipLoader(range(4), workers=1, multiprocessing_context='forkserver'))"
    )
    last_line = run_script(script, tmp_path).stderr.splitlines()[-1]
    assert 'if __name__ == "__main__":' in last_line
    assert "memory" not in last_line


OUT_OF_DESCRIPTORS = """
import multiprocessing, os, resource, torch, lmdbvid
dataset, hard = [torch.zeros(9000)] * 12, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
for spare in range(2, 30):
    loader = lmdbvid.ClipLoader(dataset, workers=4, processes=4, multiprocessing_context="fork")
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + spare, hard))
    try:
        print(len(list(loader)))
    except lmdbvid.LMDBVidError as error:
        print(error)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    loader.close()
    for child in multiprocessing.active_children():
        child.join(20)
        assert not child.is_alive()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_at_the_limit_of_descriptors_it_works_or_names_the_limit(tmp_path):
    ended = run_script(OUT_OF_DESCRIPTORS, tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert set(ended.stdout.splitlines()) == {"12", "ClipLoader has too many open files. Raise `ulimit -n`."}


def test_a_ctrl_c_while_helpers_start_leaves_none_behind(monkeypatch):
    start, started = multiprocessing.context.ForkProcess.start, []

    def interrupted(process):
        start(process)
        started.append(process)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(multiprocessing.context.ForkProcess, "start", interrupted)
    loader, handler = (
        ClipLoader(range(9), workers=2, processes=2, multiprocessing_context="fork"),
        signal.getsignal(signal.SIGINT),
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert started
    assert not any(process.is_alive() for process in started)
