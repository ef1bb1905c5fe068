"""A pack at a URL."""

from __future__ import annotations

from lmdbvid.errors import StorageError
from lmdbvid.format.btree import PageWalker
from lmdbvid.format.environments import why_unreadable
from lmdbvid.format.schema import DATA_FILE

from .cache import DiskCache
from .filesystems import classified_errors, file_system
from .folder import ByteSource, CheckEntries, Entries, Folder, Traffic
from .http import Version
from .objects import RemoteObject
from .remote_file import RemoteFile
from .retry import Link
from .urls import WEB, Url


class RemoteFolder(Folder):
    """It keeps to the data.mdb that it saw first. All other sealed files have their id in their name."""

    path: str

    def __init__(self, url: Url, cache: DiskCache | None) -> None:
        self.url, self.path, self.cache, self.link = url, str(url), cache, Link()
        self._versions: dict[str, Version] = {}

    @property
    def traffic(self) -> Traffic:
        return self.link.traffic

    def read(self, name: str) -> bytes | None:
        try:
            return RemoteObject(self.url / name, self.link).get(None).data
        except FileNotFoundError:
            return None

    def has(self, name: str) -> bool:
        if name not in self._versions:
            try:
                self._versions[name] = RemoteObject(self.url / name, self.link).get((0, 1)).version
            except FileNotFoundError:
                return False
        return True

    def sizes(self) -> dict[str, int] | None:
        if self.url.scheme in WEB:
            return None
        files, path = file_system(self.url)

        def attempt() -> dict[str, int]:
            with classified_errors(self.url):
                return {
                    entry["name"].rpartition("/")[2]: entry["size"] for entry in files.ls(path, detail=True)
                }

        try:
            return self.link.retry(self.url, attempt)
        except FileNotFoundError:
            return {}
        except StorageError:  # reading needs no right to list
            return None

    def open_flat(self, name: str) -> ByteSource:
        if name == DATA_FILE and not self.has(name):
            raise why_unreadable(self.path_of(name), FileNotFoundError())
        return RemoteFile(self.url / name, self.link, self.cache, self._versions.get(name))

    def open_lmdb(self, name: str, check: CheckEntries) -> tuple[Entries, ByteSource]:
        source = self.open_flat(name)
        return PageWalker(self.path_of(name), source, check), source

    def for_checking(self) -> Folder:
        return RemoteFolder(self.url, None)
