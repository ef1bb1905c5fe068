"""What `table()` and `export` give, taken as a new list: our own columns only say which rows."""

from __future__ import annotations

import re
from collections.abc import Collection

from lmdbvid.annotations.cells import is_empty, to_number
from lmdbvid.annotations.row import BUILT_IN, CLASH_PREFIX, Row, Span
from lmdbvid.errors import InputError
from lmdbvid.storage.columns.cells import ARRAY_TYPES

from .dataset import Dataset

_ONLY_OURS = (("key", "key_fraction"), ("key", "row_id", "first_frame"))
_ARRAY_DESCRIPTION = re.compile(rf"({'|'.join(ARRAY_TYPES)})\[[0-9, ]*\]")


class LMDBVidTable(Dataset):
    name = "lmdbvid's table"
    typical_columns = ("key_fraction",)
    two_spans = "take their span from first_frame and num_frames; leave those out to cut by start and end"

    def recognises(self, columns: Collection[str]) -> bool:
        """Also a table of only some of our columns."""
        return any(all(name in columns for name in own) for own in _ONLY_OURS)

    def adjust(self, row: Row) -> Row:
        if not self.recognises(row.fields):
            return row
        if "first_frame" in row.fields and "num_frames" not in row.fields and row.span is None:
            raise InputError(
                f"{row.where} has `first_frame`, but no `num_frames`. Add that column, or leave out "
                "`first_frame` if the row is the whole file."
            )
        first, num_frames = (to_number(row.fields.get(name, "")) for name in ("first_frame", "num_frames"))
        span = Span(first, first + num_frames, "frames") if first is not None and num_frames else row.span
        fields = {}
        for name, cell in row.fields.items():
            if isinstance(cell, str) and _ARRAY_DESCRIPTION.fullmatch(cell):
                raise InputError(
                    f"{row.where}: {name!r} only describes an array. Leave that column out; or keep the "
                    "arrays, with `select` to choose rows and --update to change fields."
                )
            if name.removeprefix(CLASH_PREFIX) not in BUILT_IN:
                fields[name] = cell
            elif name.startswith(CLASH_PREFIX):
                fields[name.removeprefix(CLASH_PREFIX)] = cell
        label, labels = row.fields.get("label"), row.fields.get("labels")
        first_label = re.search(r"[0-9]+", str(labels))
        if not is_empty(label) and (not first_label or to_number(label) != int(first_label[0])):
            fields["labels"] = label  # it was edited, or the table has no `labels`
        return row._replace(names=[str(row.fields["key"])], span=span, fields=fields)
