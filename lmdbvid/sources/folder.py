"""A folder tree as Items, in a stable order and in bounded memory."""

from __future__ import annotations

import heapq
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ..compat import batched
from ..errors import InputError
from ..media.images import sniff
from ..spill import Spill
from .item import Item, Skipped

_SYSTEM = {
    "thumbs.db",
    "desktop.ini",
    "__macosx",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "lost+found",
    "icon\r",
}
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
_DIGITS = re.compile(r"([0-9]+)")
_SORT_IN_MEMORY = 100_000


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10."""
    return [int(part) if i % 2 else part.lower() for i, part in enumerate(_DIGITS.split(name))], name


class Folder:
    """The files below `root`. A file's key is its path there, and its class the first folder of that."""

    def __init__(self, root: str, *, frame_folders: bool = False, exclude: str | None = None) -> None:
        if not os.path.isdir(root):
            what = "is a file; pass the folder that holds it" if os.path.exists(root) else "does not exist"
            raise InputError(f"{root} {what}.")
        self.root = os.path.abspath(root)
        self._frame_folders = frame_folders
        self._exclude = _identity(exclude) if exclude and os.path.exists(exclude) else None
        self.looks_like_frames: str | None = None  # a folder that does, once iterated without the flag

    def classes(self) -> list[str]:
        """The sub-folders in sorted order, as torchvision's ImageFolder numbers them."""
        try:
            names = [name for is_folder, name in self._entries(self.root) if is_folder]
        except OSError as error:
            raise InputError(f"{self.root} cannot be listed: {error.strerror}.") from None
        return [name for name in names if not (self._frame_folders and self._is_video(name))]

    def _is_video(self, name: str) -> bool:
        """A folder with others in it is a class, even with a stray image."""
        folder = os.path.join(self.root, name)
        found = False
        try:
            for is_folder, entry in self._entries(folder):
                if is_folder:
                    return False
                found = found or is_image(folder, entry)
        except OSError:
            return False
        return found

    def __iter__(self) -> Iterator[Item | Skipped]:
        classes = set(self.classes())
        # A stack of listings, not recursion: folders may nest as deep as paths allow.
        stack = [(_identity(self.root), self._listing(""))]
        while stack:
            found = next(stack[-1][1], None)
            if found is None:
                stack.pop()
            elif isinstance(found, Skipped):
                yield found
            elif isinstance(found, tuple):
                key, media = found
                top, slash, _ = key.partition("/")
                yield Item(key, media, top if slash and top in classes else None)
            elif (identity := _identity(os.path.join(self.root, found))) in (above for above, _ in stack):
                yield Skipped(found, "it is a link to a folder above it, which is packed once")
            else:
                stack.append((identity, self._listing(found)))

    def _listing(self, relative: str) -> Iterator[tuple[str, str | list[str]] | Skipped | str]:
        """What one folder holds: (key, media) pairs, then the keys of its sub-folders."""
        folder, prefix = os.path.join(self.root, relative), relative and relative + "/"
        frames: list[str] = []
        try:
            entries = self._entries(folder)
        except OSError as error:
            yield Skipped(relative, f"the folder cannot be listed: {error.strerror}")
            return
        for place, (is_folder, name) in enumerate(itertools.chain(entries, [(True, "")])):
            if is_folder:
                if frames and self._frame_folders:
                    yield frame_folder(relative or os.path.basename(self.root), folder, frames)
                elif _numbered_in_a_row(frames):
                    self.looks_like_frames = self.looks_like_frames or relative or "."
                frames = []
                if name:
                    yield prefix + name
            elif self._frame_folders and is_image(folder, name):
                frames.append(name)
            else:
                if place < 1000 and not self.looks_like_frames and name.lower().endswith(_IMAGE_SUFFIXES):
                    frames.append(name)
                yield prefix + name, os.path.join(folder, name)

    def _entries(self, folder: str) -> Iterator[tuple[bool, str]]:
        """(is a folder, name), files first."""
        with os.scandir(folder) as entries:
            visible = (e for e in entries if not e.name.startswith(".") and e.name.lower() not in _SYSTEM)
            kinds = ((_is_folder(entry), entry) for entry in visible)
            return _sorted(
                (is_folder, entry.name)
                for is_folder, entry in kinds
                if not (is_folder and self._exclude and _identity(entry.path) == self._exclude)
            )


def frame_folder(key: str, folder: str, names: list[str]) -> tuple[str, list[str]] | Skipped:
    series = [pattern for pattern, count in Counter(map(_pattern, names)).items() if count > 1]
    if len(series) > 1:
        return Skipped(key, f"it mixes series of frames ({series[0]}, {series[1]}); give each its own folder")
    if series and (odd := next((name for name in names if _pattern(name) != series[0]), None)):
        return Skipped(key, f"{odd} does not belong to its series of frames ({series[0]}); move it away")
    return key, [os.path.join(folder, name) for name in sorted(names, key=natural_key)]


def is_image(folder: str, name: str) -> bool:
    # The name counts too, so that a frame that is empty or damaged fails its video and leaves no gap.
    if name.lower().endswith(_IMAGE_SUFFIXES):
        return True
    path = os.path.join(folder, name)
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return sniff(file.read(32)) not in (None, "GIF")
    except OSError:
        return False


def _pattern(name: str) -> str:
    return _DIGITS.sub("#", os.path.splitext(name)[0].lower())


def _numbered_in_a_row(names: list[str]) -> bool:
    if len(names) < 3 or len(set(map(_pattern, names))) > 1 or "#" not in _pattern(names[0]):
        return False
    numbers = sorted(int(_DIGITS.findall(os.path.splitext(name)[0])[-1]) for name in names)
    return numbers[0] <= 1 and all(b - a == 1 for a, b in itertools.pairwise(numbers[:100]))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself; opening it will say so
        return False


def _identity(path: str) -> tuple[int, int] | str:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _sorted(values: Iterable[tuple[bool, str]]) -> Iterator[tuple[bool, str]]:
    """Like `sorted`, through temporary files once there are many."""
    values = iter(values)
    runs = []
    while len(run := sorted(itertools.islice(values, _SORT_IN_MEMORY))) == _SORT_IN_MEMORY:
        runs.append(itertools.chain.from_iterable(Spill(batched(run, 1000))))
    return heapq.merge(*runs, run)
