"""Which batches a ClipLoader makes next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from lmdbvid.compat import batched
from lmdbvid.errors import InputError
from lmdbvid.training.dataset.wrappers import Parts
from lmdbvid.training.sampling.sampler import Cursor, ResumableSampler

from .producer import Order
from .sweeps import SweepFinder


class PlannedBatch(NamedTuple):
    before: Cursor
    order: Order


def plan_batches(
    parts: Parts, sampler: ResumableSampler[Any], steps_per_batch: int, drop_last: bool, cursor: Cursor
) -> Iterator[PlannedBatch]:
    """The batches from `cursor` on. Later epochs follow without a stall, if the sampler knows them."""
    sweeps = SweepFinder(parts)
    while True:
        for steps in batched(sampler.steps(cursor), steps_per_batch):
            if drop_last and len(steps) < steps_per_batch:
                continue
            draws: Any = steps[0] if sampler.yields_batches else steps
            if not draws:
                raise InputError("The batch sampler gave an empty batch. Leave those out.")
            carries_on = [not sampler.shuffle and sweeps.carries_on(draw.index) for draw in draws]
            yield PlannedBatch(cursor, Order(draws, carries_on))
            cursor = cursor._replace(steps_done=cursor.steps_done + len(steps))
        had_no_batch = cursor.start == 0 and cursor.steps_done == 0  # in a whole epoch, so none has
        if had_no_batch or not sampler.knows_later_epochs:
            return
        cursor = Cursor(cursor.epoch + 1, start=0, steps_done=0)
