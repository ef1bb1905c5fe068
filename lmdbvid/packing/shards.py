"""Packing in shards: slices of one order, each sealed by itself, and then published together.

A sealed shard keeps its journal until then, so packing it again costs a look at each source file.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import xxhash

from ..errors import InputError, PackError
from ..sources.item import Item, Skipped
from ..sources.selection import Selection
from ..spill import KeyNumbers, Spill
from ..storage import manifest
from ..storage.format import WORK_FOLDER, dumps, loads
from ..storage.snapshot import Snapshot
from . import splits
from .draft import Draft, number_classes
from .fill import DUPLICATE, Run, fill
from .job import job_of, label_of
from .local import nothing_packed
from .report import PackReport, report
from .workspace import RECEIPT, check_replaceable, drop_drafts, locked, workspace

MAX_SHARDS = 100_000


class Shard(NamedTuple):
    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, part: Any) -> Shard:
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", part) if isinstance(part, str) else None
        if not found or not int(found[1]) < int(found[2]) <= MAX_SHARDS:
            raise InputError(
                f"part must be like '3/64', counted from 0 and of at most {MAX_SHARDS:,}, not {part!r}."
            )
        return cls(int(found[1]), int(found[2]))

    def path(self, work: Path, suffix: str) -> Path:
        return work / f"{self.number}-of-{self.total}{suffix}"

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def shards_in(work: Path, suffix: str) -> list[Shard]:
    found = (re.fullmatch(r"([0-9]+)-of-([0-9]+)", path.stem) for path in work.glob(f"*{suffix}"))
    return sorted(Shard(int(match[1]), int(match[2])) for match in found if match)


class Whole(TypedDict):
    """What the shards of one pack agree on."""

    digest: int  # of the keys, the labels and the options
    classes: list[str]
    lists: dict[str, Any] | None  # how to read the annotations again
    lists_digest: int


class Order:
    """All items, with what a shard cannot know alone: which keys came earlier, and the classes' numbers."""

    def __init__(self, selection: Selection, run: Run) -> None:
        self._items: Spill[Item | Skipped] = Spill()
        keys, digest = KeyNumbers(), xxhash.xxh3_64(dumps(run.options))
        names, numbered = set[str](), None
        for item in selection:
            if not isinstance(item, Skipped):
                job, label = job_of(item), label_of(item)
                if keys.add(job.key):
                    item = Item(job.key, job.streams, label, job.meta, job.arrays)
                    digest.update(dumps(label))
                    if isinstance(label, str):
                        names.add(label)
                    elif label is not None and label >= 0:
                        numbered = job.key
                else:
                    item = Skipped(job.key, DUPLICATE)
            digest.update(dumps(item.key))
            self._items.append(item)
        classes = number_classes(selection.classes, names, numbered)
        digest.update(dumps([classes, listed := selection.lists_digest()]))
        self.whole = Whole(
            digest=digest.intdigest(), classes=classes, lists=selection.recipe, lists_digest=listed
        )

    def __len__(self) -> int:
        return len(self._items)

    def slices(self, total: int) -> Iterator[tuple[Shard, int, Iterator[Item | Skipped]]]:
        """Each shard, its length, and its items, which must be taken before the next shard is."""
        items = iter(self._items)
        for number in range(total):
            length = len(self) * (number + 1) // total - len(self) * number // total
            piece = itertools.islice(items, length)
            yield Shard(number, total), length, piece
            for _ in piece:
                pass


def seal(
    shard: Shard, items: Iterable[Item | Skipped], length: int, whole: Whole, work: Path, run: Run
) -> None:
    """Pack one shard. The caller holds its lock."""
    receipt = shard.path(work, RECEIPT)
    receipt.unlink(missing_ok=True)
    with contextlib.closing(Draft(shard.path(work, ".mdb"), run.options, restart=run.restart)) as draft:
        fill(draft, items, run, total=lambda: length)
        header = draft.seal(whole["classes"], shard=True)
    part = manifest.part_of(draft.path.name, header)
    manifest.write(receipt, dumps({"part": part, "whole": whole, "overwrite": run.restart}), work=work)


def pack_part(selection: Selection, output: Path, run: Run, shard: Shard) -> PackReport:
    check_replaceable(output, overwrite=run.restart)
    with (
        workspace(output, shared=True) as work,
        locked(shard.path(work, ".lock"), f"part {shard} of {output}"),
    ):
        order = Order(selection, run)
        _, length, items = next(itertools.islice(order.slices(shard.total), shard.number, None))
        seal(shard, items, length, order.whole, work, run)
        note = f"This is part {shard}. Once all are packed, run: lmdbvid finish {output}"
        return report(Snapshot.of_parts([_receipt(shard, work)["part"]]), [note], [], path=output)


def _receipt(shard: Shard, work: Path) -> dict[str, Any]:
    receipt: dict[str, Any] = loads(shard.path(work, RECEIPT).read_bytes())
    part = receipt["part"]
    moved = work.parent / manifest.added_name(part["id"])  # by a `finish` that was stopped
    part["file"] = str(moved if moved.exists() else work / part["file"])
    return receipt


def finish(output: str | os.PathLike[str]) -> PackReport:
    """Publish a pack whose parts were each made with `pack(..., part="3/64")`, or name the missing ones."""
    output = Path(os.path.realpath(output))
    if not (output / WORK_FOLDER).is_dir():
        return report(Snapshot(output), ["It was finished already."], [])
    with workspace(output) as work:
        totals = sorted({shard.total for suffix in (RECEIPT, ".mdb") for shard in shards_in(work, suffix)})
        if len(totals) != 1:
            raise PackError(
                f"{output} has parts of {totals[0]} and parts of {totals[1]}. Remove those that you do not "
                f"want from {work}."
                if totals
                else f"{output} has no parts. Make them with `lmdbvid pack --part`."
            )
        names = publish(work, totals[0])
    return report(Snapshot(output), [], names)


def publish(work: Path, total: int) -> list[str]:
    """Returns the names of the splits. The caller has the workspace alone."""
    output, shards = work.parent, [Shard(number, total) for number in range(total)]
    if missing := sorted(set(shards) - set(shards_in(work, RECEIPT))):
        raise PackError(
            f"{output} lacks the parts {_ranges(missing)} of {total}. Pack those, and finish again."
        )
    first, parts = _receipt(shards[0], work), []
    whole: Whole = first["whole"]
    for shard in shards:
        if (receipt := _receipt(shard, work))["whole"]["digest"] != whole["digest"]:
            raise PackError(
                f"Parts {shards[0]} and {shard} of {output} saw different files, labels or options. Run "
                "every part again with the same ones; what is packed already is kept."
            )
        parts.append(receipt["part"])
    if manifest.lists_part(output, parts[0]):  # only the tidying was left
        drop_drafts(work)
        return []
    check_replaceable(output, overwrite=first["overwrite"])
    snapshot = Snapshot.of_parts(parts)
    if not len(snapshot):
        raise nothing_packed(snapshot.skipped(), "in any part")
    tables = {}
    if whole["lists"]:
        with contextlib.closing(Selection.from_recipe(whole["lists"], exclude=str(output))) as selection:
            if selection.lists_digest() != whole["lists_digest"]:
                raise PackError(
                    f"The list of {output} has changed since its parts were packed. Run every part again; "
                    "what is packed already is kept."
                )
            staged = [splits.bind(name, listing, snapshot) for name, listing in selection.listings.items()]
        path, header = splits.write_alone(work, staged)
        tables = manifest.splits_of(str(path), header)
    manifest.publish_parts(output, parts, whole["classes"], tables)
    drop_drafts(work)
    return list(tables)


def _ranges(shards: list[Shard]) -> str:
    """As Slurm's --array takes them: 0,3-7."""
    runs = (
        [s.number for _, s in run]
        for _, run in itertools.groupby(enumerate(shards), lambda p: p[1].number - p[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
