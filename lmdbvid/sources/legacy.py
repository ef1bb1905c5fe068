"""The LMDBs that people already own, as Items. The source is only ever read."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any

import lmdb

from ..errors import InputError, MediaError
from ..media.images import sniff
from ..storage.format import Kind, key
from . import legacy_values as values
from .folder import natural_key
from .item import Item, Skipped

_PYARROW = (
    "its values are in the format of pyarrow.serialize, which pyarrow 12 removed. In an environment with the "
    "pyarrow that wrote them, load each with pyarrow.deserialize and write its image bytes to a file; then "
    "run `lmdbvid pack` on that folder"
)


class LegacyLMDB:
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
            self.layout, self._items = self._recognise()
        except (InputError, MediaError, lmdb.Error) as error:
            self.close()
            raise InputError(f"{path} cannot be imported: {error}.") from None

    def close(self) -> None:
        self._env.close()

    def __iter__(self) -> Iterator[Item | Skipped]:
        try:
            yield from self._items
        except lmdb.Error as error:
            raise InputError(f"{self.path} is damaged ({error}). Copy it again.") from None

    def _recognise(self) -> tuple[str, Iterator[Item | Skipped]]:
        if self._txn.get(key(Kind.HEADER)):
            raise InputError("it is an lmdbvid pack already; `lmdbvid merge` copies one")
        if self._txn.get(b"num-samples") is not None:
            return "text recognition", self._texts()
        listed = self._txn.get(b"__keys__") or self._txn.get(b"__len__")
        sample = listed or next(self._txn.cursor().iternext(keys=False), None)
        if sample is None:
            raise InputError("it is empty")
        if values.is_pyarrow(sample):
            raise InputError(_PYARROW)
        if listed:
            keys = values.deserialize(listed)
            keys = (
                (b"%d" % n for n in range(min(keys, self._env.stat()["entries"])))
                if isinstance(keys, int)
                else keys
            )
            return "folder2lmdb", (
                self._item(k if isinstance(k, bytes) else str(k).encode(), values.datapoint) for k in keys
            )
        every = self._txn.cursor().iternext(values=False)
        if not sniff(sample) and values.is_datum(sample):
            return "Caffe", (self._item(name, values.datum) for name in every)
        items = (self._item(name, values.file_or_datapoint) for name in every)
        layout = (
            "BasicSR"
            if os.path.exists(os.path.join(self.path, "meta_info.txt"))
            else "a file per key, as in LSUN"
        )
        return layout, _as_videos(items) if self._frame_folders else items

    def _item(self, name: bytes, parse: Any) -> Item | Skipped:
        text, value = os.fsdecode(name), self._txn.get(name)
        try:
            if value is None:
                raise MediaError("it is listed, but the LMDB has no such key")
            return Item(text, *parse(value))
        except MediaError as error:
            return Skipped(text, str(error))

    def _texts(self) -> Iterator[Item | Skipped]:
        cursor = self._txn.cursor()
        cursor.set_range(b"label-")
        for name, label in itertools.takewhile(lambda pair: pair[0].startswith(b"label-"), cursor):
            meta = {"text": label.decode("utf-8", "surrogateescape")}
            yield self._item(b"image-" + name[6:], lambda value, meta=meta: (value, None, meta))


def _as_videos(items: Iterator[Item | Skipped]) -> Iterator[Item | Skipped]:
    """Keys such as 007/00000000 become the frames of 007."""
    for folder, group in itertools.groupby(items, lambda item: item.key.rpartition("/")[0]):
        if not folder:
            yield from group
            continue
        frames = sorted(group, key=lambda item: natural_key(item.key))
        bad = next((frame for frame in frames if isinstance(frame, Skipped)), None)
        files: list[Any] = [frame.media for frame in frames if isinstance(frame, Item)]
        yield Skipped(folder, f"frame {bad.key}: {bad.reason}") if bad else Item(folder, files)
