"""Finding a dataset's shards, naming them, and opening them. Only this module knows where they lie."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from lmdbvid.errors import InputError, MediaError
from lmdbvid.io import paths
from lmdbvid.media.ingest.files import open_file
from lmdbvid.sources.folder import SHARD_SUFFIXES
from lmdbvid.sources.frame_names import natural_key
from lmdbvid.sources.item import Skipped

MAX_PATTERN_NAMES = 1_000_000
_BRACES = re.compile(r"\{(?:(?P<first>[0-9]{1,18})\.\.(?P<last>[0-9]{1,18})|(?P<choices>[^{}]*,[^{}]*))\}")
_PATTERN_SIGN = re.compile(r"[*?\[{]")


class ShardFile(NamedTuple):
    path: str
    name: str  # below the dataset's folder, as a rule without its suffix. Its samples' keys begin with this

    def lost(self, why: str, what: str) -> Skipped:
        """For samples that are missing because the file is damaged."""
        return Skipped(self.file_name, f"{why}, so {what} missing. Fetch it again, and import with --append")

    @property
    def file_name(self) -> str:
        """Below the dataset's folder, with its suffix."""
        return os.path.join(os.path.dirname(self.name), os.path.basename(self.path))


def open_shard(shard: ShardFile) -> BinaryIO:
    """Raises a MediaError that gives the reason."""
    if not isinstance(shard.path, paths.UrlPath):
        return open_file(shard.path)
    try:
        return shard.path.open()
    except FileNotFoundError as error:
        raise MediaError(f"it cannot be opened: {error.strerror}") from None


def is_pattern(path: str) -> bool:
    return _PATTERN_SIGN.search(path) is not None and not (paths.can_be_listed(path) and paths.exists(path))


def names_remote_shards(path: str) -> bool:
    """Told by the name alone, since asking about each of many would take a request."""
    return isinstance(path, paths.UrlPath) and path.lower().endswith(SHARD_SUFFIXES)


def root_of(path: str) -> str:
    """The folder that shards are named from: /data for /data, /data/a.tar and /data/part{1..3}/*.tar."""
    if not is_pattern(path):
        return paths.parent(path) if paths.is_file(path) else path
    while is_pattern(path) and paths.parent(path) != path:
        path = paths.parent(path)
    return path


def find_shards(path: str, suffixes: tuple[str, ...]) -> list[ShardFile]:
    """In natural order. `path` is a file, a folder or a pattern.

    A file that braces name is among them even if it is missing, so that it is listed as skipped.
    """
    try:
        files = [found for found in _paths(path) if found.lower().endswith(suffixes)]
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be listed: {error.strerror}.") from None
    if not any(map(paths.exists, files)):
        return []
    root = root_of(path)
    names = sorted({os.path.relpath(found, root) for found in files}, key=natural_key)
    stems = [_without_suffix(name, suffixes) for name in names]
    # a.tar keeps its suffix beside a.tgz or a/b.tar, so that no two shards can have a key in common.
    uses = Counter([*stems, *{str(folder) for name in names for folder in PurePosixPath(name).parents}])
    return [
        ShardFile(paths.join(root, name), stem if uses[stem] == 1 else name)
        for name, stem in zip(names, stems, strict=True)
    ]


def _without_suffix(name: str, suffixes: tuple[str, ...]) -> str:
    return name[: -max(len(suffix) for suffix in suffixes if name.lower().endswith(suffix))]


def _paths(path: str) -> Iterator[str]:
    if not is_pattern(path):
        yield from paths.files_below(path) if paths.is_folder(path) else [path]
        return
    root = root_of(path)  # whose own name may have brackets
    for name in _expand_braces(os.path.relpath(path, root)):
        matches = _matches(root, name.split("/")) if _PATTERN_SIGN.search(name) else [paths.join(root, name)]
        for found in matches:
            is_folder = not names_remote_shards(found) and paths.is_folder(found)
            yield from paths.files_below(found) if is_folder else [found]


def _matches(path: str, segments: list[str]) -> Iterator[str]:
    """As `glob` with recursive=True: "**" is any number of folders, and no wildcard fits a hidden name."""
    if not segments:
        yield path
        return
    first, *rest = segments
    if not _PATTERN_SIGN.search(first):
        if paths.exists(found := paths.join(path, first)):
            yield from _matches(found, rest)
        return
    try:
        entries = list(paths.entries(path))
    except OSError:
        return
    if first == "**":
        yield from _matches(path, rest)
    for entry in entries:
        if entry.name.startswith(".") and not first.startswith("."):
            continue
        found = paths.join(path, entry.name, entry.status)
        if first == "**" and entry.is_folder:
            yield from _matches(found, segments)
        elif first != "**" and fnmatch.fnmatchcase(entry.name, first) and (entry.is_folder or not rest):
            yield from _matches(found, rest)


def _expand_braces(pattern: str) -> list[str]:
    """As a shell does: "{a,b}-{09..10}" gives a-09, a-10, b-09 and b-10."""
    names, done = [""], 0
    for braces in _BRACES.finditer(pattern):
        if braces["choices"]:
            choices = braces["choices"].split(",")
        else:
            first, last = sorted([braces["first"], braces["last"]], key=int)
            numbers = range(int(first), int(last) + 1)[: MAX_PATTERN_NAMES + 1]
            choices = [str(number).zfill(len(first)) for number in numbers]
        if len(names) * len(choices) > MAX_PATTERN_NAMES:
            raise InputError(f"{pattern} names more than {MAX_PATTERN_NAMES:,} files. Give their folder.")
        names = [name + pattern[done : braces.start()] + choice for name in names for choice in choices]
        done = braces.end()
    return [name + pattern[done:] for name in names]
