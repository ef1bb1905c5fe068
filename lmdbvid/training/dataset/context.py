"""Getting all that a sample is made with through `dataset[index]`, which has room for an index alone.

Between a loader and our dataset there may be any code: a Subset, a ConcatDataset, a user's subclass. So
`fetch` leaves a SampleContext in a context variable, where the dataset finds it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from lmdbvid.media.reading.canvas import Output
from lmdbvid.packs.video import Video
from lmdbvid.training import generators
from lmdbvid.training.batches.batch import MIN_SHARED_BYTES, BatchRow

from .seeds import Draw, seed_of


class DeviceDecoder(Protocol):
    """Decodes pictures into a GPU's memory. One serves all threads of a loader."""

    device: torch.device

    def read_into(self, video: Video, outputs: Sequence[Output]) -> None:
        """As `packs.video.read_into`, for outputs whose pixels are uint8 tensors on the device."""


@dataclass(slots=True)
class SampleContext:
    draw: Draw | None  # None without one of our samplers or loaders
    destination: BatchRow | None = None  # None unless a loader is filling a batch
    decoder: DeviceDecoder | None = None
    reads: dict[tuple[int, int], int] = field(default_factory=dict)  # by a dataset's id and an index

    def allocate(self, entry: str | None, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """The memory of a sample's entry in the batch if there is any, and else new memory."""
        if self.destination and entry is not None:
            row = self.destination.claim(entry, shape)
            if row is not None:
                return row
        return np.empty(shape, np.uint8)

    def allocate_bytes(self, entry: str, num_bytes: int) -> NDArray[np.uint8]:
        """Flat memory for a field of any dtype. One that is small even as a batch stays out of the batch."""
        is_large = self.destination and num_bytes * self.destination.batch.num_rows >= MIN_SHARED_BYTES
        return self.allocate(entry if is_large else None, (num_bytes,))


current: ContextVar[SampleContext | None] = ContextVar("sample", default=None)


def fetch(dataset: Any, index: Any, context: SampleContext, *, through_user_code: bool) -> Any:
    """`dataset[index]`, during which any of our datasets has this context."""
    token = current.set(context)
    try:
        if through_user_code and context.draw:
            with generators.seeded(seed_of([context.draw], "wrapper")):
                return dataset[index]
        return dataset[index]
    finally:
        current.reset(token)


@contextlib.contextmanager
def naming_sample(index: object) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        error.add_note(f"While loading sample {index}.")
        raise
