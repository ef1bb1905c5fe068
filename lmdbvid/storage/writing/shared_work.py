"""The pack's own unfinished/, where the machines that write one pack leave files for each other."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from .files import write_durably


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
