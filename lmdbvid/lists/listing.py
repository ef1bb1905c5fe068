"""A list's rows, kept on disk: a list may be far larger than memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.scratch import DiskList

from .class_map import ClassMap
from .classes import class_files_beside, lookalike_notes, read_classes
from .columns import PATH_COLUMNS, normal
from .fields import FieldTypes, storable
from .formats.choose import ReadList, errors_naming, read_list
from .labels import joined_name_notes, split_actions
from .media import ColumnSurvey, names_in
from .row import ListedRow, ListOptions, Origin
from .split_names import purpose_of

SPLIT_COLUMN = "split"
_MAX_SAMPLED_FOLDERS = 100
_MAX_SPLIT_VALUES = 100  # a column with more is about something else


class Listing:
    """One annotation list. It is read whole when it is made, and does not change after that."""

    def __init__(
        self,
        path: str,
        options: ListOptions,
        classes: Sequence[str] | None,
        *,
        below: str = "",
        read: ReadList = read_list,
        split_of: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        """`below` is the folder that the list's paths are relative to. `read` is for rows from Python.

        `split_of` gives a path's split, for the rows that do not say theirs.
        """
        self.path, self.options, self.below = paths.named(path), options, below
        self.rows: DiskList[ListedRow] = DiskList()
        self.columns = ColumnSurvey({*PATH_COLUMNS, *map(normal, options.media_columns)})
        self.has_spans = False
        self._class_names: set[str] = set()  # the labels that are names
        self._has_class_numbers = False  # whether any label is a number
        self._sampled_folders: set[str] = set()  # the first few that rows lie in
        self._split_values: dict[str, None] | None = {}  # None once one is no split's name
        with errors_naming(self.path):
            parsed = read(self.path, options)
            self._field_types = FieldTypes(parsed, options)
            for row in split_actions(parsed, options):
                if split := _split_beside(row, split_of):
                    row.fields[SPLIT_COLUMN] = split
                self._store(row._replace(span=None, frame_span=None) if options.ignore_spans else row)
            if not self.rows:
                raise InputError("it has no rows.")
            if self._has_class_numbers and self._class_names and classes is None:
                raise InputError(
                    f"some labels are numbers, and some are names, such as {min(self._class_names)!r}. "
                    "Use one kind, or pass --classes."
                )
            self.kind, self.frame_folders = parsed.kind, parsed.frame_folders
            self.is_file, self._is_own_table = parsed.origin is Origin.FILE, parsed.is_own_table
            self.notes = parsed.notes + lookalike_notes(self._class_names)
            self.notes += parsed.notes_on_rows()
            self.notes += self._field_types.notes()
            self._given_classes = ClassMap(classes or parsed.classes or self._classes_beside())
            self.fixed = len(self._given_classes) > 0  # whether the classes were given, and so cannot grow
            if not self.fixed:
                self.notes += joined_name_notes(self._class_names)
            unknown = [name for name in self._class_names if name not in self._given_classes]
            if self.fixed and unknown:
                raise InputError(
                    f"the label {min(unknown)!r} is not among the classes. Add it there, or correct it."
                )

    def _store(self, row: ListedRow) -> None:
        self.has_spans |= row.span is not None
        for label in row.labels:
            if isinstance(label, str):
                self._class_names.add(label)
            elif label >= 0:
                self._has_class_numbers = True
        if len(self._sampled_folders) < _MAX_SAMPLED_FOLDERS and row.names:
            self._sampled_folders.add(_folder_of(row))
        self._field_types.observe(row.fields, row.where)
        self.columns.observe(row)
        self._observe_split(row.fields.get(SPLIT_COLUMN))
        if self.below:
            row = row._replace(names=[f"{self.below}/{name}" for name in row.names])
        self.rows.append(row._replace(fields=storable(row.fields, row.where)))

    def _observe_split(self, value: Any) -> None:
        if self._split_values is None or value is None or value == "":
            return
        if isinstance(value, str) and not value.isdecimal() and len(self._split_values) < _MAX_SPLIT_VALUES:
            self._split_values[value] = None
        else:
            self._split_values = None

    def _classes_beside(self) -> list[str]:
        """Those of a class file next to the list, if it has all the list's class names, or else folders."""
        expected = self._class_names or self._sampled_folders
        for path in class_files_beside(self.path) if self.is_file else []:
            try:
                names = read_classes(path)
            except InputError:
                continue  # nobody asked for this file
            if all(map(ClassMap(names).__contains__, expected)):
                self.notes.append(f"Class numbers are from {path}.")
                return names
        return []

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self._field_types.names, "labels"]))

    @property
    def has_labels(self) -> bool:
        return self._has_class_numbers or bool(self._class_names)

    @property
    def split_values(self) -> list[str]:
        """Those of its column `split`, if that holds names."""
        return list(self._split_values or ())

    def names_in(self, row: ListedRow, column: str) -> str | list[str] | None:
        """Those in a column that may hold media, from the same folder as the row's own."""
        names = names_in(row.fields.get(column))
        if not self.below or names is None:
            return names
        if isinstance(names, str):
            return f"{self.below}/{names}"
        return [f"{self.below}/{name}" for name in names]

    def numbering(
        self, known: Iterable[list[str]], *, always_follow: bool = False, replaced: Sequence[str] = ()
    ) -> tuple[ClassMap, list[str]]:
        """Its classes, and notes. Unless they are fixed, they go on from the closest known numbering.

        `known` are those of the pack and its splits. One that shares no name needs `always_follow`.
        `replaced` are those of the split that this list replaces.
        """
        if not self.fixed and self._has_class_numbers and self._is_own_table:
            return _classes_of_pack(list(known), replaced)
        if self.fixed or not self._class_names:
            return self._given_classes, []
        shared = {tuple(names): sum(map(ClassMap(names).__contains__, self._class_names)) for names in known}
        closest = max(shared, key=lambda names: (shared[names], len(names)), default=())
        if closest and not always_follow and not shared[closest]:
            note = "Its classes are all new, so they count from 0; --classes numbers them."
            return ClassMap().with_names(self._class_names), [note]
        return ClassMap(closest).with_names(self._class_names), []

    def labels_of(self, row: ListedRow, classes: ClassMap) -> list[int]:
        labels = row.labels
        if not labels and self.fixed and row.names and _folder_of(row) in classes:
            labels = [_folder_of(row)]  # test lists often leave out labels, yet lie in class folders
        return [classes.label_of(label) if isinstance(label, str) else label for label in labels]

    def finished(self, row: ListedRow, classes: ClassMap) -> ListedRow:
        """With what is known only after the last row: the classes' numbers and the fields' types."""
        labels = self.labels_of(row, classes)
        fields = {**self._field_types.convert(row.fields), "labels": labels}
        return row._replace(labels=list(labels), fields=fields)


def _split_beside(row: ListedRow, split_of: Callable[[str], str | None]) -> str | None:
    """Of a row without the column `split`. ActivityNet and YouCook2 call it `subset`."""
    if SPLIT_COLUMN in row.fields:
        return None
    subset = row.fields.get("subset")
    if isinstance(subset, str) and purpose_of(subset):
        return subset
    return split_of(row.names[-1]) if row.names else None


def _classes_of_pack(known: list[list[str]], replaced: Sequence[str]) -> tuple[ClassMap, list[str]]:
    """Our own tables have labels as numbers, and do not say which split they are from."""
    longest = max(map(ClassMap, known), key=len, default=ClassMap())
    if all(longest.agrees_with(ClassMap(names)) for names in known):
        return longest, []
    if replaced:
        note = "It keeps the classes of the split that it replaces; --classes names others."
        return ClassMap(replaced), [note]
    return ClassMap(), ["The pack's splits number their classes differently. --classes names its labels."]


def _folder_of(row: ListedRow) -> str:
    """The folder "run" for "data/run/a.mp4", and "" for "a.mp4"."""
    parts = row.names[0].replace("\\", "/").split("/")
    return parts[-2] if len(parts) > 1 else ""
