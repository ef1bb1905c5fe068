"""Reading a Parquet file a few rows at a time, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

# A column of a row group is refused if it expands beyond both of these.
MAX_EXPANDED_BYTES = 256 << 20
MAX_EXPANSION = 100  # times its stored size

_READ_BYTES = 1 << 20  # at a time, instead of a row group's whole column
_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 1024
_PYTHON_VALUE_BYTES = 32


def open_parquet(file: BinaryIO) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        file, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
    )


def batches(
    parquet: Any, groups: Iterable[int] | None = None, columns: Sequence[str] | None = None
) -> Iterator[Any]:
    """Of these row groups, or of all. Raises a ValueError for one that expands beyond the limit."""
    for group in range(parquet.num_row_groups) if groups is None else groups:
        about = parquet.metadata.row_group(group)
        batch_rows = min(_MAX_BATCH_ROWS, 1 + about.num_rows * _BATCH_BYTES // max(1, about.total_byte_size))
        for chunk in map(about.column, range(about.num_columns)):
            size = chunk.total_uncompressed_size + (chunk.num_values - about.num_rows) * _PYTHON_VALUE_BYTES
            if size > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * chunk.total_compressed_size):
                raise ValueError(
                    f"its column {chunk.path_in_schema!r} expands more than {MAX_EXPANSION}-fold, to over "
                    f"{MAX_EXPANDED_BYTES >> 20} MiB; write it in smaller row groups"
                )
            # With a dictionary, every row may be the same long value, which is stored once.
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                batch_rows = min(batch_rows, 1 + MAX_EXPANDED_BYTES // max(1, size))
        yield from parquet.iter_batches(batch_rows, [group], columns, use_threads=False)


def records(parquet: Any, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
    return (row for batch in batches(parquet, columns=columns) for row in batch.to_pylist())
