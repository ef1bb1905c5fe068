"""A folder tree as a source, in a stable order and in bounded memory."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.io import paths
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.lists.split_names import are_mixed, are_split_folders, purpose_of
from lmdbvid.lists.text import check_encoding
from lmdbvid.media.suffixes import FRAME_SUFFIXES, SIDECAR_SUFFIXES
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import sorted_on_disk

from .frame_names import is_image, look_like_frames, natural_key, places_between_gaps, why_not_one_video
from .item import MAIN_STREAM, Item, Skipped, Stream, check_item
from .sidecars import Sidecars, is_sidecar, read_fields
from .source import OwnList, Source, Unit
from .tables import NewTable, split_of_items
from .unpacked.names import ANNOTATIONS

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
_FRAMES_MISSING = (
    "a folder's frames skip some numbers; the others keep their times, but their indices move up"
)


class Found(NamedTuple):
    """An item of a folder, before its sidecars are read. Only the part that packs it does that."""

    item: Item
    sidecars: Sequence[str] = ()
    notes: Mapping[str, int] = {}


class _Media(NamedTuple):
    key: str
    paths: str | list[str]  # a file, or a video's frames


class _Subfolder(NamedTuple):
    key: str


class _OpenFolder(NamedTuple):
    identity: Hashable
    remaining: Iterator[_Media | _Subfolder | Skipped]
    sidecars: Sidecars


class FolderSource(Source):
    """The files below `root`. A file's key is its path there, and its class the first folder of that.

    Folders such as train/ and val/ are splits instead, and the classes are those inside them.
    """

    follows_lists = True

    def __init__(
        self,
        root: str,
        *,
        frame_folders: bool = False,
        exclude: Iterable[str] = (),
        sidecars: bool = False,
        encoding: str | None = None,
        known_classes: Iterable[str] = (),
    ) -> None:
        """`exclude` are folders to pass over, such as the pack itself, which may lie among its sources.

        A folder that is one of the `known_classes` is never a split.
        """
        root = paths.named(root)
        if paths.can_be_listed(root) and not paths.is_folder(root):
            what = "is a file; pass the folder that holds it" if paths.exists(root) else "does not exist"
            if root.lower().endswith(SHARD_SUFFIXES):
                what += ". `lmdbvid import` reads tars and Parquet"
            raise InputError(f"{root} {what}.")
        check_encoding(encoding or "utf-8")
        self.location = self._root = paths.absolute(root)
        self._frame_folders, self._takes_sidecars, self._encoding = frame_folders, sidecars, encoding
        self._excluded = {paths.identity(folder) for folder in exclude}
        self._known_classes = set(known_classes)
        self._like_frames: str | None = None  # the first folder that seems to want `frame_folders`
        self._like_shard: str | None = None  # the first file that seems to want `import`

    def units(self) -> Iterator[Unit | Skipped]:
        for found in self.walk():
            yield found if isinstance(found, Skipped) else Unit(found.item.key, found.item.label, found)

    def load(self, unit: Unit) -> Item | Skipped:
        item, sidecars, notes = unit.locator
        notes = Counter(notes)
        meta = read_fields(sidecars, self._encoding, notes)
        media = item.media if isinstance(item.media, Mapping) else {MAIN_STREAM: Stream(item.media)}
        try:
            checked = check_item(dataclasses.replace(item, media=media, meta=meta))
        except InputError as error:
            return Skipped(item.key, str(error))
        main = checked.media[MAIN_STREAM]
        if isinstance(main.media, list) and (places := places_between_gaps(list(map(str, main.media)))):
            checked.media[MAIN_STREAM] = dataclasses.replace(main, frame_places=places)
            notes[_FRAMES_MISSING] = places[-1] + 1 - len(places)
        return dataclasses.replace(checked, notes=dict(notes))

    def walk(self) -> Iterator[Found | Skipped]:
        # A stack, not recursion: folders may nest as deep as paths allow.
        stack = [self._open("", paths.identity(self._root))]
        while stack:
            found = next(stack[-1].remaining, None)
            if found is None:
                for key in stack.pop().sidecars.unused():
                    yield Skipped(key, "it is a sidecar, but nothing of its name lies beside it")
            elif isinstance(found, Skipped):
                yield found
            elif isinstance(found, _Media):
                self._watch_for_shards(found.key)
                sidecars = [self.path_of(key) for key in _sidecars_of(found, stack)]
                yield Found(Item(found.key, found.paths, self._class_of(found.key)), sidecars)
            else:
                identity = paths.identity(self.path_of(found.key))
                if any(identity == above.identity for above in stack):
                    yield Skipped(found.key, "it is a link to a folder above it, which is packed once")
                else:
                    stack.append(self._open(found.key, identity))

    def _open(self, key: str, identity: Hashable) -> _OpenFolder:
        sidecars = Sidecars()
        return _OpenFolder(identity, self._contents(key, sidecars), sidecars)

    def count(self) -> int:
        return sum(1 for _ in self.walk())

    # Classes and splits

    def classes(self) -> list[str]:
        """In sorted order, as torchvision's ImageFolder numbers them."""
        return list(self._classes.names)

    @cached_property
    def _classes(self) -> ClassMap:
        names = [
            name
            for name in self._top_folders
            if name not in self._split_folders and f"{name}/" not in self._above_classes
        ]
        names += [name for inner in self._split_folders.values() for name in inner]
        return ClassMap().with_names(names)

    @cached_property
    def _top_folders(self) -> list[str]:
        try:
            return self._folders_in("")
        except OSError as error:
            raise InputError(f"{self._root} cannot be listed: {error.strerror}.") from None

    @cached_property
    def _split_folders(self) -> dict[str, list[str]]:
        """The folders inside each, by its key. They lie at the top, or one deeper, as images/train does."""

        def inside(key: str) -> list[str]:
            try:
                return self._folders_in(key)
            except OSError:  # which the walk lists
                return []

        def are_splits(names: list[str]) -> bool:
            return are_split_folders(names) and self._known_classes.isdisjoint(
                name for name in names if purpose_of(name)
            )

        if are_splits(self._top_folders):
            return {name: inside(name) for name in self._top_folders}
        below = ((top, inside(top)) for top in self._top_folders)
        keys = [
            f"{top}/{name}"
            for top, names in below
            if are_splits(names) and are_mixed(names)
            for name in names
        ]
        return {key: inside(key) for key in keys}

    @cached_property
    def _above_classes(self) -> set[str]:
        """Such as "data/" for data/train/cat. In cat/train, with nothing below, the class is at the top."""
        return {key.partition("/")[0] + "/" for key, inner in self._split_folders.items() if inner}

    def _folders_in(self, key: str) -> list[str]:
        folder = self.path_of(key)
        names = sorted(
            entry.name for entry in paths.entries(folder) if entry.is_folder and self._wants(folder, entry)
        )
        return [
            name for name in names if not (self._frame_folders and self._is_video(paths.join(folder, name)))
        ]

    def _split_folder_of(self, key: str) -> str | None:
        parts = key.split("/", 2)
        starts = ("/".join(parts[:count]) for count in range(1, len(parts)))
        return next((start for start in starts if start in self._split_folders), None)

    def split_of(self, key: str) -> str | None:
        folder = self._split_folder_of(key) if self._split_folders else None
        return folder and folder.rpartition("/")[2]

    def _class_of(self, key: str) -> str | None:
        folder = self._split_folder_of(key) if self._split_folders else None
        below = key.removeprefix(f"{folder}/") if folder and self._split_folders[folder] else key
        name, slash, _ = below.partition("/")
        return name if slash and name in self._classes else None

    def split_names(self) -> list[str]:
        return list(dict.fromkeys(key.rpartition("/")[2] for key in self._split_folders))

    def tables(self, pack: Pack, columns: ColumnWriter) -> Iterator[NewTable]:
        for name in self.split_names():
            table = split_of_items(pack, name, "the folder's name", functools.partial(self._is_in, name))
            if len(table.splits[0].subset or ()):  # a folder of annotations has no items
                yield table

    def _is_in(self, split: str, key: str) -> bool:
        return self.split_of(key) == split

    # Files

    def own_lists(self) -> Iterator[OwnList]:
        """One in the folder itself, or one in each of train/, test/ and so on."""
        for folder in ["", *self._top_folders]:
            candidates = (paths.join(self.path_of(folder), name) for name in _METADATA_FILES)
            if path := next(filter(paths.is_file, candidates), None):
                yield OwnList(path, folder, self.split_of)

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
        if paths.is_folder(self.path_of(ANNOTATIONS)):
            notes.append(
                "`unpack` wrote this folder. `lmdbvid import` also restores labels, streams and splits."
            )
        return notes

    def _watch_for_shards(self, key: str) -> None:
        if self._like_shard or key.endswith(_METADATA_FILES):
            return
        if key.lower().endswith(SHARD_SUFFIXES):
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

    def _contents(self, key: str, sidecars: Sidecars) -> Iterator[_Media | _Subfolder | Skipped]:
        """What one folder holds: its files, and then its sub-folders."""

        def unless_sidecar(entry: paths.Entry) -> bool:
            if entry.is_folder or not (self._takes_sidecars and is_sidecar(entry.name)):
                return True
            sidecars.add(_child_key(key, entry.name))
            return False

        try:
            entries = sorted_on_disk(filter(unless_sidecar, self._entries(self.path_of(key))))  # files first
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
            if index < _FILES_TO_SAMPLE and file.name.lower().endswith(FRAME_SUFFIXES):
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
        return (entry for entry in paths.entries(folder) if self._wants(folder, entry))

    def _wants(self, folder: str, entry: paths.Entry) -> bool:
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            return False
        return not (entry.is_folder and paths.identity(paths.join(folder, entry.name)) in self._excluded)


def _sidecars_of(media: _Media, stack: list[_OpenFolder]) -> list[str]:
    if isinstance(media.paths, list):  # those of frames lie beside their folder
        return stack[-2].sidecars.of(media.key) if len(stack) > 1 else []
    return stack[-1].sidecars.of(os.path.splitext(media.key)[0]) if may_be_media(media.key) else []


def may_be_media(key: str) -> bool:
    return not key.lower().endswith(SIDECAR_SUFFIXES)


def _child_key(folder_key: str, name: str) -> str:
    return f"{folder_key}/{name}" if folder_key else name
