"""What the page asks of a pack. Each answer is plain data, of a size that does not grow with the pack."""

from __future__ import annotations

import functools
import itertools
import threading
from typing import Any

import numpy as np

from lmdbvid import checks
from lmdbvid.compat import cached_property
from lmdbvid.errors import InputError, UnknownKeyError
from lmdbvid.packs.batch import read_ahead
from lmdbvid.packs.cell_types import as_unicode
from lmdbvid.packs.pack import DEFAULT_SPLIT, Pack
from lmdbvid.packs.table import Table
from lmdbvid.packs.video import Video, video_at
from lmdbvid.text import printable

from . import describe
from .bars import MAX_CLASSES, Bars
from .filters import Filter, command
from .pictures import Clip, thumbnails
from .search import Order, Search
from .wav import Wav

_ROWS_PER_ANSWER = 24
_LEFT_OUT_PER_ANSWER = 100
_MAX_FRAMES_PER_ANSWER = 30
_KEPT_SPLITS = 2
_LISTED_VERSIONS = 50  # the latest; those with a tag are listed too


class OpenPack:
    """The pack as it was when the page was loaded, and its versions up to then."""

    def __init__(self, pack: Pack) -> None:
        """`pack` is the version that the page opens on."""
        self._first, self._latest = pack, pack.latest()
        self.latest_id, self.tags = self._latest.version["id"], self._latest.manifest["tags"]
        self._splits: dict[tuple[str, str], Queries] = {}
        self._lock = threading.Lock()

    def _at(self, at: str) -> Pack:
        latest = self._latest
        return Pack(latest.folder, latest.manifest, latest.number_of(at)) if at else self._first

    def split(self, at: str, name: str) -> Queries:
        """No `name` is every item. What was read of the last few splits stays."""
        with self._lock:
            if (at, name) not in self._splits:
                pack = self._at(at)
                queries = Queries(pack.table(name) if name else pack.items)
                self._splits = dict([*self._splits.items(), ((at, name), queries)][-_KEPT_SPLITS:])
            return self._splits[at, name]

    def about(self, at: str = "") -> dict[str, Any]:
        pack, tags = self._at(at), self.tags
        versions = {one["number"]: one for one in itertools.islice(self._latest.history(), _LISTED_VERSIONS)}
        for number in {*tags.values(), pack.version["number"]} - versions.keys():
            versions[number] = self._at(str(number)).version
        return {
            "path": printable(str(pack.path)),
            "opened": self.latest_id,
            "splits": pack.split_names,
            "first_split": DEFAULT_SPLIT if DEFAULT_SPLIT in pack.split_names else "",
            "version": pack.version["number"],
            "versions": [
                {
                    "number": number,
                    "summary": printable(versions[number]["summary"]),
                    "splits": list(versions[number]["splits"]),
                    "tags": [tag for tag in tags if tags[tag] == number],
                }
                for number in sorted(versions, reverse=True)
            ],
        }


class Queries:
    """Of one split. Arguments are text, as they come in a URL, and one that is empty was not given.

    `rows`, `neighbour` and `bars` work for a moment, and answer with what they have. The page asks again
    until their `scanned` reaches their `total`.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._search = table, Search(table)
        self._bars = Bars(self._search)
        self._clips: dict[tuple[str, str], Clip] = {}  # the one that is being played

    def choices(self) -> dict[str, Any]:
        """What the filters offer."""
        classes = [as_unicode(name) for name in self._table.classes if name]
        return {
            "columns": [column.name for column in self._search.names.default],
            "classes": classes[:MAX_CLASSES],
            "classes_left_out": len(classes[MAX_CLASSES:]),
        }

    def rows(
        self,
        *,
        find: str = "",
        label: str = "",
        where: str = "",
        sort: str = "",
        order: str = "ascending",
        start: str = "0",
    ) -> dict[str, Any]:
        """A page of cards. `start` counts in the matches."""
        wanted, ordered = Filter.parse(find, label, where), self._order(sort, order)
        page = self._search.page(wanted, ordered, _whole("start", start), _ROWS_PER_ANSWER)
        shown = [*filter(None, [ordered.column]), *page.tested]
        card = functools.partial(describe.card, self._table, terms=wanted.terms, shown=shown)
        return {
            "total": len(self._table),
            "scanned": page.scanned,
            "matches": page.num_matches,
            "rows": list(read_ahead(self._table, card, page.rows, _ROWS_PER_ANSWER)),
            "page_rows": _ROWS_PER_ANSWER,
            "command": command(self._table, wanted),
        }

    def neighbour(
        self,
        row_id: str,
        way: str,
        *,
        find: str = "",
        label: str = "",
        where: str = "",
        sort: str = "",
        order: str = "ascending",
    ) -> dict[str, Any]:
        """The match after a row or before it, if there is one, and its `place` among the matches."""
        wanted, ordered = Filter.parse(find, label, where), self._order(sort, order)
        step = 1 if checks.choice("way", way, ("next", "previous")) == "next" else -1
        scanned, place = self._search.place_beside(wanted, ordered, self._row(row_id), step)
        rows = [] if place is None or place < 0 else self._search.page(wanted, ordered, place, 1).rows
        return {
            "total": len(self._table),
            "scanned": scanned,
            "row_id": str(self._table.row(rows[0]).row_id) if rows else None,
            "place": place,
            "page_rows": _ROWS_PER_ANSWER,
        }

    def bars(self, *, find: str = "", label: str = "", where: str = "") -> dict[str, Any]:
        return self._bars.of(Filter.parse(find, label, where)) | {"total": len(self._table)}

    def details(self, row_id: str, *, medium: str = "", whole: str = "") -> dict[str, Any]:
        return describe.details(self._medium(row_id, ""), self._medium(row_id, medium), whole=bool(whole))

    def thumbnails(self, row_id: str, *, medium: str = "") -> dict[str, Any]:
        """Of one medium, or else of the row's first few."""
        video = self._medium(row_id, medium)
        media = (
            [video] if medium else (describe.medium_at(video, n) for n in range(len(describe.media(video))))
        )
        return {"thumbnails": thumbnails(media)}

    def frames(
        self, row_id: str, *, medium: str = "", first: str = "0", seconds: str = "", count: str = "1"
    ) -> dict[str, Any]:
        """`count` frames from `first`, or from the one on screen at `seconds`. Both count within the row."""
        clip = self._clips.get((row_id, medium)) or Clip(self._medium(row_id, medium))
        self._clips, video = {(row_id, medium): clip}, clip.video
        if not video.num_frames:
            return {"first": 0, "times": [0, video.duration], "streams": clip.streams([])}
        start = int(video.frames_at(float(seconds))) if seconds else _whole("first", first)
        checks.position(start, video.num_frames, repr(video.key))
        stop = min(start + min(max(1, _whole("count", count)), _MAX_FRAMES_PER_ANSWER), video.num_frames)
        times = video.times_of(range(start, min(stop + 1, video.num_frames))).tolist()
        if stop == video.num_frames:
            times.append(video.duration)
        # `times` has one more than the pictures: when the last of them ends.
        return {"first": start, "times": times, "streams": clip.streams(range(start, stop))}

    def sound(self, row_id: str, *, medium: str = "") -> Wav:
        return Wav(self._medium(row_id, medium))

    def left_out(self, kind: str, *, start: str = "0") -> dict[str, Any]:
        """Names and reasons."""
        checks.choice("kind", kind, ("skipped", "rows_without_file", "files_without_row"))
        first = _whole("start", start)
        stop = first + _LEFT_OUT_PER_ANSWER
        if kind == "skipped":
            found, total = list(itertools.islice(self._table.pack.skipped(), first, stop)), self._num_skipped
        elif split := self._table.split:
            numbers = range(split["about"]["rows_without_file"])
            if kind == "files_without_row":
                numbers = range(numbers.stop, numbers.stop + split["about"]["files_without_row"])
            found, total = [self._table.unmatched_at(number) for number in numbers[first:stop]], len(numbers)
        else:
            found, total = [], 0
        return {"entries": [[printable(name), printable(why)] for name, why in found], "total": total}

    @cached_property
    def _num_skipped(self) -> int:
        return sum(1 for _ in self._table.pack.skipped())

    def _order(self, sort: str, order: str) -> Order:
        descending = checks.choice("order", order, ("ascending", "descending")) == "descending"
        return Order(self._search.names.require(sort) if sort else None, descending)

    def _row(self, row_id: str) -> int:
        table = self._table
        (row,) = table.subset.rows(table.rows.positions_of_row_ids(np.array([_whole("row_id", row_id)])))
        if row < 0:
            raise UnknownKeyError(
                f"{table.title} has no row_id {row_id}. It was removed, or is in another split or version."
            )
        return int(row)

    def _medium(self, row_id: str, medium: str) -> Video:
        """By its place among the row's media. Without one, the row itself."""
        video = video_at(self._table, self._row(row_id))
        return describe.medium_at(video, _whole("medium", medium)) if medium else video


def _whole(name: str, text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise InputError(f"{name} must be a whole number, 0 or more, and not {text!r}.")
    return int(text)
