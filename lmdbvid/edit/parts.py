"""Packing in parts: slices of one order, each sealed by itself, and then published together.

A sealed part leaves a receipt. Packing it again before it is published costs a look at each source file.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypedDict

import xxhash

from lmdbvid.errors import InputError, PackError
from lmdbvid.format import manifest
from lmdbvid.format.manifest import Part
from lmdbvid.format.schema import dumps, loads
from lmdbvid.io.causes import callers_items
from lmdbvid.io.folder import Folder
from lmdbvid.io.locks import locked
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList, DiskSet
from lmdbvid.sources.item import Skipped
from lmdbvid.sources.listed import ListedSource
from lmdbvid.sources.source import Loaded, Unit, items_in
from lmdbvid.sources.spec import NO_SOURCE, SourceSpec, open_source

from .build import build, check_present, kept_out_of, nothing_packed, pack_of, publish_new
from .edit import NewFile
from .journal import DUPLICATE_KEY
from .options import PackOptions
from .transaction import RECEIPT_SUFFIX, Transaction, check_output
from .volumes import Volumes

MAX_PARTS = 100_000


class PartNumber(NamedTuple):
    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, part: Any) -> PartNumber:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", part) if isinstance(part, str) else None
        if found:
            number, total = map(int, found.groups())
            if number < total <= MAX_PARTS:
                return cls(number, total)
        raise InputError(
            f"part must be like '3/64', counted from 0 and of at most {MAX_PARTS:,}, not {part!r}."
        )

    @classmethod
    def all_in(cls, names: Iterable[str], *suffixes: str) -> Iterator[PartNumber]:
        """Those that have a file with one of these suffixes."""
        for name in names:
            if name.endswith(suffixes) and (found := re.match(r"([0-9]+)-of-([0-9]+)\.", name)):
                yield cls(*map(int, found.groups()))

    def name(self, suffix: str = "") -> str:
        """Of a file that belongs to it."""
        return f"{self.number}-of-{self.total}{suffix}"

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class Outline(TypedDict):
    """What all parts of one pack must agree on."""

    digest: int  # of the options, the keys, the labels, and the fields below
    classes: list[str]
    source: dict[str, Any] | None  # a SourceSpec, if `finish` needs the source for its tables
    source_digest: int
    restore: bool


class Receipt(TypedDict):
    files: list[Part]  # one, or at a URL its volumes
    outline: Outline
    overwrite: bool


class Plan:
    """One pass over the whole source, for what a part cannot know alone.

    That is where its slice lies, which keys came earlier, and the classes' numbers. The units wait on disk.
    """

    def __init__(
        self,
        transaction: Transaction,
        source: ListedSource,
        spec: SourceSpec,
        options: PackOptions,
        *,
        restore: bool,
    ) -> None:
        self._source = source
        self._units: DiskList[Unit | Skipped] = DiskList()
        self.kept_out = kept_out_of(source, transaction, restore=restore)
        digest = xxhash.xxh3_64(dumps(options.content))
        seen_keys, class_names, numbered_key = DiskSet(), set[str](), None
        for unit in self.kept_out.filter(callers_items(source.units())):
            if isinstance(unit, Unit) and not seen_keys.add(unit.key):
                unit = Skipped(unit.key, DUPLICATE_KEY)
            if isinstance(unit, Unit):
                digest.update(dumps(unit.label))
                if isinstance(unit.label, str):
                    class_names.add(unit.label)
                elif unit.label is not None and unit.label >= 0:
                    numbered_key = unit.key
            digest.update(dumps(unit.key))
            self._units.append(unit)
        classes = list(source.numbering.with_item_labels(class_names, numbered_key).names)
        source_digest = source.digest()
        digest.update(dumps([classes, source_digest]))
        self.outline = Outline(
            digest=digest.intdigest(),
            classes=classes,
            source=spec.as_plain_data() if source.is_copy or source.split_names() else None,
            source_digest=source_digest,
            restore=restore,
        )

    def __len__(self) -> int:
        return len(self._units)

    def split(self, total: int) -> Iterator[tuple[int, Iterator[Loaded]]]:
        """Each part's length and entries. What is not taken from one before the next is never loaded.

        Part n starts at n * len // total: 10 units in 4 parts start at 0, 2, 5 and 7.
        """
        remaining = iter(self._units)
        starts = (number * len(self) // total for number in range(total + 1))
        for start, stop in itertools.pairwise(starts):
            in_part = itertools.islice(remaining, stop - start)
            yield stop - start, callers_items(self._source.loaded(in_part))
            for _ in in_part:
                pass


def pack_part(
    output: Folder,
    source: ListedSource,
    spec: SourceSpec,
    options: PackOptions,
    part: PartNumber,
    *,
    restore: bool,
) -> Pack:
    """`pack --part`. Returns that part alone."""
    check_output(output, overwrite=options.overwrite)
    with (
        Transaction.begin(output, shared=True) as transaction,
        locked(transaction.work / part.name(".lock"), f"part {part} of {output.path}"),
    ):
        transaction.check_writable()
        plan = Plan(transaction, source, spec, options, restore=restore)
        length, entries = next(itertools.islice(plan.split(part.total), part.number, None))
        files = seal_part(
            transaction, part, entries, plan.outline, options, lambda: source.count() and length
        )
        return pack_of(files, transaction)


def seal_part(
    transaction: Transaction,
    part: PartNumber,
    entries: Iterable[Loaded],
    outline: Outline,
    options: PackOptions,
    count: Callable[[], int | None] = lambda: None,
) -> list[NewFile]:
    """It leaves a receipt. The caller holds the part's lock."""
    receipt_name = part.name(RECEIPT_SUFFIX)
    if receipt_name in transaction.shared.sizes():
        transaction.shared.remove(receipt_name)
    volumes = Volumes(transaction, options, ClassMap(outline["classes"]), name=part.name(".mdb"))
    with contextlib.closing(volumes):
        build(volumes, items_in(entries), options, count)
        volumes.hand_over()
    receipt = Receipt(
        files=[file.part for file in volumes.files], outline=outline, overwrite=options.overwrite
    )
    transaction.shared.write(receipt_name, dumps(receipt))
    return volumes.files


def begun_total(transaction: Transaction) -> int:
    """How many parts the pack is being made in."""
    begun = PartNumber.all_in(transaction.shared.sizes(), RECEIPT_SUFFIX, ".mdb")
    totals = sorted({part.total for part in begun})
    if not totals:
        raise PackError(f"{transaction.folder.path} has no parts. Make them with `lmdbvid pack --part`.")
    if len(totals) > 1:
        raise PackError(
            f"{transaction.folder.path} has parts of {totals[0]} and parts of {totals[1]}. Remove those that "
            f"you do not want from {transaction.shared.path}."
        )
    return totals[0]


def publish_parts(transaction: Transaction, total: int, source: ListedSource | None = None) -> Pack:
    """The transaction must not be a shared one. By default, the source is opened again, if it is needed."""
    with_receipt = PartNumber.all_in(transaction.shared.sizes(), RECEIPT_SUFFIX)
    sealed = {part for part in with_receipt if part.total == total}
    published = {part["id"] for part in (manifest.read_stored(transaction.folder) or {}).get("parts", [])}
    if sealed and all(_read_receipt(part, transaction)["files"][0]["id"] in published for part in sealed):
        transaction.discard_drafts()  # an earlier run was stopped as it tidied up
        transaction.tidy_shared()
        return Pack.open(transaction.folder)
    files, first = _sealed_files(transaction, sealed, total)
    outline = first["outline"]
    check_output(transaction.folder, overwrite=first["overwrite"])
    if not any(file.part["items"] for file in files):
        raise nothing_packed(pack_of(files, transaction).skipped(), "in any part")
    with contextlib.ExitStack() as stack:
        if source is None:
            spec = SourceSpec.from_plain_data(outline["source"]) if outline["source"] else NO_SOURCE
            source = stack.enter_context(open_source(spec, exclude=str(transaction.folder.path)))
        if outline["source"] and source.digest() != outline["source_digest"]:
            raise PackError(
                f"The list or the source of {transaction.folder.path} has changed since it was packed. "
                "Run every part again; what is packed already is kept."
            )
        kept_out = kept_out_of(source, transaction, restore=outline["restore"])
        return publish_new(transaction, files, ClassMap(outline["classes"]), source, kept_out)


def _sealed_files(
    transaction: Transaction, sealed: set[PartNumber], total: int
) -> tuple[list[NewFile], Receipt]:
    """Those of all parts, and the first receipt, unless a part is missing or they do not belong together."""
    parts = [PartNumber(number, total) for number in range(total)]
    if missing := [part.number for part in parts if part not in sealed]:
        raise PackError(
            f"{transaction.folder.path} lacks the parts {_ranges(missing)} of {total}. Pack those first."
        )
    first, files = _read_receipt(parts[0], transaction), []
    for part in parts:  # one receipt at a time, since each has all class names
        receipt = _read_receipt(part, transaction)
        if receipt["outline"]["digest"] != first["outline"]["digest"]:
            raise PackError(
                f"Parts {parts[0]} and {part} of {transaction.folder.path} saw different files, labels or "
                "options. Run every part again with the same ones; what is packed already is kept."
            )
        draft = transaction.work / part.name(".mdb")  # unless it was uploaded, or a stopped `finish` moved it
        is_draft = not transaction.folder.is_remote and draft.exists()
        files += [NewFile(file, draft if is_draft else None) for file in receipt["files"]]
    check_present(transaction, files, "Run every part again; what is still there is kept.")
    return files, first


def _read_receipt(part: PartNumber, transaction: Transaction) -> Receipt:
    receipt: Receipt = loads(transaction.shared.read(part.name(RECEIPT_SUFFIX)) or dumps({}))
    if "outline" not in receipt:
        raise PackError(
            f"Part {part} of {transaction.folder.path} has no receipt of this release. Pack it again."
        )
    return receipt


def _ranges(numbers: list[int]) -> str:
    """As Slurm's --array takes them: [0, 3, 4, 5] is "0,3-5"."""
    present = set(numbers)
    starts = [number for number in numbers if number - 1 not in present]
    ends = [number for number in numbers if number + 1 not in present]
    ranges = zip(starts, ends, strict=True)
    return ",".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)
