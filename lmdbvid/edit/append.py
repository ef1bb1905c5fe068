"""`pack --append`: new items, changed ones, and the rows that a list gives for them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from lmdbvid.errors import MediaError, PackError
from lmdbvid.format.manifest import ITEMS
from lmdbvid.format.schema import Stamp
from lmdbvid.format.subset import Positions
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.spans import NoFitError
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.rows import ABSENT
from lmdbvid.packs.table import LABELS, StoredRow, item_at
from lmdbvid.scratch import DiskDict, DiskList, DiskSet
from lmdbvid.sources.item import CheckedItem, Item, Skipped
from lmdbvid.sources.listed import ListedSource
from lmdbvid.sources.tables import NewTable, Row, items_as_rows

from .build import build, check_present, pack_of
from .edit import Edit, check_appendable, commit
from .kept_out import KeptOut
from .options import PackOptions
from .patch import is_same
from .relist import relist
from .stamps import content_digest, stamped
from .transaction import Transaction
from .volumes import Volumes
from .workers.fetch import Fetcher

_CHANGED = "{count} items have changed since they were packed, such as {examples}"


def append(
    transaction: Transaction, source: ListedSource, options: PackOptions, *, restore: bool, replace: bool
) -> tuple[Pack, list[str]]:
    """The source was opened with the pack as it is. Returns the new version, and notes."""
    before = source.before
    assert before is not None
    _check_lists_fit(source, before)
    kept_out = KeptOut((), before, restore=restore)
    news = _News(source, before, transaction, replace=replace)
    options = dataclasses.replace(options, overwrite=True, erased_media=kept_out.media)
    classes = ClassMap(before.classes).joined_with(source.numbering)
    volumes = Volumes(transaction, options, classes, appended=True, label_names=source.label_names)
    with contextlib.closing(volumes):
        build(volumes, news.among(kept_out.filter(source)), options)
    added = pack_of(volumes.files, transaction)
    num_added = volumes.num_items - sum(added.find(key) is not None for key in news.replaced)
    adds_file = volumes.num_items > 0 or _skips_more(added, before)

    def change(edit: Edit) -> Notes:
        notes, now = Notes(), edit.pack
        first_new = len(now.item_rows)
        if adds_file:
            _check_rivals(before, now, added, volumes.classes)
            check_present(transaction, volumes.files, "The same command packs its items again.")
            edit.add_items(volumes.files, ClassMap(now.classes).joined_with(volumes.classes).names)
            _replace_changed(edit, now, news.replaced, notes)
        for table in source.tables(edit.pack, edit.columns):
            _add_to_split(edit, table, first_new)
        return notes

    pack, notes = commit(transaction, change, source.staged)
    volumes.discard()
    transaction.tidy_shared(volumes.own_notes)
    is_new_version = pack.version["id"] != before.version["id"]
    head = f"Added {num_added:,}." if is_new_version else "There was nothing new to add."
    stale = [name for name in pack.split_names if name not in source.split_names()]
    if num_added and stale:
        notes.add(
            f"The splits {stale} have no rows for them. `lmdbvid annotate --append` adds listed rows, "
            "and `lmdbvid select` chooses again."
        )
    return pack, [head, *news.notes, *kept_out.notes, *volumes.notes(), *notes]


def _check_lists_fit(source: ListedSource, before: Pack) -> None:
    """Each list must go on from the pack's classes, and from those of the splits that it adds to."""
    for one in source.lists:
        names = one.split_names(before.split_names)
        tables = [before.table(name) for name in names if name in before.split_names]
        has_bare_numbers = one.listing.has_labels and not one.classes
        for table in tables:
            check_appendable(table)
        for earlier in (before.classes, *(table.classes for table in tables)):
            if earlier and (has_bare_numbers or not ClassMap(earlier).agrees_with(one.classes)):
                raise PackError(
                    f"{one.listing.path} does not number its classes as {before.path} does. Pass --classes, "
                    "with the pack's classes first; `lmdbvid info --json` lists them."
                )


class _News:
    """Picks the items whose keys the pack lacks, and tells which of the others have changed."""

    def __init__(
        self, source: ListedSource, before: Pack, transaction: Transaction, *, replace: bool
    ) -> None:
        self._source, self._before, self._replace = source, before, replace
        self._fetcher = Fetcher(str(transaction.work))
        stamps = (
            stamp for numbers in before.item_subset.batches() for stamp in before.item_rows.stamps(numbers)
        )
        self._stamps = DiskDict(zip(before.keys(), map(tuple, stamps), strict=True))
        self._seen = DiskSet()
        self.replaced: DiskList[str] = DiskList()
        self.notes = Notes()

    def among(self, entries: Iterable[Item | Skipped]) -> Iterator[Item | Skipped]:
        for entry in entries:
            item = entry if isinstance(entry, Skipped) else stamped(entry)
            stamp = self._stamps.get(item.key)
            if stamp is None:
                self._check_label(item)
                yield item
            elif (
                isinstance(item, CheckedItem)
                and self._seen.add(item.key)
                and self._has_changed(item, Stamp(*stamp))
            ):
                if self._replace:
                    self.notes.add(f"{_CHANGED}, and were packed again.", repr(item.key))
                    self.replaced.append(item.key)
                    yield item
                else:
                    self.notes.add(
                        f"{_CHANGED}, and stay as they were. --replace-changed packs them again.",
                        repr(item.key),
                    )

    def _has_changed(self, item: CheckedItem, packed: Stamp) -> bool:
        if not packed.stamp:  # format 1 has no stamps, so only what came beside a file can be compared
            number = self._before.find(item.key)
            assert number is not None
            return bool(item.meta) and not is_same(item.meta, item_at(self._before, number).record["meta"])
        try:
            is_touched = item.stamp.stamp != packed.stamp
            return is_touched and content_digest(self._fetcher.with_local_media(item)) != packed.digest
        except MediaError:  # it can no longer be read, and the pack's copy can
            return False

    def _check_label(self, item: CheckedItem | Skipped) -> None:
        has_names = isinstance(item, Item) and (self._source.numbering or isinstance(item.label, str))
        if has_names and self._refuses_names:
            raise PackError(
                f"{self._before.path} has numbers as labels, and {item.key!r} has class names. List the "
                "new files with their numbers in --annotations, or number the names with --classes."
            )

    @functools.cached_property
    def _refuses_names(self) -> bool:
        """New class names would take over the numbers that the pack's items have without a name."""
        pages, num_classes = self._before.items.pages(), len(self._before.classes)
        return not self._source.declares_classes and any(page["label"].max() >= num_classes for page in pages)


def _skips_more(added: Pack, before: Pack) -> bool:
    skipped_before = DiskSet(key for key, _ in before.skipped())
    return any(key not in skipped_before for key, _ in added.skipped())


def _check_rivals(before: Pack, now: Pack, added: Pack, classes: ClassMap) -> None:
    """Packing took long, and at a URL another machine may have published meanwhile."""
    if (now.version["id"], now.manifest["sweeps"]) == (before.version["id"], before.manifest["sweeps"]):
        return

    def state_of(pack: Pack, key: str) -> tuple[int | None, list[int]]:
        return pack.find(key), list(pack.stored_numbers(key))

    is_same_pack = all(now.manifest[name] == before.manifest[name] for name in ("id", "sweeps"))
    has_same_keys = is_same_pack and all(state_of(now, key) == state_of(before, key) for key in added.keys())
    if not has_same_keys or not classes.agrees_with(ClassMap(now.classes)):
        raise PackError(
            f"Another writer changed {now.path} meanwhile, so nothing was published. Run this again."
        )


def _replace_changed(edit: Edit, earlier: Pack, keys: Iterable[str], notes: Notes) -> None:
    """An item keeps its id, its place, its fields and its rows, and gets the content that was just packed."""
    added, pairs = edit.pack, []
    for key in keys:
        *_, last = added.stored_numbers(key)
        if last >= len(earlier.item_rows):  # or packing it failed
            pairs.append((earlier.find(key), last))
    if not pairs:
        return
    old, new = np.array(sorted(pairs), np.int64).T
    edit.replace_items(old, new)
    pack, patch = edit.pack, edit.patch(ITEMS)
    has_columns = any(table["columns"] for table in pack.version["tables"].values())
    for number in old.tolist():
        was, now = item_at(earlier, number), item_at(pack, number)
        for name, value in now.record["meta"].items():  # an edited sidecar is newer than any update
            is_edited = not is_same(value, was.record["meta"].get(name, ABSENT))
            if is_edited and pack.item_rows.updated(name, number) is not ABSENT:
                patch.set(name, np.array([number]), [value])
        if has_columns and was.media_hash() != now.media_hash():
            notes.add(
                "{count} of them have new media, such as {examples}. Fields computed from the old, such "
                "as latents, are still there: update those.",
                repr(now.key),
            )
    edit.apply(ITEMS, patch)
    for key in pack.version["tables"].keys() - {ITEMS}:
        _refit_rows(edit, key, earlier, old, notes)


def _refit_rows(edit: Edit, key: str, earlier: Pack, items: Positions, notes: Notes) -> None:
    pack, misfits = edit.pack, []
    rows = pack.rows(key)
    positions = rows.using(items)

    def refit(position: int, row: Row) -> Row:
        try:
            return row.refitted(earlier.item_rows.blob(row.item), pack.item_rows.blob(row.item))
        except NoFitError:
            misfits.append(position)
            notes.add(
                "{count} rows were dropped, whose spans the new files lack, such as row_id {examples}.",
                str(row.row_id),
            )
            return row

    edit.rewrite_rows(key, positions[np.isin(rows.items_of(positions), items)], refit)
    for name in pack.split_names if misfits else []:
        if (table := pack.table(name)).key == key:
            edit.keep_rows(name, table.subset.changed([np.array(misfits)], False))


def _add_to_split(edit: Edit, new: NewTable, first_new: int) -> None:
    """`first_new` is the number of the first item that this run has added."""
    if not new.splits:
        edit.put_table(NewTable([], item_fields=(pair for pair in new.item_fields if pair[0] >= first_new)))
        return
    (split,), pack = new.splits, edit.pack
    if split.name not in pack.split_names:
        edit.put_table(new)
    elif new.rows is not None:
        relist(edit, new)
    else:  # one of the source's own. What was taken out of it stays out
        assert split.subset is not None
        table, numbers = pack.table(split.name), [number for number in split.subset if number >= first_new]
        if numbers and table.rows.are_items:
            edit.keep_rows(split.name, table.subset.changed([np.array(numbers)], True, size=len(table.rows)))
        elif numbers and table.split and not table.split["is_selection"]:
            rows = items_as_rows(StoredRow(pack.items, number) for number in numbers)
            own = DiskList(row._replace(row_id=None) for row in rows)
            split.subset, split.is_selection = None, False
            edit.append_rows(NewTable([split], own, pack.classes, [LABELS]))
