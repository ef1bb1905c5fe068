"""The SQLite file beside a draft, which holds its rows until it is sealed.

It sorts them and finds duplicate keys without holding them in memory, and lets a stopped run carry on.
"""

from __future__ import annotations

import enum
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lmdbvid.format.schema import dumps, loads, name_hash
from lmdbvid.format.writer import MediaColumns
from lmdbvid.sources.item import Skipped
from lmdbvid.text import from_bytes, to_bytes

from .workers.job import Packed

DUPLICATE_KEY = "an earlier item has the same key; give each its own"

# `place` is an item's turn in this run, from 1. It is NULL for what only an earlier run has asked for.
# `label` is NULL, a number, or a name as bytes. `row` is NULL until the item is packed.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (options BLOB, chunks INTEGER);
CREATE TABLE IF NOT EXISTS item (
    key BLOB PRIMARY KEY, place INTEGER, label, fingerprint INTEGER, row BLOB
) WITHOUT ROWID;
DROP TABLE IF EXISTS skipped;
CREATE TABLE skipped (place INTEGER, note BLOB);
DROP TABLE IF EXISTS final;
UPDATE item SET place = NULL;
"""


class Claim(enum.Enum):
    NEEDS_PACKING = enum.auto()
    ALREADY_PACKED = enum.auto()  # by a run that was stopped, and from the same sources
    DUPLICATE = enum.auto()  # an earlier item of this run has the key


class Checkpoint(NamedTuple):
    content_options: dict[str, Any]
    chunks: int  # of the draft's payload, which hold all that the journal points at


class JournalEntry(NamedTuple):
    position: int  # of the blob, in the payload
    label: int | str | None
    packed: Packed


class Journal:
    def __init__(self, path: Path) -> None:
        # The pack's lock keeps others out, and SQLite's own locks fail on some network file systems.
        self._db = sqlite3.connect(f"{path.as_uri()}?nolock=1", uri=True)
        try:
            self._db.executescript(_SCHEMA)
        except BaseException:
            self._db.close()
            raise
        self._place = 0

    @staticmethod
    def remove(path: Path) -> None:
        path.unlink(missing_ok=True)
        Path(f"{path}-journal").unlink(missing_ok=True)  # SQLite's own

    def last_checkpoint(self) -> Checkpoint | None:
        """None if no earlier run has left anything to carry on with."""
        state = self._db.execute("SELECT options, chunks FROM progress WHERE chunks > 0").fetchone()
        if state is None:
            return None
        options, chunks = state
        return Checkpoint(loads(options), chunks)

    def restart(self, content_options: dict[str, Any]) -> None:
        self._db.executescript("DELETE FROM progress; DELETE FROM item;")
        self._db.execute("INSERT INTO progress VALUES (?, 0)", [dumps(content_options)])
        self._db.commit()

    def checkpoint(self, chunks: int) -> None:
        self._db.execute("UPDATE progress SET chunks = ?", [chunks])
        self._db.commit()

    def claim(self, key: str, label: int | str | None, fingerprint: int) -> Claim:
        """Give a key the next place. `fingerprint` must change whenever the item's sources do."""
        self._place += 1
        stored_label = to_bytes(label) if isinstance(label, str) else label
        values = [to_bytes(key), self._place, stored_label, fingerprint]
        if self._db.execute("INSERT OR IGNORE INTO item VALUES (?, ?, ?, ?, NULL)", values).rowcount:
            return Claim.NEEDS_PACKING
        place, earlier_fingerprint, row = self._db.execute(
            "SELECT place, fingerprint, row FROM item WHERE key = ?", [to_bytes(key)]
        ).fetchone()
        if place is not None:
            return Claim.DUPLICATE
        if earlier_fingerprint != fingerprint:
            row = None
        self._db.execute("REPLACE INTO item VALUES (?, ?, ?, ?, ?)", [*values, row])
        return Claim.NEEDS_PACKING if row is None else Claim.ALREADY_PACKED

    def knows(self, key: str) -> bool:
        """Whether this run or an earlier one has claimed it."""
        return bool(self._db.execute("SELECT 1 FROM item WHERE key = ?", [to_bytes(key)]).fetchone())

    def set_packed(self, key: str, position: int, packed: Packed) -> None:
        self._db.execute("UPDATE item SET row = ? WHERE key = ?", [dumps([position, *packed]), to_bytes(key)])

    def fail(self, key: str, reason: str) -> None:
        """List a claimed key as skipped, in its place."""
        self._db.execute(
            "INSERT INTO skipped SELECT place, ? FROM item WHERE key = ?",
            [dumps([key, reason]), to_bytes(key)],
        )

    def skip(self, key: str, reason: str) -> None:
        """List a key that was never claimed as skipped, in the next place."""
        self._place += 1
        self._db.execute("INSERT INTO skipped VALUES (?, ?)", [self._place, dumps([key, reason])])

    def skipped(self) -> Iterator[Skipped]:
        for (note,) in self._db.execute("SELECT note FROM skipped ORDER BY place"):
            yield Skipped(*loads(note))

    def number_items(self) -> None:
        """Give the packed items their final order, which the methods below follow. Others are forgotten."""
        self._db.execute("DELETE FROM item WHERE place IS NULL")
        self._db.commit()
        self._db.execute(
            "CREATE TABLE final AS SELECT key, label, row FROM item "
            "WHERE place AND row IS NOT NULL ORDER BY place"
        )

    def entries(self) -> Iterator[JournalEntry]:
        for label, row in self._db.execute("SELECT label, row FROM final ORDER BY rowid"):
            position, *values = loads(row)
            packed = Packed(*values)
            packed = packed._replace(media=MediaColumns(*packed.media))
            yield JournalEntry(position, from_bytes(label) if isinstance(label, bytes) else label, packed)

    def keys(self) -> Iterator[str]:
        return (from_bytes(key) for (key,) in self._db.execute("SELECT key FROM final ORDER BY rowid"))

    def key_hashes(self) -> Iterator[tuple[int, int]]:
        """(hash of the key, item number), in hash order."""
        self._db.create_function("name_hash", 1, lambda key: name_hash(from_bytes(key)))
        return self._db.execute("SELECT name_hash(key), rowid - 1 FROM final ORDER BY 1, 2")

    def close(self) -> None:
        self._db.close()
