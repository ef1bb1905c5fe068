"""Running Items through the workers into a draft."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..media.ingest import Settings
from ..progress import Bar
from ..sources.item import Item, Skipped
from ..text import printable
from .draft import Draft
from .job import Job, Packed, fingerprint, job_of, label_of
from .pool import run_jobs

DUPLICATE = "an earlier item has the same key; give each its own"


@dataclasses.dataclass(frozen=True)
class Run:
    settings: Settings
    workers: int
    progress: bool
    restart: bool  # whether what is in the way may be replaced

    @property
    def options(self) -> dict[str, Any]:
        """All that decides a pack's content, under the names that users know."""
        options = dataclasses.asdict(self.settings)
        transcode = options.pop("transcode")
        return {"transcode": bool(transcode), "fps": None, "crf": None, **(transcode or {}), **options}


def fill(
    draft: Draft, items: Iterable[Item | Skipped], run: Run, total: Callable[[], int | None] = lambda: None
) -> None:
    # Counting may walk the folder again, which is only worth it for someone who is watching.
    with Bar("packing", run.progress, total) as bar:
        filler = _Filler(draft, bar, run.progress)
        run_jobs(
            filler.jobs(items),
            filler,
            settings=run.settings,
            workers=run.workers,
            scratch=str(draft.path.parent),
        )


def skip_line(key: str, reason: str) -> str:
    return printable(f"skipped {key}: {reason}")


class _Filler:
    def __init__(self, draft: Draft, bar: Bar, announce: bool) -> None:
        self._draft, self._bar, self._announce = draft, bar, announce

    def jobs(self, items: Iterable[Item | Skipped]) -> Iterator[Job]:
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
                item = Skipped(job.key, DUPLICATE)
            self._draft.skip(*item)
            self._show(*item)

    def add(self, key: str, packed: Packed, pieces: Iterable[bytes]) -> None:
        self._draft.add(key, packed, pieces)
        self._bar.update()

    def fail(self, key: str, reason: str) -> None:
        self._draft.fail(key, reason)
        self._show(key, reason)

    def _show(self, key: str, reason: str) -> None:
        if self._announce:
            self._bar.write(skip_line(key, reason), file=sys.stderr)
        self._bar.update()
