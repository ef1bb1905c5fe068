"""The ways in which a dataset can change how lists are read."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from lmdbvid.annotations.row import Row


class Dataset:
    """Every dataset is asked about every list, and leaves alone what is not its own."""

    name: str
    typical_columns: tuple[str, ...] = ()

    def recognises(self, columns: Collection[str]) -> bool:
        """Whether a table with these columns is reported under `name`."""
        return any(column in columns for column in self.typical_columns)

    def path_columns(self, columns: Collection[str]) -> list[str]:
        """Those that hold paths, in a table that has none of the usual path columns."""
        return []

    def unwrap_path(self, cell: Any) -> Any:
        """The path in a cell of the path column."""
        return cell

    def adjust(self, row: Row) -> Row:
        """A table's row as the dataset means it. Its labels are read afterwards, from its fields."""
        return row

    def is_class_file(self, file_name: str) -> bool:
        """Whether a file of this name, beside a list, may number the list's classes."""
        return False
