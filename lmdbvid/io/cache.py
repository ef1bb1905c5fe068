"""Blocks of remote files on a local disk, shared by all processes. Whatever goes wrong here costs a fetch."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import xxhash

from lmdbvid import checks
from lmdbvid.errors import InputError

from .urls import require_local

BLOCK_BYTES = 256 << 10
DEFAULT_BYTES = 10 * 10**9
_OWN_FOLDER = "lmdbvid-blocks"  # nothing outside it is ever deleted
_SHARE_AFTER_TRIM = 0.9
_CHECKSUM_BYTES = 8


class DiskCache:
    """An entry is a file with a block and its checksum. The least recently used make room.

    The file `total` has the entries' bytes. A writer adds to it first, so a kill leaves it too high, and each
    trim counts again.
    """

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder / _OWN_FOLDER, limit_bytes
        self._has_warned = False

    @classmethod
    def configured(cls, folder: str | os.PathLike[str] | None, limit_bytes: int | None) -> DiskCache | None:
        """From the arguments, or else from the environment."""
        folder = folder or os.environ.get("LMDBVID_CACHE_DIR")
        if not folder:
            if limit_bytes is not None:
                raise InputError("cache_bytes needs cache_dir, or LMDBVID_CACHE_DIR.")
            return None
        require_local(folder, "The folder of the cache")
        if limit_bytes is None:
            text = os.environ.get("LMDBVID_CACHE_BYTES") or DEFAULT_BYTES
            try:
                limit_bytes = int(float(text))
            except (ValueError, OverflowError):
                raise InputError(
                    f"LMDBVID_CACHE_BYTES must be a number such as 500e9, not {text!r}."
                ) from None
        checks.between("cache_bytes", limit_bytes, 2 * BLOCK_BYTES, 1e18)
        return cls(Path(folder).expanduser().absolute(), int(limit_bytes))

    def _path(self, name: str) -> str:
        digest = xxhash.xxh3_128_hexdigest(os.fsencode(name))
        return f"{self._folder}/{digest[:2]}/{digest[2:]}"

    def get(self, name: str) -> memoryview | None:
        path = self._path(name)
        try:
            with open(path, "rb", buffering=0) as file:
                entry = memoryview(file.read(BLOCK_BYTES + _CHECKSUM_BYTES))
        except OSError:
            return None
        data = entry[:-_CHECKSUM_BYTES]
        if entry[-_CHECKSUM_BYTES:] != _checksum(name, data):
            return None
        with contextlib.suppress(OSError):  # it may be another user's
            os.utime(path)
        return data

    def put(self, name: str, data: bytes | memoryview) -> None:
        path = Path(self._path(name))
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if self._reserve(len(data) + _CHECKSUM_BYTES):
                with open(temporary, "wb") as file:
                    file.writelines([data, _checksum(name, data)])
                temporary.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                temporary.unlink()
            if not self._has_warned and not isinstance(error, FileNotFoundError):  # a trim has taken it
                self._has_warned = True
                warnings.warn(f"The cache in {self._folder} takes no more: {error.strerror}.", stacklevel=1)

    def remove(self, name: str) -> None:
        """It leaves the total too high, as a kill does."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(name))

    def _reserve(self, size: int) -> bool:
        """False while the cache is full, and another thread is making room."""
        if self._add_to_total(size):
            return True
        with contextlib.suppress(BlockingIOError), self._locked("trimming", fcntl.LOCK_NB):
            self._trim(int(_SHARE_AFTER_TRIM * self._limit_bytes) - size)
        return self._add_to_total(size)

    def _add_to_total(self, size: int) -> bool:
        with self._locked("total") as descriptor:
            if recorded := os.pread(descriptor, 8, 0):
                total = int.from_bytes(recorded, "little")
            else:
                total = sum(entry_size for _, entry_size, _ in self._entries())
            if total + size > self._limit_bytes:
                return False
            os.pwrite(descriptor, (total + size).to_bytes(8, "little"), 0)
            return True

    def _trim(self, kept_bytes: int) -> None:
        """In two passes, so that millions of entries need no list: the first finds the age to cut at."""
        now, bytes_by_age = time.time(), Counter[float]()
        for _, size, used in self._entries():
            bytes_by_age[_rounded(now - used)] += size
        total, oldest_kept, younger = bytes_by_age.total(), 0.0, 0
        for oldest_kept in sorted(bytes_by_age):
            if younger + bytes_by_age[oldest_kept] > kept_bytes:
                break
            younger += bytes_by_age[oldest_kept]
        room = kept_bytes - younger  # for those of the age at which we cut
        for path, size, used in self._entries():
            age = _rounded(now - used)
            if age == oldest_kept and size <= room:
                room -= size
            elif age >= oldest_kept and total > kept_bytes:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                total -= size
        with self._locked("total") as descriptor:
            os.pwrite(descriptor, max(0, total).to_bytes(8, "little"), 0)

    def _entries(self) -> Iterator[tuple[str, int, float]]:
        """The path, the size and the time of last use of each, and of what killed writers left."""
        for folder in self._folder.glob("[0-9a-f][0-9a-f]"):
            with os.scandir(folder) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat()
                        yield entry.path, status.st_size, status.st_mtime

    @contextlib.contextmanager
    def _locked(self, name: str, flags: int = 0) -> Iterator[int]:
        descriptor = os.open(self._folder / name, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
            try:
                yield descriptor
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork has copied it
        finally:
            os.close(descriptor)


def _rounded(age_seconds: float) -> float:
    """To two digits: 1,234 s is 1,200."""
    return float(f"{age_seconds:.2g}")


def _checksum(name: str, data: bytes | memoryview) -> bytes:
    """It covers the name too, so that an entry is valid nowhere else."""
    return xxhash.xxh3_64_digest(data, seed=xxhash.xxh3_64_intdigest(os.fsencode(name)))
