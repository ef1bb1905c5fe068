"""Telling whether an item's source is as it was: for a stopped run, and for `--append`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable

import xxhash

from lmdbvid.errors import InputError
from lmdbvid.format.blob import READ_BYTES
from lmdbvid.format.schema import Stamp, dumps
from lmdbvid.io import paths
from lmdbvid.media.ingest.files import FetchedFile, File, FileRange, open_file
from lmdbvid.sources.item import CheckedItem, Item, StoredCopy, check_item


def stamped(item: Item) -> CheckedItem:
    """With the first half of its stamp, for which no file is read. A copy keeps its original's."""
    checked = check_item(item)
    if checked.stamp.stamp or isinstance(checked, StoredCopy):
        return checked
    return dataclasses.replace(checked, stamp=Stamp(_digest(checked, _outside_of)))


def content_digest(item: CheckedItem, tick: Callable[[], None] = lambda: None) -> int:
    """The second half, which a file keeps when it is copied or touched. Its media must be local."""
    if any(stream.is_span for stream in item.media.values()):
        return item.stamp.stamp  # or a long recording would be read whole for each of its spans

    def content_of(file: File) -> Iterable[bytes]:
        with open_file(file) as opened:
            while piece := opened.read(READ_BYTES):
                tick()
                yield piece

    return _digest(item, content_of)


def _digest(item: CheckedItem, describe: Callable[[File], Iterable[bytes]]) -> int:
    digest = xxhash.xxh3_64(dumps(item.meta))
    for name, stream in item.media.items():
        digest.update(dumps([name, stream.start, stream.end, stream.raw, stream.fps]))
        for file in stream.files:
            for piece in describe(file):
                digest.update(piece)
    for name, array in item.arrays.items():
        for rows in array if isinstance(array, list) else [array]:
            digest.update(dumps([name, rows.dtype.str, rows.shape]) + rows.tobytes())
    return digest.intdigest() >> 1 | 1  # SQLite's integers are signed, and 0 stands for none


def _outside_of(file: File) -> Iterable[bytes]:
    if isinstance(file, FileRange):
        return [_name_size_and_version(file.path), dumps([file.offset, file.size])]
    assert not isinstance(file, FetchedFile)  # only a worker has those
    return [file if isinstance(file, bytes) else _name_size_and_version(file)]


def _name_size_and_version(path: str) -> bytes:
    try:
        return dumps([os.path.basename(path), *paths.size_and_version(path)])
    except InputError:
        raise
    except (OSError, ValueError):
        return b""
