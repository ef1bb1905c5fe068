"""Rows that come from Python: a DataFrame, an Arrow table, or any iterable of dicts."""

from __future__ import annotations

import datetime
import decimal
import enum
import os
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lmdbvid.errors import InputError
from lmdbvid.format.blob import Bytes
from lmdbvid.format.columns import ARRAY_TYPES, ArrayRef, array_bytes
from lmdbvid.io.causes import callers_items
from lmdbvid.scratch import DiskList

from .cells import has_media_suffix
from .columns import SPAN_COLUMNS, has_path_column, normal
from .fields import MAX_NESTING
from .formats import table, update_rows
from .formats.choose import ReadList
from .formats.table import Record
from .row import ListOptions, Origin, ParsedList

NAME = "annotations"  # stands for them in messages, where a file has its path
_KINDS = {Origin.DICTS: "dicts", Origin.DATA_FRAME: "a DataFrame", Origin.ARROW: "an Arrow table"}
_MAKES_FRAME = {"Series": "to_frame", "LazyFrame": "collect"}
_BATCH_ROWS = 1024
_PLAIN_TYPES = (str, int, float, bool, bytes, type(None))
_WRITTEN_AS_TEXT = (os.PathLike, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)

AddArray = Callable[[str, Sequence[int], Bytes], ArrayRef]  # takes a dtype's name, a shape, and the bytes


def reader(source: Any, add_array: AddArray) -> ReadList:
    """Arrays go to `add_array` as they arrive, so that none is held."""
    return lambda _, options: _read(source, options, add_array)


def _read(source: Any, options: ListOptions, add_array: AddArray) -> ParsedList:
    origin, dicts = _dicts_of(source)
    kind = _KINDS[origin]
    converter = _Converter(add_array, options)
    records = (converter.record(f"row {number}", cells) for number, cells in enumerate(dicts))
    if options.update:
        parsed = ParsedList(kind, [])
        parsed.rows = update_rows.to_rows(records, parsed, options)
    else:
        parsed = table.read(_replayable(records, options), kind, options)
    parsed.counts, parsed.origin = converter.counts, origin
    return parsed


def _replayable(records: Iterator[Record], options: ListOptions) -> table.Records:
    kept: DiskList[Record] = DiskList()
    for record in records:
        if not kept and not options.media_columns:
            _check_first(record, options)
        kept.append(record)
    return lambda: iter(kept)


def _check_first(record: Record, options: ListOptions) -> None:
    """A first row without media may be meant, but the others may take hours to compute if it is not."""
    named = {name: cell for name, cell in record.cells.items() if not isinstance(cell, ArrayRef)}
    if has_path_column(named, options):
        return
    if "row_id" in named:
        raise InputError(f"{record.where} has a row_id, and no path. Pass update=True to change that row.")
    if len(named) < len(record.cells) and not any(has_media_suffix(str(cell)) for cell in named.values()):
        raise InputError(
            f"{record.where} has arrays, and no path. Add one, or name the columns with media_columns=."
        )


def _dicts_of(source: Any) -> tuple[Origin, Iterable[Any]]:
    if hasattr(source, "itertuples"):
        return Origin.DATA_FRAME, _pandas_rows(source)
    polars = sys.modules.get("polars")  # a DuckDB relation has methods of the same names
    if polars and isinstance(source, polars.DataFrame):
        return Origin.DATA_FRAME, source.iter_rows(named=True)
    if method := _MAKES_FRAME.get(type(source).__name__):
        raise InputError(f"it is a {type(source).__name__}. Make it a DataFrame, with .{method}().")
    if hasattr(source, "__arrow_c_stream__"):
        return Origin.ARROW, _arrow_rows(source)
    can_iterate = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    if isinstance(source, Mapping | bytes) or not can_iterate:
        raise InputError(
            f"it is a {type(source).__name__}. Pass a path, a DataFrame, an Arrow table, or dicts such "
            'as [{"path": "a.mp4", "score": 0.5}].'
        )
    return Origin.DICTS, callers_items(source)


def _pandas_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    if index_names := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(index_names)
    _check_unique(frame.columns)
    for start in range(0, len(frame), _BATCH_ROWS):
        columns = [_pandas_values(column) for _, column in frame.iloc[start : start + _BATCH_ROWS].items()]
        yield from (dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True))


def _pandas_values(column: Any) -> list[Any]:
    """Outside a column of floats, NaN, NA and NaT all mean that the value is missing."""
    values: list[Any] = column.tolist()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        return values
    return [None if missing else value for value, missing in zip(values, column.isna().tolist(), strict=True)]


def _arrow_rows(source: Any) -> Iterator[dict[str, Any]]:
    import pyarrow

    try:
        batches = pyarrow.RecordBatchReader.from_stream(source)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"it is a {type(source).__name__}, and no table of rows ({error}).") from None
    for whole in batches:
        _check_unique(whole.schema.names)
        for start in range(0, len(whole), _BATCH_ROWS):
            batch = whole.slice(start, _BATCH_ROWS)
            rows = batch.to_pylist()
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if isinstance(column, pyarrow.FixedShapeTensorArray):  # whose rows would come as flat lists
                    for row, tensor in zip(rows, column, strict=True):
                        row[name] = tensor.to_numpy() if tensor.is_valid else None
            yield from rows


def _check_unique(columns: Iterable[Any]) -> None:
    names = [normal(column) for column in columns]
    if len(set(names)) < len(names):
        raise InputError(f"two columns are both read as {max(names, key=names.count)!r}. Rename one.")


class _Converter:
    """From Python's values to plain data, and from arrays to references."""

    def __init__(self, add_array: AddArray, options: ListOptions) -> None:
        self._add_array = add_array
        label_column = normal(options.label_column or "label")
        # Taken from a batch, even these are tensors.
        self._never_arrays = {"row_id", "label", "labels", label_column, *SPAN_COLUMNS}
        self._checked_names: tuple[Any, ...] = ()
        self.counts: Counter[str] = Counter()

    def record(self, where: str, cells: Any) -> Record:
        if not isinstance(cells, Mapping):
            raise InputError(f"{where} is {cells!r:.40}, and should be a dict with a path or a row_id.")
        if tuple(cells) != self._checked_names:
            _check_unique(cells)
            self._checked_names = tuple(cells)
        converted = dict(cells)
        for name, cell in cells.items():
            if type(cell) not in _PLAIN_TYPES:
                converted[name] = self._cell(cell, name, f"{where}: {name!r}")
        return Record(where, converted)

    def _cell(self, cell: Any, name: Any, where: str) -> Any:
        if normal(name) in self._never_arrays or not _is_array(cell):
            nested_arrays: list[Any] = []
            plain = _plain(cell, where, nested_arrays)
            if nested_arrays and not _is_array(cell):
                note = f"have arrays inside {name!r}, which become lists; a field's own stays an array"
                self.counts[note] += 1
            return plain
        if isinstance(cell, np.ndarray) and cell.dtype.kind in "OUS":  # as pandas holds a list of text
            return _plain(cell, where, [])
        dtype = cell.dtype.name if isinstance(cell, np.ndarray) else str(cell.dtype).removeprefix("torch.")
        if dtype not in ARRAY_TYPES:
            raise InputError(f"{where} has the dtype {dtype}. Convert it to one of {', '.join(ARRAY_TYPES)}.")
        return self._add_array(dtype, cell.shape, _bytes_of(cell, where).data)


def _is_array(value: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    return isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor))


def _bytes_of(array: Any, where: str) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """Flat, little-endian, and in C order."""
    if isinstance(array, np.ma.MaskedArray) or getattr(array, "is_sparse", False):
        raise InputError(f"{where} is masked or sparse. Make it a plain array, with filled() or to_dense().")
    if isinstance(array, np.ndarray):
        return array_bytes(array)
    torch = sys.modules["torch"]
    flat = torch.empty(array.shape, dtype=array.dtype).copy_(array.detach()).view(-1)
    return np.asarray(flat.view(torch.uint8)) if len(flat) else np.empty(0, np.uint8)


def _plain(value: Any, where: str, nested_arrays: list[Any], depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"{where} is nested deeper than the limit of {MAX_NESTING}.")
    if type(value) in _PLAIN_TYPES:
        return value
    if _is_array(value):
        nested_arrays.append(value)
        return _plain(value.tolist(), where, nested_arrays, depth + 1)
    if isinstance(value, Mapping):
        return {str(key): _plain(inner, where, nested_arrays, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, where, nested_arrays, depth + 1) for inner in value]
    if isinstance(value, (*_WRITTEN_AS_TEXT, np.datetime64, np.timedelta64)):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if isinstance(value, np.generic):
        return _plain(value.item(), where, nested_arrays, depth + 1)
    if isinstance(value, enum.Enum):
        return _plain(value.value, where, nested_arrays, depth + 1)
    if isinstance(value, str):
        return str(value)
    raise InputError(
        f"{where} is a {type(value).__name__}, which a pack cannot hold. Give text, a number, a list, "
        "a dict, an ndarray or a tensor."
    )
