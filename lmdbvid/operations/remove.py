"""Taking items, or a whole split, out of a pack. Their bytes stay in its files until `merge`."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lmdbvid.errors import InputError
from lmdbvid.packing.report import NUM_EXAMPLES
from lmdbvid.reading.store import Store, snapshot_now
from lmdbvid.spill import KeyNumbers, Spill
from lmdbvid.storage.causes import callers_items
from lmdbvid.storage.files import paths
from lmdbvid.storage.snapshot import Snapshot
from lmdbvid.storage.split_table import Positions, SplitTable
from lmdbvid.storage.writing.transaction import Change, PackTransaction, until_published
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
    wanted = Spill(_distinct(keys))  # before the lock, since the caller's iterable may be slow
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


def _find(pack: Snapshot, keys: Iterable[str]) -> tuple[_ItemSet, Spill[str]]:
    """The items with these keys, and the keys that no item has."""
    items, missing = _ItemSet(pack.items.num_stored), Spill[str]()
    for key, number in pack.find_many(keys):
        if number is None:
            missing.append(key)
        else:
            items.add(number)
    return items, missing


def _publish_without(items: _ItemSet, pack: Snapshot, transaction: PackTransaction) -> dict[str, int]:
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


def _report(before: Snapshot, num_items: int, rows: dict[str, int], missing: Spill[str]) -> RemoveReport:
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
