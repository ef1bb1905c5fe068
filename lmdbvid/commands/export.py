"""`export`: writing rows as a file that other tools read."""

from __future__ import annotations

import csv
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lmdbvid.errors import InputError
from lmdbvid.io.local import rename_durably
from lmdbvid.io.urls import require_local
from lmdbvid.lists.formats.delimited import escape_formula
from lmdbvid.packs.cell_types import as_csv_text, as_json_value
from lmdbvid.packs.pack import DEFAULT_SPLIT
from lmdbvid.packs.query import Query
from lmdbvid.packs.store import PackLike, open_pack

_ROW_GROUP_BYTES = 16 << 20
_PYTHON_ROWS = 2048


class ExportReport(NamedTuple):
    rows: int
    notes: list[str]


def export(
    path: PackLike,
    file: str | os.PathLike[str],
    *,
    split: str | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Write rows as Parquet, CSV or JSON Lines, by the suffix of `file`. It appears whole, or not at all.

    Args:
        split: By default the split "default", or else the items.
        columns, where: As for `table()`.
    """
    require_local(file, "The file that `export` writes")
    target = Path(os.path.realpath(file))
    write = _WRITERS.get(Path(file).suffix.lower())
    if write is None:
        raise InputError(f"{file} must end in one of {', '.join(_WRITERS)}, which chooses its format.")
    _check_target(target, overwrite=overwrite)
    query = Query(open_pack(path).table(DEFAULT_SPLIT if split is None else split), columns, where)
    with tempfile.TemporaryDirectory(prefix=".lmdbvid-export-", dir=target.parent) as folder:
        draft = Path(folder) / "draft"
        report = write(query, draft)
        _check_target(target, overwrite=overwrite)  # a long export leaves time for one to appear
        rename_durably(draft, target)
    return ExportReport(report.rows, query.notes() + report.notes)


def _check_target(target: Path, *, overwrite: bool) -> None:
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Make it, or choose another path.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} exists and is not a file. Choose another path.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} already exists. --overwrite replaces it.")


def _write_parquet(query: Query, path: Path) -> ExportReport:
    import pyarrow.parquet

    num_rows = 0
    with open(path, "wb") as file, pyarrow.parquet.ParquetWriter(file, query.schema) as writer:
        for group in _row_groups(query):
            writer.write_table(group)
            num_rows += len(group)
    return ExportReport(num_rows, [])


def _row_groups(query: Query) -> Iterator[pa.Table]:
    batches, size_bytes = [], 0
    for batch in query.batches():
        batches.append(batch)
        size_bytes += batch.nbytes
        if size_bytes >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(batches)
            batches, size_bytes = [], 0
    if batches:
        yield pa.Table.from_batches(batches)


def _rows(query: Query) -> Iterator[tuple[Any, ...]]:
    for batch in query.batches():
        for start in range(0, len(batch), _PYTHON_ROWS):
            columns = batch.slice(start, _PYTHON_ROWS).columns
            yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _write_json_lines(query: Query, path: Path) -> ExportReport:
    num_rows, names = 0, query.schema.names
    with open(path, "w", encoding="utf-8") as file:
        for row in _rows(query):
            file.write(json.dumps(dict(zip(names, map(as_json_value, row), strict=True))) + "\n")
            num_rows += 1
    return ExportReport(num_rows, [])


def _write_csv(query: Query, path: Path) -> ExportReport:
    num_rows = num_escaped = 0
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape_formula, query.schema.names))
        for row in _rows(query):
            cells = list(row)
            for place, value in enumerate(row):
                if value is not None and type(value) not in (int, float):
                    text = as_csv_text(value)
                    cells[place] = escape_formula(text)
                    num_escaped += cells[place] != text
            writer.writerow(cells)
            num_rows += 1
    note = f"{num_escaped:,} cells gained a ' in front, so that a spreadsheet does not run them as formulas."
    return ExportReport(num_rows, [note] if num_escaped else [])


_WRITERS = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_json_lines}
