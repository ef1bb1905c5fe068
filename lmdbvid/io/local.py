"""A pack in a folder of this machine."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path

from lmdbvid.errors import PackError
from lmdbvid.format.btree import PageWalker
from lmdbvid.format.environments import MAX_OPEN, Descriptor, LazyEnvironment, why_unreadable

from .folder import ByteSource, CheckEntries, Entries, Folder


class LocalFolder(Folder):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise PackError(f"{self.path / name} cannot be opened: {error.strerror}.") from None

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for path in self.path.glob("*"):
            with contextlib.suppress(FileNotFoundError):  # a writer has just tidied it away
                sizes[path.name] = path.stat().st_size
        return sizes

    def open_flat(self, name: str) -> ByteSource:
        descriptor = _open(path := self.path_of(name))
        return _LocalBytes(path, lambda: descriptor)

    def open_lmdb(self, name: str, check: CheckEntries) -> tuple[Entries, ByteSource]:
        environment = LazyEnvironment(self.path_of(name), check)
        return environment, _LocalBytes(environment.path, environment.descriptor)

    def for_checking(self) -> Folder:
        return UnmappedFolder(self.path)


class UnmappedFolder(LocalFolder):
    """It reads without liblmdb: more slowly, but no damage can end the process with a signal."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._open = functools.lru_cache(MAX_OPEN)(_open)

    def open_lmdb(self, name: str, check: CheckEntries) -> tuple[Entries, ByteSource]:
        path = self.path_of(name)
        source = _LocalBytes(path, functools.partial(self._open, path))
        return PageWalker(path, source, check), source


def _open(path: str) -> Descriptor:
    try:
        return Descriptor(path)
    except OSError as error:
        raise why_unreadable(path, error) from None


class _LocalBytes(ByteSource):
    """Positioned reads. Through a map, bytes would fault in page by page, and stay in RSS."""

    def __init__(self, path: str, descriptor: Callable[[], Descriptor]) -> None:
        self._path, self._descriptor = path, descriptor

    def read(self, offset: int, size: int) -> bytes:
        descriptor = self._descriptor()  # named, so that it stays open during the read
        try:
            return os.pread(descriptor.number, size, offset)
        except OSError as error:
            raise self._unreadable(error) from None

    def read_into(self, offset: int, out: memoryview) -> int:
        descriptor, done = self._descriptor(), 0
        try:
            # One call reads at most 2 GB.
            while done < len(out) and (count := os.preadv(descriptor.number, [out[done:]], offset + done)):
                done += count
        except OSError as error:
            raise self._unreadable(error) from None
        return done

    def size(self) -> int:
        descriptor = self._descriptor()
        return os.fstat(descriptor.number).st_size

    def _unreadable(self, error: OSError) -> PackError:
        return PackError(f"{self._path} cannot be read: {error.strerror}.")


def write_durably(path: Path, data: bytes, *, scratch: Path) -> None:
    """After a crash, `path` has all of its old bytes or all of the new. `scratch` is a folder on its disk."""
    temporary = scratch / f"{path.name}.new"
    with open(temporary, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    rename_durably(temporary, path)


def rename_durably(source: Path, target: Path) -> None:
    os.replace(source, target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
