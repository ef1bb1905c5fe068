"""A folder at a URL."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lmdbvid.compat import cached_property
from lmdbvid.errors import StorageError

from .cache import DiskCache
from .clients import Client
from .folder import ByteSource, Folder, Original, Progress, Traffic
from .http import Version
from .local import LocalFolder, open_file
from .objects import RemoteObject
from .remote_file import RemoteFile
from .retry import Link
from .services import refuse_if_read_only
from .url_path import UrlPath
from .urls import S3, WEB, Url

if TYPE_CHECKING:
    from .bucket import Bucket


class RemoteFolder(Folder):
    """Once `has` has seen a file, `open` keeps to that version of it. Other names must be unique."""

    path: str
    is_remote = True

    def __init__(self, url: Url, cache: DiskCache | None, link: Link | None = None) -> None:
        self.url, self.path, self.cache, self.link = url, str(url), cache, link or Link()
        self._versions: dict[str, Version] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bucket"}

    @property
    def traffic(self) -> Traffic:
        return self.link.traffic

    @property
    def identity(self) -> object:
        return [self.path, self.url.options.get("endpoint_url"), os.environ.get("AWS_ENDPOINT_URL")]

    def __truediv__(self, name: str) -> Folder:
        return RemoteFolder(self.url / name, None, self.link)

    def reopened(self) -> Folder:
        return RemoteFolder(self.url, self.cache)

    def for_checking(self) -> Folder:
        return RemoteFolder(self.url, None)

    def for_writing(self) -> Folder:
        if self.url.scheme == "file":  # a mount that is read through the cache
            return LocalFolder(Path(os.path.realpath(self.path.removeprefix("file://"))))
        refuse_if_read_only(self.url)
        return RemoteFolder(self.url, None)

    def sizes(self) -> dict[str, int]:
        if self.url.scheme in WEB:
            raise StorageError(f"{self.url} is on a web server, which cannot list files.")
        try:
            return {name: entry["size"] for name, entry in Client(self.url, self.link).entries().items()}
        except FileNotFoundError:
            return {}

    def has(self, name: str) -> bool:
        if name not in self._versions:
            try:
                self._versions[name] = RemoteObject(self.url / name, self.link).get((0, 1)).version
            except FileNotFoundError:
                return False
        return True

    def read(self, name: str) -> bytes | None:
        try:
            return RemoteObject(self.url / name, self.link).get(None).data
        except FileNotFoundError:
            return None

    def open(self, name: str) -> ByteSource:
        return RemoteFile(self.url / name, self.link, self.cache, self._versions.get(name))

    def stream(self, name: str) -> BinaryIO:
        return UrlPath.of(self.url / name).open()

    def forget(self, name: str) -> None:
        seen = RemoteFolder(self.url, None, self.link)
        if self.cache and seen.has(name):
            size = seen._versions[name].size
            for version in (None, seen._versions[name]):
                RemoteFile(self.url / name, self.link, self.cache, version).forget(size)

    @cached_property
    def _bucket(self) -> Bucket:
        from .bucket import BUCKETS, Bucket  # here, so that readers load nothing that writes
        from .s3 import S3Bucket

        kind = S3Bucket if self.url.scheme in S3 else BUCKETS.get(self.url.scheme, Bucket)
        return kind(self.url, self.link)

    def write(self, name: str, data: bytes) -> None:
        self._bucket.write(name, data)

    def put(self, name: str, file: Path) -> None:
        source = open_file(str(file))
        if not self._bucket.holds(name, source):
            self._bucket.upload(name, source)

    def copy_in(self, name: str, original: Original, progress: Progress) -> int:
        if self._bucket.holds(name, original.source):
            progress(original.source.size())
            return 0
        original.check(original.source)  # here, since reading it back costs money
        return self._bucket.upload(name, original.source, progress)

    def remove(self, name: str) -> None:
        self._versions.pop(name, None)
        self._bucket.remove(name)

    def has_conditional_writes(self) -> bool:
        return self._bucket.honours_conditions

    def tag(self, name: str) -> str | None:
        return self._bucket.tag(name)

    def replace_if(self, name: str, data: bytes, tag: str | None) -> bool:
        if self.tag(name) != tag:
            return False
        if self.has_conditional_writes():
            return self._bucket.write_if(name, data, tag)
        self.write(name, data)
        return True
