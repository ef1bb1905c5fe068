"""Joining the tables of the packs that are being copied, as they are after all their updates."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from lmdbvid.errors import DamagedPackError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ArrayRef, CellKind, ColumnFiles
from lmdbvid.format.manifest import ITEMS as ITEMS_KEY
from lmdbvid.format.schema import MEDIA_KEY, NO_ITEM, dumps
from lmdbvid.format.subset import Subset
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.spans import NoFitError
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.rows import ABSENT
from lmdbvid.packs.table import LABELS, StoredRow, Table
from lmdbvid.scratch import DiskDict, DiskList, sorted_on_disk
from lmdbvid.sources.item import Skipped
from lmdbvid.sources.tables import NewSplit, NewTable, Row, items_as_rows, joined_columns, subset_of

from .inputs import ITEMS, InputPack, Relabelling, connected, merge_classes
from .labels import LabelCopies, relabel_fields

_LEFT_OUT = -1  # in place of a new number or position

_Views = dict[str, Table]  # some splits of one pack that have the same rows behind them, by name


class _ArrayCopier:
    """Copies the arrays of rows one by one. A shared one is read once, and equal ones are written once."""

    def __init__(self, columns: ColumnWriter) -> None:
        self._columns = columns
        # Each copy has several names: the digest of its content, and each place that it was found in.
        self._copies: DiskDict[ArrayRef] = DiskDict()

    def copy(self, source: ArrayRef, files: ColumnFiles) -> ArrayRef:
        place = repr(source.description)  # a column file's id is its own, in any pack
        if copy := self._copies.get(place):
            return copy
        array = source.open(files)
        data = array.read_bytes().data
        content = array.describe() + xxhash.xxh3_128_hexdigest(data)
        copy = self._copies.get(content) or self._columns.add_array(array.dtype, array.shape, data)
        self._copies[content] = self._copies[place] = copy
        return copy


class TableJoiner:
    """Splits of one name are joined. Those that are views of one table in any pack stay views of one."""

    def __init__(self, inputs: list[InputPack], split_names: list[str], *, skip_damaged: bool) -> None:
        self._inputs, self._skip_damaged = inputs, skip_damaged
        self.notes = Notes()
        shared = (list(views) for one in inputs for views in self._views(one, split_names))
        self._groups = connected(split_names, ((names[0], name) for names in shared for name in names))
        together: list[list[str | None]] = [
            [ITEMS, *names] if self._are_items(names) else [*names] for names in self._groups
        ]
        self.classes = merge_classes(inputs, together)

    def _views(self, one: InputPack, names: list[str]) -> list[_Views]:
        by_key: dict[str, _Views] = {}
        for name in names:
            if (table := one.table(name)) is not None:
                by_key.setdefault(table.key, {})[name] = table
        return list(by_key.values())

    def _are_items(self, names: list[str]) -> bool:
        tables = (one.table(name) for one in self._inputs for name in names)
        return all(table is None or table.key == ITEMS_KEY for table in tables)

    def tables(
        self,
        pack: Pack,
        columns: ColumnWriter,
        repeats: Iterable[tuple[str, InputPack, StoredRow]],
        *,
        refits: bool,
    ) -> Iterator[NewTable]:
        """`pack` is the new one. `repeats` are items that it has from an earlier pack, with further fields.

        `refits` says that its items may have been thinned or shrunk.
        """
        self._pack, self._arrays, self._refits = pack, _ArrayCopier(columns), refits
        self._numbers = DiskDict((key, number) for number, key in pack.numbered_keys())
        fields = sorted_on_disk(self._item_fields(repeats))
        yield NewTable([], item_fields=((number, values) for number, _, values in fields))
        for names in self._groups:
            yield self._views_of_items(names) if self._are_items(names) else self._joined(names)

    def _new_number(self, one: InputPack, number: int) -> int:
        key = one.pack.key_of(number)
        new = self._numbers.get(one.key_prefix + key) if one.wants(key) else None
        return _LEFT_OUT if new is None else new

    def _item_fields(
        self, repeats: Iterable[tuple[str, InputPack, StoredRow]]
    ) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """The items' arrays, and what only a later pack had. The count keeps a sort from comparing those."""
        count = itertools.count()
        for one in self._inputs:
            has_arrays = any(
                CellKind.ARRAY in column["holds"] for column in one.pack.item_rows.state["columns"].values()
            )
            for row in one.pack.items if has_arrays else ():
                arrays = {
                    name: value for name, value in self.updates_of(row).items() if isinstance(value, ArrayRef)
                }
                if arrays and (number := self._new_number(one, row.position)) != _LEFT_OUT:
                    yield number, next(count), self._with_copied_arrays(arrays, row)
        for key, _, row in repeats:
            if (found := self._numbers.get(key)) is not None:
                has = StoredRow(self._pack.items, found).record
                fields = {
                    name: value
                    for name, value in row.own_fields().items()
                    if name not in has and name != LABELS
                }
                yield found, next(count), self._with_copied_arrays(fields, row)

    def _new_splits(self, names: list[str]) -> dict[str, NewSplit]:
        splits = {}
        for name in names:
            tables = [table for one in self._inputs if (table := one.table(name)) is not None]
            is_selection = all(table.split is None or table.split["is_selection"] for table in tables)
            splits[name] = NewSplit(name, "a pack's split", is_selection=is_selection)
        return splits

    def _views_of_items(self, names: list[str]) -> NewTable:
        splits, size = self._new_splits(names), len(self._pack.item_rows)
        for name, split in splits.items():
            numbers = (
                self._new_number(one, number)
                for one in self._inputs
                if (table := one.table(name)) is not None
                for number in table.subset
            )
            split.subset = subset_of(self._pack, size, (number for number in numbers if number != _LEFT_OUT))
        return NewTable(list(splits.values()))

    def _joined(self, names: list[str]) -> NewTable:
        splits, rows = self._new_splits(names), DiskList[Row]()
        table = NewTable(list(splits.values()), rows, list(self.classes[names[0]].names))
        subsets = {name: Subset.of(self._pack.column_files, 0, []) for name in names}
        earlier: DiskDict[tuple[int, int]] = DiskDict()  # the pack and the position, by a row's digest
        for pack_number, one in enumerate(self._inputs):
            for views in self._views(one, names):
                source, split = next(iter(views.values())), splits[next(iter(views))]
                self._take_columns(table, source)
                moved = np.full(len(source.rows), _LEFT_OUT)  # each row's new position
                for position, row in self._rows_of(one, views, split):
                    moved[position] = len(rows)
                    if len(self._inputs) > 1:
                        row, digest = row._replace(row_id=None), _digest(row)
                        earlier.add(digest, (pack_number, len(rows)))
                        first_pack, first_position = earlier.get(digest) or (pack_number, 0)
                        if first_pack != pack_number:  # a list may repeat its own rows
                            moved[position] = first_position
                            self.notes.add(
                                "{count} rows were the same in an earlier pack, and are kept once."
                            )
                            continue
                    rows.append(row)
                for name, view in views.items():
                    kept = (new[new != _LEFT_OUT] for new in map(moved.take, view.subset.batches()))
                    subsets[name] = subsets[name].changed(kept, True, size=len(rows))
        for name, split in splits.items():
            split.subset = subsets[name]
        return table

    def _take_columns(self, table: NewTable, source: Table) -> None:
        fields = [LABELS] if source.rows.are_items else source.fields
        table.fields = list(dict.fromkeys([*table.fields, *fields]))
        table.media_columns = joined_columns(table.media_columns, source.media_columns)
        if len(self._inputs) == 1:
            table.family = source.rows.state.get("family")

    def _rows_of(self, one: InputPack, views: _Views, split: NewSplit) -> Iterator[tuple[int, Row]]:
        """Those whose items were copied, by position, with the new pack's numbers, labels and arrays."""
        source, *others = views.values()
        wanted = functools.reduce(
            lambda subset, view: subset.changed(view.subset.batches(), True, size=view.subset.size),
            others,
            source.subset,
        )
        relabel = Relabelling(one.pack.path, ClassMap(source.classes), self.classes[split.name])
        label_copies = self._label_copies(source, relabel, split)
        new_number = functools.lru_cache(256)(functools.partial(self._new_number, one))
        for position in wanted:
            stored = StoredRow(source, position)
            old = self._read(stored)
            if old is None:
                continue
            row = old.renumbered(new_number)._replace(label=relabel(old.label))
            try:
                if _LEFT_OUT in row.items():
                    raise NoFitError("its item was skipped")
                if self._refits and row.item != NO_ITEM:
                    row = row.refitted(one.pack.item_rows.blob(old.item), self._pack.item_rows.blob(row.item))
            except (NoFitError, DamagedPackError) as reason:
                if self._refits:  # otherwise the user has chosen the items
                    split.rows_without_file.append(
                        Skipped(one.pack.key_of(old.item), f"row_id {old.row_id}: {reason}")
                    )
                continue
            fields = self._with_copied_arrays(row.fields, stored)
            relabel_fields(fields, relabel, label_copies)
            yield position, row._replace(fields=fields)

    def _label_copies(self, source: Table, relabel: Relabelling, split: NewSplit) -> list[str]:
        if source.rows.are_items or relabel.own.agrees_with(relabel.merged):
            return []
        notes, self.notes = self.notes, Notes()  # damage is counted when the rows are copied
        copies = LabelCopies(source.fields, (row.fields for row in map(self._read, source) if row))
        self.notes = notes
        split.notes += copies.notes(source.pack.folder.name)
        return copies.certain

    def _read(self, stored: StoredRow) -> Row | None:
        """None if it is damaged."""
        try:
            if stored.is_item:
                return next(items_as_rows([stored]))
            row = Row.of(stored, {name: value for name, value in stored.record.items() if name != MEDIA_KEY})
        except DamagedPackError as error:
            self._skip(error, stored, None)
            return None
        updates = self.updates_of(stored, damaged=row.fields.pop)
        return row._replace(fields=row.fields | updates)

    def updates_of(
        self, row: StoredRow, damaged: Callable[[str, None], object] | None = None
    ) -> dict[str, Any]:
        """`damaged` is told of the fields that cannot be read, whose earlier values must not come back."""
        updates = {}
        for name in row.table.rows.state["columns"]:
            try:
                if (value := row.table.rows.updated(name, row.position)) is not ABSENT:
                    updates[name] = value
            except DamagedPackError as error:
                self._skip(error, row, name)
                if damaged:
                    damaged(name, None)
                else:
                    updates[name] = None
        return updates

    def _with_copied_arrays(self, fields: dict[str, Any], row: StoredRow) -> dict[str, Any]:
        copied = {}
        for name, value in fields.items():
            try:
                is_array = isinstance(value, ArrayRef)
                copied[name] = self._arrays.copy(value, row.table.pack.column_files) if is_array else value
            except DamagedPackError as error:
                self._skip(error, row, name)
        return copied

    def _skip(self, error: DamagedPackError, row: StoredRow, field: str | None) -> None:
        """Count what could not be read, or raise unless that is to be skipped."""
        where = "the items" if row.table.name is None else f"the split {row.table.name!r}"
        if not self._skip_damaged:
            what = f"row_id {row.row_id}" if field is None else f"{field!r} of row_id {row.row_id}"
            raise DamagedPackError(f"{what} in {where}: {error} --skip-damaged merges the rest.") from None
        what = "rows" if field is None else f"values of {field!r}"
        self.notes.add(
            f"{{count}} {what} in {where} of {row.table.pack.folder.name} are left out as damaged, such as "
            "those of row_id {examples}.",
            str(row.row_id),
        )


def _digest(row: Row) -> str:
    """Of its content. Equal arrays have one copy, so where that lies stands for an array."""
    fields = [
        [name, "array", value.description] if isinstance(value, ArrayRef) else [name, value]
        for name, value in sorted(row.fields.items(), key=lambda field: str(field[0]))
    ]
    return xxhash.xxh3_128_hexdigest(
        dumps([row._replace(fields={}, media=None, row_id=None), row.items(), fields])
    )
