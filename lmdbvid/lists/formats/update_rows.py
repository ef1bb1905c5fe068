"""Turning records into the rows of an update. A row has only the columns that it was given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.lists.cells import is_empty, to_number
from lmdbvid.lists.columns import normal, path_columns, with_normal_names
from lmdbvid.lists.labels import label_cell, labels_in
from lmdbvid.lists.row import ListedRow, ListOptions, ParsedList

LABELS = "labels"  # a row has this field only if it is to get other labels


def to_rows(
    records: Iterable[tuple[str, Any]], parsed: ParsedList, options: ListOptions
) -> Iterator[ListedRow]:
    spelled: tuple[Any, ...] = ()
    for where, cells in records:
        if not isinstance(cells, Mapping):
            raise InputError(f"{where} is {cells!r:.40}, and should be an object with a row_id or a path.")
        fields = with_normal_names(cells)
        if tuple(cells) != spelled:
            spelled = tuple(cells)
            parsed.spellings.update((normal(column), str(column)) for column in cells)
        row_id = _take_row_id(fields, where)
        column, names = "row_id", []
        if row_id is None:
            column, name = _take_path(fields, where, options, has_row_id="row_id" in parsed.spellings)
            names = [name]
        labels = _take_labels(fields, where, parsed, options)
        if labels is not None:
            fields[LABELS] = labels
        yield ListedRow(where, names, labels or [], fields, None, column, row_id)


def _take_row_id(fields: dict[str, Any], where: str) -> int | None:
    cell = fields.pop("row_id", None)
    if is_empty(cell):
        return None
    number = to_number(cell)
    if number is None or isinstance(cell, bool) or number != int(number):
        raise InputError(f"{where}: the row_id {cell!r:.40} is not a whole number. Give one row at a time.")
    return int(number)


def _take_path(
    fields: dict[str, Any], where: str, options: ListOptions, *, has_row_id: bool
) -> tuple[str, str]:
    """The column that finds the row, and its cell: `key` if it is given. An array in "video" is a field."""
    could_be_names = [
        name for name, cell in fields.items() if is_empty(cell) or isinstance(cell, str | int | float)
    ]
    columns = path_columns(could_be_names, options)
    if "key" in could_be_names and not options.path_column:
        columns = ["key", *columns]
    if not columns and not has_row_id:
        raise InputError(
            f"{where} has neither a row_id nor a path among {list(fields)[:12]}. Add the column `row_id` or "
            "`key`, or name the paths' column with --path-column."
        )
    for column in columns:
        if not is_empty(fields[column]):
            cell = fields.pop(column)
            return column, str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return "", ""


def _take_labels(
    fields: dict[str, Any], where: str, parsed: ParsedList, options: ListOptions
) -> list[int | str] | None:
    """None if the record leaves the labels alone. A column such as "class" counts only if it is named."""
    own = {name: fields.pop(name) for name in ("label", LABELS) if name in fields}
    if options.label_column:
        column = normal(options.label_column)
        if column == "none":
            return None
        own = {column: label_cell(own if column in own else fields, column, where)}
    labels = {
        name: [label for label in labels_in(cell, name, where, parsed, options) if label != -1]
        for name, cell in own.items()
    }
    if len(labels) == 2 and labels["label"] != labels[LABELS][:1]:
        raise InputError(
            f"{where}: `label` is {own['label']!r:.40}, and `labels` is {own[LABELS]!r:.40}. "
            "Leave out the column that you did not change."
        )
    return labels.get(LABELS, next(iter(labels.values()), None))
