"""The keys that a pack lists as skipped. An append tries them again, and has the last word on them."""

from __future__ import annotations

from collections.abc import Iterator

from lmdbvid.format.file import PackFile

_MAX_KEPT_NOTES = 8  # of one file


class SkipList:
    """`add` each of a pack's files in order, and then iterate over (key, reason).

    Opening a file costs more than reading a few records. So a caller that goes through the files anyway adds
    each while it is open, and a file that has few notes is not opened again.
    """

    def __init__(self, *, has_appends: bool) -> None:
        self._has_appends = has_appends
        self._files: list[PackFile] = []
        self._kept_notes: dict[int, list[list[str]]] = {}  # by the file's number
        # For each skipped key, the number of the last appended file that packed or skipped it, or else -1.
        self._last_append: dict[str, int] = {}

    def add(self, file: PackFile) -> None:
        number = len(self._files)
        self._files.append(file)
        if not self._has_appends:
            return
        if len(file.table("skipped")) <= _MAX_KEPT_NOTES:
            self._kept_notes[number] = list(self._notes(number))
        skipped_keys = (key for key, _ in self._notes(number))
        if file.header["about"].get("appended"):
            tried = [*file.catalogue.keys_among(self._last_append), *skipped_keys]
            self._last_append.update(dict.fromkeys(tried, number))
        else:
            self._last_append.update(dict.fromkeys(skipped_keys, -1))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for number in range(len(self._files)):
            for key, reason in self._notes(number):
                if self._last_append.get(key, -1) <= number:
                    yield key, reason

    def _notes(self, number: int) -> Iterator[list[str]]:
        if number in self._kept_notes:
            return iter(self._kept_notes[number])
        return self._files[number].table("skipped").records()
