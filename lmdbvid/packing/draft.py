"""A file on its way to being sealed.

The payload goes straight into LMDB, in any order. A SQLite journal beside it holds the rows until the end:
it sorts them and finds duplicate keys without holding them in memory, and lets a stopped run carry on.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av

from .. import __version__
from ..errors import InputError, PackError
from ..sources.item import Skipped
from ..storage.format import ITEM_ROW, NOTE_ROW, Header, dumps, loads, name_hash
from ..storage.writer import Writer
from ..text import from_bytes, to_bytes
from .job import Packed

_CHECKPOINT_SECONDS = 2.0

_SCHEMA = """
CREATE TABLE IF NOT EXISTS state (options BLOB, chunks INTEGER);
CREATE TABLE IF NOT EXISTS item (
    key BLOB PRIMARY KEY, place INTEGER, label, fingerprint INTEGER, row BLOB
) WITHOUT ROWID;
DROP TABLE IF EXISTS skipped;
CREATE TABLE skipped (place INTEGER, note BLOB);
DROP TABLE IF EXISTS final;
UPDATE item SET place = NULL;
"""


class Draft:
    def __init__(self, path: Path, options: dict[str, Any], *, restart: bool = False) -> None:
        """Carry on with the draft at `path`. One made with other options is refused, unless `restart`."""
        self.path, self._options = path, options
        self._journal = path.with_suffix(".sqlite")
        if not path.exists():
            self._remove_journal()
        # The workspace's lock keeps others out, and SQLite's own locks fail on some network file systems.
        self._db = sqlite3.connect(f"{self._journal.as_uri()}?nolock=1", uri=True)
        try:
            self._db.executescript(_SCHEMA)
            self.writer = Writer(str(path), chunks=self._resume(restart))
        except BaseException:
            self._db.close()
            raise
        self._place = 0
        self._checkpointed = time.monotonic()

    def _resume(self, restart: bool) -> int:
        state = self._db.execute("SELECT options, chunks FROM state").fetchone()
        if state and state[1]:
            changed = differences(loads(state[0]), self._options)
            if not changed:
                return int(state[1])
            if not restart:
                raise PackError(
                    f"{self.path.parent.parent} was begun with {changed}. Pass the same options "
                    "to carry on, or --overwrite to start again."
                )
        self._db.executescript("DELETE FROM state; DELETE FROM item;")
        self._db.execute("INSERT INTO state VALUES (?, 0)", [dumps(self._options)])
        self._db.commit()
        self.path.unlink(missing_ok=True)
        return 0

    def claim(self, key: str, label: int | str | None, fingerprint: int) -> bool | None:
        """Give a key the next place, and say whether it still needs packing; None if it has a place."""
        raw, stored = to_bytes(key), to_bytes(label) if isinstance(label, str) else label
        self._place += 1
        values = [raw, self._place, stored, fingerprint]
        if self._db.execute("INSERT OR IGNORE INTO item VALUES (?, ?, ?, ?, NULL)", values).rowcount:
            return True
        place, before, row = self._db.execute(
            "SELECT place, fingerprint, row FROM item WHERE key = ?", [raw]
        ).fetchone()
        if place is not None:
            return None
        row = row if before == fingerprint else None
        self._db.execute("REPLACE INTO item VALUES (?, ?, ?, ?, ?)", [*values, row])
        return row is None

    def add(self, key: str, packed: Packed, pieces: Iterable[bytes]) -> None:
        row = dumps([self.writer.append(pieces), *packed])
        self._db.execute("UPDATE item SET row = ? WHERE key = ?", [row, to_bytes(key)])
        if time.monotonic() - self._checkpointed > _CHECKPOINT_SECONDS:
            self._checkpoint()

    def fail(self, key: str, reason: str) -> None:
        """List a claimed key as skipped, in its place."""
        self._db.execute(
            "INSERT INTO skipped SELECT place, ? FROM item WHERE key = ?",
            [dumps([key, reason]), to_bytes(key)],
        )

    def skip(self, key: str, reason: str) -> None:
        self._place += 1
        self._db.execute("INSERT INTO skipped VALUES (?, ?)", [self._place, dumps([key, reason])])

    def _checkpoint(self) -> None:
        self.writer.checkpoint()  # first, so that the journal never points at bytes that are not on disk
        self._db.execute("UPDATE state SET chunks = ?", [self.writer.chunks])
        self._db.commit()
        self._checkpointed = time.monotonic()

    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM item WHERE place AND row IS NOT NULL LIMIT 1").fetchone()

    def skipped(self) -> Iterator[Skipped]:
        return (
            Skipped(*loads(note)) for (note,) in self._db.execute("SELECT note FROM skipped ORDER BY place")
        )

    def _class_names(self, known: list[str]) -> list[str]:
        names = self._db.execute("SELECT DISTINCT label FROM item WHERE place AND typeof(label) = 'blob'")
        numbered = self._db.execute(
            "SELECT key FROM item WHERE place AND typeof(label) = 'integer' AND label >= 0"
        ).fetchone()
        return number_classes(
            known, {from_bytes(name) for (name,) in names}, numbered and from_bytes(numbered[0])
        )

    def _write_catalogue(self, classes: list[str]) -> None:
        self._checkpoint()
        self._db.create_function("name_hash", 1, lambda raw: name_hash(from_bytes(raw)))
        self._db.execute(
            "CREATE TABLE final AS SELECT key, label, row FROM item "
            "WHERE place AND row IS NOT NULL ORDER BY place"
        )
        numbers: dict[Any, int] = {
            None: -1,
            **{to_bytes(name): number for number, name in enumerate(classes)},
        }
        rows = (
            (*location, numbers.get(label, label), *columns)
            for label, row in self._db.execute("SELECT label, row FROM final ORDER BY rowid")
            for *location, columns in [loads(row)]
        )
        self.writer.add_table("items", ITEM_ROW, rows)
        self.writer.add_table("skipped", NOTE_ROW, map(self.writer.append_record, self.skipped()))
        self.writer.add_keys(
            (from_bytes(key) for (key,) in self._db.execute("SELECT key FROM final ORDER BY rowid")),
            self._db.execute("SELECT name_hash(key), rowid - 1 FROM final ORDER BY 1, 2"),
        )

    def seal(
        self, classes: list[str], *, replaces: str | None = None, shard: bool = False, **about: Any
    ) -> Header:
        """`classes` have their numbers already; other names come after them.

        A shard leaves them to the manifest, or a reader would hold them once for each.
        """
        classes = self._class_names(classes)
        self._write_catalogue(classes)
        about |= {"options": self._options, "lmdbvid": __version__, "ffmpeg": av.ffmpeg_version_info}
        header = self.writer.seal(classes=[] if shard else classes, about=about, replaces=replaces)
        self.close()
        return header

    def close(self) -> None:
        self.writer.close()
        self._db.close()

    def discard(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)
        self._remove_journal()

    def _remove_journal(self) -> None:
        for suffix in ("", "-journal"):
            Path(f"{self._journal}{suffix}").unlink(missing_ok=True)


def number_classes(known: list[str], names: set[str], numbered: str | None) -> list[str]:
    """`known`, followed by the other `names`. `numbered` is any key whose label is a number."""
    found = sorted(names.difference(known))
    if found and numbered and not known:
        raise InputError(
            f"Item {numbered!r} has a number as its label, and others have names such as {found[0]!r}. "
            "Use one kind, or pass classes= to say which name has which number."
        )
    return [*known, *found]


def differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    """The earlier options that are not as they are now."""
    return ", ".join(f"{name}={value!r}" for name, value in before.items() if now.get(name, value) != value)
