"""Kinetics: `label,youtube_id,time_start,time_end`."""

from __future__ import annotations

from lmdbvid.annotations.row import Row

from .dataset import Dataset


class Kinetics(Dataset):
    name = "Kinetics"
    typical_columns = ("youtube_id",)

    def adjust(self, row: Row) -> Row:
        if "youtube_id" not in row.fields or "path" in row.fields:
            return row
        return cut_or_not(row)


def cut_or_not(row: Row) -> Row:
    """Seconds 10 to 20 of "abc" are the file "abc_000010_000020", or "abc", which may be cut or not."""
    span = row.span
    if span is None or span.end is None:
        return row
    cut_name = f"{row.names[-1]}_{int(span.start):06d}_{int(span.end):06d}"
    return row._replace(names=[cut_name, *row.names], span=span._replace(unit="source"))
