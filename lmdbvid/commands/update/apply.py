"""From the rows of an update to a split's next revision."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lmdbvid.edit.report import NUM_EXAMPLES, SplitReport
from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import CELL, CellKind, empty_column
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.columns import SPAN_COLUMNS, normal
from lmdbvid.lists.formats.update_rows import LABELS
from lmdbvid.lists.row import BUILT_IN, CLASH_PREFIX
from lmdbvid.lists.updates import Updates
from lmdbvid.packs.batch import Source
from lmdbvid.packs.names import CLASS_NAME, ColumnNames
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.rows import SplitRows
from lmdbvid.packs.table import Revision, SplitTable
from lmdbvid.scratch import DiskList
from lmdbvid.sources.item import Skipped

from .changes import FieldChanges, PendingCells
from .round_trip import RoundTrip
from .row_matcher import RowMatcher

_NEVER_WRITTEN = {*BUILT_IN, *SPAN_COLUMNS, "span"}


@dataclass(frozen=True)
class UpdateReport(SplitReport):
    """`rows_without_file` counts the given rows that matched nothing, and `unmatched` lists them."""

    updated: int
    fields: list[str]
    _unmatched: DiskList[Skipped] = field(repr=False, compare=False)

    @cached_property
    def unmatched(self) -> list[Skipped]:
        """(name, reason) of each."""
        return list(self._unmatched)

    def __str__(self) -> str:
        fields = f" ({', '.join(self.fields)})" if self.fields else ""
        counts = f"updated {self.updated:,} of {self.rows:,} rows{fields}"
        counts += f"; {self.rows_without_file:,} matched nothing"
        return "\n  ".join([f"Split {self.name!r}, from {self.recognised}: {counts}.", *self.notes])


class Update:
    """Making one finds the rows and gathers the cells. `write` then gives the writer the split's revision."""

    def __init__(
        self, pack: Pack, name: str, updates: Updates, classes: Sequence[str] | None, writer: ColumnWriter
    ) -> None:
        self._name, self._updates, self._writer = name, updates, writer
        self._split = pack.split(name)
        self._classes = _grown_classes(self._split, updates, classes)
        self._matcher = RowMatcher(pack, self._split)
        source = Source(SplitRows(pack, name))
        self._names = ColumnNames(source)
        self._round_trip = RoundTrip(updates, pack.column_files, writer)
        self._fields = FieldChanges(source, writer, self._round_trip)
        self._labels, self._matched = PendingCells(self._fields.spill), PendingCells(self._fields.spill)
        self._left_out: dict[str, None] = {}  # columns, in their order
        for batch in updates.batches():
            self._add(self._matcher.match(batch))

    def _add(self, by_position: dict[int, dict[str, Any]]) -> None:
        positions = sorted(by_position)
        self._matched.add(np.array(positions, np.int64), np.zeros(len(positions), CELL))
        for column in dict.fromkeys(itertools.chain.from_iterable(by_position.values())):
            if column in _NEVER_WRITTEN or self._is_name_of_label(column):
                self._left_out[column] = None
                continue
            given = np.array([position for position in positions if column in by_position[position]])
            values = [by_position[position][column] for position in given.tolist()]
            if column == LABELS:
                values = [list(map(self._label_of, labels)) for labels in values]
                self._add_first_labels(given, values)
            known = self._names.field_spelled(column, normal)
            self._fields.add(
                _field_of(column) if known is None else known, given, values, is_known=known is not None
            )

    def _is_name_of_label(self, column: str) -> bool:
        """As a field, it would hide the class's name, and not follow the label."""
        has_classes = bool(self._split.about["classes"])
        return column == CLASS_NAME and has_classes and self._names.field_spelled(column, normal) is None

    def _label_of(self, label: int | str) -> int:
        return self._classes.label_of(label) if isinstance(label, str) else label

    def _add_first_labels(self, positions: np.ndarray[Any, Any], labels: list[list[int]]) -> None:
        cells = np.zeros(len(labels), CELL)
        cells["value"] = [own[0] if own else -1 for own in labels]
        cells["holds"] = np.where(
            cells["value"] == self._split.take(positions)["label"], CellKind.NOTHING, CellKind.INT
        )
        self._labels.add(positions, cells)

    def write(self) -> bool:
        """Returns whether anything changes."""
        before, empty = self._split.revision, empty_column(len(self._split.stored))
        columns = dict(before["columns"])
        for name, pending in self._fields.pending.items():
            if (column := pending.write(self._writer, columns.get(name, empty)))["root"]:
                columns[name] = column
        labels = self._labels.write(self._writer, before["labels"] or empty)
        about = before["about"].copy()
        about["classes"], about["fields"] = (
            list(self._classes.names),
            list(dict.fromkeys([*about["fields"], *columns])),
        )
        after: Revision = {
            **before,
            "about": about,
            "labels": labels if labels["root"] else None,
            "columns": columns,
        }
        if after != before:
            self._writer.revise(self._name, after)
        return after != before

    def report(self, notes: list[str]) -> UpdateReport:
        matcher, updated, notes = self._matcher, self._matched.count(), [*notes, *self._updates.notes]
        if matcher.num_fitting_several:
            notes.append(
                f"{matcher.num_fitting_several:,} paths fit several rows, and updated them all. "
                "A `row_id` column names one row."
            )
        if matcher.num_matches > updated:
            notes.append(
                f"{matcher.num_matches - updated:,} times, a row was named again. The last value counts."
            )
        if left_out := [name for name in self._left_out if name != "key"]:
            notes.append(
                f"Left out: {', '.join(left_out)}. An update changes no span, nor lmdbvid's own columns; "
                f"{CLASH_PREFIX}height, for one, names a field of yours."
            )
        if CLASS_NAME in self._left_out:
            notes.append(f"To change a row's class, give its name as `label`, not as `{CLASS_NAME}`.")
        notes += self._round_trip.notes()
        if new_classes := self._classes.names[len(self._split.about["classes"]) :]:
            notes.append(f"{len(new_classes):,} classes are new, such as {new_classes[-1]!r}.")
        notes += [f"{name}: {reason}" for name, reason in itertools.islice(matcher.unmatched, NUM_EXAMPLES)]
        if len(matcher.unmatched) > NUM_EXAMPLES:
            notes.append("... in Python, the report's `unmatched` lists them all")
        return UpdateReport(
            name=self._name,
            recognised=self._updates.kind,
            rows=len(self._split),
            rows_without_file=len(matcher.unmatched),
            files_without_row=0,
            notes=notes,
            updated=updated,
            fields=list(self._fields.pending),
            _unmatched=matcher.unmatched,
        )


def _field_of(column: str) -> str:
    """`table()` calls a field "field_height" if "height" is taken."""
    name = column.removeprefix(CLASH_PREFIX)
    return name if name in (*BUILT_IN, CLASS_NAME) else column


def _grown_classes(split: SplitTable, updates: Updates, given: Sequence[str] | None) -> ClassMap:
    """The split's classes keep their numbers, since the other rows keep theirs."""
    classes, given = ClassMap(split.about["classes"]), given or updates.classes
    if given:
        if not classes.agrees_with(ClassMap(given)):
            raise InputError(
                f"{updates.path} does not number its classes as the split does. An update keeps the split's "
                "numbers: put its classes first, or replace the split."
            )
        classes = classes.joined_with(ClassMap(given))
        if unknown := updates.class_names.difference(classes.names):
            raise InputError(
                f"{updates.path}: the label {min(unknown)!r} is not among the classes. Add it there."
            )
    grown = classes.with_names(updates.class_names)
    if len(grown) > len(classes) and any(page["label"].max() >= len(classes) for page in split.pages()):
        raise InputError(
            f"{updates.path} has the class {grown.names[-1]!r}, and the split has labels without names. "
            "Give numbers, or pass --classes to say which name has which."
        )
    return grown
