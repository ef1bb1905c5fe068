"""JSON, JSON Lines, COCO and Parquet."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from . import columns
from .classes import numbered
from .row import MAX_NESTING, ListOptions, Parsed, Row
from .text import TextFile

MAX_JSON_BYTES = 2 << 30  # one document is held in memory; JSON Lines has no limit


def load_json(text: str, where: str = "it") -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{where} is nested deeper than the limit of {MAX_NESTING}.") from None
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def parse_json(text: TextFile, options: ListOptions) -> Parsed | None:
    """None if the file is not JSON."""
    with text.open() as file:
        head = file.read(4096).lstrip("\ufeff \t\n")
        if not head.startswith(("{", "[")) or not head[1:].lstrip().startswith(tuple('{["]}')):
            return None
        too_large = os.path.getsize(text.path) > MAX_JSON_BYTES
        if head.startswith("{") and _is_json_lines(text):
            lines = ((f"line {n}", line) for n, line in enumerate(text.lines(), 1) if line.strip())
            return _table(((where, load_json(line, where)) for where, line in lines), "JSON Lines", options)
        if too_large:
            raise InputError(
                f"it is over the limit of {MAX_JSON_BYTES:,} bytes for JSON. Save it as JSON Lines."
            )
        file.seek(0)
        document = load_json(file.read().lstrip("\ufeff"))
    if isinstance(document, dict):
        if isinstance(document.get("images"), list):
            return _coco(document)
        lists = [value for value in document.values() if isinstance(value, list)]
        if set(map(columns.normal, document)) & set(columns.path_columns(options)):
            document = [document]
        elif len(lists) == 1 and lists[0] and all(isinstance(entry, dict) for entry in lists[0]):
            document = lists[0]  # such as {"data": [...]}
        else:
            return _table(_by_name(document), "JSON, by name", options)
    entries = (
        (f"entry {n}", {"path": entry} if isinstance(entry, str) else entry)
        for n, entry in enumerate(document, 1)
    )
    return _table(entries, "JSON", options)


def _is_json_lines(text: TextFile) -> bool:
    try:
        first, _ = itertools.islice((line for line in text.lines() if line.strip()), 2)
        return isinstance(load_json(first), dict)
    except ValueError:  # one line, a very long one, or one that is not whole
        return False


def _by_name(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """{path: a record, a label, or captions}"""
    for name, value in document.items():
        for entry in (
            value if isinstance(value, list) and not all(isinstance(v, int) for v in value) else [value]
        ):
            kind = "text" if isinstance(entry, str) and isinstance(value, list) else "label"
            yield (
                f"entry {name!r:.60}",
                {"path": name, **(entry if isinstance(entry, dict) else {kind: entry})},
            )


def _table(records: Iterator[tuple[str, Any]], syntax: str, options: ListOptions) -> Parsed:
    head = list(itertools.islice(records, 1))
    names = head[0][1] if head and isinstance(head[0][1], dict) else ()
    return Parsed(columns.describe(names, syntax), columns.rows_of(itertools.chain(head, records), options))


def _coco(document: dict[str, Any]) -> Parsed:
    try:
        by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
        orphans = 0
        for annotation in document.get("annotations", []):
            orphans += annotation["image_id"] not in by_image
            by_image.get(annotation["image_id"], []).append(annotation)
        rows = [_coco_row(image, by_image[image["id"]]) for image in document["images"]]
        classes = numbered({category["name"]: category["id"] for category in document.get("categories", [])})
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"it looks like COCO, but an entry lacks a field or has a wrong one ({error})."
        ) from None
    notes = [f"{orphans:,} annotations name an image that it does not list."] * bool(orphans)
    return Parsed("COCO", rows, classes, notes=notes)


def _coco_row(image: dict[str, Any], annotations: list[dict[str, Any]]) -> Row:
    boxed = [annotation for annotation in annotations if "bbox" in annotation]
    fields = {
        "image_id": image["id"],
        "boxes": [[float(value) for value in annotation["bbox"]] for annotation in boxed],
        "categories": [int(annotation["category_id"]) for annotation in boxed],
        "captions": [annotation["caption"] for annotation in annotations if "caption" in annotation],
        "annotations": annotations,
    }
    name = image.get("file_name") or image["coco_url"]
    return Row(f"image {image['id']!r:.40}", [str(name)], [], fields)


def parse_parquet(path: str, options: ListOptions) -> Parsed:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError("it is Parquet, which needs the extra: pip install 'lmdbvid[parquet]'") from None

    def records() -> Iterator[tuple[str, Any]]:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
                yield from ((f"row {n}", row) for n, row in enumerate(rows, 1))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"it is a damaged Parquet file ({error}).") from None

    return _table(records(), "Parquet", options)
