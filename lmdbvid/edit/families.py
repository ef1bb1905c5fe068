"""Tables that have the same rows, with values of their own.

In format 1, an update changed one split alone, so two selections may hold different values for one row. Each
such selection is a table of its own, and those tables are a *family*. They keep the values in which they
differ, and share all others.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lmdbvid.format.manifest import ITEMS
from lmdbvid.format.subset import Positions, Subset
from lmdbvid.packs.pack import Pack
from lmdbvid.packs.rows import ABSENT, Rows
from lmdbvid.packs.table import LABELS, StoredRow, Table
from lmdbvid.scratch import DiskList
from lmdbvid.sources.tables import NewSplit, NewTable, Row, items_as_rows

from .patch import UNCHANGED, is_same


def relatives(pack: Pack, key: str) -> list[str]:
    """The keys of the other tables of its family."""
    tables = pack.version["tables"]
    families = {one: ITEMS if one == ITEMS else table.get("family") for one, table in tables.items()}
    return [one for one, family in families.items() if one != key and family and family == families[key]]


def _share_records(rows: Rows, other: Rows) -> bool:
    return not rows.are_items and rows.state["segments"][:1] == other.state["segments"][:1]


def shared_values(
    rows: Rows, relative: Rows, field: str, positions: Positions, values: list[Any]
) -> tuple[Positions, list[Any]]:
    """Of new values for some rows, those that a relative takes too, with their positions there."""
    theirs = relative.positions_of_row_ids(rows.row_ids(positions))
    places = np.flatnonzero(theirs >= 0)
    ours, positions = positions[places], theirs[places]
    before, own = (one.values([field], at)[field] for one, at in ((rows, ours), (relative, positions)))
    shares_records, taken = _share_records(rows, relative), []
    for place, position, old, value in zip(places.tolist(), positions.tolist(), before, own, strict=True):
        is_its_own = value is not ABSENT and not is_same(value, old)
        if is_its_own and shares_records:  # unless only we were updated since it was selected
            is_its_own = relative.updated(field, position) is not ABSENT
        taken.append(UNCHANGED if is_its_own or is_same(value, values[place]) else values[place])
    return positions, taken


def with_own_values(source: Table, earlier: Table, split: NewSplit) -> NewTable | None:
    """A selection of `source`, with the values that `earlier` has of its own. None if that has none."""
    if earlier.key not in relatives(source.pack, source.key) or earlier.rows.are_items:
        return None
    rows, differs = DiskList[Row](), False
    shares_records = _share_records(source.rows, earlier.rows)
    for stored in source:
        row = next(items_as_rows([stored])) if stored.is_item else Row.of(stored, stored.own_fields())
        (position,) = earlier.rows.positions_of_row_ids(np.array([row.row_id])).tolist()
        if position >= 0:
            old = StoredRow(earlier, position)
            own = earlier.rows.updates(position) if shares_records else old.own_fields()
            differs |= any(not is_same(value, row.fields.get(name, ABSENT)) for name, value in own.items())
            row = row._replace(fields=row.fields | own, label=old.label if LABELS in own else row.label)
        rows.append(row)
    if not differs:
        return None
    assert split.subset is not None
    chosen = map(source.subset.rows, split.subset.batches())
    split.subset = Subset.of(source.pack.column_files, len(rows), chosen)
    fields = list(dict.fromkeys([*source.fields, *earlier.fields]))
    classes = max(earlier.classes, source.classes, key=len)
    return NewTable([split], rows, classes, fields, source.media_columns, earlier.rows.state["family"])
