"""What a ClipLoader does for packs at a URL: it fetches samples long before their turn, and counts that."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

from torch.utils.data import Dataset

from lmdbvid.io import retry
from lmdbvid.io.folder import Folder
from lmdbvid.io.prefetch import Prefetch, Prefetcher
from lmdbvid.training.dataset.indexing import Seeds
from lmdbvid.training.dataset.prefetch import remote_folder

from .producer import Job
from .settings import find_our_datasets
from .wrappers import likely_reads

SAMPLES_AHEAD = 96  # for each process. At 240 samples a second, that is twice two requests of 100 ms.


def remote_folders(dataset: Dataset[Any]) -> list[Folder]:
    folders = (remote_folder(ours.rows) for ours in find_our_datasets(dataset))
    return list(dict.fromkeys(folder for folder in folders if folder))


class TrafficMeter:
    """Counts this process's requests to a dataset's remote packs. Without any, it has no counts."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.folders = remote_folders(dataset)
        self._last = self._totals()

    def since_last_time(self) -> dict[str, int]:
        last, self._last = self._last, self._totals()
        return {name: total - last[name] for name, total in self._last.items()}

    def _totals(self) -> Counter[str]:
        totals = Counter[str]()
        for folder in self.folders:
            totals.update(vars(folder.traffic))
        return totals


class SamplePrefetcher:
    """Has the bytes of announced samples fetched, and keeps them until each has been loaded."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self._dataset, self._prefetcher = dataset, Prefetcher()
        self._prefetches: dict[tuple[int, int], Prefetch] = {}  # by job and row

    def announce(self, job: Job) -> None:
        for row, (index, seeds) in enumerate(zip(job.order.indices, job.order.seeds, strict=True)):
            self._prefetches[job.number, row] = self._prefetcher.start(
                functools.partial(self._prefetch, index, seeds)
            )

    def _prefetch(self, index: int, seeds: Seeds) -> None:
        for dataset, inner_index in likely_reads(self._dataset, index):
            if remote_folder(dataset.rows):
                dataset.prefetch_sample(inner_index, seeds)

    def wait_for(self, job: Job, row: int) -> None:
        if prefetch := self._prefetches.get((job.number, row)):
            self._prefetcher.wait(prefetch)

    def forget(self, job_number: int, row: int) -> None:
        if prefetch := self._prefetches.pop((job_number, row), None):
            self._prefetcher.drop(prefetch)

    def cancel(self, below: int) -> None:
        for job_number, row in self._prefetches.copy():  # a copy, since workers forget theirs
            if job_number < below:
                self.forget(job_number, row)

    def end_requests_at_close(self) -> None:
        """Of the calling thread too."""
        retry.give_up_when(self._prefetcher.is_closed)

    def close(self) -> None:
        self._prefetcher.close()
