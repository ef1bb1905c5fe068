"""Finding the items of a folder that an earlier release unpacked, from the names of its files alone."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from lmdbvid.errors import InputError
from lmdbvid.scratch import DiskList, KeyNumbers, sorted_on_disk
from lmdbvid.sources.item import MAIN_STREAM

from . import names
from .index import ItemEntry, StreamEntry, errors_naming, read_lines

_FRAME_FILE = re.compile(r"([0-9]{6,8})\.[a-z0-9]+")
_SOUND_SUFFIXES = (".aac", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav")
_FILES_TO_SAMPLE = 1000


def is_unpacked(root: Path) -> bool:
    """A pack without labels or splits left only the files of its `meta` as a sign."""
    if (root / names.list_file(names.LABELS, names.LIST_SUFFIX)).is_file() or split_names(root):
        return True
    sample = itertools.islice(files_below(root), _FILES_TO_SAMPLE)
    try:
        return any(path.endswith(names.META_SUFFIX) and _owner_of(root, path) for path in sample)
    except InputError:  # a folder that cannot be listed may not matter to another layout
        return False


def split_names(root: Path) -> list[str]:
    lists = sorted((root / names.ANNOTATIONS).glob(f"{names.SPLIT_PREFIX}*{names.LIST_SUFFIX}"))
    return [path.stem.removeprefix(names.SPLIT_PREFIX).replace("%2F", "/") for path in lists]


def files_below(root: Path) -> Iterator[str]:
    """In no order, and without hidden ones."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with errors_naming(root / folder), os.scandir(root / folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "lost+found":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    yield folder + entry.name


def find_items(root: Path) -> Iterator[ItemEntry]:
    """In the order of the list of labels or, without one, sorted."""
    finder = _Finder(root)
    has_labels = (root / names.list_file(names.LABELS, names.LIST_SUFFIX)).is_file()
    paths = _listed_paths(root, names.LABELS) if has_labels else finder.item_paths()
    return map(finder.describe, paths)


def _listed_paths(root: Path, name: str) -> Iterator[str]:
    path = root / names.list_file(name, names.LIST_SUFFIX)
    with errors_naming(path):
        yield from (names.safe_path(str(line["path"])) for line in read_lines(path))


def _owner_of(root: Path, path: str) -> str | None:
    """The item that this file is the meta, the sound or an array of: "a.mp4" for "a.mp4.arm.angle.npy"."""
    candidates = []
    if path.endswith(names.ARRAY_SUFFIX):
        dots = range(len(path) - len(names.ARRAY_SUFFIX) - 1, path.rfind("/") + 1, -1)
        candidates = [path[:dot] for dot in dots if path[dot] == "."]
    for suffix in (names.META_SUFFIX, names.SOUND_SUFFIX):
        if path.endswith(suffix):
            candidates = [path.removesuffix(suffix)]
    return next((owner for owner in candidates if os.path.exists(root / owner)), None)


class _Finder:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._known_items = KeyNumbers()  # a folder is known for an item if a list or a file speaks of it
        for split in split_names(root):
            for path in _listed_paths(root, names.SPLIT_PREFIX + split):
                self._known_items.add(path)
        self._suffixes: DiskList[list[str]] = DiskList()  # of the files beside an item
        self._suffixes_at = KeyNumbers()
        owned = ((owner, path) for path in files_below(root) if (owner := _owner_of(root, path)))
        for owner, files in itertools.groupby(sorted_on_disk(owned), itemgetter(0)):
            self._known_items.add(owner)
            suffixes = [path.removeprefix(owner) for _, path in files]
            self._suffixes_at.add(owner, self._suffixes.append(suffixes))

    def item_paths(self) -> Iterator[str]:
        """Each file belongs to the highest folder above it that is an item, or is one itself."""
        last = None
        files = (path for path in files_below(self._root) if not _owner_of(self._root, path))
        for parts in sorted_on_disk(tuple(path.split("/")) for path in files):
            if last and parts[: len(last)] == last:
                continue
            paths = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
            path = next((path for path in paths if path in self._known_items), None)
            if path is None:
                is_frame = (
                    len(parts) > 1 and parts[-1].startswith("000001.") and self._count_frames(paths[-2])
                )
                path = paths[-2] if is_frame else paths[-1]
            last = tuple(path.split("/"))
            yield path

    def describe(self, path: str) -> ItemEntry:
        offset = self._suffixes_at.get(path)
        suffixes = [] if offset is None else self._suffixes.read_at(offset)
        arrays = [end[1 : -len(names.ARRAY_SUFFIX)] for end in suffixes if end.endswith(names.ARRAY_SUFFIX)]
        return ItemEntry(
            path,
            self._streams(path),
            has_sound_file=names.SOUND_SUFFIX in suffixes,
            arrays=[name.replace("%2F", "/") for name in arrays],
            has_meta=names.META_SUFFIX in suffixes,
        )

    def _streams(self, path: str) -> list[StreamEntry]:
        num_frames = self._count_frames(path)
        if path.lower().endswith(_SOUND_SUFFIXES):
            return []
        if num_frames or not (self._root / path).is_dir():
            return [StreamEntry(MAIN_STREAM, num_frames)]
        found = sorted(name for name in os.listdir(self._root / path) if not name.startswith("."))
        return [StreamEntry(name, self._count_frames(f"{path}/{name}")) for name in found]

    def _count_frames(self, path: str) -> int:
        """0 unless it is a folder of 000001.jpg, 000002.jpg and so on."""
        if not (self._root / path).is_dir():
            return 0
        count = highest = 0
        with os.scandir(self._root / path) as entries:
            for entry in (entry for entry in entries if not entry.name.startswith(".")):
                found = _FRAME_FILE.fullmatch(entry.name)
                if not found or f"{path}/{entry.name}" in self._known_items:
                    return 0
                count, highest = count + 1, max(highest, int(found[1]))
        return count if count == highest else 0
