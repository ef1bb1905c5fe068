"""What a pack, or a split, came to."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lmdbvid.errors import PackError
from lmdbvid.packs.info import summary_and_skipped
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList
from lmdbvid.sources.item import Skipped
from lmdbvid.text import with_notes

NUM_EXAMPLES = 5  # how many skipped files, or unmatched rows or keys, a message names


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
    path: Path | str
    videos: int
    images: int
    audio_files: int
    bytes: int
    num_skipped: int
    splits: list[SplitReport]
    notes: list[str]
    _skipped: DiskList[tuple[str, str]] = field(repr=False, compare=False)

    @cached_property
    def skipped(self) -> list[Skipped]:
        """(key, reason) of each file that was left out."""
        return [Skipped(*note) for note in self._skipped]

    def __str__(self) -> str:
        counts = f"{self.videos:,} videos, {self.images:,} images, "
        if self.audio_files:
            counts += f"{self.audio_files:,} audio files, "
        skipped = f"; {self.num_skipped:,} skipped" if self.num_skipped else ""
        head = f"{self.path}: {counts}{self.bytes / 1e6:,.1f} MB{skipped}."
        return with_notes("\n".join([head, *map(str, self.splits)]), self.notes)


def pack_report(snapshot: Pack, *, notes: list[str], splits: list[str]) -> PackReport:
    summary, skipped = summary_and_skipped(snapshot)
    return PackReport(
        path=snapshot.path,
        videos=summary["videos"],
        images=summary["images"],
        audio_files=summary["audio_files"],
        bytes=summary["bytes"],
        num_skipped=summary["num_skipped"],
        splits=[split_report(snapshot, name) for name in splits],
        notes=notes + summary["notes"],
        _skipped=DiskList(skipped),
    )


def nothing_packed(skipped: Iterable[tuple[str, str]], where: str, notes: Iterable[str] = ()) -> PackError:
    reasons = "".join(f"\n  {key}: {reason}" for key, reason in itertools.islice(skipped, NUM_EXAMPLES))
    message = f"Nothing was packed: there is no readable video or image {where}.{reasons}"
    return PackError(with_notes(message, notes))


def split_report(snapshot: Pack, name: str) -> SplitReport:
    table = snapshot.split(name)
    about = table.about
    rows_without_file, files_without_row = about["rows_without_file"], about["files_without_row"]
    num_unmatched = rows_without_file + files_without_row  # which are listed in that order
    shown = [
        *range(rows_without_file)[:NUM_EXAMPLES],
        *range(rows_without_file, num_unmatched)[:NUM_EXAMPLES],
    ]
    notes = list(about["notes"])
    for number in shown:
        key, reason = table.unmatched_at(number)
        notes.append(f"{key}: {reason}")
    if num_unmatched > len(shown):
        notes.append("... `lmdbvid info --json` lists them all")
    return SplitReport(name, about["recognised"], len(table), rows_without_file, files_without_row, notes)
