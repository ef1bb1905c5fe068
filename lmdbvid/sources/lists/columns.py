"""Records with named columns, from CSV, JSON or Parquet, as rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...errors import InputError
from .row import ListOptions, Row, Span, label_of, number

# In order of preference.
PATHS = (
    *("path", "file_name", "filename", "file_path", "filepath", "file"),
    *("video_path", "image_path", "audio_path", "frame_dir", "video", "image"),
    *("youtube_id", "video_id", "video_name", "image_id", "audio", "id"),
)
_LABELS = ("label", "labels", "class", "class_id", "category", "target")
_SPANS = (  # in order of preference
    ("start_timestamp", ("end_timestamp", "stop_timestamp"), "seconds"),
    ("start_frame", ("end_frame", "stop_frame"), "frames"),
    ("start", ("end", "stop"), "seconds"),
    ("start_time", ("end_time", "stop_time"), "seconds"),
    ("start_sec", ("end_sec",), "seconds"),
    ("start_seconds", ("end_seconds",), "seconds"),
    ("time_start", ("time_end",), "seconds"),
    ("from_timestamp", ("to_timestamp",), "seconds"),
)
SPAN_COLUMNS = [name for start, ends, _ in _SPANS for name in (start, *ends)]
_LIKE_AN_END = re.compile(r"(.*_)?(end|stop|finish|last|dur|duration|length)(_.*)?")
_KINDS = {
    "youtube_id": "Kinetics",
    "template": "Something-Something",
    "page_dir": "WebVid",
    "content_url": "WebVid",
    "num_frames": "Open-Sora",
    "file_name": "Hugging Face metadata",
}
_KNOWN = {name.replace("_", ""): name for name in (*PATHS, *_LABELS, *_KINDS, *SPAN_COLUMNS)}


def normal(name: object) -> str:
    """One spelling for "File Name", "fileName" and "file_name"."""
    name = re.sub(r"[\s_-]+", "_", str(name).strip().lower())
    return _KNOWN.get(name.replace("_", ""), name)


def path_columns(options: ListOptions) -> tuple[str, ...]:
    return (normal(options.path_column),) if options.path_column else PATHS


def describe(columns: Iterable[object], syntax: str) -> str:
    names = set(map(normal, columns))
    return next(
        (f"{kind} ({syntax})" for column, kind in _KINDS.items() if column in names), f"a table ({syntax})"
    )


def rows_of(records: Iterable[tuple[str, Any]], options: ListOptions) -> Iterator[Row]:
    for where, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"{where} is {record!r:.40}, and should be an object with a path.")
        yield _row(where, {normal(name): value for name, value in record.items()}, options)


def _present(value: Any) -> bool:
    return value is not None and value != ""


def _row(where: str, fields: dict[str, Any], options: ListOptions) -> Row:
    candidates = [name for name in path_columns(options) if name in fields]
    if not candidates:
        raise InputError(
            f"{where} has no column with a path among {list(fields)[:12]}. Name it with --path-column."
        )
    # An id only stands in where there is no path column at all: beside one, it numbers the rows.
    candidates = [name for name in candidates if name != "id"] or candidates
    name = next((fields[column] for column in candidates if _present(fields[column])), "")
    name = name.get("path") if isinstance(name, Mapping) else name  # as Hugging Face's Parquet has it
    if re.fullmatch(r"[0-9]{1,15}\.0", str(name)):  # an id from a column of floats
        name = str(name)[:-2]
    if name == "":  # such as a line of totals, whose cells must not become classes or set a column's type
        return Row(where, [""], [], {})
    if not isinstance(name, str | int):
        raise InputError(
            f"{where}: the path is {name!r:.40}, and should be text. Name its column with --path-column."
        )
    names, span = [str(name)], _span(where, fields)
    if "youtube_id" in fields and span and span.end is not None and "path" not in fields:
        names.insert(0, f"{name}_{int(span.start):06d}_{int(span.end):06d}")
        span = span._replace(unit="source")
    if "video_id" in fields and ("page_dir" in fields or "content_url" in fields):  # WebVid
        names = [f"{fields['page_dir']}/{name}", *names] if fields.get("page_dir") else names
        fields.setdefault("text", fields.get("name", ""))
    if "template" in fields and "placeholders" in fields:  # its "label" is a caption
        fields["text"] = fields.get("label", "")
        fields["label"] = re.sub(r"[\[\]]", "", str(fields["template"]))
    return Row(where, names, _labels(where, fields, options), fields, span)


def _labels(where: str, fields: dict[str, Any], options: ListOptions) -> list[int | str]:
    column = (
        normal(options.label_column)
        if options.label_column
        else next((n for n in _LABELS if n in fields), "none")
    )
    if column not in fields and column != "none":
        raise InputError(f"{where} has no column {column!r}, only {list(fields)[:12]}. Check --label-column.")
    value = (
        None if column == "none" else fields.pop(column) if column in ("label", "labels") else fields[column]
    )
    value = _several(value.strip(), column) if isinstance(value, str) else value
    return [label_of(one, where) for one in (value if isinstance(value, list) else [value]) if _present(one)]


def _several(cell: str, column: str) -> list[str]:
    """The labels in a cell: "3", "1,2", "[1, 2]", or "['a', 'b']" as pandas writes a list."""
    if column != "labels" and re.fullmatch(r"[0-9]+,(0+|[0-9]{3})", cell):  # one number, with a comma in it
        return [cell]
    if re.fullmatch(r"[0-9]+([,; ]+[0-9]+)+|\[[0-9,; ]*\]", cell):
        return re.findall(r"[0-9]+", cell)
    quoted = r"""(?:'[^']*'|"[^"]*")"""
    if re.fullmatch(rf"\[{quoted}(, ?{quoted})*\]", cell):
        return [name[1:-1] for name in re.findall(quoted, cell)]
    return [cell]


def _span(where: str, fields: dict[str, Any]) -> Span | None:
    for first, ends, unit in _SPANS:
        last = next((name for name in ends if name in fields), ends[0])
        start, end = (_time(where, name, fields.get(name)) for name in (first, last))
        if start is None and end is None:
            continue
        if last not in fields and (other := next(filter(_LIKE_AN_END.fullmatch, fields), None)):
            raise InputError(
                f"{where} has {first!r} and {other!r}, but no {last!r}. Add that column, or rename {first!r} "
                "if the row is the whole file."
            )
        return Span(start or 0, end, unit)
    return None


def _time(where: str, name: str, value: Any) -> float | None:
    if not _present(value):
        return None
    parts = [number(part) for part in value.split(":")] if isinstance(value, str) else [number(value)]
    if None in parts or len(parts) > 3:
        raise InputError(
            f"{where}: {name} is {value!r:.40}. Write it as 12.5 or 00:01:12.5, or rename the column."
        )
    return sum((part or 0) * 60.0**place for place, part in enumerate(reversed(parts)))
