"""Packing on this machine: a new pack, or more for an existing one."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from pathlib import Path

from ..errors import PackError
from ..sources.selection import Selection
from ..spill import KeyNumbers
from ..storage import manifest
from ..storage.format import DATA_FILE, Header
from ..storage.snapshot import Snapshot
from . import splits
from .draft import Draft, differences
from .fill import Run, fill
from .workspace import check_replaceable, drop_drafts, workspace


def create(selection: Selection, output: Path, run: Run) -> list[str]:
    with workspace(output) as work:
        check_replaceable(output, overwrite=run.restart)
        with contextlib.closing(Draft(work / DATA_FILE, run.options, restart=run.restart)) as draft:
            fill(draft, selection, run, total=selection.count)
            if draft.is_empty():
                error = nothing_packed(draft.skipped(), _where(selection))
                draft.discard()
                raise error
            header = draft.seal(selection.classes, replaces=manifest.current_id(output))
        _add_splits(draft.path, header, selection, before=[])
        manifest.publish_whole(output, draft.path)
        drop_drafts(work)
    return []


def append(selection: Selection, output: Path, run: Run) -> list[str]:
    with workspace(output) as work:
        before = Snapshot(output)
        if changed := differences(before.files[0].header["about"]["options"], run.options):
            raise PackError(f"{output} was packed with {changed}. Pass the same options to append to it.")
        known, keys = before.manifest["classes"], KeyNumbers(before.keys())
        if selection.listings and selection.classes[: len(known)] != known[: len(selection.classes)]:
            raise PackError(
                f"The list numbers its classes otherwise than {output} does. Pass the pack's --classes."
            )
        kept = selection.classes[: len(known)] == known
        new = selection.classes[len(known) :] if kept else [c for c in selection.classes if c not in known]
        with contextlib.closing(Draft(work / DATA_FILE, run.options, restart=True)) as draft:
            fill(draft, (item for item in selection if item.key not in keys), run)
            listed = KeyNumbers(key for key, _ in before.skipped())
            if (
                draft.is_empty()
                and not selection.listings
                and all(key in listed for key, _ in draft.skipped())
            ):
                draft.discard()
                return ["There was nothing new to add."]
            header = draft.seal([*known, *new], appended=True)
        _add_splits(draft.path, header, selection, before.located_parts())
        manifest.publish_added(output, draft.path)
    notes = [f"Added {header['tables']['items']['rows']:,}."]
    if stale := sorted(before.manifest["splits"].keys() - selection.listings.keys()):
        notes.append(f"The split {stale[0]!r} has no rows for them until you run `lmdbvid annotate` again.")
    return notes


def _add_splits(path: Path, header: Header, selection: Selection, before: list[manifest.Part]) -> None:
    parts = [*before, manifest.part_of(str(path), header)]
    staged = [splits.bind(name, rows, Snapshot.of_parts(parts)) for name, rows in selection.listings.items()]
    splits.write_into(path, header, staged)


def _where(selection: Selection) -> str:
    where = f"in {selection.folder.root}" if selection.folder else "among the items"
    for listing in itertools.islice(selection.listings.values(), 1):
        example = next(listing.rows())[1].names[-1]
        where += f" that {listing.path} names. It was read as {listing.kind}, and begins with {example!r}"
    return where


def nothing_packed(skipped: Iterable[tuple[str, str]], where: str) -> PackError:
    reasons = "".join(f"\n  {key}: {reason}" for key, reason in itertools.islice(skipped, 5))
    return PackError(f"Nothing was packed: there is no readable video or image {where}.{reasons}")
