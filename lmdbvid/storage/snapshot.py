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
from ..errors import PackError, UnknownKeyError
from ..text import to_bytes
from .manifest import SPLIT_PREFIX, UNMATCHED_PREFIX, Manifest, Part, load, new, part_of_splits
from .reader import SealedFile, StoredBlob, Table

DEFAULT_SPLIT = "default"


class Snapshot:
    """The items of a pack, numbered across its files.

    Parts and classes are only ever appended, so their counts, a digest of the parts' ids and the splits'
    ids find the same snapshot again in another process. That keeps the pickle small at any size.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(path))
        self.manifest = load(self.path)
        parts = self.manifest["parts"]
        splits = {name: part["id"] for name, part in self.manifest["splits"].items()}
        self._pin = (len(parts), _digest(parts), len(self.manifest["classes"]), splits)

    @classmethod
    def of_parts(cls, parts: list[Part]) -> Snapshot:
        """Sealed files, by their whole paths, as they will be once published together."""
        self = cls.__new__(cls)
        self.path, self.manifest = Path(parts[-1]["file"]).parent, new("", [], parts, {})
        self.files = [SealedFile(part["file"], part["id"]) for part in parts]
        return self

    def located_parts(self) -> list[Part]:
        return [
            part | {"file": file.path} for part, file in zip(self.manifest["parts"], self.files, strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_pin": self._pin}

    @cached_property
    def manifest(self) -> Manifest:
        parts, digest, classes, splits = self._pin
        now = load(self.path)
        now["parts"], now["classes"] = now["parts"][:parts], now["classes"][:classes]
        if _digest(now["parts"]) != digest:
            raise PackError(f"{self.path} was replaced after it was opened. Open the pack again.")
        by_id = {part["id"]: part for part in now["parts"]}
        now["splits"] = {name: by_id.get(file) or part_of_splits(file) for name, file in splits.items()}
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

    def _place(self, number: int) -> tuple[Table, int]:
        part = bisect.bisect_right(self._starts, number) - 1
        return self.files[part].table("items"), number - self._starts[part]

    def key_of(self, number: int) -> str:
        table, number = self._place(number)
        return table.file.key_of(number)

    def blob(self, number: int) -> StoredBlob:
        table, number = self._place(number)
        return table.blob(number)

    def find(self, key: str) -> int | None:
        try:
            raw = to_bytes(key)
        except UnicodeError:
            return None
        for start, part, file in zip(self._starts, self.manifest["parts"], self.files, strict=False):
            low, high = part["key_range"] or ["", ""]
            if to_bytes(low) <= raw <= to_bytes(high) and (number := file.find(key)) is not None:
                return start + number
        return None

    def keys(self) -> Iterator[str]:
        for file in self.files:
            yield from file.keys()

    def pages(self) -> Iterator[NDArray[np.void]]:
        for file in self.files:
            yield from file.table("items").pages()

    def page_from(self, number: int) -> NDArray[np.void]:
        table, number = self._place(number)
        return table.page_from(number)

    def skipped(self) -> Iterator[tuple[str, str]]:
        """Each key that could not be packed, with the reason."""
        appended = [file for file in self.files if file.header["about"].get("appended")]
        # An append tries skipped files again, and has the last word on them.
        latest = {key: file for file in appended for key, _ in file.table("skipped").records()}
        for file in self.files:
            later = appended[appended.index(file) + 1 :] if file in appended else appended
            for key, reason in file.table("skipped").records():
                if latest.get(key, file) is file and all(other.find(key) is None for other in later):
                    yield key, reason

    def split(self, name: str) -> Table:
        splits = self.manifest["splits"]
        if name not in splits:
            raise UnknownKeyError(
                f"{self.path} has no split {name!r}, only {list(splits)}. `lmdbvid annotate` adds one."
            )
        return self.file(splits[name]).table(SPLIT_PREFIX + name)

    def unmatched(self, name: str) -> Table:
        return self.split(name).file.table(UNMATCHED_PREFIX + name)

    def split_classes(self) -> dict[str, list[str]]:
        """Each split's class names."""
        return {name: self.split(name).info["about"]["classes"] for name in self.manifest["splits"]}

    def class_lists(self) -> list[list[str]]:
        """The pack's class names, and each split's."""
        return [*self.split_classes().values(), self.manifest["classes"]]


def _digest(parts: list[Part]) -> int:
    return checksum("".join(part["id"] for part in parts).encode())
