"""A list, with the keys that its rows mean. That also tells which of its columns hold media."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.scratch import DiskList

from .cells import has_media_suffix
from .columns import MEDIA_COLUMNS, PATH_COLUMNS, normal
from .formats.choose import errors_naming
from .listing import Listing
from .match import Matcher
from .media import as_list, names_in
from .row import ListedRow

_TRIES = 100  # a column none of whose first names finds a file is about something else


class Found(NamedTuple):
    """A row's keys. The first column that has any holds the row's first medium."""

    keys: dict[str, str | list[str]]  # by column
    missing: str | None = None  # a name that finds no file, for which the row is left out

    def all(self) -> list[str]:
        return [key for keys in self.keys.values() for key in as_list(keys)]


class Matched:
    """It is immutable. After the keys have changed, make another.

    Attributes:
        media_columns: Whether each holds lists.
        doubts: A note for each column that may hold media, and was not taken to.
    """

    def __init__(self, listing: Listing, keys: Iterable[str], known_columns: Collection[str] = ()) -> None:
        """`known_columns` are the media columns of a split that the rows are added to."""
        self.listing, self._matcher = listing, Matcher(keys, functools.partial(_all_names, listing))
        self.doubts: list[str] = []
        candidates = listing.columns.candidates
        with errors_naming(listing.path):
            others = self._given_columns() or self._found_columns(known_columns)
            paths = [column for column, candidate in candidates.items() if candidate.is_path]
            # A column such as "id" or "key" only stands in for a path where nothing else names the media.
            self._uses_paths = not others or set(paths) <= set(others) or self._paths_are_media(others)
            columns = dict.fromkeys([*(paths if self._uses_paths else []), *others])
            if not columns and not known_columns:
                row = next(iter(listing.rows))
                raise InputError(
                    f"{row.where} has no column with a path among {list(row.fields)[:12]}. Name it with "
                    "--path-column, or several with --media-column."
                )
            self._others = others
            self._may_lack_media = all(column in others or column in MEDIA_COLUMNS for column in columns)
            self._found = DiskList(map(self._find, listing.rows))
        self.media_columns = {
            column: candidates[column].has_lists and not candidates[column].has_single_names
            for column in columns
        }

    def _given_columns(self) -> list[str]:
        survey, columns = self.listing.columns, list(map(normal, self.listing.options.media_columns))
        for column in columns:
            if column in survey.others:
                raise InputError(
                    f"{survey.others[column]}: {column!r} is neither a path nor a list of paths."
                )
            if column not in survey.candidates:
                raise InputError(
                    f"it has no column {column!r}, only {self.listing.fields[:12]}. Check --media-column."
                )
        return list(dict.fromkeys([*columns, *self._conventional_columns()])) if columns else []

    def _conventional_columns(self) -> list[str]:
        """Beside a path, "video" may also be the name of a recording, and "audio" a yes or a no."""
        columns = []
        for column, candidate in self.listing.columns.candidates.items():
            if column not in MEDIA_COLUMNS or not (candidate.names or candidate.has_lists):
                continue
            is_certain = candidate.is_path or candidate.with_suffix or not candidate.names
            if is_certain or self._count_found(column)[0]:
                columns.append(column)
        return columns

    def _found_columns(self, known: Collection[str]) -> list[str]:
        columns = self._conventional_columns()
        paths = [column for column, candidate in self.listing.columns.candidates.items() if candidate.is_path]
        for column, candidate in self.listing.columns.candidates.items():
            if column in columns or paths == [column] or (column.endswith("id") and column in PATH_COLUMNS):
                continue
            if column in known and not candidate.is_path:
                columns.append(column)
            else:
                num_found, num_new, example = self._count_found(column)
                if num_found == candidate.names and num_new:
                    columns.append(column)
                elif num_new and candidate.with_suffix == candidate.names:
                    self.doubts.append(
                        f"The column {column!r} is taken as text, since {example!r} finds no file, although "
                        f"{num_found:,} of its names do. If it holds media, pass --media-column {column}."
                    )
        return [column for column in self.listing.columns.candidates if column in columns]

    def _count_found(self, column: str) -> tuple[int, int, str]:
        """How many of its names find a file, how many not the row's own, and one that finds none."""
        num_found = num_new = num_missed = 0
        example = ""
        candidate = self.listing.columns.candidates[column]
        may_miss = column in MEDIA_COLUMNS or candidate.with_suffix == candidate.names
        for row in self.listing.rows:
            for name in as_list(self.listing.names_in(row, column)):
                key = self._matcher.look_up([name])
                if key is None or not (may_miss or has_media_suffix(name) or key == name):
                    num_missed, example = num_missed + 1, example or name
                    if not may_miss or (num_missed == _TRIES and not num_found):
                        return 0, 0, example
                else:
                    num_found += 1
                    num_new += bool(num_new) or key != self._matcher.look_up(row.names) or row.column == "key"
        return num_found, num_new, example

    def _paths_are_media(self, others: list[str]) -> bool:
        rows = (row for row in self.listing.rows if row.names and row.column not in others)
        return any(
            row.column not in ("id", "key", "video_id", "image_id") or self._is_own(row, others)
            for row in rows
        )

    def _is_own(self, row: ListedRow, others: list[str]) -> bool:
        """Whether its id finds a file that none of the other columns has."""
        key = self._matcher.look_up(row.names)
        names = (name for column in others for name in as_list(self.listing.names_in(row, column)))
        return key is not None and all(key != self._matcher.look_up([name]) for name in names)

    def _find(self, row: ListedRow) -> Found:
        keys: dict[str, str | list[str]] = {}
        if row.names and self._uses_paths:
            first = self._matcher.find(row.names, row.where)
            if first is None:
                return Found({}, row.names[-1])
            keys[row.column] = first
        for column in self._others if row.column in self._others or not keys else [row.column, *self._others]:
            names = self.listing.names_in(row, column) if column in self._others or row.has_list else None
            if names is None or (column in keys and not row.has_list):
                continue
            found = []
            for name in as_list(names):
                if (key := self._matcher.find([name], row.where)) is None:
                    return Found({}, name)
                found.append(key)
            keys[column] = found if isinstance(names, list) else found[0]
        return Found(keys, None if any(keys.values()) or self._may_lack_media else "")

    def __iter__(self) -> Iterator[tuple[ListedRow, Found]]:
        return zip(self.listing.rows, self._found, strict=True)

    def unlisted(self) -> Iterator[str]:
        """The keys that no row names."""
        return self._matcher.unlisted()


def _all_names(listing: Listing) -> Iterator[str]:
    for row in listing.rows:
        yield from row.names
        for column in listing.columns.candidates:
            yield from as_list(listing.names_in(row, column))


def whole_keys(listing: Listing, has_key: Callable[[str], bool]) -> set[str] | None:
    """The keys that a list names, if it writes each whole. Then `Matched` needs no others."""
    keys, given = set[str](), set(map(normal, listing.options.media_columns))
    for row in listing.rows:
        needed, possible = row.names[:1], list[str]()
        for column in listing.columns.candidates:
            for name in as_list(names_in(row.fields.get(column))):
                is_needed = column in given or column in MEDIA_COLUMNS or has_media_suffix(name)
                (needed if is_needed else possible).append(name)
        if not all(map(has_key, needed)):
            return None
        keys.update(needed, filter(has_key, possible))
    return keys
