"""The splits of an unpacked folder, on their way back into a pack."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from lmdbvid.edit.splits import stage_row
from lmdbvid.edit.tables import StagedRow, StagedSplit
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ARRAY_TYPES, ArrayRef, array_bytes
from lmdbvid.lists.row import Row, Span
from lmdbvid.lists.spans import NoFitError
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import KeyNumbers
from lmdbvid.sources.item import Skipped

from . import names
from .index import ExactRow, SplitOutline, errors_naming, read_lines, read_records

_ARRAY_FILE = re.compile(r"[0-9]+(\.bfloat16)?\.npy")


def read_classes(root: Path, list_name: str) -> list[str]:
    path = root / names.list_file(list_name, names.CLASSES_SUFFIX)
    if not path.exists():
        return []
    with errors_naming(path):
        return [str(name) for name in json.loads(path.read_bytes())]


def restore_split(
    root: Path, name: str, outline: SplitOutline | None, pack: Pack, columns: ColumnWriter
) -> StagedSplit:
    """Exactly, unless its list was edited or has no `outline`. Then the list is all that counts."""
    list_name = names.SPLIT_PREFIX + name
    path = root / names.list_file(list_name, names.LIST_SUFFIX)
    split = StagedSplit(
        name,
        classes=read_classes(root, list_name),
        fields=[],
        recognised="an unpacked split",
        notes=[],
        next_row_id=outline["next_row_id"] if outline else 0,
    )
    if outline and _checksum(path) == outline["list_checksum"]:
        path = root / names.list_file(list_name, names.EXACT_ROWS_SUFFIX)
        rows: Iterator[ExactRow] = (ExactRow(*record) for record in read_records(path, outline["rows"]))
        split.fields = outline["fields"]
    else:
        with errors_naming(path):
            split.fields = list({name: None for line in read_lines(path) for name in _from_line(line).fields})
        rows = map(_from_line, read_lines(path))
        if outline:
            split.notes.append(f"{path.name} was edited, so its rows are as it has them, with new row ids.")
    items = KeyNumbers(map(names.safe_path, pack.keys()))  # a new pack has removed nothing
    arrays = _ArrayLoader(root / names.ANNOTATIONS, columns)
    for row in _naming_errors(rows, path):
        try:
            staged = _stage(row, items.get(names.safe_path(row.key)), pack)
        except NoFitError as reason:
            split.rows_without_file.append(Skipped(row.key, str(reason)))
            continue
        split.rows.append(staged._replace(fields=arrays.load_into(staged.fields), row_id=row.row_id))
    split.notes += arrays.notes()
    return split


def _naming_errors(rows: Iterator[ExactRow], path: Path) -> Iterator[ExactRow]:
    with errors_naming(path):
        yield from rows


def _checksum(path: Path) -> int:
    digest: Any = xxhash.xxh32()
    with errors_naming(path), open(path, "rb") as file:
        hashlib.file_digest(file, lambda: digest)
    return int(digest.intdigest())


def _from_line(line: Any) -> ExactRow:
    fields = dict(line)
    path = str(fields.pop("path"))
    seconds = [float(fields.pop("start")), float(fields.pop("end"))] if "start" in fields else None
    fields["labels"] = [int(label) for label in fields.get("labels", [])]
    return ExactRow(path, fields, row_id=None, frames=None, seconds=seconds)


def _stage(row: ExactRow, item: int | None, pack: Pack) -> StagedRow:
    """By frames, which no container rounds, unless --fps has dropped some."""
    span = None
    if row.seconds:
        span = Span(row.seconds[0], row.seconds[1], "seconds")
    if row.frames and item is not None:
        first_track: dict[str, Any] = next(iter(pack.blob(item).record()["streams"].values()), {})
        if "source_fps" not in first_track:
            span = Span(row.frames[0], row.frames[1], "frames")
    return stage_row(Row("", [row.key], row.fields.get("labels", []), row.fields, span), item, pack)


class _ArrayLoader:
    """From the paths of rows' arrays to the arrays."""

    def __init__(self, folder: Path, columns: ColumnWriter) -> None:
        self._folder, self._columns = folder, columns
        self._num_lost = Counter[str]()
        self._first_lost: dict[str, str] = {}

    def load_into(self, fields: dict[str, Any]) -> dict[str, Any]:
        loaded = {}
        for field, value in fields.items():
            try:
                loaded[field] = self._load(value) if self._is_array(field, value) else value
            except (OSError, ValueError, EOFError) as error:
                self._num_lost[field] += 1
                self._first_lost.setdefault(field, f"{value}: {error}")
        return loaded

    def _is_array(self, field: str, value: Any) -> bool:
        if not isinstance(value, str):
            return False
        folder, _, name = value.rpartition("/")
        return bool(_ARRAY_FILE.fullmatch(name)) and folder == names.row_arrays_folder(field)

    def _load(self, path: str) -> ArrayRef:
        array = np.load(self._folder / path, allow_pickle=False)
        dtype, shape = array.dtype.name, array.shape
        if dtype not in ARRAY_TYPES:
            raise ValueError(f"a row's array cannot be of {dtype}")
        if path.endswith(names.BFLOAT16_SUFFIX):  # the upper half of each float32
            dtype, array = "bfloat16", (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        return self._columns.add_array(dtype, shape, array_bytes(array).data)

    def notes(self) -> list[str]:
        return [
            f"{count:,} arrays of {field!r} could not be read, and are left out; the first is "
            f"{self._first_lost[field]}."
            for field, count in self._num_lost.items()
        ]
