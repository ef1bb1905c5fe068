"""Finding the file that a row means."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.media.suffixes import SIDECAR_SUFFIXES, kind_of
from lmdbvid.scratch import DiskSet, from_blob, temporary_database, to_blob
from lmdbvid.text import composed

from .cells import has_media_suffix

_MAX_CANDIDATES = 50


class _Path(NamedTuple):
    """A path from its end: "data/Run/a.mp4" has the parts ["a", "Run", "data"], and the suffix ".mp4"."""

    parts: list[str]
    suffix: str  # empty unless it is a media suffix

    @classmethod
    def parse(cls, text: str) -> _Path:
        text = composed(text).replace("\\", "/")
        folders = [part for part in text.split("/") if part not in ("", ".")]
        name = folders.pop() if folders else ""
        stem, suffix = os.path.splitext(name) if has_media_suffix(name) else (name, "")
        return cls([stem, *reversed(folders)], suffix)

    def search_key(self, num_parts: int | None = None) -> bytes:
        """Such as b"a/run/data/". Paths that end alike begin alike here, so an index finds them."""
        return to_blob("".join(f"{part}/" for part in self.parts[:num_parts]).casefold())

    def search_ranges(self) -> Iterator[tuple[bytes, bytes]]:
        """The lowest and highest search key of the files that this path may mean, best first."""
        whole = self.search_key()
        yield whole, whole
        yield whole, whole[:-1] + b"0"  # longer paths: "0" follows "/", so "a/run/data/" < "a/run0"
        for num_parts in range(len(self.parts) - 1, 0, -1):  # shorter paths
            shorter = self.search_key(num_parts)
            yield shorter, shorter

    def has_same_case(self, other: _Path) -> bool:
        return all(mine == theirs for mine, theirs in zip(self.parts, other.parts, strict=False))


class Matcher:
    """A name finds a key if one ends with the other: lists omit folders, or carry another machine's.

    The suffix may be left out, and case is ignored where that leaves one file.
    """

    def __init__(self, keys: Iterable[str], all_names: Callable[[], Iterable[str]] | None = None) -> None:
        """With `all_names` of the list, a name also finds a file in another format that none names."""
        self._all_names = all_names
        self._database = database = temporary_database(self)
        # `listed_as` is the longest name that a row has found the file by, or NULL.
        database.execute("CREATE TABLE file (id INTEGER PRIMARY KEY, key, search_key, listed_as)")
        files = (
            (to_blob(key), _Path.parse(key).search_key())
            for key in keys
            if not key.lower().endswith(SIDECAR_SUFFIXES)
        )
        database.executemany("INSERT INTO file (key, search_key) VALUES (?, ?)", files)
        database.execute("CREATE INDEX by_search_key ON file (search_key)")

    def find(self, names: list[str], where: str) -> str | None:
        """The key that a row names, which then counts as listed."""
        name, files = self._fitting(names)
        if not files and self._all_names:
            name, files = self._fitting(names, any_format=True)
            files = {key: file_id for key, file_id in files.items() if key not in self._named}
        if len(files) > 1:
            one, other, *_ = files
            raise InputError(
                f"{where}: {name!r} could be {one!r} or {other!r}. Write its whole path in the list."
            )
        for key, file_id in files.items():
            self._mark_listed(file_id, key, name, where)
        return next(iter(files), None)

    def look_up(self, names: list[str]) -> str | None:
        """As `find`, for names that may be no paths at all. It marks nothing, and takes any that fits."""
        _, files = self._fitting(names)
        return next(iter(files), None)

    @functools.cached_property
    def _named(self) -> DiskSet:
        names = self._all_names() if self._all_names else ()
        return DiskSet(key for name in names if has_media_suffix(name) for key in self._fitting([name])[1])

    def _fitting(self, names: list[str], *, any_format: bool = False) -> tuple[str, dict[str, int]]:
        """The first of the names that fits any file, and the ids of those files by their keys."""
        for name in filter(None, names):
            path = _Path.parse(name)
            for lowest, highest in path.search_ranges():
                found = self._database.execute(
                    "SELECT id, key FROM file WHERE search_key BETWEEN ? AND ? LIMIT ?",
                    (lowest, highest, _MAX_CANDIDATES),
                )
                file_ids = {from_blob(key): file_id for file_id, key in found}
                if keys := _best_fitting(path, file_ids, any_format=any_format):
                    return name, {key: file_ids[key] for key in keys}
        return "", {}

    def unlisted(self) -> Iterator[str]:
        """The keys that `find` has never returned."""
        for (key,) in self._database.execute("SELECT key FROM file WHERE listed_as IS NULL"):
            yield from_blob(key)

    def _mark_listed(self, file_id: int, key: str, name: str, where: str) -> None:
        """Two paths that differ in a folder are two files, and at most one of them is this one."""
        (listed_as,) = self._database.execute("SELECT listed_as FROM file WHERE id = ?", [file_id]).fetchone()
        if listed_as is not None:
            earlier = from_blob(listed_as)
            ours, theirs = _Path.parse(name).search_key(), _Path.parse(earlier).search_key()
            if not ours.startswith(theirs) and not theirs.startswith(ours):
                raise InputError(
                    f"{where}: {name!r} and an earlier row's {earlier!r} both end with {key!r}. "
                    "Pack a folder that holds both, or list one of them."
                )
            name = max(name, earlier, key=len)
        self._database.execute("UPDATE file SET listed_as = ? WHERE id = ?", [to_blob(name), file_id])


def _best_fitting(path: _Path, keys: Iterable[str], *, any_format: bool) -> list[str]:
    """Of keys that end like the path, those that are spelled most like it. An image never fits a video."""
    exact, same_case, any_case = [], [], []
    for key in keys:
        candidate = _Path.parse(key)
        if any_format:
            is_like = kind_of(path.suffix) == kind_of(candidate.suffix)
        else:
            is_like = path.suffix.lower() == candidate.suffix.lower()
        if path.suffix and not is_like:
            continue
        if not path.has_same_case(candidate):
            any_case.append(key)
        elif path.suffix == candidate.suffix:
            exact.append(key)
        else:
            same_case.append(key)
    return exact or same_case or any_case
