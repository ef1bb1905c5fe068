"""Packing on this machine: a new pack, or more for an existing one."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import PackError
from ..sources.item import Item, Skipped
from ..sources.lists.classes import agree
from ..sources.selection import Selection
from ..spill import KeyNumbers
from ..storage import manifest
from ..storage.format import DATA_FILE, Header
from ..storage.snapshot import Snapshot
from . import splits
from .draft import Draft, differences
from .fill import Run, fill
from .workspace import check_no_parts, check_replaceable, drop_drafts, workspace


def create(selection: Selection, output: Path, run: Run) -> list[str]:
    with workspace(output) as work:
        check_replaceable(output, overwrite=run.restart)
        check_no_parts(work, overwrite=run.restart)
        with contextlib.closing(Draft(work / DATA_FILE, run.options, restart=run.restart)) as draft:
            fill(draft, selection, run, total=selection.count)
            if draft.is_empty():
                error = nothing_packed(draft.skipped(), _where(selection))
                draft.discard()
                raise error
            header = draft.seal(selection.classes, replaces=manifest.current_id(output))
        _add_splits(draft.path, header, selection)
        manifest.publish_whole(output, draft.path)
        drop_drafts(work)
    return []


def append(selection: Selection, output: Path, run: Run) -> list[str]:
    with workspace(output) as work:
        before = Snapshot(output)
        if changed := differences(before.files[0].header["about"]["options"], run.options):
            raise PackError(f"{output} was packed with {changed}. Pass the same options to append to it.")
        classes, keys = _extended_classes(before, selection), KeyNumbers(before.keys())
        fresh = (item for item in selection if item.key not in keys)
        with contextlib.closing(Draft(work / DATA_FILE, run.options, restart=True)) as draft:
            fill(draft, _labelled_alike(fresh, before, selection), run)
            listed = KeyNumbers(key for key, _ in before.skipped())
            if (
                draft.is_empty()
                and not selection.listings
                and all(key in listed for key, _ in draft.skipped())
            ):
                draft.discard()
                return ["There was nothing new to add."]
            header = draft.seal(classes, appended=True)
        _add_splits(draft.path, header, selection, before)
        manifest.publish_added(output, draft.path)
    notes = [f"Added {header['tables']['items']['rows']:,}."]
    if stale := sorted(before.manifest["splits"].keys() - selection.listings.keys()):
        notes.append(f"The split {stale[0]!r} has no rows for them until you run `lmdbvid annotate` again.")
    return notes


def _extended_classes(before: Snapshot, selection: Selection) -> list[str]:
    """The pack's classes, and then the new ones."""
    known, by_split = before.manifest["classes"], before.split_classes()
    for name, listing in selection.listings.items():
        for old in (known, by_split.get(name, [])):
            if not agree(old, listing.classes) or (old and listing.has_labels and not listing.classes):
                raise PackError(
                    f"{listing.path} does not number its classes as {before.path} does. Pass --classes, "
                    "with the pack's classes first; `lmdbvid info --json` lists them."
                )
    if agree(known, selection.classes):
        return max(known, selection.classes, key=len)
    return [*known, *(name for name in selection.classes if name not in known)]


def _labelled_alike(
    items: Iterable[Item | Skipped], before: Snapshot, selection: Selection
) -> Iterator[Item | Skipped]:
    """Class names would take over the numbers that the pack's items have without any."""
    named = len(before.manifest["classes"])
    numbered = not selection.declares_classes and any(page["label"].max() >= named for page in before.pages())
    for item in items:
        if numbered and isinstance(item, Item) and (selection.classes or isinstance(item.label, str)):
            raise PackError(
                f"{before.path} has numbers as labels, and {item.key!r} comes with class names. List the new "
                "files with their numbers in --annotations, or pass --classes to say which name has which."
            )
        yield item


def _add_splits(path: Path, header: Header, selection: Selection, before: Snapshot | None = None) -> None:
    parts = [*(before.located_parts() if before else []), manifest.part_of(str(path), header)]
    earlier = {name: before.split(name) for name in before.manifest["splits"]} if before else {}
    staged = [
        splits.bind(name, listing, Snapshot.of_parts(parts), earlier.get(name))
        for name, listing in selection.listings.items()
    ]
    splits.write_into(path, header, staged)


def _where(selection: Selection) -> str:
    where = f"in {selection.folder.root}" if selection.folder else "among the items"
    if selection.listings:
        listing = next(iter(selection.listings.values()))
        example = next(listing.rows())[1].names[-1]
        where += f" that {listing.path} names. It was read as {listing.kind}, and begins with {example!r}"
    return where


def nothing_packed(skipped: Iterable[tuple[str, str]], where: str) -> PackError:
    reasons = "".join(f"\n  {key}: {reason}" for key, reason in itertools.islice(skipped, 5))
    return PackError(f"Nothing was packed: there is no readable video or image {where}.{reasons}")
