"""A list's rows, staged on disk: a list may be far larger than memory."""

from __future__ import annotations

import contextlib
import csv
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...errors import InputError
from ...storage.format import dumps, loads
from . import classes as class_files
from .match import Matcher, raw
from .parse import parse
from .row import MAX_NESTING, ListOptions, Row, Span, number

_TEXT = re.compile(
    r"(.*_)?(text|caption|name|title|prompt|description|path|dir|id)|file|filename|video|image"
)


class Listing:
    def __init__(
        self, path: str, options: ListOptions, classes: Sequence[str] | None, *, below: str = ""
    ) -> None:
        """`below` is the folder that the list's paths are relative to."""
        self.path = path
        self._db = sqlite3.connect("")  # a temporary file
        self._db.execute("CREATE TABLE row (data BLOB, key BLOB, item INTEGER)")
        self._names: set[str] = set()  # of classes
        self._folders: set[str] = set()  # the first few that rows lie in
        self._numbered = self.matched = False
        self._types: dict[str, type] = {}
        with self._naming_the_file():
            parsed = parse(path, options)
            self._db.executemany(
                "INSERT INTO row VALUES (?, NULL, NULL)", ([self._stage(row, below)] for row in parsed.rows)
            )
            if not len(self):
                raise InputError("it has no rows.")
            if self._numbered and self._names and classes is None:
                raise InputError(
                    f"some labels are numbers, and some are names, such as {min(self._names)!r}. "
                    "Use one kind, or pass --classes."
                )
            self.kind, self.notes, self.frame_folders = parsed.kind, parsed.notes, parsed.frame_folders
            self.notes += class_files.lookalikes(self._names)
            self._typed = parsed.typed
            self.classes = list(classes or parsed.classes or self._classes_beside())
            self.fixed = bool(self.classes)
            if self.fixed and (unknown := self._names - set(self.classes)):
                raise InputError(
                    f"the label {min(unknown)!r} is not among the classes. Add it there, or correct it."
                )

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except UnicodeError as error:
            raise InputError(f"{self.path}: its text cannot be decoded ({error}). Pass --encoding.") from None
        except csv.Error as error:
            raise InputError(f"{self.path}: {error}.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from None

    def _stage(self, row: Row, below: str) -> bytes:
        self._names.update(label for label in row.labels if isinstance(label, str))
        self._numbered |= any(isinstance(label, int) and label >= 0 for label in row.labels)
        if len(self._folders) < 100:
            self._folders.add(_folder_of(row))
        for name, value in row.fields.items():
            self._types[name] = max(
                self._types.get(name, int), _type_of(name, value), key=[int, float, str].index
            )
        names = [f"{below}/{name}" for name in row.names] if below else row.names
        return dumps([row.where, names, row.labels, _plain(row.fields, row.where), row.span])

    def _classes_beside(self) -> list[str]:
        """Those of a class file next to the list, if they are evidently this list's."""
        for path in class_files.beside(self.path):
            with contextlib.suppress(InputError):
                names = class_files.read_classes(path)
                if (self._names or self._folders) <= set(names) - {""}:
                    self.notes.append(f"Class numbers are from {path}.")
                    return names
        return []

    def number_classes(self, known: Iterable[list[str]], *, always_follow: bool = False) -> None:
        """Unless a class file has, number the names: as the pack or another split does, then new ones."""
        if not self.fixed and self._names:
            base = max(
                known, key=lambda names: (len(self._names.intersection(names)), len(names)), default=[]
            )
            if base and not always_follow and self._names.isdisjoint(base):
                self.notes.append("Its classes are all new, so they count from 0; --classes numbers them.")
                base = []
            self.classes = [*base, *sorted(self._names.difference(base))]

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM row").fetchone()[0])

    @property
    def fields(self) -> list[str]:
        return [*self._types, "labels"]

    @property
    def has_labels(self) -> bool:
        return self._numbered or bool(self._names)

    def match(self, keys: Iterable[str]) -> None:
        """Find the key that each row means."""
        matcher = Matcher(self._db, keys)
        with self._naming_the_file():
            for place in range(1, len(self) + 1):
                where, names, *_ = loads(
                    self._db.execute("SELECT data FROM row WHERE rowid = ?", [place]).fetchone()[0]
                )
                key = matcher.find(names, where)
                self._db.execute("UPDATE row SET key = ? WHERE rowid = ?", [key and raw(key), place])
        self._db.execute("CREATE INDEX by_key ON row (key)")
        self._numbers = {name: place for place, name in enumerate(self.classes) if name}
        self.matched = True

    def locate(self, keys: Iterable[str]) -> None:
        """Note each row's item number, given the pack's keys. A file that was skipped has none."""
        self._db.executemany(
            "UPDATE row SET item = ? WHERE key = ?", ((item, raw(key)) for item, key in enumerate(keys))
        )

    def first_row(self, key: str) -> Row | None:
        return next((row for _, row in self._rows("WHERE key = ? ORDER BY rowid LIMIT 1", raw(key))), None)

    def rows(self) -> Iterator[tuple[int | None, Row]]:
        """(item, row) in the list's order, with numbers as labels."""
        return self._rows("ORDER BY rowid")

    def _rows(self, clause: str, *values: bytes) -> Iterator[tuple[int | None, Row]]:
        for found, data in self._db.execute(f"SELECT item, data FROM row {clause}", values):
            where, names, labels, fields, span = loads(data)
            row = Row(where, names, labels, fields, span and Span(*span))
            if not labels and self.fixed and _folder_of(row) in self._numbers:
                labels = [_folder_of(row)]  # as in UCF101's test lists
            if not self._typed:
                fields = {name: _typed(value, self._types[name]) for name, value in fields.items()}
            labels = [self._numbers[label] if isinstance(label, str) else label for label in labels]
            yield found, row._replace(labels=labels, fields={**fields, "labels": labels})

    def unlisted(self) -> Iterator[str]:
        """The keys that no row names."""
        return (
            key.decode("utf-8", "surrogatepass")
            for (key,) in self._db.execute("SELECT key FROM file WHERE listed IS NULL")
        )

    def close(self) -> None:
        self._db.close()


def _folder_of(row: Row) -> str:
    return "".join(row.names[0].replace("\\", "/").split("/")[-2:-1])


def _type_of(name: str, value: Any) -> type:
    """What a CSV cell needs. Text stays text, even where it looks like a number; an empty number is NaN."""
    if _TEXT.fullmatch(name) or not isinstance(value, str) or re.match(r"0[0-9]", value):
        return str
    return type(numeric) if (numeric := number(value)) is not None else str if value else float


def _typed(value: str, kind: type) -> Any:
    return value if kind is str else kind(number(value) if value else "nan")


def _plain(value: Any, where: str, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"{where} is nested deeper than the limit of {MAX_NESTING}.")
    if isinstance(value, dict):
        return {str(key): _plain(inner, where, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, where, depth + 1) for inner in value]
    fits = isinstance(value, str | bytes | float | None) or (isinstance(value, int) and abs(value) < 1 << 63)
    return value if fits else str(value)  # dates, decimals, and ids too long for an integer
