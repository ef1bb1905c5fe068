"""What reading asks of the place where a pack lies."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lmdbvid.format.blob import ByteRange


class ByteSource(ABC):
    """The raw bytes of a sealed file. A range that passes the file's end comes back short."""

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def size(self) -> int: ...

    def read_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        """Yield each range in turn. A source may look ahead, and fetch several at once."""
        return (self.read(offset, size) for offset, size in ranges)

    def read_into(self, offset: int, out: memoryview) -> int:
        """Returns how many bytes came."""
        data = self.read(offset, len(out))
        out[: len(data)] = data
        return len(data)

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        """Where reads are slow, fetch these now, and read from them for as long as the result lives."""
        return None

    def past_caches(self) -> contextlib.AbstractContextManager[None]:
        """Within this, the thread's reads go to the file itself. A cached copy never proves damage."""
        return contextlib.nullcontext()


class Entries(Protocol):
    """The keys and values of an LMDB file."""

    path: str

    def get(self, key: bytes, start: int = 0, stop: int | None = None) -> bytes | None:
        """A copy of a value, or of a part of it."""


# Sees a file whenever it is opened, and raises if it is the wrong one.
CheckEntries = Callable[[Entries], None]


@dataclass
class Traffic:
    requests: int = 0
    bytes: int = 0
    retries: int = 0
    cache_hits: int = 0  # reads that the cache on disk served whole


class Folder(ABC):
    """A pack's folder. It pickles without any handle."""

    path: Path | str  # a URL is text, without its secrets

    @property
    def name(self) -> str:
        return str(self.path).rpartition("/")[2]

    @property
    def traffic(self) -> Traffic:
        return Traffic()

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}"

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """All of a small file, as it is now. None only if it certainly does not exist."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def sizes(self) -> dict[str, int] | None:
        """The size of each file by its name, or None where files cannot be listed."""

    @abstractmethod
    def open_flat(self, name: str) -> ByteSource: ...

    @abstractmethod
    def open_lmdb(self, name: str, check: CheckEntries) -> tuple[Entries, ByteSource]:
        """Both open at first use."""

    @abstractmethod
    def for_checking(self) -> Folder:
        """The same folder, read so that damage is seen and survived: without a map, and without a cache."""
