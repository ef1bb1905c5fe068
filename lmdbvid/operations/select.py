"""`select`: making a split of the rows that meet a condition."""

from __future__ import annotations

import dataclasses
import os

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.packing.splits import (
    check_name,
    stage_items,
)
from lmdbvid.packing.staged_split import write_new_file
from lmdbvid.reading.rows import ItemRows, SplitRows
from lmdbvid.reading.store import Store, snapshot_now
from lmdbvid.reading.table.names import ColumnNames
from lmdbvid.reading.table.source import Mask, Source
from lmdbvid.spill import Spill
from lmdbvid.storage.snapshot import DEFAULT_SPLIT, Snapshot
from lmdbvid.storage.writing.transaction import Change, PackTransaction, until_published
from lmdbvid.text import with_notes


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
    from lmdbvid.reading.table.condition import matching_rows  # it imports DuckDB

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
    transaction: PackTransaction, pack: Snapshot, name: str, source: str, keep: Mask, where: str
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


def _publish_items(transaction: PackTransaction, pack: Snapshot, name: str, keep: Mask, where: str) -> None:
    """The items have no stored split to share, so the chosen ones are written as one, with their own ids."""
    staged = stage_items(name, pack)
    staged.rows = Spill(row for row in staged.rows if keep[row.columns.item])
    staged.recognised = f"the items where {where}"
    staged.next_row_id = max(len(keep), pack.next_row_id(name))
    transaction.publish(Change(splits=write_new_file(transaction.work, [staged])))
