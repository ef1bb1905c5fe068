"""Packing on this machine: a new pack, or more for an existing one. Both return notes for the user."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from lmdbvid.errors import PackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.schema import Header
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import KeyNumbers
from lmdbvid.sources.item import Item, Skipped
from lmdbvid.sources.selection import Selection

from .build import pack_items
from .drafts import Drafts, DraftSetup
from .options import PackOptions, changed_options
from .places import Output
from .removed_keys import Gone, RemovedKeys, gone_from
from .report import nothing_packed
from .splits import stage_list, stage_own, stage_restored
from .tables import add_to_file
from .transaction import PackTransaction
from .volumes import open_drafts


def create(selection: Selection, output: Output, options: PackOptions) -> list[str]:
    with PackTransaction.begin(output) as transaction:
        transaction.check_replaceable(overwrite=options.overwrite)
        setup = DraftSetup(
            transaction.draft_path,
            options.content_options(),
            selection.classes,
            overwrite=options.overwrite,
            label_names=selection.source.label_names,
        )
        with contextlib.closing(open_drafts(transaction, setup, options.volume_bytes)) as drafts:
            pack_items(drafts, selection, options, count=selection.count)
            if drafts.is_empty():
                error = nothing_packed(drafts.skipped(), selection.describe(), selection.source.notes())
                drafts.discard()
                raise error
            header = drafts.seal(gone_from(selection.source.copy_of), replaces=transaction.manifest_id())
        with transaction.column_writer() as columns:
            header = _add_splits(drafts, header, selection, None, columns)
            drafts.publish(header, columns.seal())
    return drafts.notes()


def append(selection: Selection, output: Output, options: PackOptions, *, restore_removed: bool) -> list[str]:
    with PackTransaction.begin(output) as transaction:
        before = transaction.read()
        if changed := changed_options(before.files[0].header["about"]["options"], options.content_options()):
            raise PackError(f"{output} was packed with {changed}. Pass the same options to append to it.")
        _check_lists_number_alike(selection, before)
        setup = DraftSetup(
            transaction.draft_path,
            options.content_options(),
            ClassMap(before.manifest["classes"]).joined_with(selection.classes),
            overwrite=True,
            appended=True,
            label_names=selection.source.label_names,
        )
        removed = RemovedKeys(before.removed_keys(), restore=restore_removed)
        with contextlib.closing(open_drafts(transaction, setup, options.volume_bytes)) as drafts:
            pack_items(drafts, _new_items(selection, before, removed), options)
            has_new_split = any(own.name not in before.manifest["splits"] for own in selection.own_splits)
            if not selection.listings and not has_new_split and _adds_nothing(drafts, before):
                drafts.discard()
                return ["There was nothing new to add.", *removed.notes()]
            header = drafts.seal(Gone())
        with transaction.column_writer() as columns:
            header = _add_splits(drafts, header, selection, before, columns)
            drafts.publish(header, columns.seal())
    num_added = sum(part["items"] for part in drafts.parts(header))
    notes = [f"Added {num_added:,}.", *removed.notes(), *drafts.notes()]
    if stale := sorted(before.manifest["splits"].keys() - set(selection.split_names())):
        notes.append(f"The split {stale[0]!r} has no rows for them until you run `lmdbvid annotate` again.")
    return notes


def _check_lists_number_alike(selection: Selection, before: Pack) -> None:
    """Each list must go on from the pack's classes, and from those of the split that it adds to."""
    split_classes = before.split_classes()
    for name, listing in selection.listings.items():
        has_bare_numbers = listing.has_labels and not listing.classes
        for earlier in (before.manifest["classes"], split_classes.get(name, [])):
            if earlier and (has_bare_numbers or not ClassMap(earlier).agrees_with(ClassMap(listing.classes))):
                raise PackError(
                    f"{listing.path} does not number its classes as {before.path} does. Pass --classes, "
                    "with the pack's classes first; `lmdbvid info --json` lists them."
                )


def _new_items(selection: Selection, before: Pack, removed: RemovedKeys) -> Iterator[Item | Skipped]:
    """Those whose keys the pack lacks."""
    packed_keys = KeyNumbers(before.keys())
    # New class names would take over the numbers that the pack's items have without a name.
    # Finding that out opens every file, so it waits for the first name.
    refuses_names = functools.cache(lambda: not selection.declares_classes and _has_unnamed_labels(before))
    for item in selection:
        if item.key in packed_keys or removed.keeps_out(item.key):
            continue
        if isinstance(item, Item) and (selection.classes or isinstance(item.label, str)) and refuses_names():
            raise PackError(
                f"{before.path} has numbers as labels, and {item.key!r} comes with class names. List the new "
                "files with their numbers in --annotations, or pass --classes to say which name has which."
            )
        yield item


def _has_unnamed_labels(pack: Pack) -> bool:
    num_classes = len(pack.manifest["classes"])
    return any(page["label"].max() >= num_classes for page in pack.pages())


def _adds_nothing(drafts: Drafts, before: Pack) -> bool:
    """Whether it has no item, and skips only what the pack lists as skipped already."""
    if not drafts.is_empty():
        return False
    skipped_before = KeyNumbers(key for key, _ in before.skipped())
    return all(skipped.key in skipped_before for skipped in drafts.skipped())


def _add_splits(
    drafts: Drafts,
    header: Header,
    selection: Selection,
    before: Pack | None,
    columns: ColumnWriter,
) -> Header:
    """Add the lists to the last sealed draft, and return its new header. The drafts follow `before`."""
    # No snapshot outlives its use: the draft cannot be opened for writing while it is open for reading.
    pack = functools.partial(drafts.snapshot, header, after=before)
    staged = []
    for name, listing in selection.listings.items():
        earlier, next_row_id = None, 0
        if before is not None:
            earlier = before.split(name) if name in before.manifest["splits"] else None
            next_row_id = before.next_row_id(name)
        staged.append(stage_list(name, listing, pack(), earlier, next_row_id=next_row_id))
    staged += [stage_own(own, pack(), before) for own in selection.own_splits]
    staged += stage_restored(selection.source, pack(), columns)
    return add_to_file(drafts.last.path, header, staged, columns) if staged else header
