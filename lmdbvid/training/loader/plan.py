"""Which batches a ClipLoader makes next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import Dataset

from lmdbvid.compat import batched
from lmdbvid.training.dataset.indexing import SeededIndex, stop_lending_seeds
from lmdbvid.training.sampling.sampler import Cursor, ResumableSampler

from .producer import Order
from .sweeps import SweepFinder


class PlannedBatch(NamedTuple):
    before: Cursor
    after: Cursor
    order: Order


def plan_batches(
    dataset: Dataset[Any],
    sampler: ResumableSampler[Any],
    steps_per_batch: int,
    drop_last: bool,
    cursor: Cursor,
) -> Iterator[PlannedBatch]:
    """The batches from `cursor` on, through all later epochs, so that nothing stalls between them."""
    sweeps = SweepFinder(dataset)
    while True:
        for steps in batched(sampler.steps(cursor.epoch, sampler.position_of(cursor)), steps_per_batch):
            if drop_last and len(steps) < steps_per_batch:
                continue
            indices: list[SeededIndex] = steps[0] if sampler.yields_batches else steps
            stop_lending_seeds()  # this is the training loop's thread, which may use a dataset itself
            numbers = [int(index) for index in indices]
            carries_on = [not sampler.shuffle and sweeps.carries_on(number) for number in numbers]
            order = Order(numbers, [index.seeds for index in indices], carries_on)
            after = cursor._replace(steps_done=cursor.steps_done + len(steps))
            yield PlannedBatch(cursor, after, order)
            cursor = after
        if cursor.start == 0 and cursor.steps_done == 0:  # a whole epoch had no batch, so none has
            return
        cursor = Cursor(cursor.epoch + 1, start=0, steps_done=0)
