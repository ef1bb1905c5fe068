"""Files at URLs that are to be packed: finding them, and reading each from end to end."""

from __future__ import annotations

import errno
import functools
import io
import os
import urllib.parse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from lmdbvid.errors import InputError, StorageError

from .retry import Link
from .urls import WEB, Url

if TYPE_CHECKING:
    from .clients import Client
    from .http import Version

MAX_REQUEST_BYTES = 8 << 20
MAX_UNRANGED_BYTES = 64 << 20  # of a file that its server sends only whole
_FIRST_REQUEST_BYTES = 64 << 10


class Status(NamedTuple):
    is_folder: bool
    size: int
    tag: str  # it changes when the file is replaced


class UrlPath(str):
    """A URL where a path may stand. Its text has no secrets, so neither has any message or record of it.

    `url` has them. They survive pickling, `paths.join` and `paths.parent`, but no operation on the text.
    """

    __slots__ = ("_link", "_status", "url")
    url: Url
    _link: Link
    _status: Status | None  # as a listing gave it

    @classmethod
    def of(cls, url: Url, status: Status | None = None) -> UrlPath:
        self = cls(urllib.parse.unquote(str(url)) if url.scheme in WEB else str(url))
        self.url, self._link, self._status = url, _link_to(url.scheme, url.authority), status
        return self

    @property
    def can_be_listed(self) -> bool:
        return self.url.scheme not in WEB

    def status(self) -> Status | None:
        """None only if the store says that nothing is there. To a web server, all that exists is a file."""
        if self._status:
            return self._status
        try:
            if self.can_be_listed:
                return _status_of(self._client().info())
            return Status(False, *_Reader(self, self._link).version())
        except FileNotFoundError:
            return None

    def entries(self) -> Iterator[tuple[str, Status]]:
        """By name, in no order."""
        if not self.can_be_listed:
            raise InputError(
                f"{self} is on a web server, which cannot list files. Name them instead: shards by a pattern "
                "such as {000..099}.tar, and other files as Items."
            )
        try:
            entries = self._client().entries()
        except FileNotFoundError:
            raise _not_found() from None
        yield from ((name, _status_of(entry)) for name, entry in entries.items())

    def open(self) -> io.BufferedReader:
        file: io.BufferedReader = io.BufferedReader(_Reader(self, self._link))
        file.peek()  # raises now if there is no such file
        return file

    def pieces(self, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        """A range, or all, in as few requests as can be."""
        reader = _Reader(self, self._link)
        end = None if size is None else offset + size
        while wanted := MAX_REQUEST_BYTES if end is None else min(MAX_REQUEST_BYTES, end - offset):
            yield (data := reader.fetch(offset, wanted))
            if len(data) < wanted:
                return
            offset += wanted

    def _client(self) -> Client:
        from .clients import Client  # here, so that local files need no HTTP client

        return Client(self.url, self._link)


@functools.lru_cache(maxsize=256)
def _link_to(scheme: str, authority: str) -> Link:
    """One for a host's files, so that its having answered for one earns patience for all."""
    return Link()


def _status_of(about: dict[str, Any]) -> Status:
    from .clients import version_tag

    return Status(about["type"] == "directory", about.get("size") or 0, version_tag(about))


def _not_found() -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


class _Reader(io.RawIOBase):
    """Requests double in size while reads follow each other, so a look costs little and a pass few."""

    def __init__(self, path: UrlPath, link: Link) -> None:
        from .objects import RemoteObject  # here, so that local files need no HTTP client

        self._path, self._object = path, RemoteObject(path.url, link, whole_bytes=MAX_UNRANGED_BYTES)
        self._version: Version | None = None
        self._position = self._held_offset = 0
        self._held = b""
        self._whole: bytes | None = None  # if it came so

    def version(self) -> Version:
        if self._version is None:
            self.fetch(0, 1)
        assert self._version
        return self._version

    def fetch(self, offset: int, size: int) -> bytes:
        if self._version and offset >= self._version.size:
            return b""
        if self._whole is not None:
            return self._whole[offset : offset + size]
        try:
            reply = self._object.get((offset, size))
        except FileNotFoundError:
            if self._version is None:
                raise _not_found() from None
            reply = None
        if reply is None or reply.version != (self._version or reply.version):
            raise StorageError(f"{self._path} changed while it was read. The same command carries on.")
        self._version = reply.version
        if len(reply.data) == reply.version.size:
            self._whole = reply.data
        return reply.data[offset - reply.offset : offset - reply.offset + size]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self._position if whence == io.SEEK_CUR else self.version().size
        if offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        start = self._position - self._held_offset
        if not 0 <= start < len(self._held):
            follows = len(self._held) <= start <= 2 * len(self._held)
            size = max(len(buffer), _FIRST_REQUEST_BYTES, 2 * len(self._held) if follows else 0)
            self._held = self.fetch(self._position, min(size, MAX_REQUEST_BYTES))
            self._held_offset, start = self._position, 0
        data = memoryview(self._held)[start : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
