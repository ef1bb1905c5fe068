"""The columns of a table's row, as records with the names that docs/format.md gives them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.storage.tables import Table


class Location(NamedTuple):
    """Where a blob lies in the payload. Every table has these columns."""

    position: int
    size: int
    record: int  # the size of the record, which is the end of the blob
    checksum: int  # of the record


class MediaColumns(NamedTuple):
    """What the table of items says about an item's first stream."""

    num_frames: int
    height: int
    width: int
    fps: float
    seconds: float
    decodes: float
    flags: int
    codec: str | bytes

    @classmethod
    def of(cls, row: np.void) -> MediaColumns:
        return cls(*row[list(cls._fields)].item())


class SplitColumns(NamedTuple):
    """What the table of a split says about a row: its item, its label, and its span of the item's frames."""

    item: int
    label: int
    first: int
    num_frames: int
    height: int
    width: int
    fps: float
    seconds: float

    @classmethod
    def of(cls, row: np.void) -> SplitColumns:
        return cls(*row[list(cls._fields)].item())


class UnknownColumns:
    """Columns that a later release or another tool has added to tables whose rows are being copied."""

    def __init__(self, known: np.dtype[np.void]) -> None:
        self._known = known
        self.types: dict[str, str] = {}  # numpy's, by the column's name

    def include(self, table: Table) -> None:
        for name, column_type in table.info["columns"]:
            if name in (self._known.names or ()):
                continue
            if self.types.setdefault(name, column_type) != column_type:
                raise InputError(
                    f"{table.file.path} has the column {name!r} as {column_type}, and an earlier file has it "
                    f"as {self.types[name]}. This release does not know that column: upgrade lmdbvid."
                )

    def values_of(self, row: np.void) -> dict[str, Any]:
        return {name: row[name] for name in self.types if name in (row.dtype.names or ())}

    def row_type(self) -> np.dtype[np.void]:
        """The known columns, and then these."""
        return np.dtype([*self._known.descr, *self.types.items()])

    def zeros(self) -> dict[str, Any]:
        """What a row has in them if its own table had no such column."""
        return {name: np.zeros((), column_type)[()] for name, column_type in self.types.items()}

    def notes(self) -> list[str]:
        return [
            f"The column {name!r} is unknown to this release. It was copied, and rows without it have 0."
            for name in self.types
        ]
