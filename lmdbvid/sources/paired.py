"""A folder as a source, with parallel folders that hold further streams under the same names."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from lmdbvid import checks
from lmdbvid.errors import InputError, MediaError
from lmdbvid.io import paths
from lmdbvid.media.ingest.arrange import holds_values
from lmdbvid.media.ingest.files import read_image_file
from lmdbvid.scratch import temporary_database
from lmdbvid.text import composed

from .folder import FolderSource, Found, may_be_media
from .frame_names import is_image, natural_key, numbers_of, why_not_one_video
from .item import MAIN_STREAM, Skipped, Stream

_HELD = "frames have no file in --stream {0}, and repeat the one before; the array `{0}_is_held` marks them"
_SCALE = re.compile(r"(?<=[^/])[_-]?x[1-9]$")  # as in BasicSR's 0001x4.png


class Pairing(NamedTuple):
    """What `--stream` and `--raw` say, as plain data."""

    streams: dict[str, str]  # absolute paths of folders, by name
    raw: list[str]

    @classmethod
    def checked(
        cls, streams: Mapping[str, str | os.PathLike[str]] | None, raw: str | Sequence[str]
    ) -> Pairing | None:
        """None if they ask for nothing."""
        if not isinstance(streams, Mapping | None):
            raise InputError(f"streams must be a dict, such as {{'mask': 'masks/'}}, not {streams!r:.80}.")
        folders = {}
        for name, folder in (streams or {}).items():
            if not isinstance(name, str) or name in ("", MAIN_STREAM):
                raise InputError(f"--stream needs a name, and not {name!r}: 'video' is the main folder's.")
            path = paths.named(folder) if isinstance(folder, str | os.PathLike) else None
            if path is None or not paths.is_folder(path):
                raise InputError(f"--stream {name}: {path or folder} is not a folder.")
            folders[name] = paths.absolute(path)
        raw_names = [raw] if isinstance(raw, str) else list(checks.names("raw", raw))
        for name in raw_names:
            if name != MAIN_STREAM and name not in folders:
                raise InputError(f"--raw names {name!r}, but the streams are {[MAIN_STREAM, *folders]}.")
        return cls(folders, raw_names) if folders or raw_names else None


class PairedFolder(FolderSource):
    """Keys, classes and order are those of the main folder. What finds no partner is skipped."""

    def __init__(self, root: str, pairing: Pairing, *, exclude: Sequence[str], **options: Any) -> None:
        self._pairing = pairing
        # Any of the folders may lie inside another.
        self._exclude = [*exclude, *map(paths.named, [root, *pairing.streams.values()])]
        super().__init__(root, exclude=self._exclude, **options)
        for name, folder in pairing.streams.items():
            if paths.identity(paths.named(folder)) == paths.identity(self._root):
                raise InputError(f"--stream {name} is the main folder itself. Give each stream its own.")

    @cached_property
    def _index(self) -> _NameIndex:
        """Of the main folder's items that are single files."""
        items = (found.item for found in super().walk() if isinstance(found, Found))
        return _NameIndex(item.key for item in items if isinstance(item.media, str))

    @cached_property
    def _parallel(self) -> list[_ParallelFolder]:
        return [
            _ParallelFolder(name, folder, raw=name in self._pairing.raw, exclude=self._exclude)
            for name, folder in self._pairing.streams.items()
        ]

    def walk(self) -> Iterator[Found | Skipped]:
        for found in super().walk():
            if isinstance(found, Found) and (
                isinstance(found.item.media, list) or may_be_media(found.item.key)
            ):
                try:
                    found = self._pair(found)
                except InputError as error:
                    found = Skipped(found.item.key, str(error))
            yield found
        for folder in self._parallel:
            yield from folder.unpaired()

    def _pair(self, found: Found) -> Found:
        item = found.item
        assert isinstance(item.media, str | list)
        frames = item.media if isinstance(item.media, list) else None
        if frames is None:
            name = _name_of(item.key)
        else:
            name = "" if paths.parent(frames[0]) == self._root else item.key
        media = {MAIN_STREAM: Stream(item.media, raw=MAIN_STREAM in self._pairing.raw)}
        arrays, reasons, notes = {}, [], Counter[str]()
        for folder in self._parallel:  # all of them, so that only what fits no item counts as unpaired
            try:
                partner = folder.partner(name, frames, notes)
            except InputError as error:
                reasons.append(str(error))
                continue
            media[folder.stream] = Stream(partner.media, raw=folder.stream in self._pairing.raw or None)
            if partner.is_held:
                arrays[f"{folder.stream}_is_held"] = partner.is_held
        beside = self._index.named(name) if self._parallel and frames is None else []
        if namesakes := [key for key in beside if key != item.key and may_be_media(key)]:
            reasons.append(f"{namesakes[0]} has the same name, so either could be meant; move one away")
        if reasons:
            raise InputError("; ".join(reasons))
        return Found(dataclasses.replace(item, media=media, arrays=arrays), found.sidecars, notes)


class _Partner(NamedTuple):
    media: str | list[str]
    is_held: list[bool] | None = None  # by frame, if frames were paired one by one


class _ParallelFolder:
    def __init__(self, stream: str, root: str, *, raw: bool, exclude: Sequence[str]) -> None:
        self.stream, self._raw = stream, raw
        self._folder = FolderSource(root, exclude=exclude)
        self._index = _NameIndex(found.item.key for found in self._folder.walk() if isinstance(found, Found))

    def partner(self, name: str, frames: list[str] | None, notes: Counter[str]) -> _Partner:
        """For the item of this name, which may be a folder of `frames`. Raises an InputError if none."""
        files = [key for key in self._index.named(name) if may_be_media(key)]
        folder = self._folder.path_of(name)
        images = [key for key in self._index.in_folder(name) if is_image(folder, os.path.basename(key))]
        if not files and not images:
            found = self._index.with_scale(name) or self._index.named(_without_scale(name))
            files = [key for key in found if may_be_media(key)]
        self._index.use(files)  # if they are ambiguous, the item's own reason names them
        candidates = [*files, f"{name}/"] if images else files
        if not candidates and (others := [*self._index.named(name), *self._index.in_folder(name)]):
            raise InputError(
                f"--stream {self.stream} has {others[0]}, which is no image or video. Load such files in "
                "Python, and pass their values as an array: Stream(array, raw=True)"
            )
        if not candidates:
            raise InputError(f"--stream {self.stream} has nothing of its name in {self._folder.location}")
        if len(candidates) > 1:
            raise self._ambiguous(candidates)
        if files:
            return _Partner(self._folder.path_of(files[0]))
        images.sort(key=natural_key)
        if frames is not None:
            return self._pair_frames(frames, images, notes)
        return self._as_video(images)

    def _as_video(self, images: list[str]) -> _Partner:
        self._index.use(images)
        if reason := why_not_one_video([os.path.basename(key) for key in images]):
            raise InputError(f"its folder in --stream {self.stream} is not one video: {reason}")
        return _Partner([self._folder.path_of(key) for key in images])

    def _pair_frames(self, frames: list[str], images: list[str], notes: Counter[str]) -> _Partner:
        """With masks 0.png and 2.png, frames 0 to 3 get 0.png, 0.png, 2.png and 2.png."""
        own = self._own_images(frames, images) or _by_number(frames, images)
        if not own:
            raise InputError(
                f"its {len(frames):,} frames share neither names nor numbers with the {len(images):,} in "
                f"--stream {self.stream}, such as {images[0]}; name them alike"
            )
        self._index.use(own.values())
        is_held = [number not in own for number in range(len(frames))]
        is_raw = self._raw or _holds_values(self._folder.path_of(images[0]))
        if any(is_held) and not is_raw and not _is_slower_rate(sorted(own), len(frames)):
            raise InputError(
                f"--stream {self.stream} lacks its frame {os.path.basename(frames[is_held.index(True)])}; "
                f"if those are masks for only some frames, pass --raw {self.stream}"
            )
        notes[_HELD.format(self.stream)] += sum(is_held)
        files, latest = [], own[min(own)]
        for number in range(len(frames)):
            latest = own.get(number, latest)
            files.append(self._folder.path_of(latest))
        return _Partner(files, is_held if is_raw or any(is_held) else None)

    def _own_images(self, frames: list[str], images: list[str]) -> dict[int, str]:
        """By the numbers of the frames that have one."""
        named, with_scale = defaultdict(list), defaultdict(list)
        for key in images:
            name = _name_of(os.path.basename(key))
            named[name].append(key)
            with_scale[_without_scale(name)].append(key)
        own = {}
        for number, frame in enumerate(frames):
            name = _name_of(os.path.basename(frame))
            found = named.get(name) or with_scale.get(name) or named.get(_without_scale(name), [])
            if len(found) > 1:
                raise self._ambiguous(found)
            if found:
                own[number] = found[0]
        return own

    def _ambiguous(self, keys: list[str]) -> InputError:
        return InputError(f"in --stream {self.stream}, both {keys[0]} and {keys[1]} fit it; move one away")

    def unpaired(self) -> Iterator[Skipped]:
        """Once every item has asked for its partner."""
        for key in self._index.unused():
            yield Skipped(f"{key} (--stream {self.stream})", "no item or frame was paired with it")


def _holds_values(path: str) -> bool:
    """What is wrong with the file is left for packing it to say."""
    with contextlib.suppress(OSError, MediaError), paths.open_binary(path) as file:
        return holds_values(read_image_file(file))
    return False


def _by_number(frames: list[str], images: list[str]) -> dict[int, str]:
    """As img_007.jpg goes with mask_7.png. Empty unless every image has the number of a frame."""
    places = {number: place for place, number in enumerate(numbers_of(frames) or [])}
    numbers = numbers_of(images) or []
    if len(places) < len(frames) or len(set(numbers)) < len(images) or not places.keys() >= set(numbers):
        return {}
    return {places[number]: image for number, image in zip(numbers, images, strict=True)}


def _is_slower_rate(numbers: list[int], num_frames: int) -> bool:
    """Whether these are every n-th frame, or the first alone. Other gaps among pictures are lost files."""
    step = numbers[1] if len(numbers) > 1 else num_frames
    return numbers == list(range(0, num_frames, step))


def _name_of(key: str) -> str:
    """Such as "run/a" for "run/a.mp4"."""
    return os.path.splitext(key)[0]


def _without_scale(name: str) -> str:
    return _SCALE.sub("", name)


class _NameIndex:
    """It lies on disk, and remembers which of its files have been used."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._db = temporary_database(self)
        self._db.execute("CREATE TABLE file (key PRIMARY KEY, name, unscaled, folder, is_used DEFAULT 0)")
        self._db.executemany("INSERT INTO file VALUES (?, ?, ?, ?, 0)", map(_row, keys))
        for column in ("name", "unscaled", "folder"):
            self._db.execute(f"CREATE INDEX by_{column} ON file ({column})")

    def named(self, name: str) -> list[str]:
        return self._find("name", name)

    def with_scale(self, name: str) -> list[str]:
        """Such as "0001x4.png" for "0001"."""
        return self._find("unscaled", name)

    def in_folder(self, folder: str) -> list[str]:
        return self._find("folder", folder)

    def _find(self, column: str, name: str) -> list[str]:
        found = self._db.execute(f"SELECT key FROM file WHERE {column} = ? ORDER BY key", [_searched(name)])
        return [os.fsdecode(key) for (key,) in found]

    def use(self, keys: Iterable[str]) -> None:
        self._db.executemany("UPDATE file SET is_used = 1 WHERE key = ?", ([os.fsencode(k)] for k in keys))

    def unused(self) -> Iterator[str]:
        found = self._db.execute("SELECT key FROM file WHERE NOT is_used ORDER BY rowid")
        return (os.fsdecode(key) for (key,) in found)


def _row(key: str) -> tuple[bytes, bytes, bytes | None, bytes]:
    name = _name_of(key)
    unscaled = None if _without_scale(name) == name else _searched(_without_scale(name))
    return os.fsencode(key), _searched(name), unscaled, _searched(os.path.dirname(key))


def _searched(name: str) -> bytes:
    """macOS spells accents in another way than the rest."""
    return os.fsencode(composed(name))
