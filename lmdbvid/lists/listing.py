"""A list's rows, kept in a temporary database: a list may be far larger than memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from lmdbvid.errors import InputError
from lmdbvid.io import paths

from .class_map import ClassMap
from .classes import class_files_beside, lookalike_notes, read_classes
from .datasets import LMDBVidTable
from .fields import FieldTypes, storable
from .formats.choose import ReadList, errors_naming, read_list
from .labels import joined_name_notes, split_actions
from .match import Matcher, to_blob
from .row import ListOptions, Row

_MAX_SAMPLED_FOLDERS = 100


class Listing:
    """One annotation list, read whole when it is made. Then call, in this order:

    1. `number_classes`, which gives class names their numbers;
    2. `match`, which finds each row's key, for `first_row` and `unlisted`;
    3. `locate`, once the pack is written, which finds each row's item, for `rows`.
    """

    def __init__(
        self,
        path: str,
        options: ListOptions,
        classes: Sequence[str] | None,
        *,
        below: str = "",
        read: ReadList = read_list,
    ) -> None:
        """`below` is the folder that the list's paths are relative to. `read` is for rows from Python."""
        self.path = path = paths.named(path)
        self._is_file = read is read_list
        self._database = sqlite3.connect("")  # a temporary file
        self._database.execute("CREATE TABLE row (data BLOB, key BLOB, item INTEGER)")
        self._class_names: set[str] = set()  # the labels that are names
        self._has_class_numbers = False  # whether any label is a number
        self._sampled_folders: set[str] = set()  # the first few that rows lie in
        self.has_spans = False
        self._matcher: Matcher | None = None
        with errors_naming(path):
            parsed = read(path, options)
            self._field_types = FieldTypes(parsed, options)
            self._store(split_actions(parsed, options), below, ignore_spans=options.ignore_spans)
            if not len(self):
                raise InputError("it has no rows.")
            if self._has_class_numbers and self._class_names and classes is None:
                raise InputError(
                    f"some labels are numbers, and some are names, such as {min(self._class_names)!r}. "
                    "Use one kind, or pass --classes."
                )
            self.kind = parsed.kind
            self.frame_folders = parsed.frame_folders
            self.notes = parsed.notes + lookalike_notes(self._class_names)
            self.notes += parsed.notes_on_rows()
            self.notes += self._field_types.notes()
            self._class_map = ClassMap(classes or parsed.classes or self._classes_beside())
            self.fixed = len(self._class_map) > 0  # whether the classes were given, and so cannot grow
            if not self.fixed:
                self.notes += joined_name_notes(self._class_names)
            unknown = self._class_names.difference(self._class_map.names)
            if self.fixed and unknown:
                raise InputError(
                    f"the label {min(unknown)!r} is not among the classes. Add it there, or correct it."
                )

    def _store(self, rows: Iterable[Row], below: str, *, ignore_spans: bool) -> None:
        for row in rows:
            if ignore_spans:
                row = row._replace(span=None)
            self.has_spans |= row.span is not None
            for label in row.labels:
                if isinstance(label, str):
                    self._class_names.add(label)
                elif label >= 0:
                    self._has_class_numbers = True
            if len(self._sampled_folders) < _MAX_SAMPLED_FOLDERS and not row.why_left_out:
                self._sampled_folders.add(_folder_of(row))
            self._field_types.observe(row.fields, row.where)
            if below:
                row = row._replace(names=[f"{below}/{name}" for name in row.names])
            self._database.execute("INSERT INTO row (data) VALUES (?)", [_encode(row)])

    def _classes_beside(self) -> list[str]:
        """Those of a class file next to the list, if it has all the list's class names, or else folders."""
        expected = self._class_names or self._sampled_folders
        for path in class_files_beside(self.path) if self._is_file else []:
            try:
                names = read_classes(path)
            except InputError:
                continue  # nobody asked for this file
            if expected <= set(names) - {""}:
                self.notes.append(f"Class numbers are from {path}.")
                return names
        return []

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM row").fetchone()[0])

    @property
    def classes(self) -> list[str]:
        """Class names by label."""
        return list(self._class_map.names)

    @property
    def fields(self) -> list[str]:
        return [*self._field_types.names, "labels"]

    @property
    def has_labels(self) -> bool:
        return self._has_class_numbers or bool(self._class_names)

    @property
    def matched(self) -> bool:
        return self._matcher is not None

    def number_classes(
        self, known: Iterable[list[str]], *, always_follow: bool = False, replaced: Sequence[str] = ()
    ) -> None:
        """Unless the classes are fixed, go on from the known numbering that shares most names with ours.

        `known` are those of the pack and its splits. One that shares no name needs `always_follow`.
        `replaced` are those of the split that this list replaces.
        """
        if not self.fixed and self._has_class_numbers and self.kind.startswith(LMDBVidTable.name):
            self._take_classes_of_pack(list(known), replaced)
        if self.fixed or not self._class_names:
            return
        closest = max(
            known, key=lambda names: (len(self._class_names.intersection(names)), len(names)), default=[]
        )
        if closest and not always_follow and self._class_names.isdisjoint(closest):
            self.notes.append("Its classes are all new, so they count from 0; --classes numbers them.")
            closest = []
        self._class_map = ClassMap(closest).with_names(self._class_names)

    def _take_classes_of_pack(self, known: list[list[str]], replaced: Sequence[str]) -> None:
        """Our own tables have labels as numbers, and do not say which split they are from."""
        longest = max(map(ClassMap, known), key=len, default=ClassMap())
        if all(longest.agrees_with(ClassMap(names)) for names in known):
            self._class_map = longest
        elif replaced:
            self._class_map = ClassMap(replaced)
            self.notes.append("It keeps the classes of the split that it replaces; --classes names others.")
        else:
            self.notes.append(
                "The pack's splits number their classes differently. --classes names its labels."
            )

    def match(self, keys: Iterable[str]) -> None:
        """Find the key that each row means."""
        matcher = Matcher(self._database, keys)
        with errors_naming(self.path):
            # One query for each row, since SQLite may skip or repeat rows that change under an open query.
            for row_id in range(1, len(self) + 1):
                (data,) = self._database.execute("SELECT data FROM row WHERE rowid = ?", [row_id]).fetchone()
                row = _decode(data)
                key = None if row.why_left_out else matcher.find(row.names, row.where)
                if key:
                    self._database.execute("UPDATE row SET key = ? WHERE rowid = ?", [to_blob(key), row_id])
        self._database.execute("CREATE INDEX by_key ON row (key)")
        self._matcher = matcher

    def locate(self, numbered_keys: Iterable[tuple[int, str]]) -> None:
        """Note each row's item number, given the pack's keys. A file that was skipped has none."""
        self._database.executemany(
            "UPDATE row SET item = ? WHERE key = ?", ((item, to_blob(key)) for item, key in numbered_keys)
        )

    def leave_out(self, keys: Iterable[str], why: str) -> None:
        """Give the rows that mean these keys a reason for having no item."""
        for key in keys:
            found = self._database.execute("SELECT rowid, data FROM row WHERE key = ?", [to_blob(key)])
            for row_id, data in found.fetchall():
                changed = _encode(_decode(data)._replace(why_left_out=why))
                self._database.execute("UPDATE row SET data = ? WHERE rowid = ?", [changed, row_id])

    def first_row(self, key: str) -> Row | None:
        """The first row that means this key."""
        found = self._database.execute(
            "SELECT data FROM row WHERE key = ? ORDER BY rowid LIMIT 1", [to_blob(key)]
        ).fetchone()
        return self._finish(_decode(found[0])) if found else None

    def rows(self) -> Iterator[tuple[int | None, Row]]:
        """(item, row) in the list's order, with numbers as labels."""
        for item, data in self._database.execute("SELECT item, data FROM row ORDER BY rowid"):
            yield item, self._finish(_decode(data))

    def _finish(self, row: Row) -> Row:
        """Apply what is known only after the last row: the classes' numbers and the fields' types."""
        labels = row.labels
        if not labels and self.fixed and _folder_of(row) in self._class_map:
            labels = [_folder_of(row)]  # test lists often leave out labels, yet lie in class folders
        labels = [self._class_map.label_of(label) if isinstance(label, str) else label for label in labels]
        fields = self._field_types.convert(row.fields)
        return row._replace(labels=labels, fields={**fields, "labels": labels})

    def unlisted(self) -> Iterator[str]:
        """The keys that no row names."""
        assert self._matcher is not None, "match() comes first"
        return self._matcher.unlisted()

    def close(self) -> None:
        self._database.close()


def _encode(row: Row) -> bytes:
    return pickle.dumps(row._replace(fields=storable(row.fields, row.where)))


def _decode(data: bytes) -> Row:
    row: Row = pickle.loads(data)
    return row


def _folder_of(row: Row) -> str:
    """The folder "run" for "data/run/a.mp4", and "" for "a.mp4"."""
    parts = row.names[0].replace("\\", "/").split("/")
    return parts[-2] if len(parts) > 1 else ""
