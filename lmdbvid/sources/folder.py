"""A folder tree as a source, in a stable order and in bounded memory."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.media.decode.images import sniff
from lmdbvid.scratch import sorted_on_disk

from .item import Item, Skipped
from .source import OwnList, Source, Unit

UNPACKED_LISTS = ".annotations"  # hidden, so that packing the folder again does not take it for a class

_SYSTEM_NAMES = {
    "thumbs.db",
    "desktop.ini",
    "__macosx",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "lost+found",
    "icon\r",
}
_METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # Hugging Face's
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet")  # LeRobot has Parquet too
_FILES_TO_SAMPLE = 1000  # of each folder, to tell whether it looks like frames


class _Media(NamedTuple):
    key: str
    paths: str | list[str]  # a file, or a video's frames


class _Subfolder(NamedTuple):
    key: str


class _OpenFolder(NamedTuple):
    identity: Hashable
    remaining: Iterator[_Media | _Subfolder | Skipped]


class FolderSource(Source):
    """The files below `root`. A file's key is its path there, and its class the first folder of that."""

    follows_lists = True

    def __init__(self, root: str, *, frame_folders: bool = False, exclude: Iterable[str] = ()) -> None:
        """`exclude` are folders to pass over, such as the pack itself, which may lie among its sources."""
        root = paths.named(root)
        if paths.can_be_listed(root) and not paths.is_folder(root):
            what = "is a file; pass the folder that holds it" if paths.exists(root) else "does not exist"
            if root.lower().endswith(SHARD_SUFFIXES):
                what += ". `lmdbvid import` reads tars and Parquet"
            raise InputError(f"{root} {what}.")
        self.location = self._root = paths.absolute(root)
        self._frame_folders = frame_folders
        self._excluded = {paths.identity(folder) for folder in exclude}
        self._like_frames: str | None = None  # the first folder that seems to want `frame_folders`
        self._like_shard: str | None = None  # the first file that seems to want `import`

    def units(self) -> Iterator[Unit | Skipped]:
        return map(Unit.of, self)  # an item holds only paths

    def __iter__(self) -> Iterator[Item | Skipped]:
        classes = set(self.classes())
        # A stack, not recursion: folders may nest as deep as paths allow.
        stack = [_OpenFolder(paths.identity(self._root), self._contents(""))]
        while stack:
            found = next(stack[-1].remaining, None)
            if found is None:
                stack.pop()
            elif isinstance(found, Skipped):
                yield found
            elif isinstance(found, _Media):
                self._watch_for_shards(found.key)
                top, slash, _ = found.key.partition("/")
                yield Item(found.key, found.paths, label=top if slash and top in classes else None)
            else:
                identity = paths.identity(self.path_of(found.key))
                if any(identity == above.identity for above in stack):
                    yield Skipped(found.key, "it is a link to a folder above it, which is packed once")
                else:
                    stack.append(_OpenFolder(identity, self._contents(found.key)))

    def count(self) -> int:
        return sum(1 for _ in self)

    def classes(self) -> list[str]:
        """The sub-folders in sorted order, as torchvision's ImageFolder numbers them."""
        try:
            names = [entry.name for entry in self._entries(self._root) if entry.is_folder]
        except OSError as error:
            raise InputError(f"{self._root} cannot be listed: {error.strerror}.") from None
        if self._frame_folders:
            return [name for name in names if not self._is_video(self.path_of(name))]
        return names

    def own_lists(self) -> Iterator[OwnList]:
        """One in the folder itself, or one in each of train/, test/ and so on."""
        for folder in ["", *self.classes()]:
            candidates = (paths.join(self.path_of(folder), name) for name in _METADATA_FILES)
            if path := next(filter(paths.is_file, candidates), None):
                yield OwnList(path, folder)

    def path_of(self, key: str) -> str:
        return paths.join(self._root, key)

    def notes(self) -> list[str]:
        notes = []
        if self._like_frames:
            notes.append(
                f"{self._like_frames!r} looks like a folder of frames, and each became an "
                "image. With --frame-folders, each such folder is one video."
            )
        if self._like_shard:
            notes.append(
                f"{self._like_shard!r} looks like part of a WebDataset, Parquet or LeRobot dataset. "
                "`lmdbvid import` reads those."
            )
        if paths.is_folder(self.path_of(UNPACKED_LISTS)):
            notes.append(
                "`unpack` wrote this folder. `lmdbvid import` also restores labels, streams and splits."
            )
        return notes

    def _watch_for_shards(self, key: str) -> None:
        if (
            not self._like_shard
            and key.lower().endswith(SHARD_SUFFIXES)
            and not key.endswith(_METADATA_FILES)
        ):
            self._like_shard = key

    def _is_video(self, folder: str) -> bool:
        """A folder with others in it is a class, even with a stray image."""
        has_image = False
        try:
            for entry in self._entries(folder):
                if entry.is_folder:
                    return False
                has_image = has_image or is_image(folder, entry.name)
        except OSError:
            return False
        return has_image

    def _contents(self, key: str) -> Iterator[_Media | _Subfolder | Skipped]:
        """What one folder holds: its files, and then its sub-folders."""
        try:
            entries = self._entries(self.path_of(key))
        except OSError as error:
            yield Skipped(key, f"the folder cannot be listed: {error.strerror}")
            return
        for are_folders, group in itertools.groupby(entries, attrgetter("is_folder")):
            if are_folders:
                yield from (_Subfolder(_child_key(key, entry.name)) for entry in group)
            elif self._frame_folders:
                yield from self._files_and_video(key, group)
            else:
                yield from self._files(key, group)

    def _files(self, key: str, files: Iterable[paths.Entry]) -> Iterator[_Media]:
        folder, images = self.path_of(key), []
        for index, file in enumerate(files):
            if index < _FILES_TO_SAMPLE and file.name.lower().endswith(IMAGE_SUFFIXES):
                images.append(file.name)
            yield _Media(_child_key(key, file.name), paths.join(folder, file.name, file.status))
        if not self._like_frames and look_like_frames(images):
            self._like_frames = key or "."

    def _files_and_video(self, key: str, files: Iterable[paths.Entry]) -> Iterator[_Media | Skipped]:
        """The files that are not images, and then the images as one video, under the folder's own key."""
        folder, frames = self.path_of(key), {}
        for file in files:
            path = paths.join(folder, file.name, file.status)
            if is_image(folder, file.name):
                frames[file.name] = path
            else:
                yield _Media(_child_key(key, file.name), path)
        video_key = key or os.path.basename(self._root)
        if reason := why_not_one_video(list(frames)):
            yield Skipped(video_key, reason)
        elif frames:
            yield _Media(video_key, [frames[name] for name in sorted(frames, key=natural_key)])

    def _entries(self, folder: str) -> Iterator[paths.Entry]:
        """In sorted order, so files come first."""
        return sorted_on_disk(entry for entry in paths.entries(folder) if self._wants(folder, entry))

    def _wants(self, folder: str, entry: paths.Entry) -> bool:
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            return False
        return not (entry.is_folder and paths.identity(paths.join(folder, entry.name)) in self._excluded)


def _child_key(folder_key: str, name: str) -> str:
    return f"{folder_key}/{name}" if folder_key else name


IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
_DIGITS = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10: "F10.png" is compared as ["f", 10, ".png"]."""
    pieces = _DIGITS.split(name)  # every second piece is a number
    return [int(piece) if index % 2 else piece.lower() for index, piece in enumerate(pieces)], name


def is_image(folder: str, name: str) -> bool:
    # The name counts too, so that a frame that is empty or damaged fails its video and leaves no gap.
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    path = paths.join(folder, name)
    try:
        if not paths.is_file(path):
            return False
        with paths.open_binary(path) as file:
            return sniff(file.read(32)) not in (None, "GIF")
    except OSError:
        return False


def why_not_one_video(names: list[str]) -> str | None:
    """What keeps the images of a folder from being one series of frames, if anything does."""
    counts = Counter(map(_pattern, names))
    series = [pattern for pattern, count in counts.items() if count > 1]
    if len(series) > 1:
        return f"it mixes series of frames ({series[0]}, {series[1]}); give each its own folder"
    if series:
        for name in names:
            if _pattern(name) != series[0]:
                return f"{name} does not belong to its series of frames ({series[0]}); move it away"
    return None


def look_like_frames(names: list[str]) -> bool:
    """Whether they are named alike and numbered in a row from 0 or 1, as f1.png, f2.png and f3.png are."""
    if len(names) < 3 or len(set(map(_pattern, names))) > 1 or "#" not in _pattern(names[0]):
        return False
    numbers = sorted(int(_DIGITS.findall(os.path.splitext(name)[0])[-1]) for name in names)
    return numbers[0] <= 1 and all(after == before + 1 for before, after in itertools.pairwise(numbers[:100]))


def _pattern(name: str) -> str:
    """Such as img_# for IMG_007.jpg."""
    return _DIGITS.sub("#", os.path.splitext(name)[0].lower())
