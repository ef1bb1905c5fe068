"""Hiding latency: a sample's bytes are asked for before its turn, beside those of many others."""

import contextlib
import itertools
import signal
import threading
import time
import weakref
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, StackDataset, Subset

from lmdbvid import (
    Audio,
    Buckets,
    BucketSampler,
    Clip,
    ClipLoader,
    EpochSampler,
    Item,
    LMDBImageFolder,
    LMDBVideoDataset,
    RandomCrop,
    Segments,
    StorageError,
    Store,
    Stream,
    View,
    Windows,
    annotate,
    pack,
)
from lmdbvid.io import memory, retry
from lmdbvid.io import prefetch as ahead
from lmdbvid.io import remote_file as file
from lmdbvid.io.objects import RemoteObject
from lmdbvid.media.reading import parking
from lmdbvid.training.dataset.seeds import Draw, SampleSeeds
from lmdbvid.training.dataset.stock import SeededIndex
from lmdbvid.training.loader import loader as loader_module
from tools.support.values import image_file, noise, video_file
from tools.support.web import serving

FRAMES = 48
BUCKETS = Buckets({(4, 32, 32): 2}, stride=3)


def noisy_film(path, seed):
    with av.open(str(path), "w") as output:
        video = output.add_stream("libx264", 12, {"g": "8", "crf": "10"}, width=128, height=96)
        sound = output.add_stream("pcm_s16le", 48000, layout="mono")
        for number, pixels in enumerate(noise((FRAMES, 96, 128, 3), seed=seed)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            samples = av.AudioFrame.from_ndarray(noise((1, 4000), np.int16, seed=number), "s16", "mono")
            frame.pts, frame.time_base = number, Fraction(1, 12)
            samples.pts, samples.sample_rate = number * 4000, 48000
            output.mux([*video.encode(frame), *sound.encode(samples)])
        output.mux([*video.encode(None), *sound.encode(None)])
    return path


@pytest.fixture(scope="module")
def rich_pack(tmp_path_factory):
    """Items with all that a sample can hold, each part of which is larger than a block."""
    root = tmp_path_factory.mktemp("rich")
    items = [
        Item(
            str(n),
            {
                "video": noisy_film(root / f"{n}.mkv", n),
                "files": Stream([image_file(pixels) for pixels in noise((FRAMES, 96, 128, 3))], fps=12),
                "depth": Stream(video_file(noise((FRAMES, 96, 128, 1)), "gray", fps=12), raw=True),
            },
            arrays={"action": noise((FRAMES, 20_000), seed=n)},
        )
        for n in range(2)
    ]
    path = pack(items, root / "pack", workers=1, progress=False).path
    rows = [{"path": str(n), "latent": noise((200_000,), seed=n), "text": "a" * 20_000} for n in range(2)]
    annotate(path, rows, split="default")
    return path


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    else:
        assert torch.equal(ours, theirs) if isinstance(theirs, torch.Tensor) else ours == theirs


@pytest.fixture(autouse=True)
def past_the_first_reads(monkeypatch):
    """A thread takes its first four reads for a sweep, and may ask for a few more packets than a clip's."""
    start = parking.Parking.__init__
    monkeypatch.setattr(parking.Parking, "__init__", lambda self: start(self) or setattr(self, "_credit", -1))
    parking.clear()


@pytest.fixture
def requesters(monkeypatch):
    """The name of each request's thread."""
    names, get = [], RemoteObject.get
    monkeypatch.setattr(
        RemoteObject,
        "get",
        lambda *arguments: names.append(threading.current_thread().name) or get(*arguments),
    )
    return names


@pytest.mark.parametrize(
    "options",
    [
        {"frames": Clip(4, stride=3)},
        {"frames": Clip(4, fps=5, views=2), "audio": Audio(seconds=1)},
        {"frames": Segments(3), "streams": ["video", "files", "depth"]},
        {"frames": Windows(4, step=3), "fields": ["action"]},
        {"frames": Windows(2, step=9, offsets={"depth": [-9, 9]}), "streams": ["video", "depth"]},
        {"frames": BUCKETS.frames, "crop": BUCKETS.crop},
        {
            "streams": {
                "near": View("video", frames=Clip(2)),
                "far": View("video", frames=Segments(2), crop=32),
            }
        },
        {"frames": 0, "fields": ["latent", "text", "row_id"], "audio": Audio()},
    ],
    ids=["clip", "sound", "streams", "sweep", "offsets", "buckets", "views", "fields"],
)
def test_a_prefetched_sample_needs_no_request(options, rich_pack, forget, monkeypatch):
    monkeypatch.setattr(file, "GAP_BYTES", 64 << 10)  # so that nothing is there by luck
    local, prefetcher = LMDBVideoDataset(rich_pack, seed=3, **options), ahead.Prefetcher()
    with serving(rich_pack.parent) as server:
        dataset = LMDBVideoDataset(f"{server.url}/pack", seed=3, **options)
        for epoch, index in itertools.product([0, 1], range(min(len(dataset), 8))):
            forget()
            before = dataset.store.stats()
            draw = Draw(index, (0, epoch))
            prefetch = prefetcher.start(
                partial(dataset.prefetch_sample, index, SampleSeeds.of(draw, 3, index))
            )
            prefetcher.wait(prefetch)
            fetched = dataset.store.stats()
            assert_same(dataset[SeededIndex(draw)], local[SeededIndex(draw)])
            assert dataset.store.stats() == fetched
            assert fetched["bytes"] - before["bytes"] < local.video(index).item.blob.size / 2
            prefetcher.drop(prefetch)


class Doubled(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return 2 * self.inner[index]["video"]


def clips(path, **options):
    return LMDBVideoDataset(path, **{"frames": Clip(4, stride=2), "crop": RandomCrop(32)} | options)


LOADERS = {
    "shuffled": lambda path: (clips(path), {"shuffle": True}),
    "nested": lambda path: (Subset(ConcatDataset([clips(path), clips(path, seed=1)]), [9, 1, 7]), {}),
    "wrapped": lambda path: (StackDataset(Doubled(clips(path)), clips(path, seed=1)), {}),
    "sweep": lambda path: (clips(path, frames=Windows(16, step=8), crop=32), {"batch_size": 4}),
    "buckets": lambda path: (
        dataset := clips(path, frames=BUCKETS.frames, crop=BUCKETS.crop),
        {"sampler": BucketSampler(dataset, BUCKETS)},
    ),
    "images": lambda path: (LMDBImageFolder(path, np.array), {}),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_workers_only_decode(kind, web, noisy_pack, requesters, monkeypatch):
    monkeypatch.setattr(loader_module, "SAMPLES_AHEAD", 3)  # or later epochs would fetch the whole pack
    epochs = []
    for path in (f"{web.url}/pack", noisy_pack):
        dataset, options = LOADERS[kind](path)
        with ClipLoader(dataset, workers=2, processes=0, **options) as loader:
            epochs.append([*loader, *loader])
            assert "lmdbvid-worker" not in requesters  # before closing takes bytes from a sample in progress
        assert bool(requesters) == ("lmdbvid-prefetch" in requesters) == (path is not noisy_pack)
        requesters.clear()
    assert_same(*epochs)


@pytest.mark.filterwarnings("ignore:Using item")
def test_ranks_resume_and_resample_as_from_a_local_copy(web):
    with open(web.root / "pack/data.mdb", "r+b") as data:
        data.seek(20_000)
        data.write(bytes(300_000))  # the packets of the first item

    def batches(path):
        dataset, found = clips(path, on_error="resample"), []
        for rank in range(2):
            sampler = EpochSampler(dataset, shuffle=True, rank=rank, world_size=2)
            with ClipLoader(dataset, sampler=sampler, workers=2, processes=2) as loader:
                found.append(next(iter(loader)))
                state = loader.state_dict()
                loader.set_epoch(7)
                found += loader
                loader.load_state_dict(state)
                found += loader
        return found

    remote = batches(f"{web.url}/pack")
    assert_same(remote, batches(web.root / "pack"))
    assert len(remote) == 12
    assert ["0.mp4"] not in [batch["key"] for batch in remote]


def test_users_functions_run_once_for_each_sample(web, noisy_pack, requesters):
    calls = []

    def pick(video, rng):
        calls.append(threading.current_thread().name)
        return rng.integers(video.num_frames, size=3)

    results = []
    for path in (f"{web.url}/pack", noisy_pack):
        dataset = clips(path, frames=pick, transform=lambda video: video + torch.rand(1))
        requesters.clear()
        torch.manual_seed(0)
        results.append([*DataLoader(dataset, batch_size=3, shuffle=True), torch.rand(1)])
        assert "MainThread" not in requesters
    assert_same(*results)
    assert calls == ["MainThread"] * 12


@pytest.mark.parametrize("sampler", [lambda dataset: None, EpochSampler])
def test_a_stock_loader_foresees_its_clips(sampler, web, noisy_pack, requesters):
    results = []
    for path in (f"{web.url}/pack", noisy_pack):
        dataset = Subset(clips(path), [5, 0, 3, 1])
        requesters.clear()
        torch.manual_seed(0)
        results.append(list(DataLoader(dataset, batch_size=2, sampler=sampler(dataset))))
        assert "MainThread" not in requesters
    assert_same(*results)


def meet_in_flight(web, count):
    """The server answers nothing until so many requests wait together. The event says that they did."""
    have_met, barrier = threading.Event(), threading.Barrier(count)

    def interfere(handler):
        if not have_met.is_set():
            with contextlib.suppress(threading.BrokenBarrierError):  # or the client would retry for minutes
                barrier.wait(30)
                have_met.set()

    web.interfere = interfere
    return have_met


@pytest.mark.parametrize(
    "make_loader",
    [
        lambda dataset: ClipLoader(dataset, workers=1),
        lambda dataset: DataLoader(dataset, batch_size=6, num_workers=1),
    ],
    ids=["ours", "stock"],
)
def test_one_worker_has_many_requests_in_flight(make_loader, web):
    dataset = clips(f"{web.url}/pack")
    dataset[0]  # so that the catalogue is open
    have_met, meet = meet_in_flight(web, 6), web.interfere
    web.interfere = lambda handler: not is_of_a_block(handler) and meet(handler)
    assert sum(len(batch["key"]) for batch in make_loader(dataset)) == 6
    assert have_met.is_set()


def test_the_fields_of_several_rows_are_in_flight_together(web):
    videos, prefetcher = list(Store(f"{web.url}/pack").split("clips")), ahead.Prefetcher()
    have_met, meet = meet_in_flight(web, 3), web.interfere
    web.interfere = lambda handler: not is_of_a_block(handler) and meet(handler)
    for prefetch in [prefetcher.start(lambda video=video: video.meta) for video in videos[1::2]]:
        prefetcher.wait(prefetch)
    assert have_met.is_set()


def is_of_a_block(handler):
    first, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
    return last + 1 - first == memory.BLOCK_BYTES


@pytest.mark.parametrize("processes", [0, 2])
def test_stats_count_every_process_once(processes, web, monkeypatch, tmp_path):
    monkeypatch.setattr(loader_module, "SAMPLES_AHEAD", 0)
    dataset = clips(Store(f"{web.url}/pack", cache_dir=tmp_path / "cache"))
    for _ in range(20):
        Store(dataset.store)  # requests that a fork must not count again
    before, turns = len(web.requests), itertools.count()
    web.interfere = lambda handler: next(turns) == 0 and handler.reply(503)
    with ClipLoader(dataset, 2, workers=2, processes=processes) as loader:
        for _ in range(8):
            list(loader)
    stats = loader.stats()
    assert (len(web.requests) - before) / 2 < stats["requests"] <= len(web.requests) - before
    assert (stats["retries"], stats["cache_hits"] > 0, stats["bytes"] > 1e6) == (1, True, True)


def test_a_url_gets_more_processes(web, noisy_pack):
    assert [ClipLoader(clips(path), workers=8).processes for path in (f"{web.url}/pack", noisy_pack)] == [
        4,
        2,
    ]


def test_a_local_pack_starts_no_thread(noisy_pack, monkeypatch):
    monkeypatch.delattr(ahead.Prefetcher, "start")
    with ClipLoader(clips(noisy_pack), 2, processes=0) as loader:
        assert len(list(loader)) == len(list(DataLoader(loader.dataset, 2))) == 3
        assert "requests" not in loader.stats()


@pytest.mark.parametrize("limit_bytes", [150_000, 700_000])
def test_what_is_fetched_ahead_is_bounded(limit_bytes, web, noisy_pack, monkeypatch):
    monkeypatch.setattr(ahead, "MAX_BYTES", limit_bytes)
    pieces, data, peaks, sizes = [], memory.Piece.data, [0], [0]

    def noting(piece, fetch):
        if not piece.has_arrived and piece.end - piece.start != memory.BLOCK_BYTES:
            if threading.current_thread().name == "lmdbvid-prefetch":
                pieces.append(weakref.ref(piece))
                sizes.append(piece.size)
            peaks.append(sum(one.end - one.start for ref in set(pieces) if (one := ref())))
        return data(piece, fetch)

    monkeypatch.setattr(memory.Piece, "data", noting)
    epochs = []
    for path in (f"{web.url}/pack", noisy_pack):
        with ClipLoader(clips(path), 2, shuffle=True, workers=1, processes=0) as loader:
            epochs.append([*loader, *loader])
    assert_same(*epochs)
    # A thread may still refer to a piece for a moment after its room has gone to the next.
    assert 0 < max(peaks) <= limit_bytes + max(sizes)


def test_threads_that_want_the_same_bytes_share_a_request(web):
    store, prefetcher = Store(f"{web.url}/pack"), ahead.Prefetcher()
    store[0].read([0])
    before = len(web.requests)
    web.interfere = lambda handler: time.sleep(0.05)
    for prefetch in [prefetcher.start(lambda: store[4].read([30])) for _ in range(8)]:
        prefetcher.wait(prefetch)
    assert len(web.requests) - before == 2


@pytest.mark.parametrize("make_loader", [ClipLoader, DataLoader])
def test_an_outage_is_not_resampled_away(make_loader, web, monkeypatch):
    dataset = clips(f"{web.url}/pack", on_error="resample")
    monkeypatch.setattr(retry, "PATIENCE_SECONDS", 0.1)
    web.interfere = lambda handler: handler.reply(503)
    with pytest.raises(StorageError, match="HTTP 503"):
        next(iter(make_loader(dataset, 2)))


@pytest.mark.parametrize(
    "make_loader", [ClipLoader, lambda dataset: ClipLoader(dataset, processes=0), DataLoader]
)
def test_ctrl_c_in_an_outage_ends_all_threads(make_loader, web):
    loader, turns = make_loader(clips(f"{web.url}/pack")), itertools.count()

    def interfere(handler):
        if next(turns) == 0:
            time.sleep(0.5)  # so that the loop is waiting by then
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return handler.reply(503, {"Retry-After": 500})

    signal.siginterrupt(signal.SIGINT, False)  # as importing Polars does
    earlier = set(threading.enumerate())
    web.interfere = interfere
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    for thread in set(threading.enumerate()) - earlier:
        if thread.name.startswith("lmdbvid"):
            thread.join(30)
            assert not thread.is_alive()
