"""Taking items, or a whole split, out of a pack. Their bytes stay in its files until `merge`."""

from __future__ import annotations

import dataclasses
import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lmdbvid.edit.report import NUM_EXAMPLES
from lmdbvid.edit.splits import check_name, stage_items
from lmdbvid.edit.tables import write_new_file
from lmdbvid.edit.transaction import Change, PackTransaction, until_published
from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.io.causes import callers_items
from lmdbvid.packs.batch import Mask, Source
from lmdbvid.packs.names import ColumnNames
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack
from lmdbvid.packs.rows import ItemRows, SplitRows
from lmdbvid.packs.store import Store, snapshot_now
from lmdbvid.packs.table import Positions, SplitTable
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.text import with_notes


@dataclass(frozen=True)
class RemoveReport:
    items: int = 0  # how many were removed
    rows: dict[str, int] = field(default_factory=dict)  # likewise, for each split that lost any
    already_removed: int = 0
    unmatched: int = 0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        rows = "".join(f"; {count:,} rows of {split!r}" for split, count in self.rows.items())
        return with_notes(f"Removed {self.items:,} items{rows}.", self.notes)


def remove(path: str | os.PathLike[str] | Store, keys: Iterable[str]) -> RemoveReport:
    """Take items out of a pack and all of its splits, at once. It waits for other writers.

    Their bytes stay in the pack's files until `merge`, and running readers keep what they opened.

    Args:
        keys: Whole keys, as `Store.keys()` gives them. Those that match nothing are counted.
    """
    folder = snapshot_now(path).folder  # which refuses what is not a pack, before anything is created in it
    wanted = DiskList(_distinct(keys))  # before the lock, since the caller's iterable may be slow
    return until_published(folder, lambda transaction: _remove(transaction, wanted))


def _remove(transaction: PackTransaction, keys: Iterable[str]) -> RemoveReport:
    pack = transaction.read()
    items, missing = _find(pack, keys)
    if items.count == len(pack):
        raise InputError(f"These are all the items of {pack.path}, and a pack cannot be empty. Delete it.")
    rows = _publish_without(items, pack, transaction) if items.count else {}
    return _report(pack, items.count, rows, missing)


def drop_split(path: str | os.PathLike[str] | Store, name: str) -> int:
    """Returns how many rows it had. Its items stay, and so do the splits that were selected from it."""

    def attempt(transaction: PackTransaction) -> int:
        num_rows = len(transaction.read().split(name))
        transaction.publish(Change(dropped_splits=[name]))
        return num_rows

    return until_published(snapshot_now(path).folder, attempt)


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
    seen = KeyNumbers()
    for key in callers_items(keys):
        if not isinstance(key, str):
            raise InputError(f"A key must be a string, such as 'run/1.mp4', not {key!r}.")
        if seen.add(ascii(str(key))):  # escaped, since a key from outside need not be encodable
            yield str(key)


class _ItemSet:
    """Item numbers, as one bit for each item of the pack: 125 kB for a million."""

    def __init__(self, num_stored: int) -> None:
        self._bits = np.zeros(num_stored // 8 + 1, np.uint8)
        self.count = 0

    def add(self, number: int) -> None:
        """It must be new."""
        self._bits[number // 8] |= 1 << number % 8
        self.count += 1

    def has(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (self._bits[numbers // 8] >> numbers % 8 & 1).astype(bool)


def _find(pack: Pack, keys: Iterable[str]) -> tuple[_ItemSet, DiskList[str]]:
    """The items with these keys, and the keys that no item has."""
    items, missing = _ItemSet(pack.items.num_stored), DiskList[str]()
    for key, number in pack.find_many(keys):
        if number is None:
            missing.append(key)
        else:
            items.add(number)
    return items, missing


def _publish_without(items: _ItemSet, pack: Pack, transaction: PackTransaction) -> dict[str, int]:
    """Returns how many rows each split lost."""
    lost_rows = {}
    with transaction.column_writer() as columns:
        kept_items = (numbers[~items.has(numbers)] for numbers in pack.items.batches())
        columns.keep_items(kept_items, pack.items.num_stored)
        for name in pack.manifest["splits"]:
            split = pack.split(name)
            if num_lost := len(split) - sum(map(len, _positions_without(items, split))):
                subset = columns.add_subset(_positions_without(items, split), len(split.stored))
                columns.revise(name, split.revision | {"subset": subset})
                lost_rows[name] = num_lost
        transaction.publish(Change(columns=columns.seal()))
    return lost_rows


def _positions_without(items: _ItemSet, split: SplitTable) -> Iterator[Positions]:
    for positions in split.subset.batches():
        yield positions[~items.has(split.stored.take(positions)["item"].astype(np.int64))]


def _report(before: Pack, num_items: int, rows: dict[str, int], missing: DiskList[str]) -> RemoveReport:
    removed_before = KeyNumbers(map(ascii, before.removed_keys()) if missing else ())
    num_unmatched, examples = 0, []
    for key in missing:
        if ascii(key) not in removed_before:
            num_unmatched += 1
            if num_unmatched <= NUM_EXAMPLES:
                examples.append(repr(key))
    notes = []
    if num_unmatched:
        notes.append(
            f"{num_unmatched:,} keys match no item, such as {', '.join(examples)}. "
            f"Give whole keys, which look like {next(before.keys())!r}."
        )
    if num_earlier := len(missing) - num_unmatched:
        notes.append(f"{num_earlier:,} keys were removed already.")
    notes += [f"The split {name!r} is empty now." for name in rows if rows[name] == len(before.split(name))]
    if num_items:
        notes.append("Their bytes stay in the pack's files until `lmdbvid merge` rewrites it.")
    return RemoveReport(num_items, rows, num_earlier, num_unmatched, notes)


@dataclasses.dataclass(frozen=True)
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


def select(
    path: str | os.PathLike[str] | Store, name: str, *, source: str | None = None, where: str
) -> SelectReport:
    """Add or replace the split `name`: the rows of `source` that meet a condition. No data is copied.

    The rows keep their order, fields and ids. Later changes to either split leave the other alone.

    Args:
        source: A split. By default it is the split "default", or else the pack's items.
        where: One expression in DuckDB's SQL, over the columns of `table()`. A subquery reads `FROM rows`.
    """
    check_name(name)
    folder = snapshot_now(path).folder  # which refuses what is not a pack, before anything is created in it
    return until_published(folder, lambda transaction: _select(transaction, name, source, where))


def _select(transaction: PackTransaction, name: str, source: str | None, where: str) -> SelectReport:
    from lmdbvid.packs.condition import matching_rows  # it imports DuckDB

    pack = transaction.read()
    if source is None and DEFAULT_SPLIT in pack.manifest["splits"]:
        source = DEFAULT_SPLIT
    rows = Source(ItemRows(pack) if source is None else SplitRows(pack, source))
    keep, notes = matching_rows(rows, ColumnNames(rows), where)
    num_rows = int(np.count_nonzero(keep))
    if not num_rows:
        raise InputError(
            f"{rows.title} has no row where {where!r}, among {len(rows.subset):,}. Nothing was changed."
        )
    if name in pack.manifest["splits"]:
        earlier = pack.split(name)
        fields = ", ".join(earlier.about["fields"])
        notes.append(f"It replaces a split of {len(earlier):,} rows with the fields {fields}.")
    if source is None:
        _publish_items(transaction, pack, name, keep, where)
    else:
        _publish_subset(transaction, pack, name, source, keep, where)
    return SelectReport(name, source, num_rows, len(rows.subset), notes)


def _publish_subset(
    transaction: PackTransaction, pack: Pack, name: str, source: str, keep: Mask, where: str
) -> None:
    """The new split shares the source's stored table and columns."""
    table = pack.split(source)
    revision, about = table.revision.copy(), table.about.copy()
    about["recognised"], about["notes"] = f"the rows of {source!r} where {where}", []
    about["rows_without_file"] = about["files_without_row"] = 0
    revision["about"] = about
    revision["next_row_id"] = max(revision["next_row_id"], pack.next_row_id(name))
    with transaction.column_writer() as writer:
        kept = (positions[keep[positions]] for positions in table.subset.batches())
        revision["subset"] = writer.add_subset(kept, len(keep))
        writer.revise(name, revision)
        part = pack.manifest["splits"][source]
        transaction.publish(Change(splits={name: part}, columns=writer.seal()))


def _publish_items(transaction: PackTransaction, pack: Pack, name: str, keep: Mask, where: str) -> None:
    """The items have no stored split to share, so the chosen ones are written as one, with their own ids."""
    staged = stage_items(name, pack)
    staged.rows = DiskList(row for row in staged.rows if keep[row.columns.item])
    staged.recognised = f"the items where {where}"
    staged.next_row_id = max(len(keep), pack.next_row_id(name))
    transaction.publish(Change(splits=write_new_file(transaction.work, [staged])))
