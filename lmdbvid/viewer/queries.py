"""What the page asks of a pack. Each answer is plain data, of a size that does not grow with the pack."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import LMDBVidError
from ..store import sheet
from ..store.split import Rows
from ..store.store import Store
from ..text import printable

PAGE = 24
_SKIPPED_PAGE = 200
_SCAN_SECONDS = 1.0  # a search then answers with what it has, and the page asks for more
_CLIP_FRAMES = 30
_THUMBNAIL, _PLAYER = (150, 200), (432, 768)
_SECONDS = (0, 1, 2, 5, 10, 20, 60, 300, 1800)
_SIDES = (0, 128, 224, 256, 360, 480, 720, 1080, 2160)
_LONGEST_FIELD = 2000


class Queries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._summaries: dict[str, dict[str, Any]] = {}

    def _rows(self, split: str) -> Rows:
        return self._store.split(split) if split else self._store

    def summary(self, split: str = "") -> dict[str, Any]:
        if split not in self._summaries:
            rows, labels = self._rows(split), Counter[int]()
            lengths, sides = np.zeros(len(_SECONDS), int), np.zeros(len(_SIDES), int)
            for page in rows._pages():
                labels.update(page["label"].tolist())
                lengths += _histogram(page["seconds"][page["seconds"] > 0], _SECONDS)
                sides += _histogram(np.minimum(page["height"], page["width"])[page["width"] > 0], _SIDES)
            classes = rows.classes
            self._summaries[split] = {
                "path": printable(str(self._store.path)),
                "splits": self._store.splits,
                "rows": len(rows),
                "classes": [[str(n), _class(n, classes), count] for n, count in labels.most_common(10_000)],
                "lengths": _bars(_SECONDS, lengths, "s"),
                "sizes": _bars(_SIDES, sides, "px"),
            }
        return self._summaries[split]

    def rows(self, split: str = "", label: str = "", find: str = "", start: str = "0") -> dict[str, Any]:
        """The matches from row `start` on, and the row to go on from, if there is any."""
        rows, found = self._rows(split), list[int]()
        if not split and not label and (exact := self._store._snapshot.find(find)) is not None:
            return {"rows": [_describe(rows, exact)], "next": None}
        deadline, stop = time.monotonic() + _SCAN_SECONDS, None
        for first, numbers, items in _candidates(rows, int(start), int(label) if label else None):
            if time.monotonic() > deadline:
                stop = first
                break
            found += (n for n, item in zip(numbers, items, strict=True) if self._has(item, find))
            if len(found) > PAGE:
                stop = found[PAGE]
                break
        return {"rows": [_describe(rows, number) for number in found[:PAGE]], "next": stop}

    def _has(self, item: int, text: str) -> bool:
        return not text or text.casefold() in self._store._snapshot.key_of(item).casefold()

    def frames(self, row: str, split: str = "", first: str = "", stream: str = "") -> dict[str, Any]:
        """A stretch of frames to play or, without `first`, the middle one as a thumbnail."""
        video = self._rows(split)[int(row)]
        video = video.stream(stream) if stream else video
        indices = range(video.num_frames)[int(first) :][:_CLIP_FRAMES] if first else [video.num_frames // 2]
        pixels = video.read(
            indices, size=sheet.fit((video.height, video.width), _PLAYER if first else _THUMBNAIL)
        )
        return {
            "pictures": [sheet.data_url(Image.fromarray(frame)) for frame in pixels],
            "times": (video.times_of(indices) + video.start_time).tolist(),
            "offset": video.first_frame,
            "frames": video.num_frames,
        }

    def skipped(self, start: str = "0") -> dict[str, Any]:
        first = int(start)
        notes = list(itertools.islice(self._store.skipped(), first, first + _SKIPPED_PAGE + 1))
        return {
            "skipped": [[printable(key), printable(why)] for key, why in notes[:_SKIPPED_PAGE]],
            "next": first + _SKIPPED_PAGE if len(notes) > _SKIPPED_PAGE else None,
        }


def _candidates(rows: Rows, start: int, label: int | None) -> Iterator[tuple[int, list[int], list[int]]]:
    """For each page of rows from `start` on: where it begins, its rows with this label, and their items."""
    while start < len(rows):
        page = rows._page_from(start)
        places = np.arange(len(page)) if label is None else np.flatnonzero(page["label"] == label)
        numbers = (start + places).tolist()
        yield start, numbers, page["item"][places].tolist() if "item" in (page.dtype.names or ()) else numbers
        start += len(page)


def _describe(rows: Rows, number: int) -> dict[str, Any]:
    try:
        video = rows[number]
    except LMDBVidError as error:
        return {"row": number, "key": f"row {number}", "facts": str(error), "frames": 0, "fields": []}
    length = f"{video.num_frames:,} frames, {video.duration:.1f} s" if video.fps else "image"
    facts = (
        f"{video.width}x{video.height}, {length}" if video.num_frames else f"{video.duration:.1f} s of audio"
    )
    fields = {
        name: value for name, value in video.meta.items() if name != "labels" or len(str(value).split()) > 1
    }
    return {
        "row": number,
        "key": printable(video.key),
        "label": _class(video.label, video._classes) if video.label >= 0 else "",
        "facts": f"{facts}, {video.codec}" + f"; damaged: {video.damage}" * bool(video.damage),
        "frames": video.num_frames,
        "streams": video.streams,
        "fields": [[str(name), _text(value)[:_LONGEST_FIELD]] for name, value in fields.items()],
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def _class(label: int, classes: Any) -> str:
    return "(none)" if label < 0 else printable(sheet.class_name(label, classes))


def _histogram(values: NDArray[Any], edges: tuple[int, ...]) -> NDArray[np.int64]:
    return np.bincount(np.searchsorted(edges, values, "right") - 1, minlength=len(edges))


def _bars(edges: tuple[int, ...], counts: NDArray[np.int64], unit: str) -> list[tuple[str, int]]:
    names = [
        *(f"{low} to <{high} {unit}" for low, high in itertools.pairwise(edges)),
        f"{edges[-1]} {unit} or more",
    ]
    used = np.flatnonzero(counts)
    return [(names[n], int(counts[n])) for n in range(used[0], used[-1] + 1)] if len(used) else []
