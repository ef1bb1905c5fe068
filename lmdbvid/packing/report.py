"""What a pack came to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..sources.item import Skipped
from ..storage.snapshot import Snapshot
from ..storage.summary import summarize


@dataclass(frozen=True)
class PackReport:
    path: Path
    videos: int
    images: int
    bytes: int
    num_skipped: int
    notes: list[str]

    @cached_property
    def skipped(self) -> list[Skipped]:
        """(key, reason) of each file that was left out."""
        return [Skipped(*note) for note in Snapshot(self.path).skipped()]

    def __str__(self) -> str:
        counts = f"{self.videos:,} videos and {self.images:,} images, {self.bytes / 1e6:,.1f} MB"
        skipped = f"; {self.num_skipped:,} skipped" if self.num_skipped else ""
        return "\n".join([f"{self.path}: {counts}{skipped}.", *(f"note: {note}" for note in self.notes)])


def report(path: Path, notes: list[str]) -> PackReport:
    info = summarize(Snapshot(path))
    return PackReport(
        path, info["videos"], info["images"], info["bytes"], info["num_skipped"], notes + info["notes"]
    )
