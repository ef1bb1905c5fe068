"""Packing in shards: slices of one order, each sealed by itself. finish.py publishes them together.

Users know a shard as a "part". A sealed shard leaves a receipt. Packing it again before it is published
costs a look at each source file.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NotRequired, TypedDict

import xxhash

from lmdbvid.errors import InputError
from lmdbvid.format import manifest
from lmdbvid.format.manifest import Part
from lmdbvid.format.schema import dumps
from lmdbvid.io.causes import callers_items
from lmdbvid.io.locks import locked
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList, KeyNumbers
from lmdbvid.sources.item import Skipped
from lmdbvid.sources.selection import Selection
from lmdbvid.sources.source import Reference, SourcePart

from .build import pack_items
from .drafts import DraftSetup
from .journal import DUPLICATE_KEY
from .options import PackOptions
from .places import Output
from .removed_keys import gone_from
from .report import PackReport, pack_report
from .transaction import RECEIPT_SUFFIX, PackTransaction, check_output
from .volumes import open_drafts

MAX_SHARDS = 100_000


class Shard(NamedTuple):
    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, part: Any) -> Shard:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", part) if isinstance(part, str) else None
        if found:
            number, total = map(int, found.groups())
            if number < total <= MAX_SHARDS:
                return cls(number, total)
        raise InputError(
            f"part must be like '3/64', counted from 0 and of at most {MAX_SHARDS:,}, not {part!r}."
        )

    @classmethod
    def all_in(cls, names: Iterable[str], *suffixes: str) -> Iterator[Shard]:
        """Those that have a file with one of these suffixes."""
        for name in names:
            if name.endswith(suffixes) and (found := re.match(r"([0-9]+)-of-([0-9]+)\.", name)):
                yield cls(*map(int, found.groups()))

    def name(self, suffix: str = "") -> str:
        """Of a file that belongs to it."""
        return f"{self.number}-of-{self.total}{suffix}"

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class PackOutline(TypedDict):
    """What all shards of one pack must agree on."""

    digest: int  # of the options, the keys, the labels, and the fields below
    classes: list[str]
    lists: dict[str, Any] | None  # the recipe from which `finish` reads the lists again
    lists_digest: int
    splits_from: NotRequired[dict[str, Any]]  # the request that opens a source with splits of its own
    copy_of: NotRequired[str]  # as in a Source


class Receipt(TypedDict):
    part: Part  # this shard's sealed file, or the last of them
    earlier: NotRequired[list[Part]]  # at a URL, its other volumes
    whole: PackOutline
    overwrite: bool


class ShardPlan:
    """One pass over the whole source, for what a shard cannot know alone.

    That is where its slice lies, which keys came earlier, and the classes' numbers. The plan holds references
    on disk, and no media.
    """

    def __init__(self, selection: Selection, options: PackOptions) -> None:
        self._source = selection.source
        self._references: DiskList[Reference | Skipped] = DiskList()
        digest = xxhash.xxh3_64(dumps(options.content_options()))
        seen_keys, class_names, numbered_key = KeyNumbers(), set[str](), None
        for reference in callers_items(selection.references()):
            if isinstance(reference, Reference) and not seen_keys.add(reference.key):
                reference = Skipped(reference.key, DUPLICATE_KEY)
            if isinstance(reference, Reference):
                digest.update(dumps(reference.label))
                if isinstance(reference.label, str):
                    class_names.add(reference.label)
                elif reference.label is not None and reference.label >= 0:
                    numbered_key = reference.key
            digest.update(dumps(reference.key))
            self._references.append(reference)
        classes = list(selection.classes.with_item_labels(class_names, numbered_key).names)
        lists_digest = selection.lists_digest()
        digest.update(dumps([classes, lists_digest]))
        self.outline = PackOutline(
            digest=digest.intdigest(), classes=classes, lists=selection.recipe, lists_digest=lists_digest
        )
        if (selection.own_splits or self._source.restored_split_names()) and self._source.request:
            self.outline["splits_from"] = self._source.request
        if self._source.copy_of:
            self.outline["copy_of"] = self._source.copy_of

    def __len__(self) -> int:
        return len(self._references)

    def split(self, total: int) -> Iterator[SourcePart]:
        """Each shard's items, which must be taken before the next shard's are."""
        for part in callers_items(self._source.split(self._references, total)):
            yield SourcePart(part.length, callers_items(part.entries))


def pack_part(selection: Selection, output: Output, options: PackOptions, shard: Shard) -> PackReport:
    """`pack --part`."""
    check_output(output, overwrite=options.overwrite)
    with (
        PackTransaction.begin(output, shared=True) as transaction,
        locked(transaction.work / shard.name(".lock"), f"part {shard} of {output}"),
    ):
        transaction.destination.check_writable()
        plan = ShardPlan(selection, options)
        own = next(itertools.islice(plan.split(shard.total), shard.number, None))
        receipt = pack_shard(shard, own, plan.outline, transaction, options)
        sealed = Pack.of_parts(parts_of(receipt, transaction), folder=transaction.pack)
        note = f"This is part {shard}. Once all are packed, run: lmdbvid finish {output}"
        return pack_report(sealed, notes=[note], splits=[])


def pack_shard(
    shard: Shard, own: SourcePart, outline: PackOutline, transaction: PackTransaction, options: PackOptions
) -> Receipt:
    """Seal one shard, and leave its receipt. The caller holds its lock."""
    receipt_name = shard.name(RECEIPT_SUFFIX)
    if receipt_name in transaction.shared.names():
        transaction.shared.remove([receipt_name])
    setup = DraftSetup(
        transaction.work / shard.name(".mdb"),
        options.content_options(),
        ClassMap(outline["classes"]),
        overwrite=options.overwrite,
        shard=True,
    )
    with contextlib.closing(open_drafts(transaction, setup, options.volume_bytes)) as drafts:
        pack_items(drafts, own.items(), options, count=lambda: own.length)
        header = drafts.seal(gone_from(outline.get("copy_of") if shard.number == 0 else None))
        *earlier, last = drafts.hand_over(header)
    receipt = Receipt(part=last, earlier=earlier, whole=outline, overwrite=options.overwrite)
    transaction.shared.write(receipt_name, dumps(receipt))
    return receipt


def parts_of(receipt: Receipt, transaction: PackTransaction) -> list[Part]:
    """As a `Change` takes them."""
    last = receipt["part"]
    if manifest.is_added(last["file"]):  # it was uploaded
        return [*receipt["earlier"], last]
    moved = transaction.folder / manifest.added_name(last["id"])  # by a `finish` that was stopped
    return [last | {"file": str(moved if moved.exists() else transaction.work / last["file"])}]
