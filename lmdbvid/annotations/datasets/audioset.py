"""AudioSet: `# YTID, start_seconds, end_seconds, positive_labels`."""

from __future__ import annotations

from collections.abc import Collection

from lmdbvid.annotations.row import Row

from .dataset import Dataset
from .kinetics import cut_or_not


class AudioSet(Dataset):
    name = "AudioSet"
    typical_columns = ("positive_labels",)

    def path_columns(self, columns: Collection[str]) -> list[str]:
        return ["ytid"] if "ytid" in columns and "positive_labels" in columns else []

    def adjust(self, row: Row) -> Row:
        if not self.path_columns(row.fields):
            return row
        row = row._replace(fields={"labels": row.fields["positive_labels"], **row.fields})
        return cut_or_not(row) if row.names == [row.fields["ytid"]] else row
