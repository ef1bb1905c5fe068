"""From the rows of an update to new values of a table's rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.format.columns import CELL
from lmdbvid.format.paging import runs_of
from lmdbvid.format.subset import BATCH_ROWS, Positions
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.columns import SPAN_COLUMNS
from lmdbvid.lists.row import BUILT_IN, CLASH_PREFIX
from lmdbvid.lists.updates import Updates
from lmdbvid.notes import NUM_EXAMPLES
from lmdbvid.packs.names import CLASS_NAME, ColumnNames
from lmdbvid.packs.rows import Rows
from lmdbvid.packs.table import LABELS, Table, classes_of

from .edit import Edit, grown_classes
from .families import relatives, shared_values
from .patch import UNCHANGED, PendingCells, is_same
from .round_trip import RoundTrip
from .row_matcher import RowMatcher

_NEVER_WRITTEN = {*BUILT_IN, *SPAN_COLUMNS, "span"}
_PRESENT_BYTES = 8 << 20  # of the values that are read together, to be compared with the new ones


class Update:
    """Making one finds the rows, and gives the edit their new values."""

    def __init__(self, edit: Edit, table: Table, updates: Updates, classes: Sequence[str] | None) -> None:
        self._table, self._updates = table, updates
        self._classes = _classes_after(table, updates, classes)
        self._names, self._round_trip = ColumnNames(table), RoundTrip(updates, table)
        self.matcher = RowMatcher(table, edit.staged)
        self._patch = edit.patch(table.key)
        self._relatives = {key: edit.patch(key) for key in relatives(table.pack, table.key)}
        self._matched = PendingCells(self._patch.scratch)
        self._left_out: dict[str, None] = {}  # columns, in their order
        self._fields: dict[str, str] = {}  # by column
        for batch in updates.batches():
            self._add(self.matcher.match(batch))
        self.num_updated = sum(len(positions) for positions, _ in self._matched)
        self.fields = list(self._patch.fields)
        changes = len(self._classes) > len(table.classes)
        for key, patch in {table.key: self._patch, **self._relatives}.items():
            changes |= edit.apply(key, patch)
            has_new_classes = len(self._classes) > len(classes_of(patch.rows, table.pack))
            if has_new_classes and self._shares_classes(patch.rows):
                edit.set_classes(key, self._classes.names)
        if changes:
            fields = ", ".join(self.fields[:8])
            edit.describe(f"updated {self.num_updated:,} rows of {table.name or 'items'!r} ({fields})")

    def _shares_classes(self, rows: Rows) -> bool:
        return self._classes.agrees_with(ClassMap(classes_of(rows, self._table.pack)))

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
                self._patch.set_labels(given, values)
            field = self._fields.get(column) or self._fields.setdefault(column, self._field_of(column))
            for run in self._runs(field, given):
                self._set(field, given[run], values[run])

    def _field_of(self, column: str) -> str:
        """`table()` calls a field "field_height" if "height" is taken."""
        spelled = self._updates.spellings.get(column, column)
        if self._names.has_field(spelled):
            return spelled
        known = self._names.find(spelled)
        if known and known.field is not None:
            return known.field
        name = column.removeprefix(CLASH_PREFIX)
        return name if name in (*BUILT_IN, CLASS_NAME) else column

    def _runs(self, field: str, positions: Positions) -> Iterator[slice]:
        sizes = self._table.rows.sizes(field, positions)
        return (run for _, run in runs_of(sizes.cumsum() // _PRESENT_BYTES))

    def _set(self, field: str, positions: Positions, given: list[Any]) -> None:
        table, rows = self._table, self._table.rows
        present = table.values([field], positions)[field]
        own = rows.values([field], positions)[field] if table.inherits(field) else present
        meant = given
        if rows.may_have(field) or table.inherits(field):  # or no table can have shown it
            meant = [self._round_trip.meant(field, *pair) for pair in zip(given, present, strict=True)]
        values = [UNCHANGED if is_same(value, old) else value for value, old in zip(meant, own, strict=True)]
        if field in rows.state.get("media_columns", ()):
            self._refuse_new_media(field, values)
        self._patch.set(field, positions, values)
        for patch in self._relatives.values():
            if field != LABELS or self._shares_classes(patch.rows):
                theirs, shared = shared_values(rows, patch.rows, field, positions, meant)
                patch.set(field, theirs, shared)
                if field == LABELS:
                    patch.set_labels(theirs, shared)

    def _refuse_new_media(self, field: str, values: list[Any]) -> None:
        for value in values:
            if value is not UNCHANGED:
                raise InputError(
                    f"{self._updates.path} gives {field!r} the value {value!r:.60}, but it names the rows' "
                    "media, which an update cannot change. Use another name, or add rows with append=True."
                )

    def _is_name_of_label(self, column: str) -> bool:
        """As a field, it would hide the class's name, and not follow the label."""
        if column != CLASS_NAME or not self._table.classes:
            return False
        known = self._names.find(column)
        return known is None or known.field is None

    def _label_of(self, label: int | str) -> int:
        return self._classes.label_of(label) if isinstance(label, str) else label

    def notes(self) -> list[str]:
        matcher, notes = self.matcher, list(self._updates.notes)
        if matcher.num_fitting_several:
            notes.append(
                f"{matcher.num_fitting_several:,} paths fit several rows, and updated them all. "
                "A `row_id` column names one row."
            )
        if (num_again := matcher.num_matches - self.num_updated) > 0:
            notes.append(f"{num_again:,} times, a row was named again. The last value counts.")
        if left_out := [name for name in self._left_out if name != "key"]:
            notes.append(
                f"Left out: {', '.join(left_out)}. An update changes no span, nor lmdbvid's own columns; "
                f"{CLASH_PREFIX}height, for one, names a field of yours."
            )
        if CLASS_NAME in self._left_out:
            notes.append(f"To change a row's class, give its name as `label`, not as `{CLASS_NAME}`.")
        notes += self._round_trip.notes
        if new_classes := self._classes.names[len(self._table.classes) :]:
            notes.append(f"{len(new_classes):,} classes are new, such as {new_classes[-1]!r}.")
        notes += [f"{name}: {reason}" for name, reason in itertools.islice(matcher.unmatched, NUM_EXAMPLES)]
        if len(matcher.unmatched) > NUM_EXAMPLES:
            notes.append("... in Python, the report's `unmatched` lists them all")
        return notes


def _classes_after(table: Table, updates: Updates, given: Sequence[str] | None) -> ClassMap:
    classes, given = ClassMap(table.classes), given or updates.classes
    if given:
        classes = grown_classes(table, ClassMap(given), updates.path)
        if unknown := updates.class_names.difference(classes.names):
            raise InputError(
                f"{updates.path}: the label {min(unknown)!r} is not among the classes. Add it there."
            )
    grown = classes.with_names(updates.class_names)
    check_no_number_gets_a_name(table, classes, grown, updates.path)
    return grown


def check_no_number_gets_a_name(table: Table, declared: ClassMap, grown: ClassMap, where: str) -> None:
    """New class names would take over the numbers that rows have without a name, in any view of them."""
    rows = table.rows
    if len(grown) > len(declared):
        starts = range(0, len(rows), BATCH_ROWS)
        batches = (np.arange(start, min(start + BATCH_ROWS, len(rows))) for start in starts)
        if any(rows.take(positions)["label"].max() >= len(declared) for positions in batches):
            raise InputError(
                f"{where} has the class {grown.names[-1]!r}, and the split has labels without names. "
                "Give numbers, or pass --classes to say which name has which."
            )
