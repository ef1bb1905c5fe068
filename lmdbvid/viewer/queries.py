"""What the page asks of a pack. Each answer is plain data, of a size that does not grow with the pack."""

from __future__ import annotations

import functools
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.packs.store import Split, Store, default_rows
from lmdbvid.packs.video import Video
from lmdbvid.text import printable

from . import describe
from .columns import Columns
from .histograms import Summary
from .pictures import Clip, thumbnails
from .search import Filter, Search, SortedSearch
from .wav import Wav

_ROWS_PER_ANSWER = 24
_LEFT_OUT_PER_ANSWER = 100
_MAX_FRAMES_PER_ANSWER = 30
_MAX_CLASS_NAMES = 10_000

_Value = TypeVar("_Value")


class _Recent(Generic[_Value]):
    """The few values that were used last."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: OrderedDict[Hashable, _Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if len(self._values) > self._most:
                self._values.popitem(last=False)
            return self._values[key]


class _OpenSplit:
    """Scans refer to their columns, so they are kept together, and forgotten together."""

    def __init__(self, videos: Store | Split) -> None:
        self.videos, self.columns = videos, Columns(videos.row_table)
        self.searches = _Recent[Search | SortedSearch](8)
        self.summaries = _Recent[Summary](8)
        self.clips = _Recent[Clip](4)

    def video(self, row: str) -> Video:
        return self.videos[_whole("row", row)]


class Queries:
    """Arguments are text, as they come in a URL. One that is empty was not given: no `split` is every item.

    `rows` and `summary` work for a moment, and answer with what they have. The page asks again until their
    `scanned` reaches their `total`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._splits = _Recent[_OpenSplit](2)
        self.version = store.row_table.pack.latest().version["id"]  # which a removal changes in any version

    def pack(self) -> dict[str, Any]:
        first = default_rows(self._store, None)
        return {
            "path": printable(str(self._store.path)),
            "version": self.version,
            "splits": self._store.splits,
            "training_split": first.name if isinstance(first, Split) else "",
        }

    def choices(self, split: str = "") -> dict[str, Any]:
        """What the filters offer."""
        columns = self._open(split).columns
        names = columns.table.classes
        return {
            "columns": columns.numeric,
            "classes": [
                {"label": str(label), "name": printable(name)}
                for label, name in enumerate(names[:_MAX_CLASS_NAMES])
                if name
            ],
            "classes_left_out": len(names[_MAX_CLASS_NAMES:]),
        }

    def rows(
        self,
        split: str = "",
        *,
        find: str = "",
        label: str = "",
        where: str = "",
        sort: str = "",
        order: str = "ascending",
        start: str = "0",
    ) -> dict[str, Any]:
        """A page of cards. `start` counts in the matches."""
        opened, wanted = self._open(split), Filter.parse(find, label, where)
        columns, first = opened.columns, _whole("start", start)
        descending = checks.choice("order", order, ("ascending", "descending")) == "descending"

        def begin() -> Search | SortedSearch:
            if sort:
                return SortedSearch(columns, wanted, sort, descending=descending)
            return Search(columns, wanted)

        search = opened.searches.get((wanted, sort, descending), begin)
        with search.lock:
            search.advance()
            rows = search.rows(first, _ROWS_PER_ANSWER)
            counts = search.progress() | {"matches": search.num_matches, "listed": search.num_listed}
        shown = [name for name in [sort, *(condition.column for condition in wanted.conditions)] if name]
        cards = columns.read_each(lambda row: describe.card(columns, row, wanted.terms, shown), rows)
        return counts | {"rows": cards, "page_rows": _ROWS_PER_ANSWER}

    def summary(self, split: str = "", *, find: str = "", label: str = "", where: str = "") -> dict[str, Any]:
        """The bars of the rows that match."""
        opened, wanted = self._open(split), Filter.parse(find, label, where)
        summary = opened.summaries.get(wanted, functools.partial(Summary, opened.columns, wanted))
        with summary.lock:
            summary.advance()
            return summary.progress() | summary.answer()

    def details(self, row: str, split: str = "", *, whole: str = "") -> dict[str, Any]:
        opened = self._open(split)
        return describe.details(
            opened.columns.table, _whole("row", row), opened.video(row), whole=bool(whole)
        )

    def frames(
        self, row: str, split: str = "", *, first: str = "", seconds: str = "", count: str = "1"
    ) -> dict[str, Any]:
        """`count` frames from `first`, or from the one on screen at `seconds`. With neither, thumbnails."""
        opened = self._open(split)
        if not first and not seconds:
            return {"thumbnails": thumbnails(opened.video(row))}
        clip = opened.clips.get(row, lambda: Clip(opened.video(row)))
        video = clip.video
        if not video.num_frames:
            return {"first": 0, "times": [0, video.duration], "streams": clip.streams([])}
        start = _whole("first", first) if first else int(video.frames_at(float(seconds)))
        checks.position(start, video.num_frames, repr(video.key))
        stop = min(start + min(max(1, _whole("count", count)), _MAX_FRAMES_PER_ANSWER), video.num_frames)
        times = video.times_of(range(start, min(stop + 1, video.num_frames))).tolist()
        if stop == video.num_frames:
            times.append(video.duration)
        # `times` has one more than the pictures: when the last of them ends.
        return {"first": start, "times": times, "streams": clip.streams(range(start, stop))}

    def sound(self, row: str, split: str = "") -> Wav:
        return Wav(self._open(split).video(row))

    def left_out(self, kind: str, split: str = "", *, start: str = "0") -> dict[str, Any]:
        """Names and reasons. There is no `total` of skipped files, since counting would read them all."""
        checks.choice("kind", kind, ("skipped", "rows_without_file", "files_without_row"))
        first, total = _whole("start", start), None
        stop = first + _LEFT_OUT_PER_ANSWER + 1  # one more shows whether there are more
        videos = self._open(split).videos
        if kind == "skipped":
            found = list(itertools.islice(self._store.skipped(), first, stop))
        elif listed := (table := videos.row_table).split:
            numbers = range(listed["about"]["rows_without_file"])
            if kind == "files_without_row":
                numbers = range(numbers.stop, numbers.stop + listed["about"]["files_without_row"])
            found, total = [table.unmatched_at(number) for number in numbers[first:stop]], len(numbers)
        else:
            found = []
        return {
            "entries": [[printable(name), printable(why)] for name, why in found[:_LEFT_OUT_PER_ANSWER]],
            "next": first + _LEFT_OUT_PER_ANSWER if len(found) > _LEFT_OUT_PER_ANSWER else None,
            "total": total,
        }

    def _open(self, split: str) -> _OpenSplit:
        return self._splits.get(split, lambda: _OpenSplit(self._store.split(split) if split else self._store))


def _whole(name: str, text: str) -> int:
    if not text.isdecimal():
        raise InputError(f"{name} must be a whole number, 0 or more, and not {text!r}.")
    return int(text)
