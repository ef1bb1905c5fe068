"""A row in words: briefly for its card, and in full for the player."""

from __future__ import annotations

import bisect
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmdbvid.errors import LMDBVidError
from lmdbvid.format.columns import ColumnArray
from lmdbvid.packs.cell_types import as_json_value, as_number, is_null
from lmdbvid.packs.table import LABELS, Table, class_name
from lmdbvid.packs.video import Video, video_at
from lmdbvid.text import printable

from .columns import Columns, all_labels, fold, texts_in

_CAPTION_NAMES = ("text", "caption", "captions", "txt", "description", "prompt", "sentence", "task", "tasks")
_CARD_CHARACTERS = 300
_CHARACTERS_BEFORE_MATCH = 40
_FIELD_CHARACTERS = 2000  # until the reader asks for all
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def label_text(label: int, classes: Sequence[str]) -> str:
    return "(no class)" if label < 0 else printable(class_name(label, classes))


def number_text(value: float) -> str:
    if math.isnan(value):
        return "none"
    return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"


def card(columns: Columns, row: int, terms: Sequence[str], shown_columns: Sequence[str]) -> dict[str, Any]:
    """With the text that `terms` were found in, and the row's numbers in `shown_columns`."""
    try:
        video = video_at(columns.table, row)
        fields = video.row.fields()
        block = columns.block(row // columns.block_rows)
        numbers = {name: float(block.numbers(name)[row - block.rows.start]) for name in shown_columns}
    except LMDBVidError as error:
        return {"row": row, "key": f"row {row}", "error": str(error)}
    return _heading(columns.table, row, video) | {
        "caption": _caption(fields, [term for term in terms if term not in fold(video.key)]),
        "numbers": [f"{name} {number_text(value)}" for name, value in numbers.items()],
    }


def details(table: Table, row: int, video: Video, *, whole: bool) -> dict[str, Any]:
    fields = video.row.fields()
    if _is_class_list(fields.get(LABELS), video):
        del fields[LABELS]
    first = _caption_field(fields)
    names = sorted(fields, key=lambda name: name != first)
    return _heading(table, row, video) | {
        "row_id": video.row.row_id,
        "frames": video.num_frames,
        "seconds": video.duration,
        "first_frame": video.first_frame,
        "start_seconds": video.start_time,
        "has_audio": video.has_audio,
        "fields": [_field(name, _value_text(fields[name]), whole=whole) for name in names]
        + [_field(name, _array_text(video, name), whole=True) for name in video.arrays],
    }


def _heading(table: Table, row: int, video: Video) -> dict[str, Any]:
    labels = all_labels(video.label, video.row.get(LABELS))
    return {
        "row": row,
        "key": printable(video.key),
        "labels": [label_text(label, table.classes) for label in labels if label >= 0],
        "facts": _facts(video),
    }


def _is_class_list(value: Any, video: Video) -> bool:
    return isinstance(value, list) and value[:1] in ([], [video.label])


def _facts(video: Video) -> str:
    if not video.key:
        return "no media"
    size = f"{video.width}\N{MULTIPLICATION SIGN}{video.height}"
    length = f"{video.duration:.2f} s" if video.duration < 1 else f"{video.duration:.1f} s"
    if not video.num_frames:
        facts = [f"{length} of audio"]
    elif video.fps:
        frames = f"{video.num_frames:,} frame{'s' if video.num_frames > 1 else ''}"
        facts = [size, length, f"{frames} at {video.fps:.4g} fps"]
    else:
        facts = [size, "image"]
    facts.append(video.codec)
    if len(video.streams) > 1:
        facts.append(f"{len(video.streams)} streams")
    if video.damage:
        facts.append(f"damaged: {video.damage}")
    return ", ".join(facts)


def _caption_field(fields: dict[str, Any]) -> str | None:
    """One with a usual name, or else with such a word in its name: "short_caption", but not "context"."""
    names = [name for name, value in fields.items() if any(texts_in(value))]
    for usual in _CAPTION_NAMES:
        for name in names:
            if str(name).lower() == usual:
                return name
    for name in names:
        if set(re.findall("[a-z]+", str(name).lower())) & set(_CAPTION_NAMES):
            return name
    return None


def _caption(fields: dict[str, Any], terms: Sequence[str]) -> str:
    usual = _caption_field(fields)
    for name in sorted(fields, key=lambda name: name != usual):
        for text in texts_in(fields[name]):
            for term in terms:
                if term in fold(text):
                    excerpt = _cut(_from_near(term, text))
                    return excerpt if name == usual else f"{name}: {excerpt}"
    return "" if usual is None else _cut(" / ".join(texts_in(fields[usual])))


def _from_near(term: str, text: str) -> str:
    """Folding changes lengths, so the match's end is found as the shortest start of `text` that has it."""
    end = bisect.bisect_left(range(len(text)), True, key=lambda length: term in fold(text[:length]))
    start = end - len(term) - _CHARACTERS_BEFORE_MATCH
    if start <= 0:
        return text
    start = max(start, text.find(" ", start, end - len(term)) + 1)  # at a word, if the script has spaces
    return _ELLIPSIS + text[start:]


def _cut(text: str) -> str:
    return text if len(text) <= _CARD_CHARACTERS else text[:_CARD_CHARACTERS] + _ELLIPSIS


def _field(name: Any, text: str, *, whole: bool) -> dict[str, Any]:
    shown = text if whole else text[:_FIELD_CHARACTERS]
    return {"name": printable(str(name)), "text": shown, "characters_left_out": len(text) - len(shown)}


def _value_text(value: Any) -> str:
    """A list of texts has a line for each, a list of numbers has commas, and what is nested is JSON."""
    if isinstance(value, ColumnArray):
        value = as_number(value)
    if isinstance(value, ColumnArray):
        return value.describe()
    if is_null(value):
        return "(none)"
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, list) and value and all(isinstance(element, str) for element in value):
        return "\n".join(f"\N{BULLET} {element}" for element in value)
    if isinstance(value, list) and value and all(isinstance(element, int | float) for element in value):
        return ", ".join(map(_value_text, value))
    if isinstance(value, float):
        return str(value)
    indent = 2 if isinstance(value, dict) else None
    return json.dumps(as_json_value(value), ensure_ascii=False, indent=indent, default=str)


def _array_text(video: Video, name: str) -> str:
    entry = video.item.record["arrays"][name]
    how_many = "any number of " if "starts" in entry else ""
    return f"{how_many}{np.dtype(entry['dtype']).name}{entry['shape'] or ''} for each frame"
