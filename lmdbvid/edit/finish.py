"""Publishing the sealed shards of a pack together, with the splits that could not be written before."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

from lmdbvid.errors import PackError
from lmdbvid.format import manifest
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.manifest import Part
from lmdbvid.format.schema import loads
from lmdbvid.packs.pack import Pack
from lmdbvid.sources.selection import Selection
from lmdbvid.sources.source import Source

from .parts import PackOutline, Receipt, Shard, parts_of
from .places import check_present, output_of, tidy
from .report import PackReport, nothing_packed, pack_report
from .splits import stage_list, stage_own, stage_restored
from .tables import StagedSplit, write_new_file
from .transaction import RECEIPT_SUFFIX, Change, PackTransaction, check_output, open_destination

# From a source's `request` to the source, for as long as its splits are read.
Reopen = Callable[[dict[str, Any]], contextlib.AbstractContextManager[Source]]


def finish_parts(location: str | os.PathLike[str], reopen: Reopen) -> PackReport:
    output = output_of(location)
    if not open_destination(output).shared.names():
        return pack_report(Pack(output), notes=["It was finished already."], splits=[])
    with PackTransaction.begin(output) as transaction:
        begun = Shard.all_in(transaction.shared.names(), RECEIPT_SUFFIX, ".mdb")
        totals = sorted({shard.total for shard in begun})
        if not totals:
            raise PackError(f"{output} has no parts. Make them with `lmdbvid pack --part`.")
        if len(totals) > 1:
            raise PackError(
                f"{output} has parts of {totals[0]} and parts of {totals[1]}. Remove those that you do not "
                f"want from {transaction.shared.path}."
            )
        split_names = publish_shards(transaction, totals[0], reopen)
    return pack_report(Pack(output), notes=[], splits=split_names)


def publish_shards(
    transaction: PackTransaction, total: int, reopen: Reopen, planned: PackOutline | None = None
) -> list[str]:
    """Returns the names of the splits. The transaction must not be a shared one.

    `planned` is the outline that the shards were given. Unlike a receipt's, its URLs have their secrets.
    """
    sealed = {
        shard for shard in Shard.all_in(transaction.shared.names(), RECEIPT_SUFFIX) if shard.total == total
    }
    receipts = (_read_receipt(shard, transaction) for shard in sealed)
    if sealed and all(manifest.lists_part(transaction.pack, receipt["part"]) for receipt in receipts):
        transaction.discard_drafts()  # an earlier run was stopped as it tidied up
        tidy(transaction)
        return []
    parts = _sealed_parts(transaction, sealed, total)
    first = _read_receipt(Shard(0, total), transaction)
    check_output(transaction.pack, overwrite=first["overwrite"])
    pack = Pack.of_parts(parts, folder=transaction.pack)
    if len(pack) == 0:
        raise nothing_packed(pack.skipped(), "in any part")
    outline = planned if planned and planned["digest"] == first["whole"]["digest"] else first["whole"]
    with transaction.column_writer() as columns:
        written = _write_splits(transaction, outline, pack, reopen, columns)
        transaction.publish(
            Change(parts, written, outline["classes"], replaces_pack=True, columns=columns.seal())
        )
    tidy(transaction)
    return list(written)


def _sealed_parts(transaction: PackTransaction, sealed: set[Shard], total: int) -> list[Part]:
    """The files of all shards, unless one is missing or they do not belong together."""
    shards = [Shard(number, total) for number in range(total)]
    if missing := [shard.number for shard in shards if shard not in sealed]:
        raise PackError(
            f"{transaction.pack.path} lacks the parts {_ranges(missing)} of {total}. "
            "Pack those, and finish again."
        )
    digest, parts = _read_receipt(shards[0], transaction)["whole"]["digest"], []
    for shard in shards:  # one receipt at a time, since each has all class names
        receipt = _read_receipt(shard, transaction)
        if receipt["whole"]["digest"] != digest:
            raise PackError(
                f"Parts {shards[0]} and {shard} of {transaction.pack.path} saw different files, labels or "
                "options. Run every part again with the same ones; what is packed already is kept."
            )
        parts += parts_of(receipt, transaction)
    check_present(transaction, parts, "Run every part again; what is still there is kept.")
    return parts


def _read_receipt(shard: Shard, transaction: PackTransaction) -> Receipt:
    receipt: Receipt = loads(transaction.shared.read(shard.name(RECEIPT_SUFFIX)))
    return receipt


def _write_splits(
    transaction: PackTransaction, outline: PackOutline, pack: Pack, reopen: Reopen, columns: ColumnWriter
) -> dict[str, Part]:
    staged = _stage_lists(transaction, outline, pack)
    if "splits_from" in outline:
        listed = {split.name for split in staged}
        with reopen(outline["splits_from"]) as source:
            staged += [stage_own(own, pack) for own in source.own_splits() if own.name not in listed]
            staged += stage_restored(source, pack, columns)
    return write_new_file(transaction.work, staged, columns) if staged else {}


def _stage_lists(transaction: PackTransaction, outline: PackOutline, pack: Pack) -> list[StagedSplit]:
    if not outline["lists"]:
        return []
    selection = Selection.from_recipe(outline["lists"], exclude=str(transaction.pack.path))
    with contextlib.closing(selection):
        if selection.lists_digest() != outline["lists_digest"]:
            raise PackError(
                f"The list of {transaction.pack.path} has changed since its parts were packed. Run every "
                "part again; what is packed already is kept."
            )
        return [stage_list(name, listing, pack) for name, listing in selection.listings.items()]


def _ranges(numbers: list[int]) -> str:
    """As Slurm's --array takes them: [0, 3, 4, 5] is "0,3-5"."""
    present = set(numbers)
    starts = [number for number in numbers if number - 1 not in present]
    ends = [number for number in numbers if number + 1 not in present]
    ranges = zip(starts, ends, strict=True)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)
