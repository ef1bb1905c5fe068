"""The commands that choose among a pack's rows and versions: `select`, `remove`, `drop_split` and `tag`."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from lmdbvid.edit.edit import Edit, commit
from lmdbvid.edit.families import with_own_values
from lmdbvid.edit.transaction import Transaction
from lmdbvid.errors import DamagedPackError, InputError
from lmdbvid.format.subset import Positions
from lmdbvid.io import paths
from lmdbvid.io.causes import callers_items
from lmdbvid.io.folder import Folder
from lmdbvid.lists.split_names import check_name
from lmdbvid.notes import Notes
from lmdbvid.packs.item import StoredItem
from lmdbvid.packs.leaks import leak_notes, shapes_of
from lmdbvid.packs.names import ColumnNames
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack, Tombstone
from lmdbvid.packs.store import PackLike, open_for_editing, open_pack, version_of
from lmdbvid.packs.table import item_at
from lmdbvid.scratch import DiskList, DiskSet
from lmdbvid.sources.tables import NewSplit

from .reports import RemoveReport, SelectReport

_Result = TypeVar("_Result")

_UNMATCHED = "{count} keys match no item, such as {examples}."
_REMOVED_ALREADY = "{count} keys were removed already."


def _edit(folder: Folder, change: Callable[[Edit], _Result]) -> tuple[Pack, _Result]:
    with Transaction.begin(folder, wait=True) as transaction:
        return commit(transaction, change)


def select(path: PackLike, name: str, *, source: str | None = None, where: str) -> SelectReport:
    """Add or replace the split `name`: a view of the rows of `source` that meet a condition.

    No data is copied. They are the same rows, so an update through either split shows in both.

    Args:
        source: A split. By default it is the split "default", or else the pack's items.
        where: One expression in DuckDB's SQL, over the columns of `table()`. A subquery reads `FROM rows`.
    """
    check_name(name)
    change = functools.partial(_select, name=name, source=source, where=where)
    pack, report = _edit(open_for_editing(path).folder, change)
    report.notes.extend(leak_notes(pack, [name]))
    return report


def _select(edit: Edit, name: str, source: str | None, where: str) -> SelectReport:
    from lmdbvid.packs.database import matching_rows  # it imports DuckDB

    pack = edit.pack
    table = pack.table(DEFAULT_SPLIT if source is None else source)
    keep, notes = matching_rows(table, ColumnNames(table), where)
    if not len(keep):
        raise InputError(
            f"{table.title} has no row where {where!r}, among {len(table):,}. Nothing was changed."
        )
    recognised = (
        f"the items where {where}" if table.name is None else f"the rows of {table.name!r} where {where}"
    )
    # A split that is filtered in place is still the one to add rows to.
    is_selection = not table.split or name != table.name or table.split["is_selection"]
    split, own = NewSplit(name, recognised, keep, is_selection), None
    if name in pack.split_names:
        earlier = pack.table(name)
        own = with_own_values(table, earlier, split)
        if own is None and earlier.key != table.key:
            notes.append(
                f"It replaces a split of {len(earlier):,} other rows, with {', '.join(earlier.fields)}; "
                f"version {pack.version['number']} has them."
            )
    if own is None:
        edit.put_split(split, table.key, keep)
    else:
        edit.put_table(own)
    return SelectReport(name, table.name, len(keep), len(table), notes)


def drop_split(path: PackLike, name: str) -> int:
    """Remove a split, and return how many rows it had. Its items stay, and so do selections from it."""

    def change(edit: Edit) -> int:
        table = edit.pack.table(name)
        if table.name is None:
            raise InputError(
                f"{name!r} stands for the items of {edit.pack.path}. `lmdbvid remove` takes items out."
            )
        edit.drop_split(name)
        return len(table)

    _, num_rows = _edit(open_for_editing(path).folder, change)
    return num_rows


def tag(path: PackLike, name: str, *, version: int | str | None = None, overwrite: bool = False) -> int:
    """Give a version a name, which `Store(path, version=name)` opens. Returns its number.

    Args:
        version: Its number, or another tag. The default is the latest.
        overwrite: Move the tag, if another version has it.
    """
    if not isinstance(name, str) or not name.strip() or name.isdecimal():
        raise InputError(f"A tag must be text that is not a number, such as 'week1', not {name!r}.")
    folder = open_pack(path).folder
    wanted = version_of(path) if version is None else version

    def change(edit: Edit) -> int:
        number, tags = edit.pack.number_of(wanted), edit.manifest["tags"]
        if tags.get(name, number) != number and not overwrite:
            raise InputError(
                f"{folder.path} has the tag {name!r} on version {tags[name]}. --overwrite moves it."
            )
        tags[name] = number
        return number

    _, number = _edit(folder, change)
    return number


def remove(path: PackLike, keys: Iterable[str], *, erase: bool = False) -> RemoveReport:
    """Take items out of every version of a pack, with all rows that use them. It waits for other writers.

    Args:
        keys: Whole keys, as `Store.keys()` gives them. Those that match nothing are counted.
        erase: Also destroy their bytes, by writing the files that hold them again, and keep identical media
            out of later appends. It takes keys that were removed before too. Running readers may then fail.
            Without it, the bytes stay until `merge`, and running readers keep what they opened.
    """
    folder = open_for_editing(path).folder
    wanted = DiskList(_distinct(keys))  # before the lock, since the caller's iterable may be slow
    with Transaction.begin(folder, wait=True) as transaction:
        try:
            _, report = commit(transaction, lambda edit: _remove(edit, wanted, erase=erase))
        except DamagedPackError as error:
            if not erase:
                raise
            raise DamagedPackError(
                f"{error} Nothing was changed. `remove` without --erase, and then `merge --skip-damaged`, "
                "destroy the bytes too."
            ) from None
        if erase:
            transaction.discard_copies()
    return report


def _remove(edit: Edit, keys: DiskList[str], *, erase: bool) -> RemoveReport:
    pack, notes = edit.pack, Notes()
    found = pack.find_many(keys)
    numbers = np.fromiter((number for _, number in found if number is not None), np.int64)
    if len(numbers) == len(pack):
        raise InputError(f"These are all the items of {pack.path}, and a pack cannot be empty. Delete it.")
    unmatched = f"{_UNMATCHED} Give whole keys, which look like {next(pack.keys())!r}."
    if len(numbers) < len(keys):
        removed = DiskSet(key for key, _ in pack.tombstones())
        for key, number in pack.find_many(keys):
            if number is None:
                notes.add(_REMOVED_ALREADY if key in removed else unmatched, repr(key))
    rows = edit.remove_items(numbers) if len(numbers) else {}
    for name, count in rows.items():
        if count == len(pack.table(name)):
            notes.add(f"The split {name!r} is empty now.")
    if erase and notes.count(unmatched) < len(keys):
        _erase(edit, keys, notes)
    elif len(numbers):
        notes.add("Their bytes stay in the pack's files. --erase destroys them.")
    return RemoveReport(
        len(numbers), rows, notes.count(_REMOVED_ALREADY), notes.count(unmatched), list(notes)
    )


def _erase(edit: Edit, keys: Iterable[str], notes: Notes) -> None:
    pack = edit.pack
    stored = np.unique(np.fromiter((number for key in keys for number in pack.stored_numbers(key)), np.int64))
    known = {one for one in pack.tombstones() if one.media_hash}
    tombstones = set[Tombstone]()
    for number in stored.tolist():
        with contextlib.suppress(DamagedPackError):  # its bytes are gone already
            segment, place = pack.item_rows.locate(number)  # also what has been replaced since
            item = StoredItem(segment.stored.blob(place), number)
            tombstones.add(Tombstone(item.key, item.media_hash()))
    edit.keep_out(DiskList(sorted(tombstones - known)))
    edit.erase(stored)
    if tombstones - known:
        edit.describe(f"erased {len({one.key for one in tombstones - known}):,} items")
    for key in _keys_with_media(pack, stored, {one.media_hash for one in tombstones}):
        notes.add("{count} items with identical media stay under other keys, such as {examples}.", repr(key))


def _keys_with_media(pack: Pack, erased: Positions, media: set[str | None]) -> Iterator[str]:
    shapes = shapes_of(pack, erased)
    for numbers in pack.item_subset.batches() if media else ():
        for number in numbers[np.isin(shapes_of(pack, numbers), shapes)].tolist():
            with contextlib.suppress(DamagedPackError):
                if (item := item_at(pack, number)).media_hash() in media:
                    yield item.key


def keys_in_file(path: str) -> Iterator[str]:
    """One on each line that is not empty. Bytes that are not UTF-8 are read as they are in a file's name."""
    path = paths.named(path)
    with io.TextIOWrapper(paths.open_binary(path), encoding="utf-8-sig", errors="surrogateescape") as file:
        for line in file:
            if "\0" in line:
                raise InputError(f"{path} is not UTF-8 text. Save it as that, with a key on each line.")
            if key := line.removesuffix("\n"):
                yield key


def _distinct(keys: Iterable[str]) -> Iterator[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InputError(f"remove takes a list of keys, such as ['run/1.mp4'], not {keys!r}.")
    seen = DiskSet()
    for key in callers_items(keys):
        if not isinstance(key, str):
            raise InputError(f"A key must be a string, such as 'run/1.mp4', not {key!r}.")
        if seen.add(key):
            yield str(key)
