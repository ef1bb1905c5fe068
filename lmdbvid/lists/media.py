"""The cells that may name media: one file, a list of them, or none."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .cells import has_media_suffix, is_empty, is_number, quoted_list
from .row import ListedRow

# In these, a word that happens to be a key is still a word.
_NEVER_MEDIA = re.compile(r"(.*_)?(text|caption|title|prompt|label|class|category|target|split|id)s?")


def names_in(cell: Any) -> str | list[str] | None:
    """None for an empty cell. Raises a ValueError if it cannot be a file's name, or a list of those."""
    if isinstance(cell, str) and cell.startswith("["):
        cell = [] if cell == "[]" else quoted_list(cell) or cell
    if isinstance(cell, list):
        return [name for name in map(_name, cell) if name]
    return _name(cell)


def _name(cell: Any) -> str | None:
    if isinstance(cell, Mapping) and "path" in cell:  # as in Hugging Face's Parquet
        cell = cell["path"]
    if not isinstance(cell, str | int | float | None) or isinstance(cell, bool):
        raise ValueError(cell)
    if is_empty(cell):
        return None
    if re.fullmatch(r"[0-9]{1,15}\.0", str(cell)):  # an id from a column of floats
        return str(cell).removesuffix(".0")
    if isinstance(cell, float):
        raise ValueError(cell)
    return str(cell)


def as_list(names: str | list[str] | None) -> list[str]:
    return names if isinstance(names, list) else [names] if names else []


@dataclass
class Candidate:
    """A column whose cells could all be names."""

    names: int = 0
    with_suffix: int = 0  # of those, as media have
    has_lists: bool = False
    has_single_names: bool = False
    is_path: bool = False  # whether any row takes its first medium from it


class ColumnSurvey:
    """What the cells of a list's columns look like, in the order in which the columns came."""

    def __init__(self, expected: Collection[str]) -> None:
        """`expected` are the columns that hold paths by convention, or because the user says so."""
        self._expected = expected
        self.candidates: dict[str, Candidate] = {}
        self.others: dict[str, str] = {}  # the place of each one's first cell that is no name

    def observe(self, row: ListedRow) -> None:
        if row.names and row.column not in row.fields:
            self.candidates.setdefault(row.column, Candidate()).is_path = True
        for column, cell in row.fields.items():
            if column not in self.others:
                self._observe(column, cell, row)

    def _observe(self, column: str, cell: Any, row: ListedRow) -> None:
        try:
            names = names_in(cell)
        except ValueError:
            self._rule_out(column, row)
            return
        if column not in self.candidates:
            self.candidates[column] = Candidate()
        candidate = self.candidates[column]
        candidate.has_lists |= isinstance(names, list)
        candidate.has_single_names |= isinstance(names, str)
        candidate.is_path |= column == row.column and bool(row.names)
        for name in as_list(names):
            candidate.names += 1
            if has_media_suffix(name[-8:]):
                candidate.with_suffix += 1
            elif not candidate.is_path and column not in self._expected and _is_word_or_number(name, column):
                self._rule_out(column, row)

    def _rule_out(self, column: str, row: ListedRow) -> None:
        self.others.setdefault(column, row.where)
        self.candidates.pop(column, None)


def _is_word_or_number(name: str, column: str) -> bool:
    return bool(_NEVER_MEDIA.fullmatch(column)) or is_number(name)
