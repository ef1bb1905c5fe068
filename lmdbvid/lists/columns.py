"""The names that tables give to the columns with a path, a label or a span."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from .datasets import DATASET_COLUMNS, own_path_columns
from .row import ListOptions


class SpanColumns(NamedTuple):
    start: str
    ends: tuple[str, ...]  # the names that the other column may have
    unit: str


# Each in order of preference.
MEDIA_COLUMNS = ("video", "image", "audio", "videos", "images", "audios")  # which a row may leave empty
_FILE_COLUMNS = (
    *("path", "file_name", "filename", "file_path", "filepath", "file"),
    *("video_path", "image_path", "audio_path", "frame_dir"),
)
PATH_COLUMNS = (
    *_FILE_COLUMNS,
    *("video", "image", "youtube_id", "video_id", "video_name", "image_id"),
    *("audio", "videos", "images", "audios", "id"),
)
LABEL_COLUMNS = ("label", "labels", "class", "class_id", "category", "target")
SPANS = (
    SpanColumns("start_timestamp", ("end_timestamp", "stop_timestamp"), "seconds"),
    SpanColumns("start_frame", ("end_frame", "stop_frame"), "frames"),
    SpanColumns("start", ("end", "stop"), "seconds"),
    SpanColumns("start_time", ("end_time", "stop_time"), "seconds"),
    SpanColumns("start_sec", ("end_sec",), "seconds"),
    SpanColumns("start_seconds", ("end_seconds",), "seconds"),
    SpanColumns("time_start", ("time_end",), "seconds"),
    SpanColumns("from_timestamp", ("to_timestamp",), "seconds"),
)
SPAN_COLUMNS = [name for span in SPANS for name in (span.start, *span.ends)]

_KNOWN_BY_LETTERS = {
    name.replace("_", ""): name for name in (*PATH_COLUMNS, *LABEL_COLUMNS, *DATASET_COLUMNS, *SPAN_COLUMNS)
}


@functools.lru_cache(4096, typed=True)
def normal(name: Hashable) -> str:
    """One spelling for "File Name", "fileName" and "file_name"."""
    snake_case = re.sub(r"[\s_-]+", "_", str(name).strip().lower())
    return _KNOWN_BY_LETTERS.get(snake_case.replace("_", ""), snake_case)


def with_normal_names(cells: Mapping[Any, Any]) -> dict[str, Any]:
    return {normal(column): cell for column, cell in cells.items()}


def path_columns(names: Collection[str], options: ListOptions) -> list[str]:
    """Those of a record's columns, spelled by `normal`, that may hold its path, best first."""
    given = [name for name in map(normal, options.media_columns) if name in names]
    if options.path_column:
        return [name for name in names if name == normal(options.path_column)] + given
    if options.media_columns:
        others = [name for name in (*_FILE_COLUMNS, *MEDIA_COLUMNS) if name in names and name not in given]
        return others + given
    # An id only stands in where there is no path column at all: beside one, it numbers the rows.
    usual = [name for name in PATH_COLUMNS if name in names and name != "id"]
    if usual:
        return usual
    return own_path_columns(names) or [name for name in ("id", "key") if name in names][:1]


def has_path_column(names: Iterable[Hashable], options: ListOptions) -> bool:
    """Whether any of the columns may hold a path. In an update, a `row_id` does as well."""
    spellings = [normal(name) for name in names]
    return bool(path_columns(spellings, options)) or (options.update and "row_id" in spellings)
