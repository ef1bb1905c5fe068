"""What a pack, or a split, came to."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..sources.item import Skipped
from ..spill import Spill
from ..storage.snapshot import Snapshot
from ..storage.summary import summarize

_SHOWN = 5


@dataclass(frozen=True)
class SplitReport:
    name: str
    recognised: str
    rows: int
    rows_without_file: int
    files_without_row: int
    notes: list[str]

    def __str__(self) -> str:
        counts = (
            f"{self.rows:,} rows; {self.rows_without_file:,} rows without a file, "
            f"{self.files_without_row:,} files without a row"
        )
        return "\n  ".join([f"Split {self.name!r}, read as {self.recognised}: {counts}.", *self.notes])


@dataclass(frozen=True)
class PackReport:
    path: Path
    videos: int
    images: int
    audio_files: int
    bytes: int
    num_skipped: int
    splits: list[SplitReport]
    notes: list[str]
    _skipped: Spill[tuple[str, str]] = field(repr=False, compare=False)

    @cached_property
    def skipped(self) -> list[Skipped]:
        """(key, reason) of each file that was left out."""
        return [Skipped(*note) for note in self._skipped]

    def __str__(self) -> str:
        counts = (
            f"{self.videos:,} videos, {self.images:,} images, "
            + f"{self.audio_files:,} audio files, " * bool(self.audio_files)
        )
        skipped = f"; {self.num_skipped:,} skipped" if self.num_skipped else ""
        head = f"{self.path}: {counts}{self.bytes / 1e6:,.1f} MB{skipped}."
        return "\n".join([head, *map(str, self.splits), *(f"note: {note}" for note in self.notes)])


def report(
    snapshot: Snapshot, notes: list[str], splits: list[str], *, path: Path | None = None
) -> PackReport:
    info = summarize(snapshot)
    return PackReport(
        path=path or snapshot.path,
        splits=[split_report(snapshot, name) for name in splits],
        notes=notes + info["notes"],
        _skipped=Spill(snapshot.skipped()),
        **{name: info[name] for name in ("videos", "images", "audio_files", "bytes", "num_skipped")},
    )


def split_report(snapshot: Snapshot, name: str) -> SplitReport:
    table = snapshot.split(name)
    about = table.info["about"]
    rows, files = about["rows_without_file"], about["files_without_row"]
    unmatched = snapshot.unmatched(name)
    shown = [
        *itertools.islice(unmatched.records(), min(rows, _SHOWN)),
        *(unmatched.blob(rows + n).record() for n in range(min(files, _SHOWN))),
    ]
    notes = [*about["notes"], *(f"{key}: {why}" for key, why in shown)]
    if rows + files > len(shown):
        notes.append("... `lmdbvid info --json` lists them all")
    return SplitReport(name, about["recognised"], len(table), rows, files, notes)
