"""A folder, on a disk or at a URL: all that reading and publishing a pack ask of the place where it lies."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lmdbvid.errors import PackError

from .causes import exceeded_limit

ByteRange = tuple[int, int]  # offset, size
Progress = Callable[[int], object]  # is told each number of bytes that have arrived, now or in an earlier run

WORK_FOLDER = "unfinished"  # within a folder that is being written. Readers ignore it
PARTIAL_SUFFIX = ".copy"  # of a file in there that has not arrived whole
_PIECE_BYTES = 4 << 20


class ByteSource(ABC):
    """The raw bytes of a sealed file. A range that passes the file's end comes back short."""

    path: str  # for messages

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def size(self) -> int: ...

    def read_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        """Yield each range in turn. A source may look ahead, and fetch several at once.

        With `joins`, it may also fetch what lies between them, to save requests.
        """
        return (self.read(offset, size) for offset, size in ranges)

    def read_into(self, offset: int, out: memoryview) -> int:
        """Returns how many bytes came."""
        data = self.read(offset, len(out))
        out[: len(data)] = data
        return len(data)

    def pieces(self, wanted: ByteRange | None = None) -> Iterator[bytes]:
        """A range, or all, a few megabytes at a time."""
        start, size = wanted or (0, self.size())
        end = start + size
        ranges = ((offset, min(_PIECE_BYTES, end - offset)) for offset in range(start, end, _PIECE_BYTES))
        for piece in self.read_ranges(ranges):
            if len(piece) < min(_PIECE_BYTES, size):
                raise PackError(f"{self.path} became shorter while it was being read. Run this again.")
            size -= len(piece)
            yield piece

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        """Where reads are slow, fetch these now, and read from them for as long as the result lives."""
        return None

    def past_caches(self) -> contextlib.AbstractContextManager[None]:
        """Within this, the thread's reads go to the file itself. A cached copy never proves damage."""
        return contextlib.nullcontext()


class Original(NamedTuple):
    """A file that is to be copied."""

    source: ByteSource
    check: Callable[[ByteSource], None]  # raises a PackError unless those bytes are this file, undamaged


@dataclass
class Traffic:
    requests: int = 0
    bytes: int = 0
    retries: int = 0
    cache_hits: int = 0  # reads that the cache on disk served whole


class Folder(ABC):
    """It pickles without any handle. Each file that it writes appears whole or not at all."""

    path: Path | str  # a URL is text, without its secrets
    is_remote = False
    is_mapped = False  # whether its LMDB files are to be read through liblmdb

    @property
    def name(self) -> str:
        return str(self.path).rpartition("/")[2]

    @property
    def traffic(self) -> Traffic:
        return Traffic()

    @property
    def identity(self) -> object:
        """It tells this folder from one of the same path on another server."""
        return self.path

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}"

    @abstractmethod
    def __truediv__(self, name: str) -> Folder: ...

    def reopened(self) -> Folder:
        """The same folder, without what it remembers of files that may have been replaced since."""
        return self

    @abstractmethod
    def for_checking(self) -> Folder:
        """The same folder, read so that damage is seen and survived: without a map, and without a cache."""

    @abstractmethod
    def for_writing(self) -> Folder:
        """The same folder, without a cache. Raises if it can only be read."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size of each entry by its name. Raises a StorageError where files cannot be listed."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """All of a small file, as it is now. None only if it certainly does not exist."""

    @abstractmethod
    def open(self, name: str) -> ByteSource:
        """A file that never changes. It opens at first use."""

    @abstractmethod
    def stream(self, name: str) -> BinaryIO:
        """A file to read from end to end. Raises FileNotFoundError."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """Take a local file, which may be gone afterwards. The name must belong to these bytes alone."""

    @abstractmethod
    def copy_in(self, name: str, original: Original, progress: Progress) -> int:
        """Copy a file and check it, keeping what is here and right. Returns how many bytes were sent."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def forget(self, name: str) -> None:  # noqa: B027 (only a folder with a cache has any)
        """Delete what this machine's cache holds of a file."""

    def has_conditional_writes(self) -> bool:
        """Whether `replace_if` keeps two writers from undoing each other."""
        return True

    @abstractmethod
    def tag(self, name: str) -> str | None:
        """What `replace_if` takes to replace the file as it is now. None if there is no such file."""

    @abstractmethod
    def replace_if(self, name: str, data: bytes, tag: str | None) -> bool:
        """False if the file has another tag, which a first try whose reply was lost may have given it."""


def why_unreadable(path: str, error: OSError) -> PackError:
    if isinstance(error, FileNotFoundError):
        return PackError(
            f"{path} is missing: the pack was replaced, erased from or removed after it was opened, or was "
            "copied in part. Open it again, or copy the whole folder."
        )
    return PackError(f"{path} cannot be opened: {exceeded_limit(error) or error.strerror}.")
