"""For each kind of workload: what request number n is, and how we and the peers serve it."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from lmdbvid import Store, Video

from . import open_peers, peers
from .contenders import SWEEP_BATCH, Contender, LoaderSweep, Ours
from .quality import checker
from .workloads import ARRAY, CAMERAS, Request, Workload

TIMESTEP_BATCH = 32


class Race(NamedTuple):
    """On one pack, and on loose files with the same bitstreams."""

    ours: Contender
    peers: dict[tuple[str, str], Callable[[int], Any]]  # by (name, setting)
    checker: Callable[[int], Callable[[Any], bool]]
    samples: Callable[[int], int] = lambda number: 1  # in a request


def read(store: Store, request: Request) -> Any:
    """All that a sample costs: finding the item, reading, checksums, decoding and converting."""
    return store[request.item].read(request.indices, crop=request.box, size=request.size, out=request.out)


def clips(workload: Workload, store: Store, files: list[Path], count: int) -> Race:
    """A request is a clip, or an image. Requests go round the files."""
    first = workload.request(store, 0)
    out = np.zeros((len(first.indices), *first.size, 3), np.uint8)
    requests = [workload.request(store, number)._replace(out=out) for number in range(count)]
    paths = [str(files[request.item]) for request in requests]
    if workload.takes is None or files[0].is_dir():
        with tempfile.TemporaryDirectory() as scratch:  # an open LMDB outlives its name
            others = (peers.frame_peers if files[0].is_dir() else peers.image_peers)(files, Path(scratch))
    else:
        # Unless the box is the whole frame, "scaling" is the same as the peer's other setting.
        others = {
            key: peer for key, peer in peers.video_peers().items() if key[1] != "scaling" or first.whole
        }

    def ours(number: int) -> Any:
        return read(store, requests[number])

    def theirs(peer: peers.Peer, number: int) -> Any:
        return peer(paths[number], requests[number])

    return Race(
        Ours(ours),
        {key: functools.partial(theirs, peer) for key, peer in others.items()},
        lambda number: checker(store[requests[number].item], requests[number]),
    )


def sweeps(workload: Workload, store: Store, files: list[Path], count: int) -> Race:
    """A request is every window of a file, in batches. The last window is returned, to be checked."""
    dataset, windows = workload.dataset(store), workload.frames
    length, step = windows.length, windows.step
    counts = windows.count(np.array([video.num_frames for video in store])).tolist()
    crops = [workload.crop(video, np.random.default_rng(0)) for video in store]
    batch = np.zeros((SWEEP_BATCH, length, *crops[0].size, 3), np.uint8)

    def request(item: int, start: int, frames: int) -> Request:
        return Request(item, list(range(start, start + frames)), crops[item].box, crops[item].size, False)

    def theirs(opener: open_peers.Opener, number: int) -> Any:
        """Each frame is decoded and resized once. A window's first part is copied from the window before."""
        item, overlap = number % len(counts), length - step
        reader = opener(str(files[item]), request(item, 0, length))
        before = reader(request(item, 0, overlap))
        for index in range(counts[item]):
            window = batch[index % SWEEP_BATCH]
            window[:overlap], rest = before, window[overlap:]
            pixels = reader(request(item, index * step + overlap, step)._replace(out=rest))
            if pixels is not rest:
                rest[...] = pixels
            before = window[step:]
        return window

    def last_window_checker(number: int) -> Callable[[Any], bool]:
        item = number % len(counts)
        return checker(store[item], request(item, (counts[item] - 1) * step, length))

    return Race(
        LoaderSweep(dataset, counts),
        {key: functools.partial(theirs, opener) for key, opener in open_peers.sweep_peers().items()},
        last_window_checker,
        lambda number: counts[number % len(counts)],
    )


def timesteps(workload: Workload, store: Store, files: list[Path], count: int) -> Race:
    """A request is a random window of an episode: a dict of each camera's frames, and an array's rows."""
    dataset, length = workload.dataset(store), workload.frames.length
    places = [(video.index, start) for video in store for start in range(video.num_frames - length + 1)]
    indices = _random_indices(dataset, count)
    arrays = [video.read_array(ARRAY) for video in store]

    def whole_frames(video: Video, start: int) -> Request:
        size = (video.height, video.width)
        return Request(video.index, list(range(start, start + length)), (0, 0, *size), size, True)

    requests = [whole_frames(store[places[index][0]], places[index][1]) for index in indices]

    def ours(number: int) -> dict[str, Any]:
        return dataset[indices[number]]

    @functools.cache
    def readers(opener: open_peers.Opener) -> list[open_peers.Reader]:
        """All are opened by the first request, which is not timed."""
        return [opener(str(file), requests[0]) for file in files]

    def theirs(opener: open_peers.Opener, number: int) -> dict[str, Any]:
        request = requests[number]
        sample = {ARRAY: torch.from_numpy(arrays[request.item][request.indices])}
        for position, camera in enumerate(CAMERAS, request.item * len(CAMERAS)):
            sample[camera] = readers(opener)[position](request)
        return sample

    def sample_checker(number: int) -> Callable[[Any], bool]:
        request = requests[number]
        checks = {camera: checker(store[request.item].stream(camera), request) for camera in CAMERAS}
        checks[ARRAY] = functools.partial(np.array_equal, arrays[request.item][request.indices])
        return lambda sample: all(is_right(sample[name]) for name, is_right in checks.items())

    others = {key: functools.partial(theirs, opener) for key, opener in open_peers.timestep_peers().items()}
    return Race(Ours(ours), others, sample_checker)


def timestep_batches(workload: Workload, store: Store, files: list[Path], count: int) -> Race:
    """A request is a batch of those, as a DataLoader makes it. Its last sample is returned, to be checked."""
    alone, dataset = timesteps(workload, store, files, count * TIMESTEP_BATCH), workload.dataset(store)
    indices = _random_indices(dataset, count * TIMESTEP_BATCH)

    def last_of(samples: list[dict[str, Any]]) -> dict[str, Any]:
        return {name: values[-1] for name, values in default_collate(samples).items()}

    def ours(number: int) -> dict[str, Any]:
        return last_of(dataset.__getitems__(indices[number * TIMESTEP_BATCH : (number + 1) * TIMESTEP_BATCH]))

    def theirs(serve: Callable[[int], Any], number: int) -> dict[str, Any]:
        return last_of([serve(number * TIMESTEP_BATCH + row) for row in range(TIMESTEP_BATCH)])

    return Race(
        Ours(ours),
        {key: functools.partial(theirs, serve) for key, serve in alone.peers.items()},
        lambda number: alone.checker((number + 1) * TIMESTEP_BATCH - 1),
        lambda number: TIMESTEP_BATCH,
    )


def _random_indices(dataset: Sized, count: int) -> list[int]:
    return np.random.default_rng(0).integers(len(dataset), size=count).tolist()
