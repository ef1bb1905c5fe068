"""A row in words: briefly for its card, and in full for the player."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmdbvid import checks
from lmdbvid.errors import LMDBVidError
from lmdbvid.format.columns import ColumnArray
from lmdbvid.format.schema import NO_ITEM
from lmdbvid.packs.batch import BUILT_IN_NUMBERS
from lmdbvid.packs.cell_types import as_json_value, as_number, is_null
from lmdbvid.packs.names import TableColumn
from lmdbvid.packs.table import LABELS, StoredRow, Table, all_labels, class_name
from lmdbvid.packs.video import Excerpt, Video, video_at
from lmdbvid.packs.words import spelled, texts_in, words_of
from lmdbvid.text import printable

Marked = list[str]  # a text in parts, of which every second is what the search has found

_CAPTION_NAMES = ("text", "caption", "captions", "txt", "description", "prompt", "sentence", "task", "tasks")
_CARD_CHARACTERS = 300
_CHARACTERS_BEFORE_MATCH = 40
_FIELD_CHARACTERS = 2000  # until the reader asks for all
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def number_text(value: float) -> str:
    if not isinstance(value, float):
        return json.dumps(value)
    return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"


def media(video: Video) -> list[tuple[str, int]]:
    """The name and the item of each of a row's media."""
    found = []
    for column, numbers in video.row.media().items():
        if isinstance(numbers, list):
            found += [(f"{column} {place}", number) for place, number in enumerate(numbers)]
        elif numbers is not None and numbers != NO_ITEM:
            found.append((column, numbers))
    return found


def medium_at(video: Video, place: int) -> Video:
    """As in `Video.media`, but without opening the others. The first is the row itself."""
    listed = media(video)
    _, number = listed[checks.position(place, len(listed), "The row's list of media")]
    return Video(StoredRow(video.row.table.pack.items, number)) if place else video


def card(table: Table, row: int, terms: Sequence[str], shown: Sequence[TableColumn]) -> dict[str, Any]:
    """With the text that `terms` were found in, and the row's numbers in the `shown` columns."""
    row_id = str(table.rows.row_ids(table.subset.positions(np.array([row])))[0])  # too long for JavaScript
    try:
        video = video_at(table, row)
        fields, num_media = video.row.fields(), len(media(video))
    except LMDBVidError as error:
        return {"row_id": row_id, "key": [f"row_id {row_id}"], "error": str(error)}
    named = [video.key, *_classes(video)]
    field, caption = _caption(fields, [term for term in terms if not any(_has(text, term) for text in named)])
    values = {column.name: _value_in(column, video, fields) for column in shown}
    return {
        "row_id": row_id,
        "key": _marked(printable(video.key), terms),
        "labels": [_marked(name, terms) for name in _classes(video)],
        "facts": _facts(video) + (f", the first of {num_media} media" if num_media > 1 else ""),
        "field": field,
        "caption": _marked(caption, terms),
        "numbers": [
            f"{name} {number_text(n)}"
            for name, n in values.items()
            if isinstance(n, int | float) and not is_null(n)
        ],
    }


def _value_in(column: TableColumn, video: Video, fields: dict[str, Any]) -> Any:
    if column.field is None:
        return video.row.built_in(column.built_in) if column.built_in in BUILT_IN_NUMBERS else None
    value = fields.get(column.field)
    return as_number(value) if isinstance(value, ColumnArray) else value


def details(video: Video, medium: Video, *, whole: bool) -> dict[str, Any]:
    """Of a row, and of the one of its media that is on screen."""
    fields = video.row.fields()
    if _is_class_list(fields.get(LABELS), video):
        del fields[LABELS]
    first = _caption_field(fields)
    names = sorted(fields, key=lambda name: name != first)
    return {
        "key": printable(medium.key),
        "labels": _classes(video),
        "facts": _facts(medium),
        "media": [printable(name) for name, _ in media(video)],
        "frames": medium.num_frames,
        "seconds": medium.duration,
        "first_frame": medium.first_frame,
        "start_seconds": medium.start_time,
        "has_audio": medium.has_audio,
        "fields": [_field(name, _value_text(fields[name]), whole=whole) for name in names]
        + [_field(name, _array_text(medium, name), whole=True) for name in medium.arrays],
    }


def _classes(video: Video) -> list[str]:
    labels = all_labels(video.label, video.row.get(LABELS))
    return [printable(class_name(label, video.row.table.classes)) for label in labels]


def _is_class_list(value: Any, video: Video) -> bool:
    return isinstance(value, list) and value[:1] in ([], [video.label])


def _facts(video: Video) -> str:
    if not video.key:
        return "no media"
    size = f"{video.width}\N{MULTIPLICATION SIGN}{video.height}"
    length = f"{video.duration:.2f} s" if video.duration < 1 else f"{video.duration:.1f} s"
    if not math.isclose(video.duration, Video(video.row, Excerpt()).duration, rel_tol=1e-6):  # a span
        length = f"{video.start_time:.2f} to {video.start_time + video.duration:.2f} s"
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
    names = [name for name, value in fields.items() if _is_text(value)]
    for usual in _CAPTION_NAMES:
        for name in names:
            if str(name).lower() == usual:
                return name
    for name in names:
        if set(re.findall("[a-z]+", str(name).lower())) & set(_CAPTION_NAMES):
            return name
    return None


def _is_text(value: Any) -> bool:
    return not isinstance(value, int) and any(texts_in([value]))


def _caption(fields: dict[str, Any], terms: Sequence[str]) -> tuple[str, str]:
    """The name of the field that has one of `terms`, and the text around that. Or else the usual caption."""
    usual = _caption_field(fields)
    for name in sorted(fields, key=lambda name: name != usual):
        for text in texts_in([fields[name]]):
            if name != LABELS and (found := [term for term in terms if _has(text, term)]):
                start, _ = _found(text, found)[0]
                return "" if name == usual else printable(str(name)), _cut(_from_near(start, text))
    return "", "" if usual is None else _cut(" / ".join(texts_in([fields[usual]])))


def _has(text: str, term: str) -> bool:
    return term in f" {words_of(text)} "


def _found(text: str, terms: Sequence[str]) -> list[tuple[int, int]]:
    """The start and the end of each place that has one of the terms."""
    if not terms:
        return []
    spellings = [spelled(character) for character in text]
    origins = [place for place, spelling in enumerate(spellings) for _ in spelling] + [len(text)]
    matches = re.finditer("|".join(map(_pattern, terms)), "".join(spellings))
    return [(origins[one.start()], max(origins[one.end() - 1] + 1, origins[one.end()])) for one in matches]


def _pattern(term: str) -> str:
    words = " +".join(map(re.escape, term.split()))
    return rf"(?<![^ ]){words}(?![^ ])" if term.startswith(" ") else words


def _marked(text: str, terms: Sequence[str]) -> Marked:
    cuts = [0, *(place for span in _found(text, terms) for place in span), len(text)]
    return [text[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(cuts, max))]


def _from_near(match: int, text: str) -> str:
    start = match - _CHARACTERS_BEFORE_MATCH
    if start <= 0:
        return text
    return (
        _ELLIPSIS + text[max(start, text.find(" ", start, match) + 1) :]
    )  # at a word, if the script has spaces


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
