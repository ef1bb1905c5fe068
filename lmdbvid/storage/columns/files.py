"""Reading a pack's column files. They are flat, so that opening one of thousands costs next to nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import xxhash

from lmdbvid.storage.blob import READ_BYTES, Blob, ByteRange, Bytes, Extent, checksum
from lmdbvid.storage.catalogue import damaged
from lmdbvid.storage.files.folder import Folder
from lmdbvid.storage.locations import Location, open_folder

COLUMN_FILES = "columns-*.bin"
_MAX_OPEN = 32
_CACHED_PAGES = 256  # 1.6 MB, which is all the inner pages of 16 million cells
_GAP_BYTES = 16 << 10  # of other values, that one read may pass over


class Ref(NamedTuple):
    """Bytes in a column file."""

    file: int  # its id
    offset: int
    size: int
    checksum: int


class ColumnFile(NamedTuple):
    """A whole file, as the manifest lists it."""

    id: int
    size: int
    checksum: int


def column_file_name(file_id: int) -> str:
    return COLUMN_FILES.replace("*", f"{file_id:016x}")


class ColumnFiles:
    """The column files in a folder. Every read is checked."""

    def __init__(self, location: Location) -> None:
        self.folder = folder = open_folder(location)
        # Closures, and not methods: a cycle would keep files open until the next collection.
        open_file = functools.lru_cache(_MAX_OPEN)(lambda file_id: _OpenFile(folder, file_id))
        self._open = open_file
        self.read_cached = functools.lru_cache(_CACHED_PAGES)(lambda ref: open_file(ref.file).read_ref(ref))

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnFiles, (self.folder,)

    def read(self, ref: Ref) -> bytes:
        return self._open(ref.file).read_ref(ref)

    def read_many(self, file_id: int, extents: Iterable[Extent]) -> Iterator[Bytes]:
        """Neighbours are read together."""
        return self._open(file_id).read(extents, gap=_GAP_BYTES)

    def read_into(self, ref: Ref, out: memoryview) -> None:
        self._open(ref.file).read_into(ref, out)

    def hold(self, ref: Ref) -> object:
        """As `ByteSource.hold`."""
        return self._open(ref.file).hold([(ref.offset, ref.size)])

    def check(self, entry: ColumnFile) -> None:
        check_column_file(entry, self.folder, column_file_name(entry.id))


def check_column_file(entry: ColumnFile, folder: Folder, name: str) -> None:
    """Read a whole file, and raise if it is not as it was written."""
    source, digest, size = folder.open_flat(name), xxhash.xxh3_64(), 0
    for data in source.read_ranges((start, READ_BYTES) for start in range(0, source.size(), READ_BYTES)):
        digest.update(data)
        size += len(data)
    if (size, digest.intdigest() & 0xFFFFFFFF) != (entry.size, entry.checksum):
        raise damaged(folder.path_of(name), "its content")


class _OpenFile(Blob):
    def __init__(self, folder: Folder, file_id: int) -> None:
        name = column_file_name(file_id)
        self.path, self._source = folder.path_of(name), folder.open_flat(name)

    def fetch(self, offset: int, size: int) -> bytes:
        return self._source.read(offset, size)

    def fetch_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        return self._source.read_ranges(ranges)

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        return self._source.hold(ranges)

    def recover(self, extent: Extent) -> bytes:
        offset, size, expected_checksum = extent
        with self._source.past_caches():
            data = self.fetch(offset, size)
        if checksum(data) != expected_checksum:
            raise damaged(self.path, f"what lies at byte {offset:,}")
        return data

    def read_ref(self, ref: Ref) -> bytes:
        return self.read_one((ref.offset, ref.size, ref.checksum))

    def read_into(self, ref: Ref, out: memoryview) -> None:
        if self._source.read_into(ref.offset, out) < ref.size or checksum(out) != ref.checksum:
            out[:] = self.recover((ref.offset, ref.size, ref.checksum))
