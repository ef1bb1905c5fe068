"""The splits of an unpacked folder, on their way back into a pack."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ARRAY_TYPES, ArrayRef, array_bytes
from lmdbvid.format.manifest import ITEMS
from lmdbvid.format.schema import NO_ITEM
from lmdbvid.io.npy import load_npy
from lmdbvid.lists.media import as_list
from lmdbvid.lists.row import ListedRow, Span
from lmdbvid.lists.spans import NoFitError
from lmdbvid.notes import Notes
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.table import LABELS
from lmdbvid.scratch import DiskDict, DiskList
from lmdbvid.sources.item import Skipped
from lmdbvid.sources.tables import NewSplit, NewTable, Row, numbered_media, subset_of

from . import names
from .index import ExactRow, SplitOutline, errors_naming, read_lines, read_records

_ARRAY_FILE = re.compile(r"[0-9]+(\.bfloat16)?\.npy")
_RECOGNISED = "an unpacked split"


def read_classes(root: Path, list_name: str) -> list[str]:
    path = root / names.list_file(list_name, names.CLASSES_SUFFIX)
    if not path.exists():
        return []
    with errors_naming(path):
        return [str(name) for name in json.loads(path.read_bytes())]


class TableRestorer:
    """A split comes back exactly, unless its list was edited or added. Then the list is all that counts."""

    def __init__(self, root: Path, pack: Pack, columns: ColumnWriter, notes: Notes) -> None:
        self._root, self._pack, self._columns, self._notes = root, pack, columns, notes
        self._by_key = DiskDict((key, number) for number, key in pack.numbered_keys())
        self._by_path = DiskDict((names.safe_path(key), number) for number, key in pack.numbered_keys())

    def tables(self, outlines: dict[str, SplitOutline | None]) -> Iterator[NewTable]:
        views: dict[tuple[str, ...], dict[str, SplitOutline]] = {}
        for name, outline in outlines.items():
            if outline and _checksum(self._path(name, names.LIST_SUFFIX)) == outline["list_checksum"]:
                classes = read_classes(self._root, names.SPLIT_PREFIX + name)
                views.setdefault((outline.get("table", f"{name}:"), *classes), {})[name] = outline
            else:
                yield self._from_list(name, outline)
        for (key, *classes), own in views.items():
            yield self._views_of_items(own) if key == ITEMS else self._exact(own, classes)

    def item_fields(
        self, arrays: Iterable[tuple[str, dict[str, str]]]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """`arrays` has the paths of each key's."""
        for key, paths in arrays:
            if (number := self._by_key.get(key)) is not None:
                yield number, self._with_arrays(paths, list(paths))

    def _path(self, split: str, suffix: str) -> Path:
        return self._root / names.list_file(names.SPLIT_PREFIX + split, suffix)

    def _exact_rows(self, split: str, outline: SplitOutline) -> Iterator[ExactRow]:
        path = self._path(split, names.EXACT_ROWS_SUFFIX)
        with errors_naming(path):
            yield from (ExactRow(*record) for record in read_records(path, outline["rows"]))

    def _views_of_items(self, outlines: dict[str, SplitOutline]) -> NewTable:
        splits = []
        for name, outline in outlines.items():
            found = (self._by_key.get(row.key) for row in self._exact_rows(name, outline))
            subset = subset_of(self._pack, len(self._pack.item_rows), (n for n in found if n is not None))
            splits.append(NewSplit(name, _RECOGNISED, subset, is_selection=True))
        return NewTable(splits)

    def _exact(self, outlines: dict[str, SplitOutline], classes: list[str]) -> NewTable:
        """Views of one table. Each has its rows in the order of their ids."""
        splits = {
            name: NewSplit(name, _RECOGNISED, is_selection=outline.get("is_selection", False))
            for name, outline in outlines.items()
        }
        rows, positions = DiskList[Row](), {name: DiskList[int]() for name in outlines}

        def with_ids(name: str) -> Iterator[tuple[int, str, ExactRow]]:
            return ((row.row_id or 0, name, row) for row in self._exact_rows(name, outlines[name]))

        for _, same in itertools.groupby(heapq.merge(*map(with_ids, outlines)), itemgetter(0)):
            _, in_splits, (exact, *_) = zip(*same, strict=True)
            if row := self._row(exact, self._by_key, splits[in_splits[0]]):
                for name in in_splits:
                    positions[name].append(len(rows))
                rows.append(row)
        for name, split in splits.items():
            split.subset = subset_of(self._pack, len(rows), positions[name])
        first = next(iter(outlines.values()))
        return NewTable(
            list(splits.values()),
            rows,
            classes,
            first["fields"],
            first.get("media_columns", {}),
            first.get("family"),
        )

    def _from_list(self, name: str, outline: SplitOutline | None) -> NewTable:
        path, split = self._path(name, names.LIST_SUFFIX), NewSplit(name, _RECOGNISED)
        columns = outline.get("media_columns", {}) if outline else {}
        if outline:
            split.notes.append(f"{path.name} was edited, so its rows are as it has them, with new row ids.")
        with errors_naming(path):
            listed = DiskList(_from_line(line, columns) for line in read_lines(path))
        rows = DiskList(filter(None, (self._row(row, self._by_path, split) for row in listed)))
        fields = list({field: None for row in listed for field in row.fields})
        return NewTable([split], rows, read_classes(self._root, names.SPLIT_PREFIX + name), fields, columns)

    def _row(self, exact: ExactRow, numbers: DiskDict[int], split: NewSplit) -> Row | None:
        """None for one that is left out, which `split` then lists."""

        def number_of(key: str) -> int:
            if (number := numbers.get(key)) is None:
                raise NoFitError("no file in the pack has this name")
            return number

        try:
            item = number_of(exact.key) if exact.key else NO_ITEM
            media = None if exact.media is None else numbered_media(exact.media, number_of)
            labels = exact.fields.get(LABELS) or []
            listed = ListedRow("", [exact.key], labels, exact.fields, self._span(exact, item))
            row = Row.fitted(listed, item, self._pack, media)
        except NoFitError as reason:
            split.rows_without_file.append(Skipped(exact.key, str(reason)))
            return None
        arrays = exact.arrays
        if arrays is None:
            arrays = [field for field, value in row.fields.items() if _is_path_of_array(field, value)]
        label = row.label if exact.label is None else exact.label
        return row._replace(fields=self._with_arrays(row.fields, arrays), row_id=exact.row_id, label=label)

    def _span(self, row: ExactRow, item: int) -> Span | None:
        """By frames, which no container rounds, unless --fps has dropped some."""
        if row.frames:
            streams = self._pack.item_rows.blob(item).record()["streams"]
            first_track: dict[str, Any] = next(iter(streams.values()), {})
            if "source_fps" not in first_track:
                return Span(row.frames[0], row.frames[1], "frames")
        return Span(row.seconds[0], row.seconds[1], "seconds") if row.seconds else None

    def _with_arrays(self, fields: dict[str, Any], arrays: list[str]) -> dict[str, Any]:
        """The fields that `arrays` names have paths, from the folder of the lists."""
        loaded = {}
        for field, value in fields.items():
            try:
                loaded[field] = self._load(value) if field in arrays else value
            except (OSError, ValueError, EOFError) as error:
                self._notes.add(
                    f"{{count}} arrays of {field!r} are left out as unreadable, such as {{examples}}.",
                    f"{value} ({error})",
                )
        return loaded

    def _load(self, path: str) -> ArrayRef:
        array = load_npy(self._root / names.ANNOTATIONS / names.safe_path(path))
        dtype, shape = array.dtype.name, array.shape
        if dtype not in ARRAY_TYPES:
            raise ValueError(f"a row's array cannot be of {dtype}")
        if path.endswith(names.BFLOAT16_SUFFIX):  # the upper half of each float32
            dtype, array = "bfloat16", (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
        return self._columns.add_array(dtype, shape, array_bytes(array).data)


def _checksum(path: Path) -> int:
    digest: Any = xxhash.xxh32()
    with errors_naming(path), open(path, "rb") as file:
        hashlib.file_digest(file, lambda: digest)
    return int(digest.intdigest())


def _from_line(line: Any, media_columns: dict[str, bool]) -> ExactRow:
    fields, media = dict(line), None
    if "path" not in fields and media_columns:
        media = {column: fields[column] for column in media_columns if fields.get(column) is not None}
        path = next((path for paths in media.values() for path in as_list(paths)), "")
    else:
        path = str(fields.pop("path"))
        others = {column: fields[column] for column in list(media_columns)[1:] if fields.get(column)}
        media = {next(iter(media_columns)): path} | others if others else None
    seconds = [float(fields.pop("start")), float(fields.pop("end"))] if "start" in fields else None
    fields[LABELS] = [int(label) for label in fields.get(LABELS, [])]
    return ExactRow(names.safe_path(path) if path else "", fields, None, None, seconds, media)


def _is_path_of_array(field: str, value: Any) -> bool:
    if not isinstance(value, str):
        return False
    folder, _, name = value.rpartition("/")
    return bool(_ARRAY_FILE.fullmatch(name)) and folder == names.row_arrays_folder(field)
