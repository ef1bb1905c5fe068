"""The catalogue of a sealed file: its header, its keys and the pages of its tables, each checksummed."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lmdbvid.compat import cached_property
from lmdbvid.errors import DamagedPackError, PackError

from .files.folder import Entries, Folder
from .files.local import LocalFolder
from .format import KEYS_PER_PAGE, Header, Kind, check_version, key, name_hash, unseal


class _KeyPage(NamedTuple):
    file_id: str
    number: int
    keys: list[str]


_last_key_page = _KeyPage("", 0, [])  # keys are mostly asked for in order; one page serves all files


class Catalogue:
    """Opens at first use, and insists on being the same file ever after."""

    def __init__(self, folder: Folder, name: str, file_id: str | None = None) -> None:
        self.path, self._folder, self._name = folder.path_of(name), folder, name
        self._same_file = _SameFile(file_id)
        self.entries, self.source = folder.open_lmdb(name, self._same_file)

    @classmethod
    def of_local_file(cls, path: str, file_id: str | None = None) -> Catalogue:
        return cls(LocalFolder(Path(path).parent), Path(path).name, file_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalogue, (self._folder, self._name, self._same_file.file_id)

    @cached_property
    def header(self) -> Header:
        header: Header = self.value(Kind.HEADER)
        return header

    def value(self, kind: Kind, a: int = 0, b: int = 0, *, required: bool = True) -> Any:
        """The entry [kind, a, b] of docs/format.md; None if it is absent, and need not be there."""
        try:
            return self._value(kind, a, b, required)
        except DamagedPackError:
            with self.source.past_caches():
                return self._value(kind, a, b, required)

    def _value(self, kind: Kind, a: int, b: int, required: bool) -> Any:
        name = key(kind, a, b)
        data = self.entries.get(name)
        if data is None and not required:
            return None
        value = None if data is None else unseal(name, data)
        if value is None:
            raise damaged(self.path, f"the entry [{kind.name}, {a}, {b}]")
        return value

    def keys(self) -> Iterator[str]:
        for first in range(0, self.header["tables"]["items"]["rows"], KEYS_PER_PAGE):
            yield from self.value(Kind.KEYS, first // KEYS_PER_PAGE)

    def key_of(self, item: int) -> str:
        global _last_key_page
        number, place = divmod(item, KEYS_PER_PAGE)
        page = _last_key_page
        if (page.file_id, page.number) != (self.header["id"], number):
            page = _last_key_page = _KeyPage(self.header["id"], number, self.value(Kind.KEYS, number))
        return page.keys[place]

    def find(self, item_key: str) -> int | None:
        candidates: list[int] = self.value(Kind.NAME, name_hash(item_key), required=False) or []
        return next((item for item in candidates if self.key_of(item) == item_key), None)

    def keys_among(self, wanted: Collection[str]) -> list[str]:
        """Those of `wanted` that are items here. It looks each up, or reads all keys if that reads less."""
        if len(wanted) < self.header["tables"]["items"]["rows"] / KEYS_PER_PAGE:
            return [item_key for item_key in wanted if self.find(item_key) is not None]
        return [item_key for item_key in self.keys() if item_key in wanted]


def damaged(path: str, what: str) -> DamagedPackError:
    return DamagedPackError(
        f"{path} is damaged: {what} is not as it was written. Copy the pack again; "
        "`lmdbvid verify` lists all that is affected."
    )


class _SameFile:
    """Checks that a file is one of ours, and has the id that it had the first time."""

    def __init__(self, file_id: str | None) -> None:
        self.file_id = file_id

    def __call__(self, entries: Entries) -> None:
        path, name = entries.path, key(Kind.HEADER)
        data = entries.get(name)
        if data is None:
            if entries.get(key(Kind.PLACE)) or entries.get(key(Kind.ROWS)):
                raise DamagedPackError(f"{path} has no header: it is unfinished or damaged.")
            raise PackError(f"{path} is an LMDB, but not an lmdbvid pack. Convert it: lmdbvid import OLD NEW")
        header: Header | None = unseal(name, data)
        if header is None:
            raise damaged(path, "its header")
        check_version(path, header["format"], header["features"])
        if self.file_id not in (None, header["id"]):
            raise PackError(f"{path} was replaced after the pack was opened. Open the pack again.")
        self.file_id = header["id"]
