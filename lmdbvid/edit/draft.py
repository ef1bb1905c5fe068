"""A file of items on its way to being sealed.

The payload goes straight into LMDB, in any order. The rows wait in a journal beside it until the end.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from lmdbvid import __version__
from lmdbvid.compat import batched
from lmdbvid.errors import PackError
from lmdbvid.format.schema import (
    ITEM_ROW,
    ITEMS_TABLE,
    SIDE_PREFIX,
    SKIPPED_TABLE,
    STAMP_ROW,
    STAMPS_TABLE,
    Header,
    NoteTotal,
)
from lmdbvid.format.writer import Writer
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.scratch import sorted_on_disk

from .journal import Journal, JournalEntry
from .options import PackOptions, changed_options
from .tables import write_row_ids
from .workers.job import Packed

_BATCH_ROWS = 1024
CHECKPOINT_SECONDS = 2.0
_MAX_META_NAMES = 1000


class Draft:
    """Claim each key in `journal`, in the pack's order. Then `add` it, or fail it there, in any order."""

    def __init__(self, path: Path, options: PackOptions, *, overwrite: bool) -> None:
        """Carry on with the draft at `path`. One made with other options is refused, unless `overwrite`."""
        self.path, self._options, self._content_options = path, options, options.content
        self._journal_path = path.with_suffix(".sqlite")
        if not path.exists():
            Journal.remove(self._journal_path)
        self.journal = Journal(self._journal_path)
        try:
            kept_chunks = self._resume(overwrite)
            self.num_bytes = path.stat().st_size if kept_chunks else 0  # about those of its items
            # An earlier run may have packed items that have been removed or changed since.
            self._has_unused_bytes = kept_chunks > 0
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
        try:
            position = self._writer.append(blob_pieces)
        except Exception:  # a worker has died as it sent them, and the run goes on
            self._has_unused_bytes = True
            raise
        self.journal.set_packed(key, position, packed)
        self.num_bytes += packed.blob_bytes
        if time.monotonic() - self._checkpoint_time > CHECKPOINT_SECONDS:
            self._checkpoint()

    def _checkpoint(self) -> None:
        self._writer.checkpoint()  # first, so that the journal never points at bytes that are not on disk
        self.journal.checkpoint(self._writer.chunks)
        self._checkpoint_time = time.monotonic()

    def seal(self, classes: ClassMap, *, appended: bool) -> Header:
        """`classes` have all of the items' class names. The manifest keeps those, and not each file."""
        self._checkpoint()
        self.journal.number_items()
        if self._has_unused_bytes:
            self._writer.zero_all_but(
                sorted_on_disk((one.position, one.packed.blob_bytes) for one in self.journal.entries())
            )
        rows = (_item_row(entry, classes) for entry in self.journal.entries())
        self._writer.add_table(ITEMS_TABLE, ITEM_ROW, rows)
        stamps = self._column(lambda packed: tuple(packed.stamp), STAMP_ROW)
        self._writer.add_pages(STAMPS_TABLE, STAMP_ROW, stamps)
        self._writer.add_notes(SKIPPED_TABLE, self.journal.skipped())
        self._writer.add_keys(self.journal.keys(), self.journal.key_hashes())
        about: dict[str, Any] = {"appended": True} if appended else {}
        about.update(options=self._content_options, source=self._options.source)
        about.update(lmdbvid=__version__, ffmpeg=av.ffmpeg_version_info)
        notes, features = self._notes_and_features()
        if notes:
            about["notes"] = notes
        if (meta_names := self._meta_names()) is not None:
            about["meta_names"] = meta_names
        if (first := next(self.journal.entries(), None)) and first.packed.row_id is not None:
            row_ids = functools.partial(self._column, lambda packed: packed.row_id, np.dtype(np.int64))
            side = write_row_ids(self._writer, f"{SIDE_PREFIX}row_ids", row_ids)
            self._writer.table_about(ITEMS_TABLE)["side"] = side
            about["first_row_id"] = first.packed.row_id
        self._writer.features = features
        header = self._writer.seal(classes=[], about=about)
        self.close()
        return header

    def _column(self, value_of: Callable[[Packed], Any], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        values = (value_of(entry.packed) for entry in self.journal.entries())
        return (np.array(batch, dtype) for batch in batched(values, _BATCH_ROWS))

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
        """They spare a table reading each item's record. None if they are too many for a header."""
        names: set[str] = set()
        for entry in self.journal.entries():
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
