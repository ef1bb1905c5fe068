"""Keeping what was removed from coming back with `pack --append`, `merge` or `import`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict

from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList, KeyNumbers


class Gone(TypedDict, total=False):
    """As `Draft.seal` takes it."""

    removed_keys: DiskList[str]
    next_row_ids: dict[str, int]


def gone_from(pack_path: str | None) -> Gone:
    """What the first file of a pack's copy remembers of the items and splits that the pack has lost."""
    if pack_path is None:
        return Gone()
    pack, seen = Pack(pack_path), KeyNumbers()
    return Gone(
        removed_keys=DiskList(filter(seen.add, pack.removed_keys())), next_row_ids=pack.dropped_row_ids()
    )


class RemovedKeys:
    """Counts the removed keys that are offered again."""

    def __init__(self, keys: Iterable[str], *, restore: bool) -> None:
        self._keys, self._restore = KeyNumbers(keys), restore
        self._num_offered, self._example = 0, ""

    def keeps_out(self, key: str) -> bool:
        if key not in self._keys:
            return False
        self._num_offered += 1
        self._example = self._example or key
        return not self._restore

    def notes(self) -> list[str]:
        if not self._num_offered:
            return []
        which = f"{self._num_offered:,} items that were removed, such as {self._example!r},"
        if self._restore:
            return [f"{which} were let back in."]
        return [f"{which} were left out. --restore-removed brings them back."]
