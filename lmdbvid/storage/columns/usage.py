"""Which column files a column still needs."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .cells import Cell, Holds
from .column import ColumnInfo, page_from_bytes
from .files import ColumnFiles, Ref


def files_in_use(files: ColumnFiles, columns: Iterable[ColumnInfo]) -> set[int]:
    """The ids of those with a page or a value of these columns. An array lies in one file."""
    in_use: set[int] = set()

    def visit(ref: Ref, level: int, has_references: bool) -> None:
        in_use.add(ref.file)
        if level == 0 and not has_references:
            return
        page = page_from_bytes(files.read(ref))
        references = page[page["holds"] >= Holds.PLAIN]
        if level:
            for cell in references.tolist():
                visit(Cell(*cell).ref, level - 1, has_references)
        elif len(references):
            in_use.update(np.unique(references["file"]).tolist())

    # Selections share their source's columns.
    for root, column in {Ref(*column["root"]): column for column in columns if column["root"]}.items():
        visit(root, column["levels"] - 1, max(column["holds"]) >= Holds.PLAIN)
    return in_use
