"""The rows of an update, read whole before the pack is locked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lmdbvid.scratch import DiskList

from .fields import FieldTypes, storable
from .formats.choose import ReadList, errors_naming
from .formats.update_rows import LABELS
from .row import ListedRow, ListOptions

_BATCH_ROWS = 4096


class Updates:
    """A row's `fields` are those to write, "labels" among them. None is a value, which clears the field."""

    def __init__(self, path: str, options: ListOptions, read: ReadList) -> None:
        self.path = path
        self.class_names: set[str] = set()
        with errors_naming(path):
            parsed = read(path, options)
            self.kind, self.is_text, self.classes = parsed.kind, parsed.fields_are_text, parsed.classes
            self.origin, self.spellings = parsed.origin, parsed.spellings
            self._types = FieldTypes(parsed, options)
            self._rows = DiskList(map(self._observe, parsed.rows))
        self.notes = [*parsed.notes, *parsed.notes_on_rows(), *self._types.notes()]

    def _observe(self, row: ListedRow) -> tuple[Any, ...]:
        """As a plain tuple, which pickles several times as fast."""
        fields = storable(row.fields, row.where)
        if row.labels:
            self.class_names.update(label for label in row.labels if isinstance(label, str))
            fields[LABELS] = row.labels
        if self.is_text:
            self._types.observe({name: cell for name, cell in fields.items() if name != LABELS}, row.where)
        return row.where, row.names, fields, row.column, row.row_id

    def batches(self) -> Iterator[list[ListedRow]]:
        for batch in self._rows.batches(_BATCH_ROWS):
            yield [
                ListedRow(where, names, [], self._typed(fields), None, column, row_id)
                for where, names, fields, column, row_id in batch
            ]

    def _typed(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self.is_text:
            return fields
        labels = {LABELS: fields.pop(LABELS)} if LABELS in fields else {}
        return self._types.convert(fields) | labels
