"""A file of items on its way to being sealed.

The payload goes straight into LMDB, in any order. The rows wait in a journal beside it until the end.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av

from lmdbvid import __version__
from lmdbvid.errors import PackError
from lmdbvid.format.schema import ITEM_ROW, Header, NoteTotal
from lmdbvid.format.writer import UnknownColumns, Writer
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.packs.pack import REMOVED_TABLE
from lmdbvid.scratch import DiskList

from .journal import Journal, JournalEntry
from .options import changed_options
from .workers.job import Packed

CHECKPOINT_SECONDS = 2.0
_MAX_META_NAMES = 1000


class Draft:
    """Claim each key in `journal`, in the pack's order. Then `add` it, or fail it there, in any order."""

    def __init__(self, path: Path, content_options: dict[str, Any], *, overwrite: bool = False) -> None:
        """Carry on with the draft at `path`. One made with other options is refused, unless `overwrite`."""
        self.path, self._content_options = path, content_options
        # Only for items that are copied from a pack: each one's values, by column, in the items' order.
        self.unknown_columns = UnknownColumns(ITEM_ROW)
        self.unknown_values: DiskList[dict[str, Any]] | None = None
        self._journal_path = path.with_suffix(".sqlite")
        if not path.exists():
            Journal.remove(self._journal_path)
        self.journal = Journal(self._journal_path)
        try:
            kept_chunks = self._resume(overwrite)
            self.num_bytes = path.stat().st_size if kept_chunks else 0  # about those of its items
            self._writer = Writer.create(str(path), keep_chunks=kept_chunks)
        except BaseException:
            self.journal.close()
            raise
        self._checkpoint_time = time.monotonic()

    def _resume(self, overwrite: bool) -> int:
        """Returns how many chunks of an earlier run's payload stay."""
        if checkpoint := self.journal.last_checkpoint():
            changed = changed_options(checkpoint.content_options, self._content_options)
            if not changed:
                return checkpoint.chunks
            if not overwrite:
                raise PackError(
                    f"{self.path.parent.parent} was begun with {changed}. Pass the same options "
                    "to carry on, or --overwrite to start again."
                )
        self.journal.restart(self._content_options)
        self.path.unlink(missing_ok=True)
        return 0

    def add(self, key: str, packed: Packed, blob_pieces: Iterable[bytes]) -> None:
        self.journal.set_packed(key, self._writer.append(blob_pieces), packed)
        self.num_bytes += packed.blob_bytes
        if time.monotonic() - self._checkpoint_time > CHECKPOINT_SECONDS:
            self._checkpoint()

    def _checkpoint(self) -> None:
        self._writer.checkpoint()  # first, so that the journal never points at bytes that are not on disk
        self.journal.checkpoint(self._writer.chunks)
        self._checkpoint_time = time.monotonic()

    def seal(
        self,
        classes: ClassMap,
        *,
        replaces: str | None = None,
        shard: bool = False,
        appended: bool = False,
        removed_keys: DiskList[str] | None = None,
        next_row_ids: dict[str, int] | None = None,
    ) -> Header:
        """`classes` have their numbers already; the items' other class names come after them.

        A `shard` or an `appended` file leaves the names to the manifest, or a reader would hold them once
        for each file. `removed_keys` and `next_row_ids` are all that a merge keeps of what is gone.
        """
        classes = classes.with_item_labels(self.journal.class_names(), self.journal.numbered_key())
        self._checkpoint()
        self.journal.number_items()
        zeros = self.unknown_columns.zeros()
        entries = zip(self.journal.entries(), self.unknown_values or itertools.repeat({}), strict=False)
        rows = (_item_row(entry, classes) | zeros | values for entry, values in entries)
        self._writer.add_table("items", self.unknown_columns.row_type(), rows)
        self._writer.add_notes("skipped", self.journal.skipped())
        if removed_keys:
            self._writer.add_notes(REMOVED_TABLE, removed_keys)
        self._writer.add_keys(self.journal.keys(), self.journal.key_hashes())
        about: dict[str, Any] = {"appended": True} if appended else {}
        about.update(options=self._content_options, lmdbvid=__version__, ffmpeg=av.ffmpeg_version_info)
        notes, features = self._notes_and_features()
        if notes:
            about["notes"] = notes
        if (meta_names := self._meta_names()) is not None:
            about["meta_names"] = meta_names
        if next_row_ids:
            about["next_row_ids"] = next_row_ids
        self._writer.features = features
        header = self._writer.seal(
            classes=[] if shard or appended else list(classes.names), about=about, replaces=replaces
        )
        self.close()
        return header

    def _notes_and_features(self) -> tuple[dict[str, NoteTotal], list[str]]:
        notes: dict[str, NoteTotal] = {}
        features: set[str] = set()
        for key, entry in zip(self.journal.keys(), self.journal.entries(), strict=True):
            features.update(entry.packed.features)
            for sentence, count in entry.packed.notes.items():
                total = notes.setdefault(sentence, NoteTotal(items=0, count=0, example=key))
                total["items"] += 1
                total["count"] += count
        return notes, sorted(features)

    def _meta_names(self) -> list[str] | None:
        """They spare a table reading each item's record. None if unknown, or too many for a header."""
        names: set[str] = set()
        for entry in self.journal.entries():
            if entry.packed.meta_names is None:
                return None
            names.update(name for name in entry.packed.meta_names if isinstance(name, str))
            if len(names) > _MAX_META_NAMES:
                return None
        return sorted(names)

    def close(self) -> None:
        self._writer.close()
        self.journal.close()

    def discard(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)
        Journal.remove(self._journal_path)


def _item_row(entry: JournalEntry, classes: ClassMap) -> dict[str, Any]:
    label = classes.label_of(entry.label) if isinstance(entry.label, str) else entry.label
    return {
        "position": entry.position,
        "size": entry.packed.blob_bytes,
        "record": entry.packed.record_bytes,
        "checksum": entry.packed.record_checksum,
        "label": -1 if label is None else label,
        **entry.packed.media._asdict(),
    }
