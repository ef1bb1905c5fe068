"""Joining the splits of the packs that are being merged, as they are after all their updates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import xxhash

from lmdbvid.edit.splits import items_as_rows
from lmdbvid.edit.tables import StagedRow, StagedSplit
from lmdbvid.errors import DamagedPackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ArrayRef
from lmdbvid.format.schema import dumps
from lmdbvid.format.writer import SplitColumns, UnknownColumns
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.table import ABSENT, SplitTable, StoredRow
from lmdbvid.scratch import KeyNumbers

from .arrays import ArrayCopier
from .fields import LabelCopies, relabel_fields
from .inputs import ITEMS, InputPack, Relabelling


def next_ids_of_left_out_splits(inputs: list[InputPack], split_names: list[str]) -> dict[str, int]:
    """So that a later split of such a name does not use its row ids again."""
    snapshots = [pack.snapshot for pack in inputs]
    names = {name for pack in snapshots for name in [*pack.manifest["splits"], *pack.dropped_row_ids()]}
    return {name: _next_row_id(name, inputs) for name in sorted(names.difference(split_names))}


def _next_row_id(name: str, inputs: list[InputPack]) -> int:
    return max(pack.snapshot.next_row_id(name) for pack in inputs)


class SplitJoiner:
    def __init__(
        self, inputs: list[InputPack], item_numbers: KeyNumbers, columns: ColumnWriter, *, skip_damaged: bool
    ) -> None:
        """`item_numbers` are those of the merged pack, by the keys there. `columns` takes the arrays."""
        self._inputs, self._item_numbers, self._skip_damaged = inputs, item_numbers, skip_damaged
        self._arrays = ArrayCopier(columns)
        self._has_renumbered = False

    def notes(self) -> list[str]:
        if not self._has_renumbered:
            return []
        return ["Several packs were merged, so every row has a new row_id. Export the splits again."]

    def join(self, name: str, classes: ClassMap) -> StagedSplit:
        """The rows of this name in all packs."""
        joined = StagedSplit(
            name,
            classes=list(classes.names),
            fields=[],
            recognised="a pack's split",
            notes=[],
            # New ids follow all the old ones, so that an update by an old id changes no other row.
            next_row_id=_next_row_id(name, self._inputs),
        )
        if len(self._inputs) == 1:
            for row in self._rows_of(self._inputs[0], joined, classes):
                joined.rows.append(row)
            return joined
        self._has_renumbered = True
        first_pack_with = KeyNumbers()  # by a row's digest
        num_repeated = 0
        for pack_number, pack in enumerate(self._inputs):
            for row in self._rows_of(pack, joined, classes):
                digest = _digest(row)
                is_new = first_pack_with.add(digest, pack_number)
                if is_new or first_pack_with.get(digest) == pack_number:  # a list may repeat its own rows
                    joined.rows.append(row._replace(row_id=None))
                else:
                    num_repeated += 1
        if num_repeated:
            joined.notes.append(f"{num_repeated:,} rows were the same in an earlier pack, and are kept once.")
        return joined

    def _rows_of(self, pack: InputPack, joined: StagedSplit, classes: ClassMap) -> Iterator[StagedRow]:
        """Those whose items were copied, with the merged pack's item numbers, labels and arrays."""
        name = joined.name
        damage = _Damage(name, pack, skip=self._skip_damaged)
        rows: Iterator[StagedRow]
        label_copies: list[str] = []
        if name in pack.snapshot.manifest["splits"]:
            table, own_classes = pack.snapshot.split(name), pack.classes[name]
            joined.fields = list(dict.fromkeys([*joined.fields, *table.about["fields"]]))
            joined.unknown_columns.include(table.stored)
            if not own_classes.agrees_with(classes):
                uncounted = _Damage(name, pack, skip=self._skip_damaged)
                all_fields = (row.fields for row in _read_rows(table, joined.unknown_columns, uncounted))
                copies = LabelCopies(table.about["fields"], all_fields)
                label_copies = copies.certain
                joined.notes += copies.notes(pack.snapshot.folder.name)
            rows = _read_rows(table, joined.unknown_columns, damage)
        elif pack.items_stand_for(name):
            rows, own_classes = items_as_rows(pack.snapshot), pack.classes[ITEMS]
        else:
            return
        relabel = Relabelling(pack.snapshot.path, own_classes, classes)
        for row in rows:
            key = pack.snapshot.key_of(row.columns.item)
            item = self._item_numbers.get(pack.key_prefix + key) if pack.wants(key) else None
            if item is not None:
                self._copy_arrays(row, pack, damage)
                relabel_fields(row.fields, relabel, label_copies)
                yield row._replace(columns=row.columns._replace(item=item, label=relabel(row.columns.label)))
        joined.notes += damage.notes()

    def _copy_arrays(self, row: StagedRow, pack: InputPack, damage: _Damage) -> None:
        for field, value in list(row.fields.items()):
            if isinstance(value, ArrayRef):
                try:
                    row.fields[field] = self._arrays.copy(value, pack.snapshot.column_files)
                except DamagedPackError as error:
                    damage.add(error, row.row_id, field)
                    del row.fields[field]


class _Damage:
    """What could not be read of one pack's split. Unless it is to be skipped, the first raises."""

    def __init__(self, split: str, pack: InputPack, *, skip: bool) -> None:
        self._split, self._pack_name, self._skip = split, pack.snapshot.folder.name, skip
        self._counts: dict[str | None, int] = {}  # by field; None for whole rows
        self._first_row_ids: dict[str | None, int | None] = {}

    def add(self, error: DamagedPackError, row_id: int | None, field: str | None = None) -> None:
        if not self._skip:
            what = f"row_id {row_id}" if field is None else f"{field!r} of row_id {row_id}"
            raise DamagedPackError(
                f"{what} in the split {self._split!r}: {error} --skip-damaged merges the rest."
            ) from None
        self._counts[field] = self._counts.get(field, 0) + 1
        self._first_row_ids.setdefault(field, row_id)

    def notes(self) -> list[str]:
        notes = []
        for field, count in self._counts.items():
            what = "rows" if field is None else f"values of {field!r}"
            notes.append(
                f"{count:,} {what} in {self._pack_name} were damaged, and are left out; "
                f"the first had row_id {self._first_row_ids[field]}."
            )
        return notes


def _read_rows(table: SplitTable, unknown: UnknownColumns, damage: _Damage) -> Iterator[StagedRow]:
    for stored in table.rows():
        row_id = stored.row_id
        try:
            fields, label = dict(stored.record), stored.label
        except DamagedPackError as error:
            damage.add(error, row_id)
            continue
        _apply_updates(stored, fields, damage)
        fields.setdefault("labels", [label] if label >= 0 else [])
        columns = SplitColumns.of(stored.columns)._replace(label=label)
        yield StagedRow(fields, columns, unknown.values_of(stored.columns), row_id)


def _apply_updates(stored: StoredRow, fields: dict[str, Any], damage: _Damage) -> None:
    for name in stored.split.revision["columns"]:
        try:
            value = stored.split.updated(name, stored.position)
        except DamagedPackError as error:
            damage.add(error, stored.row_id, name)
            fields.pop(name, None)  # or the value that the update replaced would come back
            continue
        if value is not ABSENT:
            fields[name] = value


def _digest(row: StagedRow) -> str:
    """Of its content. Equal arrays have one copy, so where that lies stands for an array."""
    fields = [
        [name, "array", value.description] if isinstance(value, ArrayRef) else [name, value]
        for name, value in sorted(row.fields.items(), key=lambda field: str(field[0]))
    ]
    return xxhash.xxh3_128_hexdigest(dumps([fields, row.columns]))
