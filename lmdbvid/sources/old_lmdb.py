"""The LMDBs that people already own, as a source. They are only ever read."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import lmdb

from lmdbvid.errors import InputError, MediaError
from lmdbvid.format.schema import EntryKind, key
from lmdbvid.io import paths
from lmdbvid.media.decode.images import sniff
from lmdbvid.text import from_bytes

from . import old_lmdb_values
from .frame_names import natural_key
from .item import Item, Skipped
from .source import ImportRequest, Source, Unit

_LMDB_MAGIC = bytes.fromhex("dec0efbe")  # after the header of the first page
_PYARROW = (
    "its values are in the format of pyarrow.serialize, which pyarrow 12 removed. In an environment with the "
    "pyarrow that wrote them, load each with pyarrow.deserialize and write its image bytes to a file; then "
    "run `lmdbvid pack` on that folder"
)


def _is_lmdb_file(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return _LMDB_MAGIC in file.read(32)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None


def open_old_lmdb(request: ImportRequest) -> Source | None:
    if isinstance(request.path, paths.UrlPath):
        if paths.is_file(paths.join(request.path, "data.mdb")):
            raise InputError(f"{request.path} is an older LMDB, which is read only on a disk. Download it.")
        return None
    if _is_lmdb_file(request.path) or os.path.isfile(os.path.join(request.path, "data.mdb")):
        if request.raw:
            raise InputError("--raw does not apply to an older LMDB. Leave it out.")
        return OldLMDB(request.path, frame_folders=request.frame_folders)
    return None


class _Frames(NamedTuple):
    """The entries that make one video."""

    key: str
    names: list[bytes]


_Locator = bytes | _Frames  # an entry's name, which is its LMDB key, or several


class _Layout(NamedTuple):
    description: str
    locators: Callable[[], Iterable[_Locator]]
    parse: Callable[[bytes, bytes], old_lmdb_values.Content]  # of an entry's name and value


class OldLMDB(Source):
    def __init__(self, path: str, *, frame_folders: bool = False) -> None:
        self.path, self._frame_folders = path, frame_folders
        file = os.path.join(path, "data.mdb") if os.path.isdir(path) else path
        try:
            self._env = lmdb.open(file, subdir=False, readonly=True, lock=False, create=False)
        except lmdb.Error as error:
            raise InputError(f"{path} cannot be opened as an LMDB: {error}") from None
        try:
            # Some writers leave the last page short, which is harmless. Any less would be a SIGBUS.
            if os.path.getsize(file) <= self._env.info()["last_pgno"] * self._env.stat()["psize"]:
                raise InputError("it is truncated. Copy it again")
            self._txn = self._env.begin()
            self._layout = self._recognise()
            self.description = self._layout.description
        except (InputError, MediaError, lmdb.Error) as error:
            self.close()
            raise InputError(f"{path} cannot be imported: {error}.") from None

    def close(self) -> None:
        self._env.close()

    def __iter__(self) -> Iterator[Item | Skipped]:
        """Without `units`, which would parse each value once more, for its label."""
        with self._explaining_damage():
            yield from map(self._read, self._layout.locators())

    def units(self) -> Iterator[Unit | Skipped]:
        with self._explaining_damage():
            for locator in self._layout.locators():
                yield Unit.of(self._read(locator), locator)

    def load(self, unit: Unit) -> Item | Skipped:
        return self._read(unit.locator)

    def _read(self, locator: _Locator) -> Item | Skipped:
        with self._explaining_damage():
            return self._video(locator) if isinstance(locator, _Frames) else self._item(locator)

    @contextlib.contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            raise InputError(f"{self.path} is damaged ({error}). Copy it again.") from None

    def _item(self, name: bytes) -> Item | Skipped:
        item_key, value = os.fsdecode(name), self._txn.get(name)
        if value is None:
            return Skipped(item_key, "it is listed, but the LMDB has no such key")
        try:
            content = self._layout.parse(name, value)
        except MediaError as error:
            return Skipped(item_key, str(error))
        return Item(item_key, content.media, content.label, content.meta)

    def _video(self, frames: _Frames) -> Item | Skipped:
        files: list[Any] = []
        for frame in map(self._item, frames.names):
            if isinstance(frame, Skipped):
                return Skipped(frames.key, f"frame {frame.key}: {frame.reason}")
            files.append(frame.media)
        return Item(frames.key, files)

    def _recognise(self) -> _Layout:
        if self._txn.get(key(EntryKind.HEADER)):
            raise InputError(
                "it is an lmdbvid pack already. `lmdbvid import` copies one, unless `lmdbvid info` cannot "
                "open it"
            )
        if self._txn.get(b"num-samples") is not None:
            return _Layout("text recognition", self._names_of_labelled_images, self._image_with_text)
        index = self._txn.get(b"__keys__") or self._txn.get(b"__len__")
        sample = index or next(self._txn.cursor().iternext(keys=False), None)
        if sample is None:
            raise InputError("it is empty")
        if old_lmdb_values.is_pyarrow(sample):
            raise InputError(_PYARROW)
        if index:
            listed = old_lmdb_values.deserialize(index)
            return _Layout(
                "folder2lmdb", lambda: self._names_in(listed), lambda _, v: old_lmdb_values.datapoint(v)
            )
        if not sniff(sample) and old_lmdb_values.is_datum(sample):
            return _Layout("Caffe", self._all_names, lambda _, value: old_lmdb_values.datum(value))
        is_basicsr = os.path.exists(os.path.join(self.path, "meta_info.txt"))
        return _Layout(
            "BasicSR" if is_basicsr else "a file per key, as in LSUN",
            self._names_by_video if self._frame_folders else self._all_names,
            lambda _, value: old_lmdb_values.file_or_datapoint(value),
        )

    def _all_names(self) -> Iterator[bytes]:
        return self._txn.cursor().iternext(values=False)

    def _names_in(self, listed: Any) -> Iterator[bytes]:
        """`listed` is the names, or how many there are: then they are 0, 1, 2 and so on."""
        if isinstance(listed, int):
            listed = range(min(listed, self._env.stat()["entries"]))
        return (name if isinstance(name, bytes) else str(name).encode() for name in listed)

    def _names_by_video(self) -> Iterator[_Locator]:
        """Names such as 007/00000000 are the frames of 007."""
        for folder, names in itertools.groupby(self._all_names(), lambda name: name.rpartition(b"/")[0]):
            if folder:
                in_order = sorted(names, key=lambda name: natural_key(os.fsdecode(name)))
                yield _Frames(os.fsdecode(folder), in_order)
            else:
                yield from names

    def _names_of_labelled_images(self) -> Iterator[bytes]:
        """The text of image-001 is under label-001."""
        cursor = self._txn.cursor()
        cursor.set_range(b"label-")
        for name in cursor.iternext(values=False):
            if not name.startswith(b"label-"):
                return
            yield b"image-" + name.removeprefix(b"label-")

    def _image_with_text(self, name: bytes, value: bytes) -> old_lmdb_values.Content:
        text = self._txn.get(b"label-" + name.removeprefix(b"image-")) or b""
        return old_lmdb_values.Content(value, meta={"text": from_bytes(text)})
