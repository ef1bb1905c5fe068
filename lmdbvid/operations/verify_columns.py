"""Checking a pack's column files, and finding the values that their damage affects."""

from __future__ import annotations

from collections.abc import Iterator

from lmdbvid.errors import PackError
from lmdbvid.storage.columns.cells import ArrayRef
from lmdbvid.storage.columns.files import column_file_name
from lmdbvid.storage.manifest import column_files
from lmdbvid.storage.snapshot import Snapshot
from lmdbvid.storage.split_table import SplitTable, StoredRow

_ROW_IDS_LISTED = 10


def column_problems(snapshot: Snapshot) -> dict[str, str]:
    """Files are read in order, which is fast. Only damage needs a look at each value."""
    problems = {}
    for entry in column_files(snapshot.manifest):
        try:
            snapshot.column_files.check(entry)
        except PackError as error:
            problems[column_file_name(entry.id)] = str(error)
    has_damage = bool(problems)
    for name in snapshot.manifest.get("revisions", {}):
        try:
            split = snapshot.split(name)
            if has_damage:
                problems.update(_damaged_fields(name, split))
        except PackError as error:
            problems[f"split {name!r}"] = str(error)
    return problems


def _damaged_fields(name: str, split: SplitTable) -> Iterator[tuple[str, str]]:
    for field in [None, *split.revision["columns"]]:
        count, row_ids = 0, []
        for row in split.rows():
            if not _is_readable(row, field):
                count += 1
                if count <= _ROW_IDS_LISTED:
                    row_ids.append(str(row.row_id))
        if count:
            what = "labels" if field is None else f"field {field!r}"
            listed = ", ".join(row_ids) + (", ..." if count > len(row_ids) else "")
            yield f"split {name!r}, {what}", f"{count:,} values cannot be read: row_id {listed}."


def _is_readable(row: StoredRow, field: str | None) -> bool:
    """Whether what updates gave the row is. Without a `field`, that is its label."""
    split = row.split
    try:
        value = split.updated_label(row.position) if field is None else split.updated(field, row.position)
        if isinstance(value, ArrayRef):
            value.open(split.files).read_bytes()
    except PackError:
        return False
    return True
