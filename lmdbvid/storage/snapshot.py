"""A pack as it was when it was opened."""

from __future__ import annotations

import bisect
import itertools
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blob import checksum
from ..errors import PackError
from .manifest import Manifest, Part, load
from .reader import SealedFile, StoredBlob


class Snapshot:
    """The items of a pack, numbered across its files.

    Parts and classes are only ever appended, so their counts and a digest of the parts' ids are enough to
    find the same snapshot again in another process. That keeps the pickle small at any size.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(path))
        self.manifest = load(self.path)
        parts = self.manifest["parts"]
        self._pin = (len(parts), _digest(parts), len(self.manifest["classes"]))

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_pin": self._pin}

    @cached_property
    def manifest(self) -> Manifest:
        parts, digest, classes = self._pin
        now = load(self.path)
        now["parts"], now["classes"] = now["parts"][:parts], now["classes"][:classes]
        if _digest(now["parts"]) != digest:
            raise PackError(f"{self.path} was replaced after it was opened. Open the pack again.")
        return now

    @cached_property
    def files(self) -> list[SealedFile]:
        return [self.file(part) for part in self.manifest["parts"]]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(part["items"] for part in self.manifest["parts"])]

    def file(self, part: Part) -> SealedFile:
        return SealedFile(os.path.join(self.path, os.path.basename(part["file"])), part["id"])

    def __len__(self) -> int:
        return self._starts[-1]

    def has_videos(self) -> bool:
        return any(part["videos"] for part in self.manifest["parts"])

    def blob(self, number: int) -> StoredBlob:
        part = bisect.bisect_right(self._starts, number) - 1
        return self.files[part].table("items").blob(number - self._starts[part])

    def find(self, key: str) -> int | None:
        for start, file in zip(self._starts, self.files, strict=False):
            if (number := file.find(key)) is not None:
                return start + number
        return None

    def keys(self) -> Iterator[str]:
        for file in self.files:
            yield from file.keys()

    def pages(self) -> Iterator[NDArray[np.void]]:
        for file in self.files:
            yield from file.table("items").pages()

    def skipped(self) -> Iterator[tuple[str, str]]:
        """Each key that could not be packed, with the reason."""
        for file in self.files:
            for blob in file.table("skipped").blobs():
                key, reason = blob.record()
                yield key, reason


def _digest(parts: list[Part]) -> int:
    return checksum("".join(part["id"] for part in parts).encode())
