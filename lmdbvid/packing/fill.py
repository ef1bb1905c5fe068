"""Running Items through the workers into a draft."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from ..media.ingest import Settings
from ..sources.item import Item, Skipped
from ..text import printable
from .draft import Draft
from .job import Job, Packed, fingerprint, job_of, label_of
from .pool import run_jobs


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm would leave a thread behind


class Filler:
    def __init__(self, draft: Draft, *, progress: bool, total: int | None = None) -> None:
        self._draft, self._progress = draft, progress
        self._bar = _Bar(total=total, unit="file", desc="packing", disable=None if progress else True)

    def fill(self, items: Iterable[Item | Skipped], settings: Settings, workers: int) -> None:
        with self._bar:
            scratch = str(self._draft.path.parent)
            run_jobs(self._jobs(items), self, settings=settings, workers=workers, scratch=scratch)

    def _jobs(self, items: Iterable[Item | Skipped]) -> Iterator[Job]:
        for item in items:
            if not isinstance(item, Skipped):
                job = job_of(item)
                needed = self._draft.claim(job.key, label_of(item), fingerprint(job))
                if needed:
                    yield job
                    continue
                if needed is not None:
                    self._bar.update()
                    continue
                item = Skipped(job.key, "an earlier item has the same key; give each its own")
            self._draft.skip(*item)
            self._announce(*item)

    def add(self, key: str, packed: Packed, pieces: Iterable[bytes]) -> None:
        self._draft.add(key, packed, pieces)
        self._bar.update()

    def fail(self, key: str, reason: str) -> None:
        self._draft.fail(key, reason)
        self._announce(key, reason)

    def _announce(self, key: str, reason: str) -> None:
        if self._progress:
            self._bar.write(printable(f"skipped {key}: {reason}"), file=sys.stderr)
        self._bar.update()
