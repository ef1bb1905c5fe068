"""The unfinished/ of a pack at a URL."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from lmdbvid.storage.files import paths
from lmdbvid.storage.files.local import LocalFolder
from lmdbvid.storage.format import WORK_FOLDER
from lmdbvid.storage.writing.shared_work import SharedWork

from .bucket import Bucket


class RemoteWork(SharedWork):
    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self.path = bucket, paths.UrlPath.of(bucket.url / WORK_FOLDER)

    def names(self) -> list[str]:
        try:
            return [entry.name for entry in paths.entries(self.path)]
        except FileNotFoundError:
            return []

    def open(self, name: str) -> BinaryIO:
        return paths.open_binary(paths.join(self.path, name))

    def write(self, name: str, data: bytes) -> None:
        self._bucket.write(f"{WORK_FOLDER}/{name}", data)

    def move_in(self, path: Path, name: str) -> None:
        self._bucket.upload(f"{WORK_FOLDER}/{name}", LocalFolder(path.parent).open_flat(path.name))
        path.unlink()

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._bucket.remove(f"{WORK_FOLDER}/{name}")
