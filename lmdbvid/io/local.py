"""A folder of this machine."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import xxhash

from lmdbvid.errors import PackError, StorageError

from .folder import PARTIAL_SUFFIX, WORK_FOLDER, ByteSource, Folder, Original, Progress, why_unreadable

MAX_OPEN_FILES = 64  # in the whole process, however many packs it reads


class LocalFolder(Folder):
    path: Path

    def __init__(self, path: Path, *, is_mapped: bool = True) -> None:
        self.path, self.is_mapped = path, is_mapped

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def __truediv__(self, name: str) -> LocalFolder:
        return LocalFolder(self.path / name)

    def for_checking(self) -> Folder:
        return LocalFolder(self.path, is_mapped=False)

    def for_writing(self) -> Folder:
        return LocalFolder(self.path)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for path in self.path.glob("*"):
            with contextlib.suppress(FileNotFoundError):  # a writer has just tidied it away
                sizes[path.name] = path.stat().st_size
        return sizes

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise PackError(f"{self.path / name} cannot be opened: {error.strerror}.") from None

    def open(self, name: str) -> ByteSource:
        return open_file(self.path_of(name))

    def stream(self, name: str) -> BinaryIO:
        return open(self.path / name, "rb")

    def write(self, name: str, data: bytes) -> None:
        temporary = self._temporary(name)
        temporary.write_bytes(data)
        rename_durably(temporary, self.path / name)

    def _temporary(self, name: str) -> Path:
        work = self.path / WORK_FOLDER
        return (work if work.is_dir() else self.path) / f"{name}.new"

    def put(self, name: str, file: Path) -> None:
        if self.has(name):  # a stopped run has moved it
            return
        try:
            os.replace(file, self.path / name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            rename_durably(shutil.copyfile(file, self._temporary(name)), self.path / name)

    def copy_in(self, name: str, original: Original, progress: Progress) -> int:
        if _is_sound(original, self.path / name):
            progress((self.path / name).stat().st_size)
            return 0
        work = self.path / WORK_FOLDER
        (work / f"started{PARTIAL_SUFFIX}").touch()  # so that the folder stays unfinished between files
        partial = work / f"{name}{PARTIAL_SUFFIX}"
        fetched = _download(original, partial, progress)
        os.replace(partial, self.path / name)
        return fetched

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def tag(self, name: str) -> str | None:
        data = self.read(name)
        return None if data is None else xxhash.xxh3_128_hexdigest(data)

    def replace_if(self, name: str, data: bytes, tag: str | None) -> bool:
        """The caller holds a lock, which keeps other writers from coming between the two steps."""
        if self.tag(name) != tag:
            return False
        self.write(name, data)
        return True


def rename_durably(source: Path, target: Path) -> None:
    """After a crash, `target` has all of its old bytes or all of the new."""
    _sync(source)
    os.replace(source, target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _is_sound(original: Original, path: Path) -> bool:
    try:
        original.check(open_file(str(path)))
    except PackError:
        return False
    return True


def _download(original: Original, partial: Path, progress: Progress) -> int:
    """Fetch what `partial` lacks, and check all of it. Returns how many bytes were fetched."""
    size = original.source.size()
    with open(partial, "ab") as file:
        kept = file.tell()
        progress(kept)
        for piece in original.source.pieces((kept, size - kept)):
            file.write(piece)
            progress(len(piece))
    _sync(partial)
    if kept <= size and _is_sound(original, partial):
        return size - kept
    partial.unlink()
    if kept:  # a power cut can leave any bytes in a file that was not synced
        progress(-max(kept, size))
        return _download(original, partial, progress)
    original.check(original.source)
    raise StorageError(f"{original.source.path} is sound, but arrived damaged. Run this again.")


class Descriptor:
    """A file descriptor that stays open while anything refers to it."""

    def __init__(self, path: str) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number).atexit = False
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.number, 0, 0, os.POSIX_FADV_RANDOM)


class _LazyDescriptor:
    """It opens at first use, and again after it has had to make room for other files."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.descriptor: Descriptor | None = None

    def __call__(self) -> Descriptor:
        if descriptor := self.descriptor:
            return descriptor
        with contextlib.suppress(IndexError):  # another thread has made room
            while len(_opened) >= MAX_OPEN_FILES:
                if oldest := _opened.popleft()():
                    oldest.descriptor = None
        try:
            self.descriptor = descriptor = Descriptor(self._path)
        except OSError as error:
            raise why_unreadable(self._path, error) from None
        _opened.append(weakref.ref(self))
        return descriptor


_opened: deque[weakref.ref[_LazyDescriptor]] = deque()


def open_file(path: str) -> ByteSource:
    return LocalBytes(path, _LazyDescriptor(path))


class LocalBytes(ByteSource):
    """Positioned reads. Through a map, bytes would fault in page by page, and stay in RSS."""

    def __init__(self, path: str, descriptor: Callable[[], Descriptor]) -> None:
        self.path, self._descriptor = path, descriptor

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
        return PackError(f"{self.path} cannot be read: {error.strerror}.")
