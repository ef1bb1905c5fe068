"""The rows of an update, read whole before the pack is locked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lmdbvid.compat import batched
from lmdbvid.scratch import DiskList

from .fields import FieldTypes, storable
from .formats.choose import ReadList, errors_naming
from .formats.update_rows import LABELS
from .row import ListOptions, Row

_BATCH_ROWS = 4096


class Updates:
    """A row's `fields` are those to write, "labels" among them. None is a value, which clears the field."""

    def __init__(self, path: str, options: ListOptions, read: ReadList) -> None:
        self.path = path
        self.class_names: set[str] = set()
        with errors_naming(path):
            parsed = read(path, options)
            self.kind, self.is_text, self.classes = parsed.kind, parsed.fields_are_text, parsed.classes
            self._types = FieldTypes(parsed, options)
            self._batches = DiskList(batched(map(self._observe, parsed.rows), _BATCH_ROWS))
        self.notes = [*parsed.notes, *parsed.notes_on_rows(), *self._types.notes()]

    def _observe(self, row: Row) -> tuple[Any, ...]:
        """As a plain tuple, which pickles several times as fast."""
        fields = storable(row.fields, row.where)
        if row.labels:
            self.class_names.update(label for label in row.labels if isinstance(label, str))
            fields[LABELS] = row.labels
        if self.is_text:
            self._types.observe({name: cell for name, cell in fields.items() if name != LABELS}, row.where)
        return row.where, row.names, fields, row.row_id

    def batches(self) -> Iterator[list[Row]]:
        for batch in self._batches:
            yield [
                Row(where, names, [], self._typed(fields) if self.is_text else fields, row_id=row_id)
                for where, names, fields, row_id in batch
            ]

    def _typed(self, fields: dict[str, Any]) -> dict[str, Any]:
        labels = {LABELS: fields.pop(LABELS)} if LABELS in fields else {}
        return self._types.convert(fields) | labels
