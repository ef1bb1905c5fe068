"""Whatever serves numbered requests, and how its CPU time is counted."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from unittest import mock

import psutil

from lmdbvid import ClipLoader, LMDBVideoDataset
from lmdbvid.compat import batched
from lmdbvid.media.reading import parking

K = TypeVar("K")

OURS = "lmdbvid"
SWEEP_BATCH = 8


class Contender:
    """`serve` gets rising request numbers from 0 on, each once, and returns pictures to be checked."""

    def __init__(self, serve: Callable[[int], Any]) -> None:
        self.serve = serve

    def seconds(self, numbers: Sequence[int]) -> float:
        start = time.process_time()
        for number in numbers:
            self.serve(number)
        return time.process_time() - start

    def close(self) -> None:
        pass


class Ours(Contender):
    """Reads in this thread. It parks apart, so that it neither gains nor loses by other contenders' reads."""

    def __init__(self, serve: Callable[[int], Any]) -> None:
        super().__init__(serve)
        self._parking = parking.Parking()

    def seconds(self, numbers: Sequence[int]) -> float:
        with mock.patch.object(parking, "of_this_thread", lambda: self._parking):
            return super().seconds(numbers)


class LoaderSweep(Contender):
    """A request is the next file's windows, from a ClipLoader. The CPU time of its helper process counts."""

    def __init__(self, dataset: LMDBVideoDataset, windows_per_file: list[int]) -> None:
        super().__init__(self._last_window)
        self._loader, self._counts = ClipLoader(dataset, SWEEP_BATCH, workers=1), windows_per_file
        self._windows = self._all_windows()
        self._helpers: list[psutil.Process] = []

    def _all_windows(self) -> Iterator[Any]:
        while True:
            for batch in self._loader:
                yield from batch["video"].numpy()

    def _last_window(self, number: int) -> Any:
        others = psutil.Process().children() if number == 0 else []
        for _ in range(self._counts[number % len(self._counts)]):
            window = next(self._windows)
        if number == 0:
            self._helpers = [child for child in psutil.Process().children() if child not in others]
        return window

    def seconds(self, numbers: Sequence[int]) -> float:
        before, start = self._helper_seconds_once_idle(), time.process_time()
        for number in numbers:
            self.serve(number)
        helpers = self._helper_seconds_once_idle() - before
        return helpers + time.process_time() - start

    def _helper_seconds_once_idle(self) -> float:
        """Prefetching belongs to this turn, and must not run into another contender's."""
        previous = None
        while (seconds := sum(sum(helper.cpu_times()[:2]) for helper in self._helpers)) != previous:
            previous = seconds
            time.sleep(0.05)
        return seconds

    def close(self) -> None:
        self._loader.close()


def audition(
    entries: Mapping[tuple[str, str], Contender], checks: Sequence[Callable[[Any], bool]]
) -> dict[str, Contender]:
    """Of (name, setting), each name's fastest setting among those that return the right pictures."""
    best: dict[str, tuple[float, Contender]] = {}
    for (name, setting), contender in entries.items():
        costs = []
        try:
            for number, is_right in enumerate(checks):
                start, pixels = time.process_time(), contender.serve(number)
                costs.append(time.process_time() - start)
                if not is_right(pixels):
                    raise ValueError(f"other pictures for request {number}")
        except Exception as error:
            if name == OURS:
                raise
            print(f"{name} ({setting}) is left out: {error!r:.200}", flush=True)
            continue
        cost = sum(costs[1:])  # the first pays for imports
        if name not in best or cost < best[name][0]:
            best[name] = (cost, contender)
    return {name: contender for name, (_, contender) in best.items()}


def take_turns(contenders: Mapping[K, Contender], numbers: range, turn: int) -> dict[K, float]:
    """CPU seconds for all of the requests. Each serves `turn` of them at a time, so that noise hits all."""
    totals = dict.fromkeys(contenders, 0.0)
    for some in batched(numbers, turn):
        for name, contender in contenders.items():
            totals[name] += contender.seconds(some)
    return totals
