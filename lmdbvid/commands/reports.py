"""What the commands give back. Each prints as its command does."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lmdbvid.notes import NUM_EXAMPLES
from lmdbvid.packs.info import summary_and_skipped
from lmdbvid.packs.leaks import leak_notes
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList
from lmdbvid.sources.item import Skipped
from lmdbvid.text import with_notes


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


@dataclass(frozen=True)
class UpdateReport(SplitReport):
    """`rows_without_file` counts the given rows that matched nothing, and `unmatched` lists them."""

    updated: int
    fields: list[str]
    _unmatched: DiskList[Skipped] = field(repr=False, compare=False)

    @cached_property
    def unmatched(self) -> list[Skipped]:
        """(name, reason) of each."""
        return list(self._unmatched)

    def __str__(self) -> str:
        fields = f" ({', '.join(self.fields)})" if self.fields else ""
        counts = f"updated {self.updated:,} of {self.rows:,} rows{fields}"
        counts += f"; {self.rows_without_file:,} matched nothing"
        return "\n  ".join([f"Split {self.name!r}, from {self.recognised}: {counts}.", *self.notes])


@dataclass(frozen=True)
class SelectReport:
    name: str
    source: str | None  # None for the pack's items
    rows: int
    source_rows: int
    notes: list[str]

    def __str__(self) -> str:
        source = "items" if self.source is None else f"rows of {self.source!r}"
        summary = f"The split {self.name!r} has {self.rows:,} of the {self.source_rows:,} {source}."
        return with_notes(summary, self.notes)


@dataclass(frozen=True)
class RemoveReport:
    items: int  # how many were removed
    rows: dict[str, int]  # likewise, for each split that lost any
    already_removed: int
    unmatched: int
    notes: list[str]

    def __str__(self) -> str:
        rows = "".join(f"; {count:,} rows of {split!r}" for split, count in self.rows.items())
        return with_notes(f"Removed {self.items:,} items{rows}.", self.notes)


@dataclass(frozen=True)
class CopyReport:
    path: Path | str
    bytes: int
    bytes_sent: int  # the rest was there already
    notes: list[str]

    def __str__(self) -> str:
        kept = self.bytes - self.bytes_sent
        notes = [f"{kept / 1e6:,.1f} MB of that was there already."] if kept else []
        return with_notes(
            f"Copied and checked {self.bytes / 1e6:,.1f} MB to {self.path}.", notes + self.notes
        )


def pack_report(pack: Pack, notes: list[str], splits: list[str]) -> PackReport:
    summary, skipped = summary_and_skipped(pack)
    splits = [name for name in splits if name in pack.split_names]
    return PackReport(
        path=pack.path,
        videos=summary["videos"],
        images=summary["images"],
        audio_files=summary["audio_files"],
        bytes=summary["bytes"],
        num_skipped=summary["num_skipped"],
        splits=[split_report(pack, name) for name in splits],
        notes=notes + summary["notes"] + leak_notes(pack, splits),
        _skipped=DiskList(skipped),
    )


def split_report(pack: Pack, name: str) -> SplitReport:
    table = pack.table(name)
    assert table.split
    about = table.split["about"]
    rows_without_file, files_without_row = about["rows_without_file"], about["files_without_row"]
    notes = list(about["notes"])
    for number in range(rows_without_file)[:NUM_EXAMPLES]:  # which are listed first
        key, reason = table.unmatched_at(number)
        notes.append(f"{key}: {reason}")
    if rows_without_file > NUM_EXAMPLES:
        notes.append("... `lmdbvid info --json` lists them all")
    return SplitReport(name, about["recognised"], len(table), rows_without_file, files_without_row, notes)
