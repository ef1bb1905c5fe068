"""Parquet: a file, or a folder of them, a batch of rows at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.io.parquet import open_parquet, records
from lmdbvid.lists.row import ListOptions, ParsedList

from . import table
from .table import Record


def recognises(path: str) -> bool:
    if paths.is_folder(path):
        return True
    with paths.open_binary(path) as file:
        return file.read(4) == b"PAR1"


def read(path: str, options: ListOptions) -> ParsedList:
    if paths.is_folder(path):
        return table.read(lambda: _records_in_folder(path), "a folder of Parquet", options)
    return table.read(lambda: _records(path), "Parquet", options)


def _records_in_folder(folder: str) -> Iterator[Record]:
    """In the order of the files' names. A subfolder such as "rank=3" gives its rows that field."""
    found = (path for path in paths.files_below(folder) if path.endswith(".parquet") and paths.is_file(path))
    relative = (Path(os.path.relpath(path, folder)) for path in found)
    files = sorted(file for file in relative if not file.name.startswith("_"))  # Spark's unfinished output
    if not files:
        raise InputError("it is a folder without any .parquet file. Name a list, or a folder of Parquet.")
    for file in files:
        pairs = (part.partition("=") for part in file.parent.parts)
        partitions = {name: unquote(value) for name, equals, value in pairs if equals}
        try:
            for where, cells in _records(paths.join(folder, str(file))):
                yield Record(f"{file}, {where}", partitions | cells)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None


def _records(path: str) -> Iterator[Record]:
    import pyarrow

    try:
        with paths.open_binary(path) as file:
            for row_number, cells in enumerate(records(open_parquet(file)), 1):
                yield Record(f"row {row_number}", cells)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"it is a damaged Parquet file ({error}).") from None
    except ValueError as error:
        raise InputError(f"{error}.") from None
