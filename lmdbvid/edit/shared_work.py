"""The pack's own unfinished/, where the machines that write one pack leave files for each other."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from lmdbvid.format.schema import WORK_FOLDER
from lmdbvid.io import paths
from lmdbvid.io.bucket import Bucket
from lmdbvid.io.local import LocalFolder, write_durably


class SharedWork(ABC):
    """Each file appears whole or not at all."""

    path: str

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """Raises FileNotFoundError."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def move_in(self, path: Path, name: str) -> None:
        """From the transaction's work folder. The name must belong to these bytes alone."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None: ...

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()


class LocalWork(SharedWork):
    def __init__(self, folder: Path) -> None:
        self._folder, self.path = folder, str(folder)

    def names(self) -> list[str]:
        return os.listdir(self._folder) if self._folder.is_dir() else []

    def open(self, name: str) -> BinaryIO:
        return open(self._folder / name, "rb")

    def write(self, name: str, data: bytes) -> None:
        write_durably(self._folder / name, data, scratch=self._folder)

    def move_in(self, path: Path, name: str) -> None:
        path.replace(self._folder / name)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)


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
