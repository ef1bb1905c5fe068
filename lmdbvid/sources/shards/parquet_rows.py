"""The rows of a Parquet file as items, a few at a time."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lmdbvid.errors import InputError, MediaError
from lmdbvid.io import paths
from lmdbvid.io.parquet import batches, open_parquet
from lmdbvid.media.ingest.files import File
from lmdbvid.media.suffixes import MediumKind
from lmdbvid.sources.item import MAIN_STREAM, Item, Skipped
from lmdbvid.sources.source import ImportRequest

from .files import ShardFile, open_shard, root_of
from .parquet_columns import Columns, Place, columns_of
from .sample import Medium, Sample


@contextlib.contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise MediaError(f"it is cut short, damaged or not Parquet ({str(error).strip()})") from None


@contextlib.contextmanager
def _opened(shard: ShardFile) -> Iterator[pq.ParquetFile]:
    with open_shard(shard) as file, _explaining_damage():
        yield open_parquet(file)


def read_columns(shard: ShardFile, label_column: str | None) -> Columns:
    """From the footer alone. Raises a MediaError if that is damaged."""
    with _opened(shard) as parquet:
        return columns_of(parquet.schema_arrow, label_column)


def read_label_texts(shard: ShardFile, column: str) -> set[str]:
    """From that column alone. Damage is left for `read_parquet` to list."""
    texts: set[str] = set()
    with contextlib.suppress(MediaError), _opened(shard) as parquet:
        for group in range(parquet.num_row_groups if column in parquet.schema_arrow.names else 0):
            with contextlib.suppress(MediaError), _explaining_damage():
                cells = (
                    cell
                    for batch in batches(parquet, [group], [column])
                    for cell in batch[column].to_pylist()
                )
                texts.update(text for cell in cells for text in _as_list(cell) if isinstance(text, str))
    return texts - {""}


def read_parquet(shard: ShardFile, *, request: ImportRequest, classes: list[str]) -> Iterator[Item | Skipped]:
    try:
        with _opened(shard) as parquet:
            rows = _Rows(shard, columns_of(parquet.schema_arrow, request.label_column), request, classes)
            end = 0
            for group in range(parquet.num_row_groups):
                number, end = end, end + parquet.metadata.row_group(group).num_rows
                try:
                    for cells in _rows_of_group(parquet, group):
                        yield rows.item(number, cells)
                        number += 1
                except MediaError as error:
                    yield shard.lost(str(error), f"rows {number} to {end - 1} are")
    except MediaError as error:
        yield shard.lost(str(error), "all of it is")
    except InputError as error:
        yield Skipped(shard.file_name, str(error).rstrip("."))


def _rows_of_group(parquet: pq.ParquetFile, group: int) -> Iterator[dict[str, Any]]:
    with _explaining_damage():
        for batch in batches(parquet, [group]):
            columns = {name: _cells(column) for name, column in zip(batch.schema.names, batch, strict=True)}
            for cells in zip(*columns.values(), strict=True):
                yield dict(zip(columns, cells, strict=True))


def _cells(column: pa.Array) -> list[Any]:
    if getattr(column.type, "unit", None) == "ns":  # Python's own times cannot hold these
        column = column.cast(pa.string())
    cells: list[Any] = column.to_pylist()
    return cells


def _as_list(cell: Any) -> list[Any]:
    if cell is None:
        return []
    return cell if isinstance(cell, list) else [cell]


def _take(value: Any, place: Place) -> Any:
    """Remove what lies at this place in a row. Through a list, that gives a list."""
    if isinstance(value, list):
        return [element for entry in value for element in _as_list(_take(entry, place))]
    if value is None:
        return None
    return value.pop(place[0]) if len(place) == 1 else _take(value[place[0]], place[1:])


def _names_of(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_names_of(number, names) for number in cell]
    return names[cell] if isinstance(cell, int) and 0 <= cell < len(names) else ""


class _Rows:
    """Makes items of one file's rows."""

    def __init__(
        self, shard: ShardFile, columns: Columns, request: ImportRequest, classes: list[str]
    ) -> None:
        if not columns.media:
            raise InputError("it has no column of images, video or audio.")
        self._shard, self._columns, self._request = shard, columns, request
        self._classes = set(classes)
        self._name_uses = Counter(columns.class_names)
        self._has_one_picture = sum(kind is not MediumKind.SOUND for kind in columns.media.values()) == 1
        self._root = root_of(request.path)

    def item(self, number: int, cells: dict[str, Any]) -> Item | Skipped:
        sample = Sample(f"{self._shard.name}/{number}", fields=cells)
        try:
            for place, kind in self._columns.media.items():
                self._add_media(sample, place, kind, _take(cells, place))
            if not sample.media:
                raise MediaError(f"its {' and '.join(map('.'.join, self._columns.media))} is empty")
            for column, names in self._columns.other_classes.items():
                cells.setdefault(f"{column}_name", _names_of(cells[column], names))
            if label_column := self._columns.label:
                sample.label = self._label(sample, label_column)
        except MediaError as error:
            return Skipped(sample.key, str(error))
        return sample.to_item(self._request)

    def _add_media(self, sample: Sample, place: Place, kind: MediumKind, cell: Any) -> None:
        """A column's list of images is the frames of one stream. Of any other list, each is a stream."""
        column = ".".join(place)
        files = [self._file(column, element) for element in _as_list(cell)]
        name = MAIN_STREAM if self._has_one_picture and kind is not MediumKind.SOUND else column
        if kind is MediumKind.IMAGE and len(files) > 1 and len(place) == 1:
            sample.media.append(Medium(MediumKind.VIDEO, files, name, (column,)))
        else:
            for index, file in enumerate(files):
                sample.media.append(Medium(kind, file, f"{column}.{index}" if index else name, (column,)))
        if isinstance(cell, dict) and cell["path"]:
            sample.fields.setdefault(f"{column}_path", cell["path"])

    def _file(self, column: str, element: dict[str, Any] | bytes | None) -> File:
        if isinstance(element, bytes):
            return element
        if element and element["bytes"]:
            return bytes(element["bytes"])
        path = element and element["path"]
        if not path:
            raise MediaError(f"its {column} has neither bytes nor a path")
        if "://" in path:
            raise MediaError(f"its {column} is not in the file, but at {path}, which is not fetched")
        # From the file's folder upwards, as the dataset's own may lie above the one that was given.
        folder = paths.parent(self._shard.path)
        for base in (self._root, folder, paths.parent(folder)):
            if paths.is_file(found := paths.join(base, path)):
                return found
        raise MediaError(f"its {column} is not in the file, and there is no {path} in {self._root}")

    def _label(self, sample: Sample, column: str) -> int | str | None:
        """Of several, the first. The list then stays a field."""
        cell = sample.fields[column] if isinstance(sample.fields[column], list) else sample.fields.pop(column)
        label: int | str | None = next(iter(_as_list(cell)), None)
        if label is None or label == "" or (isinstance(label, int) and label < 0):
            return None
        names = self._columns.class_names
        if isinstance(label, int) and names:
            if label >= len(names):
                raise MediaError(f"its {column} is {label}, but the schema names only {len(names)} classes")
            if names[label] and self._name_uses[names[label]] == 1:  # ImageNet has two classes "crane"
                label = names[label]
        if isinstance(label, str) and label not in self._classes:
            raise MediaError(
                f"its class {label!r} is unknown to the first file of its split. Import it apart"
            )
        return label
