"""The one way to change a pack: make the next version of it, and publish that."""

from __future__ import annotations

import contextlib
import itertools
import random
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import batched
from lmdbvid.errors import InputError
from lmdbvid.format import manifest as manifests
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import CELL, ArrayRef, CellKind, ColumnFiles, empty_column
from lmdbvid.format.file import PackFile
from lmdbvid.format.manifest import (
    ITEMS,
    About,
    Files,
    Manifest,
    Part,
    Rewritten,
    SegmentInfo,
    SplitState,
    TableState,
)
from lmdbvid.format.schema import (
    DATA_FILE,
    ITEM_ROW,
    ITEMS_TABLE,
    REMOVED_TABLE,
    SPLIT_PREFIX,
    UNMATCHED_PREFIX,
    VERSIONS,
    dumps,
    loads,
)
from lmdbvid.format.subset import Positions, Subset, SubsetInfo
from lmdbvid.format.writer import Writer
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import Pack, Tombstone
from lmdbvid.packs.table import Table, classes_of
from lmdbvid.scratch import DiskList
from lmdbvid.sources.tables import NewSplit, NewTable, Row, joined_columns

from .erase import erased_files
from .patch import Patch
from .tables import SegmentWriter, rows_as_stored
from .transaction import ConflictError, Publication, Transaction

_Result = TypeVar("_Result")

_MAX_CONFLICTS = 100
_LONGEST_PAUSE_SECONDS = 30.0
_MOST_WAITING = 32  # tables, each of which may hold temporary files open
_SMALL_SEGMENT_ROWS = 4096
_BATCH_ROWS = 1024


class NewFile(NamedTuple):
    """A sealed file of items."""

    part: Part
    path: Path | None = None  # None if it lies in the pack's folder already, unlisted


def commit(
    transaction: Transaction, change: Callable[[Edit], _Result], staged: ColumnWriter | None = None
) -> tuple[Pack, _Result]:
    """Run `change` on the pack as it is and publish that, again whenever another writer was faster."""
    num_conflicts = 0
    while True:
        start = time.monotonic()
        try:
            with contextlib.closing(Edit(transaction, transaction.read(), staged)) as edit:
                result = change(edit)
                return edit.publish(), result
        except ConflictError:
            num_conflicts += 1
            if num_conflicts == _MAX_CONFLICTS:
                raise
        # Each waits for its own time, or two that met would meet again.
        longest_seconds = min(2 * (time.monotonic() - start), _LONGEST_PAUSE_SECONDS)
        time.sleep(random.SystemRandom().uniform(0, longest_seconds))


class Edit:
    """Nothing is seen before `publish`. An edit that has `described` nothing makes no version.

    Attributes:
        columns: The column file of this edit.
        manifest, version: What will be published. Each method changes them.
    """

    def __init__(
        self, transaction: Transaction, before: Pack | None, staged: ColumnWriter | None = None
    ) -> None:
        """Without `before`, it makes a new pack. `staged` has the arrays that came with rows from Python."""
        self._transaction, self._before, self.staged = transaction, before, staged
        self.columns = ColumnWriter(transaction.work)
        self._pack = before
        self._is_stale = before is None or bool(staged and staged.size)  # whether `_pack` lacks a change
        self._drafts: dict[str, Path] = {}
        self._waiting: list[Callable[[Writer], None]] = []  # what is yet to be written to an .mdb file
        self._summary: list[str] = []
        self._erased: NDArray[np.int64] | None = None
        self.manifest: Manifest = loads(dumps(_manifest_of(before)))
        self.version = self.manifest["version"]
        if before is not None and len(before.removed_since):
            self.remove_items(before.removed_since, pack=Pack(before.folder, _manifest_of(before)))

    @property
    def pack(self) -> Pack:
        """With the changes so far."""
        self._write_waiting()
        if self._pack is None or self._is_stale:
            drafts = dict(self._drafts)
            for writer in filter(None, [self.columns, self.staged]):
                writer.flush()
                drafts[writer.path.name] = writer.path
            folder = self._transaction.folder if self._before is None else self._before.folder
            self._pack = Pack(folder, loads(dumps(self.manifest)), drafts=drafts)
            self._is_stale = False
        return self._pack

    @property
    def _files(self) -> ColumnFiles:
        """The published column files, without writing what waits."""
        return (self.pack if self._pack is None else self._pack).column_files

    def describe(self, what: str) -> None:
        """Say what was changed, for `log`."""
        self._summary.append(what)
        self._is_stale = True

    # Items

    def add_items(self, files: Sequence[NewFile], classes: Sequence[str]) -> None:
        """`classes` are all of the pack's. Items that were copied from a pack have their ids already."""
        items = self.pack.item_subset
        start = stop = items.size
        for part, path in files:
            part = part.copy()
            if "first_row_id" not in part and (first_id := self.new_row_ids(part["items"])) != stop:
                part["first_row_id"] = first_id
            self.manifest["parts"].append(part)
            stop += part["items"]
            if path:
                self._drafts[part["file"]] = path
        self.version["num_parts"] = len(self.manifest["parts"])
        self.version["items"] = self._written(items.grown(start, stop))
        self.set_classes(ITEMS, classes)
        self.describe(f"packed {stop - start:,} items")
        added = (self.pack.files.lmdb(file.part["id"]).header["features"] for file in files)
        self.manifest["features"] = sorted(set(self.manifest["features"]).union(*added))

    def replace_items(self, old: Positions, new: Positions) -> None:
        """Items that were just added become the content of earlier ones, whose numbers rise."""
        pack, state = self.pack, self.version["tables"][ITEMS]
        cells = np.zeros(len(old), CELL)
        cells["holds"], cells["value"] = CellKind.INT, new
        state["replaced"] = self.columns.set_cells(
            pack.column_files, state.get("replaced", empty_column()), old, cells
        )
        self.version["items"] = self._written(pack.item_subset.changed([new], False))
        self.describe(f"{len(old):,} of them in place of changed ones")

    def remove_items(self, numbers: Positions, pack: Pack | None = None) -> dict[str, int]:
        """With every row that uses one. Returns how many rows each split lost."""
        pack = self.pack if pack is None else pack
        self.version["items"] = self._written(pack.item_subset.changed([numbers], False))
        self.version["removals"] += 1
        using = {key: pack.rows(key).using(numbers) for key in self.version["tables"]}
        lost = {}
        for name, split in self.version["splits"].items():
            subset, positions = pack.table(name).subset, using[split["table"]]
            if count := int(np.count_nonzero(subset.has(positions))):
                split["subset"] = self._written(subset.changed([positions], False))
                lost[name] = count
        self.describe(f"removed {len(numbers):,} items")
        return lost

    def keep_out(self, tombstones: DiskList[Tombstone]) -> None:
        """Record keys that the pack does not have, and is not to get back."""

        def write(writer: Writer) -> None:
            name = writer.free_name(REMOVED_TABLE)
            writer.add_notes(name, tombstones)
            self.manifest["tombstones"].append([writer.id, name])

        if tombstones:
            self._wait(write)

    def erase(self, numbers: Positions) -> None:
        """Destroy the bytes of items that are removed, and all files that the pack does not list."""
        self._erased = numbers

    # Tables

    def new_row_ids(self, count: int) -> int:
        """Returns the first."""
        first: int = self.version["next_row_id"]
        self.version["next_row_id"] = first + count
        return first

    def reserve_row_ids(self, below: int) -> None:
        self.version["next_row_id"] = max(self.version["next_row_id"], below)

    def set_classes(self, key: str, classes: Sequence[str]) -> None:
        """They must go on from those that the table has."""
        if key == ITEMS:
            self.manifest["classes"], self.version["num_classes"] = list(classes), len(classes)
        else:
            self.version["tables"][key]["classes"] = list(classes)
        self._is_stale = True

    def put_table(self, table: NewTable) -> None:
        """Each of its splits replaces any of that name."""
        self._put_item_fields(table.item_fields)
        key = ITEMS
        if table.rows is not None:
            key = uuid.uuid4().hex[:12]
            state = self.version["tables"][key] = TableState(segments=[], fields=table.fields, columns={})
            if table.media_columns:
                state["media_columns"] = table.media_columns
            if table.family:
                state["family"] = table.family
            self._put_segments(key, slice(0, 0), table.rows, table.classes, table.splits[0].name)
        for split in table.splits:
            whole = Subset(self._files, SubsetInfo(size=len(table.rows or ())))
            self.put_split(split, key, whole if split.subset is None else split.subset)

    def _put_item_fields(self, fields: Iterable[tuple[int, dict[str, Any]]]) -> None:
        patch = None
        for batch in batched(fields, _BATCH_ROWS):
            patch = patch or self.patch(ITEMS)
            for name in dict.fromkeys(name for _, values in batch for name in values):
                own = {number: values[name] for number, values in batch if name in values}
                patch.set(name, np.array(list(own)), list(own.values()))
        if patch:
            self.apply(ITEMS, patch)

    def put_split(self, split: NewSplit, key: str, subset: Subset) -> None:
        """A view of a table that the version has."""
        self.describe(f"{'selected' if split.is_selection else 'wrote'} {split.name!r}: {len(subset):,} rows")
        self._set_split(split, key, subset)

    def _set_split(self, split: NewSplit, key: str, subset: Subset) -> None:
        about = About(
            recognised=split.recognised,
            notes=split.notes,
            rows_without_file=len(split.rows_without_file),
            files_without_row=len(split.files_without_row),
        )
        state = SplitState(
            table=key, subset=self._written(subset), about=about, is_selection=split.is_selection
        )
        self.version["splits"][split.name] = state

        def write(writer: Writer) -> None:
            name = writer.free_name(UNMATCHED_PREFIX + split.name)
            writer.add_notes(name, itertools.chain(split.rows_without_file, split.files_without_row))
            state["unmatched"] = [writer.id, name]

        if split.rows_without_file or split.files_without_row:
            self._wait(write)
        self._is_stale = True

    def append_rows(self, new: NewTable) -> None:
        """Add rows to the split of the same name. Selections from it stay as they are."""
        (split,), table = new.splits, self.pack.table(new.splits[0].name)
        assert new.rows is not None
        check_appendable(table)
        classes = grown_classes(table, ClassMap(new.classes), split.name)
        state, segments = self.version["tables"][table.key], table.rows.segments
        state["fields"] = list(dict.fromkeys([*state["fields"], *new.fields]))
        state["media_columns"] = joined_columns(table.media_columns, new.media_columns)
        # Small segments are joined as a binary counter carries. So they stay few, and no append costs much.
        first, count = len(segments), len(new.rows)
        while first and segments[first - 1].rows <= min(count, _SMALL_SEGMENT_ROWS):
            first, count = first - 1, count + segments[first - 1].rows
        rows = new.rows
        if first < len(segments):
            joined = (rows_as_stored(segment, table.pack.item_subset) for segment in segments[first:])
            rows = DiskList(itertools.chain(*joined, new.rows))
        if new.rows:
            self._put_segments(
                table.key, slice(first, None), rows, list(classes.names), split.name, len(new.rows)
            )
        grown = table.subset.grown(len(table.rows), len(table.rows) + len(new.rows))
        self._set_split(split, table.key, grown)
        self.describe(f"added {len(new.rows):,} rows to {split.name!r}")

    def rewrite_rows(self, key: str, positions: Positions, change: Callable[[int, Row], Row]) -> None:
        """Write the segments that hold these rows again, with what `change` makes of them. Cells stay."""
        pack, wanted = self.pack, set(positions.tolist())
        table = pack.rows(key)
        for number in np.unique(np.searchsorted(table.starts, positions, "right") - 1).tolist():
            stored = enumerate(rows_as_stored(table.segments[number], pack.item_subset), table.starts[number])
            rows = DiskList(change(position, row) if position in wanted else row for position, row in stored)
            self._put_segments(key, slice(number, number + 1), rows, classes_of(table, pack), key, 0)

    def _put_segments(
        self,
        key: str,
        replaced: slice,
        rows: DiskList[Row],
        classes: list[str],
        title: str,
        num_new: int | None = None,
    ) -> None:
        """One segment in the place of these. By default, all rows are new or none is."""
        state = self.version["tables"][key]
        if num_new is None:
            num_new = len(rows) if rows and next(iter(rows)).row_id is None else 0
        first_id = self.new_row_ids(num_new)
        files = self._files

        def write(writer: Writer) -> None:
            start = sum(SegmentInfo(*info).rows for info in state["segments"][: replaced.start])

            def take_arrays(field: str, arrays: dict[int, ArrayRef]) -> None:
                cells = np.array([self.columns.add_value(array) for array in arrays.values()], CELL)
                column = state["columns"].get(field, empty_column())
                positions = start + np.array(list(arrays))
                state["columns"][field] = self.columns.set_cells(files, column, positions, cells)

            name = writer.free_name(SPLIT_PREFIX + title)
            segment = SegmentWriter(writer, name, state.get("media_columns", ()), take_arrays)
            segment.write(rows, first_id, classes)
            state["segments"][replaced] = [list(SegmentInfo(writer.id, name, len(rows)))]
            if replaced.start == len(state["segments"]) - 1:
                state.pop("classes", None)  # the last segment has them

        self._wait(write)

    def patch(self, key: str) -> Patch:
        """For `apply`."""
        return Patch(self.pack.rows(key), self.columns)

    def apply(self, key: str, patch: Patch) -> bool:
        """Returns whether any value changes."""
        state = self.version["tables"][key]
        before = dumps(state)
        patch.write(state)
        self._is_stale = True
        return dumps(state) != before

    def keep_rows(self, name: str, subset: Subset) -> None:
        self.version["splits"][name]["subset"] = self._written(subset)
        self._is_stale = True

    def drop_split(self, name: str) -> None:
        del self.version["splits"][name]
        self.describe(f"dropped {name!r}")

    def _written(self, subset: Subset) -> SubsetInfo:
        return subset.write(self.columns.append)

    def _wait(self, write: Callable[[Writer], None]) -> None:
        """All tables share one file, which for a new pack may be that of its items."""
        self._waiting.append(write)
        self._is_stale = True
        if len(self._waiting) >= _MOST_WAITING:
            self._write_waiting()

    def _write_waiting(self) -> None:
        if not self._waiting:
            return
        path = self._transaction.work / f"{uuid.uuid4().hex}.tables"
        self._drafts[path.name] = path  # so that `close` finds it
        with contextlib.closing(Writer.create(str(path))) as writer:
            writer.add_table(ITEMS_TABLE, ITEM_ROW, [])
            self._write_to(writer)
            writer.seal(classes=[], about={})
        self._drafts[manifests.added_name(writer.id)] = self._drafts.pop(path.name)

    def _write_to(self, writer: Writer) -> None:
        waiting, self._waiting = self._waiting, []
        for write in waiting:
            write(writer)

    # Publishing

    def publish(self) -> Pack:
        """Returns the pack as it is then."""
        transaction = self._transaction
        if self._is_one_file():
            self._number_version()
            self._seal_as_whole_pack()
            transaction.publish_data_file()
            published = Pack.open(transaction.folder)
        else:
            publication = self.finish()
            is_same = self._before is not None and publication.manifest == _manifest_of(self._before)
            if not is_same:
                transaction.publish(publication)
            published = Pack(transaction.folder.reopened(), publication.manifest)
        if self._before is None:
            transaction.discard_drafts()
        return published

    def finish(self) -> Publication:
        """Seal all files. Nothing can be changed after this."""
        self._write_waiting()
        self._number_version()
        if self._summary:
            self._seal_columns()
        publication = Publication(self.manifest, self._drafts)
        if self._erased is None and self._before is not None:
            return publication
        self._is_stale = True
        pack = self.pack  # which goes on reading the files as they were
        if self._erased is not None:
            rewritten, originals = erased_files(pack, self._erased)
            self.manifest["rewritten"] |= rewritten
            self.manifest["sweeps"] += 1
            publication = publication._replace(originals=originals, erases=True)
        ids = Files.of(pack.manifest, pack.column_files).ids
        return publication._replace(kept={manifests.current_name(self.manifest, one) for one in ids})

    def _number_version(self) -> None:
        used = {ITEMS, *(split["table"] for split in self.version["splits"].values())}
        self.version["tables"] = {key: table for key, table in self.version["tables"].items() if key in used}
        if not self._summary:
            return
        self.version["number"] += 1
        self.version["id"], self.version["time"] = uuid.uuid4().hex, time.time()
        self.version["summary"], self.version["column_files"] = _shortened(self._summary), []
        if self._before is not None:
            previous = self._before.version
            self.version["earlier"] = manifests.links_after(previous, self.columns.append(dumps(previous)))

    def _seal_columns(self) -> None:
        for writer in filter(None, [self.columns, self.staged]):
            if not writer.size:
                continue
            self.version["column_files"].append(list(writer.seal()))
            name = writer.path.name
            if writer is self.staged and self._transaction.was_swept:  # and so may be about to be deleted
                name = manifests.other_name(name, uuid.uuid4().hex[:8])
                self.manifest["rewritten"][writer.path.name] = Rewritten(file=name, checksums={})
            self._drafts[name] = writer.path

    def _is_one_file(self) -> bool:
        """Whether all of a new pack fits into the draft of its items, and needs no manifest."""
        has_columns = any(writer.size for writer in filter(None, [self.columns, self.staged]))
        is_draft = list(self._drafts.values()) == [self._transaction.draft_path]
        is_local = not self._transaction.folder.is_remote
        return (
            self._before is None
            and is_draft
            and is_local
            and len(self.manifest["parts"]) == 1
            and not has_columns
        )

    def _seal_as_whole_pack(self) -> None:
        path, (part,) = str(self._transaction.draft_path), self.manifest["parts"]
        header = PackFile(path).header
        with contextlib.closing(Writer.reopen(path, header)) as writer:
            self._write_to(writer)
            part["file"] = DATA_FILE
            own = {"parts": [part], "version": self.version, "tombstones": self.manifest["tombstones"]}
            is_plain = not (
                self.version["splits"] or own["tombstones"] or self.version["next_row_id"] != part["items"]
            )
            writer.features = sorted({*writer.features, *([] if is_plain else [VERSIONS])})
            about = header["about"] | {"manifest": own}
            writer.seal(
                classes=self.manifest["classes"], about=about, replaces=self._transaction.manifest_id()
            )

    def close(self) -> None:
        """Delete what was not published. A draft of items stays, for the next run."""
        self.columns.close()
        for path in self._drafts.values():
            if path.suffix == ".tables":
                path.unlink(missing_ok=True)


def _manifest_of(pack: Pack | None) -> Manifest:
    """As if it were the latest version."""
    if pack is None:
        return manifests.empty(uuid.uuid4().hex)
    version = pack.version | {"next_row_id": pack.latest().version["next_row_id"]}
    return pack.manifest | {
        "features": sorted({*pack.manifest["features"], VERSIONS}),
        "classes": pack.classes,
        "parts": pack.parts,
        "version": version,
        "tags": {
            name: number for name, number in pack.manifest["tags"].items() if number <= version["number"]
        },
    }


def _shortened(summary: list[str]) -> str:
    if len(summary) > 5:
        summary = [*summary[:4], f"and {len(summary) - 4:,} more"]
    return ", ".join(summary)


def check_appendable(table: Table) -> None:
    """A row that only a selection had would be lost when it is selected again."""
    if table.split is None or table.split["is_selection"]:
        raise InputError(
            f"{table.title} is a selection, which has no rows of its own. Add them to the split that it was "
            "selected from, or add items with `pack --append`, and select again."
        )


def grown_classes(table: Table, classes: ClassMap, where: str) -> ClassMap:
    """The table's classes keep their numbers, since its other rows keep theirs."""
    own = ClassMap(table.classes)
    if not own.agrees_with(classes):
        raise InputError(
            f"{where} does not number its classes as the split does. Its rows keep their numbers: put its "
            "classes first, or replace the split."
        )
    return own.joined_with(classes)
