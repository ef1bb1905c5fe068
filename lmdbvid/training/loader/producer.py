"""What a ClipLoader asks of the threads and processes that make its batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from lmdbvid.training.batches.pool import Slot
from lmdbvid.training.dataset.seeds import Draw

Collate = Callable[[list[Any]], Any]


class Order(NamedTuple):
    """The samples of one batch."""

    draws: list[Draw]
    carries_on: list[bool]  # whether each needs the thread of the sample before it, in this batch or the last


class Job(NamedTuple):
    number: int  # jobs count up from 0
    order: Order


class Result(NamedTuple):
    number: int
    value: Any  # None after an error, or if the job was cancelled
    error: BaseException | None
    traffic: Mapping[str, int] = {}  # a helper process's, since its last result


class Producer(Protocol):
    """Gives one Result for each Job, in any sequence."""

    def announce(self, job: Job) -> None:
        """Only for remote packs: this job will be submitted, so its bytes can be fetched."""

    def submit(self, job: Job, slot: Slot) -> None: ...

    def cancel(self, below: int) -> None:
        """Skip what is left to do of the jobs below this number. Each still gets its Result."""

    def receive(self) -> Result: ...

    def interrupt(self) -> None:
        """Make it drop its work, and any call to it return. This does not wait."""

    def join(self) -> None:
        """After `interrupt`, wait until it has ended."""
