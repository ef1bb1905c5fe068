"""Packing on this machine: a new pack, or more for an existing one."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from pathlib import Path

from ..errors import PackError
from ..sources.item import Skipped
from ..sources.selection import Selection
from ..storage import manifest
from ..storage.format import DATA_FILE, Header
from ..storage.snapshot import Snapshot
from ..storage.writer import Writer
from .annotate import bind
from .draft import Draft, differences
from .fill import Run, fill
from .workspace import check_replaceable, workspace


def create(selection: Selection, output: Path, run: Run) -> list[str]:
    with workspace(output) as work:
        check_replaceable(output, overwrite=run.restart)
        with contextlib.closing(Draft(work / DATA_FILE, run.options, restart=run.restart)) as draft:
            fill(draft, selection, run, total=selection.count)
            if draft.is_empty():
                error = nothing_packed(selection, draft.skipped())
                draft.discard()
                raise error
            header = draft.seal(selection.classes, replaces=manifest.current_id(output))
        add_splits(draft.path, header, selection, before=None)
        manifest.publish_whole(output, draft.path)
    return []


def append(selection: Selection, output: Path, run: Run) -> list[str]:
    with workspace(output) as work:
        before = Snapshot(output)
        if changed := differences(before.files[0].header["about"].get("options", run.options), run.options):
            raise PackError(f"{output} was packed with {changed}. Pass the same options to append to it.")
        known = before.manifest["classes"]
        with contextlib.closing(Draft(work / DATA_FILE, run.options, restart=True)) as draft:
            fill(draft, (item for item in selection if before.find(item.key) is None), run)
            listed = {key for key, _ in before.skipped()}
            if (
                draft.is_empty()
                and not selection.listings
                and all(key in listed for key, _ in draft.skipped())
            ):
                draft.discard()
                return ["There was nothing new to add."]
            new = (
                selection.classes[len(known) :]
                if selection.classes[: len(known)] == known
                else [c for c in selection.classes if c not in known]
            )
            if selection.listings and selection.classes[: len(known)] != known[: len(selection.classes)]:
                draft.discard()
                raise PackError(
                    f"The list numbers its classes otherwise than {output} does. Pass the pack's --classes."
                )
            header = draft.seal([*known, *new], appended=True)
        add_splits(draft.path, header, selection, before)
        manifest.publish_added(output, [draft.path])
    notes = [f"Added {header['tables']['items']['rows']:,}."]
    if stale := sorted(before.manifest["splits"].keys() - selection.listings.keys()):
        notes.append(f"The split {stale[0]!r} has no rows for them until you run `lmdbvid annotate` again.")
    return notes


def add_splits(path: Path, header: Header, selection: Selection, before: Snapshot | None) -> None:
    """Write the selection's lists into a file that is sealed, but not yet published."""
    if not selection.listings:
        return
    parts = [*(before.located_parts() if before else []), manifest.part_of(str(path), header)]
    splits = [bind(name, listing, Snapshot.of_parts(parts)) for name, listing in selection.listings.items()]
    with contextlib.closing(Writer.reopen(str(path), header)) as writer:
        for split in splits:
            split.write(writer)
        writer.seal(classes=header["classes"], about=header["about"], replaces=header["replaces"])


def nothing_packed(selection: Selection, skipped: Iterable[Skipped | tuple[str, str]]) -> PackError:
    reasons = "".join(f"\n  {key}: {reason}" for key, reason in itertools.islice(skipped, 5))
    where = f"in {selection.folder.root}" if selection.folder else "among the items"
    if not reasons and selection.listings:
        listing = next(iter(selection.listings.values()))
        example = next(listing.rows())[1].names[-1]
        where += f" that {listing.path} names. It was read as {listing.kind}, and begins with {example!r}"
    return PackError(f"Nothing was packed: there is no readable video or image {where}.{reasons}")
