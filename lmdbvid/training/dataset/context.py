"""What a sample is made with, besides its index."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.packs.video import Video, raw_of, read_views
from lmdbvid.training.batches.batch import MIN_SHARED_BYTES, BatchRow

Pixels = NDArray[Any] | torch.Tensor  # a tensor only from a GPU
Allocate = Callable[[tuple[int, ...]], NDArray[np.uint8]]


class Decoder(Protocol):
    """One serves all threads of a loader, for as long as the loader lives."""

    def read_views(
        self, video: Video, clips: list[list[int]], specs: Sequence[FrameSpec], allocate: Allocate
    ) -> Pixels:
        """Every spec of every clip, as uint8 (clips * specs, T, H, W, 3), with the spec changing fastest.

        If the result is in the host's memory, it gets that from `allocate(shape)`.
        """


class CpuDecoder:
    def read_views(
        self, video: Video, clips: list[list[int]], specs: Sequence[FrameSpec], allocate: Allocate
    ) -> Pixels:
        view_shape = (len(clips[0]), *specs[0].shape, 3)
        pixels = allocate((len(clips) * len(specs), *view_shape))
        read_views(video, clips, specs, pixels.reshape(len(clips), len(specs), *view_shape))
        return pixels


CPU_DECODER = CpuDecoder()


def read_raw_views(
    video: Video,
    clips: list[list[int]],
    specs: Sequence[FrameSpec],
    specs_are_for: tuple[int, int],
    allocate: Allocate,
) -> NDArray[Any]:
    """`Decoder.read_views` for a raw stream: in its own dtype and channels, and always on the CPU."""
    raw = raw_of(video)
    assert raw
    dtype, frames_shape = np.dtype(raw["dtype"]), (len(clips[0]), *specs[0].shape)
    values = allocate((len(clips) * len(specs), *frames_shape, raw["channels"] * dtype.itemsize)).view(dtype)
    read_views(video, clips, specs, values.reshape(len(clips), len(specs), *frames_shape, -1), specs_are_for)
    return values


class SampleSeeds(NamedTuple):
    """All that decides a sample's random choices."""

    numbers: list[int]  # the dataset's seed, the index, and the sampler's seeds or a draw from torch
    earlier_reads: int = 0  # of this index, by a wrapper that reads it several times for one sample
    from_sampler: bool = True

    def numpy_generator(self) -> np.random.Generator:
        spawn_key = (self.earlier_reads,) if self.earlier_reads else ()
        return np.random.Generator(np.random.PCG64(np.random.SeedSequence(self.numbers, spawn_key=spawn_key)))

    def torch_seed(self) -> int:
        """A hash, and not a draw, so that a transform's `rng` gives the same with and without it."""
        text = f"{[int(number) for number in self.numbers]} {self.earlier_reads}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest(), "little")


class SampleContext:
    def __init__(self, seeds: SampleSeeds, destination: BatchRow | None, decoder: Decoder) -> None:
        self.destination = destination  # None unless a loader is filling a batch
        self.decoder = decoder
        self.seeds = seeds
        self._generator: np.random.Generator | None = None

    @property
    def generator(self) -> np.random.Generator:
        """For every random choice of the sample. Seeding it is slow, and a plain window makes no choice."""
        if self._generator is None:
            self._generator = self.seeds.numpy_generator()
        return self._generator

    def allocate(self, field: str | None, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """The field's memory in the batch if there is any, and else new memory. None is for no field."""
        if self.destination and field is not None:
            row = self.destination.claim(field, shape)
            if row is not None:
                return row
        return np.empty(shape, np.uint8)

    def allocate_bytes(self, field: str, num_bytes: int) -> NDArray[np.uint8]:
        """Flat memory for a field of any dtype. One that is small even as a batch stays out of the batch."""
        is_large = self.destination and num_bytes * self.destination.batch.num_rows >= MIN_SHARED_BYTES
        return self.allocate(field if is_large else None, (num_bytes,))
