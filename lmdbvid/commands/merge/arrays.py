"""Copying the arrays of rows into the merged pack's column file."""

from __future__ import annotations

import xxhash

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ArrayRef, ColumnFiles, Ref
from lmdbvid.format.schema import dumps, loads
from lmdbvid.scratch import temporary_database


class ArrayCopier:
    """CellKind one array at a time. One that rows share is read once, and equal ones are written once."""

    def __init__(self, columns: ColumnWriter) -> None:
        self._columns = columns
        self._db = temporary_database(self)
        # Each copy has several names: the digest of its content, and each place that it was found in.
        self._db.execute("CREATE TABLE copy (name BLOB PRIMARY KEY, description BLOB) WITHOUT ROWID")

    def copy(self, source: ArrayRef, files: ColumnFiles) -> ArrayRef:
        place = dumps(source.description)  # a column file's id is its own, in any pack
        return self._find(place) or self._remember(place, self._copy_content(source, files))

    def _copy_content(self, source: ArrayRef, files: ColumnFiles) -> ArrayRef:
        array = source.open(files)
        data = array.read_bytes().data
        content = dumps([array.describe(), xxhash.xxh3_128_digest(data)])
        return self._find(content) or self._remember(
            content, self._columns.add_array(array.dtype, array.shape, data)
        )

    def _find(self, name: bytes) -> ArrayRef | None:
        found = self._db.execute("SELECT description FROM copy WHERE name = ?", [name]).fetchone()
        return ArrayRef(Ref(*loads(found[0]))) if found else None

    def _remember(self, name: bytes, copy: ArrayRef) -> ArrayRef:
        self._db.execute("INSERT INTO copy VALUES (?, ?)", [name, dumps(copy.description)])
        return copy
