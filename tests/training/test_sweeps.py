"""Windows that are read in order reach the thread that decoded their neighbours."""

import itertools
import os
import threading
from collections import Counter

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, DataLoader, Subset

from lmdbvid import ClipLoader, EpochSampler, Item, LMDBVideoDataset, Windows, annotate, pack
from lmdbvid.training.dataset.wrappers import Parts
from lmdbvid.training.loader.plan import SweepFinder
from tools.support.media import encode, plain_decode
from tools.support.work import WorkOfThread, watch

FRAMES, KEYS, STREAMS = 96, ("a", "b", "c"), ("left", "right")
OVERLAPPING = Windows(8, step=2)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A pack of videos with a keyframe every 32 frames, and the plain decode by key and stream."""
    root, options = tmp_path_factory.mktemp("sweeps"), {"g": "32", "sc_threshold": "0"}
    files = {
        name: encode(root / f"{seed}.mp4", frames=FRAMES, size=(32, 48), seed=seed, options=options)
        for seed, name in enumerate(itertools.product(KEYS, STREAMS))
    }
    items = [Item(key, {stream: files[key, stream] for stream in STREAMS}) for key in KEYS]
    path = pack(items, root / "a.lmdb").path
    (root / "spans.csv").write_text("path,start_frame,end_frame\na,5,40\na,40,70\nb,37,96\n")
    annotate(path, root / "spans.csv", split="spans")
    return path, {name: plain_decode(file) for name, file in files.items()}


class Noting(LMDBVideoDataset):
    """Samples say who read them, and what that thread sent to decoders and converted meanwhile."""

    def __getitem__(self, index):
        _work.sent, _work.painted = [], []
        sample = super().__getitem__(index)
        worker = (os.getpid(), threading.get_ident())
        return sample | {"worker": worker, "sent": _work.sent, "converted": _work.painted}


_work = WorkOfThread()


@pytest.fixture(autouse=True)
def noted_work(monkeypatch):
    watch(monkeypatch, _work)


def windows(made, frames=OVERLAPPING, streams=STREAMS[:1], **options):
    return Noting(made[0], frames=frames, streams=streams, layout="THWC", **options)


def loader(dataset, batch_size=4, **options):
    options = {"workers": 4, "processes": 0, "multiprocessing_context": "fork"} | options
    return ClipLoader(dataset, batch_size, collate_fn=list, **options)


def read(made, batches):
    """All samples, once their pixels are checked."""
    samples = [sample for batch in batches for sample in batch]
    for sample in samples:
        for stream in sample.keys() & STREAMS:
            assert np.array_equal(
                sample[stream], made[1][sample["key"], stream][sample["frame_indices"].numpy()]
            )
    return samples


def repeats(samples, what, by=("key",)):
    """The numbers of times that packets were sent, or frames converted."""
    return set(Counter((*(s[name] for name in by), n) for s in samples for n in s[what]).values())


def assert_once(samples, times=1):
    assert repeats(samples, "sent") == repeats(samples, "converted") == {times}


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 1},
        {"prefetch": 1},
        {"batch_size": 1, "prefetch": 60},
        {"processes": 1},
        {"processes": 3},
        {"processes": 2, "batch_size": 5, "prefetch": 12},
    ],
)
def test_each_frame_is_decoded_and_converted_once(options, made):
    dataset = windows(made)
    with loader(dataset, **options) as batches:
        for _ in range(2):
            samples = read(made, batches)
            assert [sample["index"] for sample in samples] == list(range(len(dataset)))
            assert_once(samples)


@pytest.mark.parametrize(
    "frames", [Windows(16), Windows(1), Windows(4, stride=2), Windows(8, step=4, pad=True)]
)
def test_other_windows(frames, made):
    batches = loader(windows(made, frames), workers=2)
    for _ in range(3):  # a thread takes its first few reads for a sweep, whatever they are
        assert repeats(read(made, batches), "sent") == {1}


def test_through_wrappers(made):
    dataset = windows(made)
    joined = ConcatDataset([Subset(dataset, np.arange(7, 45)), Subset(dataset, range(45, 130, 2))])
    assert_once(read(made, loader(Subset(joined, range(3, len(joined))))))


def test_several_streams(made):
    assert_once(read(made, loader(windows(made, streams=STREAMS))), times=2)


def test_spans(made):
    samples = read(made, loader(windows(made, split="spans")))
    assert samples[0]["start"] == 5
    assert repeats(samples, "sent") == {1}


@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_that_has_every_third_window(rank, made):
    dataset = windows(made)
    sampler = EpochSampler(dataset, shuffle=False, rank=rank, world_size=3)
    assert_once(read(made, loader(dataset, sampler=sampler)))


def test_after_a_resume(made):
    first, resumed = loader(windows(made)), loader(windows(made), processes=2)
    list(itertools.islice(first, 3))
    resumed.load_state_dict(first.state_dict())
    samples = read(made, resumed)
    assert samples[0]["index"] == 12
    assert_once(samples)


def test_a_stock_loader_decodes_once_per_worker(made):
    stock = DataLoader(windows(made), 4, num_workers=2, collate_fn=list, multiprocessing_context="fork")
    assert repeats(read(made, stock), "sent", by=("worker", "key")) == {1}


def test_videos_go_to_different_processes_where_a_batch_begins_with_one(made):
    samples = read(made, loader(windows(made), 5, processes=3))  # each video has 45 windows
    assert len({sample["worker"][0] for sample in samples}) == 3


@pytest.mark.parametrize(
    ("frames", "order", "shuffle"),
    [
        (OVERLAPPING, [0, 1, 45, 46, 90, 91], False),
        (Windows(4, step=32), [0, 1, 2], False),
        (OVERLAPPING, [2, 1, 0], False),
        (OVERLAPPING, [0, 1, 2], True),
    ],
    ids=["three videos", "far apart", "backwards", "shuffled"],
)
def test_what_shares_nothing_is_read_side_by_side(frames, order, shuffle, made):
    three_threads = threading.Barrier(3, timeout=30)

    def meet(pixels):
        three_threads.wait()
        return pixels

    dataset = Subset(windows(made, frames, transform=meet), order)
    with loader(dataset, len(order), workers=3, shuffle=shuffle, prefetch=1) as batches:
        for _ in range(4):  # some shuffles leave neighbours in order
            assert len({sample["worker"] for sample in read(made, batches)}) == 3
        three_threads.abort()  # or threads of the prefetched batch would wait for those that are cancelled


def test_indices_that_only_a_subclass_understands(made):
    dataset = windows(made)
    for wrapped in (dataset, Subset(dataset, [0]), ConcatDataset([dataset]), Subset(dataset, ["x"] * 999)):
        finder = SweepFinder(Parts(wrapped))
        assert not any(finder.carries_on(index) for index in (500, 501))


def test_damage_is_left_to_the_worker(tmp_path):
    items = [Item(key, encode(tmp_path / f"{key}.mp4", frames=12, seed=n)) for n, key in enumerate(KEYS)]
    path = pack(items, tmp_path / "a.lmdb").path
    table = LMDBVideoDataset(path).video(1).reader.table.whole().tobytes()
    (path / "data.mdb").write_bytes((path / "data.mdb").read_bytes().replace(table, bytes(len(table))))
    dataset = Noting(path, frames=OVERLAPPING, on_error="resample")
    with pytest.warns(UserWarning, match="instead of item"), loader(dataset) as batches:
        assert sum(map(len, batches)) == 9
