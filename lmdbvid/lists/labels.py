"""Cells that hold several labels, which must not pass for the name of one class."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from lmdbvid.errors import InputError

from .cells import is_empty, quoted_list, to_label
from .row import ListedRow, ListOptions, ParsedList, Span

_NUMBERS = re.compile(r"[0-9]+([,;| ]+[0-9]+)+|\[[0-9,; ]*\]")
_ONE_NUMBER = re.compile(r"[0-9]+,(00+|[0-9]{3})")  # "3,00" or "1,234"
_ONE_NUMBER_OR_TWO = re.compile(r"[0-9]+,0")
_ONTOLOGY_IDS = re.compile(r"/[a-z]/\w+(, ?/[a-z]/\w+)+")  # "/m/09x0r,/t/dd00088", as in AudioSet
_ACTION = re.compile(r"(?P<name>[^\s;]+) (?P<start>[0-9]+(\.[0-9]+)?) (?P<end>[0-9]+(\.[0-9]+)?)")
_CERTAIN_ACTION = re.compile(r";|[0-9]\.[0-9]+ [0-9]+\.[0-9]|^c[0-9]{3} ")  # "Boeing 737 800" is a class
_ROW_FOR_EACH_ACTION = (
    "have actions with times as their label, and give a row for each action; "
    "--ignore-spans gives one row with all its classes"
)


def labels_in(
    cell: Any, column: str, where: str, parsed: ParsedList, options: ListOptions
) -> list[int | str]:
    """Those of a table's cell, which is text, a list or a number."""
    if isinstance(cell, str):
        check_label_commas(cell.strip(), column, where, parsed, options)
        cell = split_labels(cell.strip(), column, parsed, options)
    values = cell if isinstance(cell, list) else [cell]
    return [to_label(value, where) for value in values if not is_empty(value)]


def label_cell(fields: dict[str, Any], column: str, where: str) -> Any:
    if column not in fields:
        raise InputError(f"{where} has no column {column!r}, only {list(fields)[:12]}. Check --label-column.")
    return fields[column]


def check_label_commas(cell: str, column: str, where: str, parsed: ParsedList, options: ListOptions) -> None:
    """Where commas may be decimal, "1,0" is one label only if all of the list's numbers are written so."""
    is_guessed = parsed.decimal_comma and not (options.decimal_comma or options.label_separator)
    if is_guessed and column != "labels" and (cell.isdecimal() or _NUMBERS.fullmatch(cell)):
        first = parsed.first_labels
        first.setdefault(bool(_ONE_NUMBER_OR_TWO.fullmatch(cell)), cell)
        if len(first) == 2:
            raise InputError(
                f"{where}: beside {first[False]!r:.40}, the label {first[True]!r} may be one number or two. "
                "Pass --label-separator , for two, or --decimal-comma for one."
            )


def split_labels(cell: str, column: str, parsed: ParsedList, options: ListOptions) -> list[str]:
    """The labels in a cell: "3", "1,2", "[1, 2]", or "['a', 'b']" as pandas writes a list."""
    if entries := quoted_list(cell):
        return entries
    if options.label_separator and not cell.startswith("["):
        return [label.strip() for label in cell.split(options.label_separator) if label.strip()]
    if column != "labels" and _ONE_NUMBER.fullmatch(cell):
        return [cell]
    if column != "labels" and _ONE_NUMBER_OR_TWO.fullmatch(cell):
        if parsed.decimal_comma or options.decimal_comma:
            return [cell]
        parsed.counts['have a label such as "1,0", which is read as two; --decimal-comma reads one'] += 1
    if _NUMBERS.fullmatch(cell):
        return re.findall(r"[0-9]+", cell)
    if _ONTOLOGY_IDS.fullmatch(cell):
        return re.split(", ?", cell)
    return [cell]


def split_actions(parsed: ParsedList, options: ListOptions) -> Iterator[ListedRow]:
    """A list's rows, with one for each action in a label such as Charades' "c092 11.9 21.2;c147 0.0 12.6"."""
    for row in parsed.rows:
        actions = _actions(row)
        if not actions:
            yield row
        elif options.ignore_spans or row.span:
            parsed.counts["have actions with times as their label; only the actions' classes are taken"] += 1
            yield row._replace(labels=list(dict.fromkeys(label for label, _ in actions)))
        else:
            parsed.counts[_ROW_FOR_EACH_ACTION] += 1
            for label, span in actions:
                yield row._replace(labels=[label], span=span)


def _actions(row: ListedRow) -> list[tuple[int | str, Span]]:
    """Empty unless all of the row's labels are actions with times."""
    cell = ";".join(map(str, row.labels))
    if not _CERTAIN_ACTION.search(cell):
        return []
    actions = []
    for part in cell.rstrip("; ").split(";"):
        action = _ACTION.fullmatch(part.strip())
        if action is None:
            return []
        span = Span(float(action["start"]), float(action["end"]), "seconds")
        actions.append((to_label(action["name"], row.where), span))
    return actions


def joined_name_notes(names: Collection[str]) -> list[str]:
    """A note, if classes look like several: "cat;dog" does, and "tench, Tinca tinca" only beside "tench"."""
    joined = [
        name
        for name in names
        if re.search(r"[;|]|,\S", name) or (", " in name and any(part in names for part in name.split(", ")))
    ]
    if not joined:
        return []
    return [
        f"{len(joined):,} classes look like several labels, such as {min(joined)!r:.60}. "
        "If they are, pass --label-separator."
    ]
