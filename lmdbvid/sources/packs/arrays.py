"""Copying the arrays of rows into the merged pack's column file."""

from __future__ import annotations

import xxhash

from lmdbvid.format.column_writer import ColumnWriter
from lmdbvid.format.columns import ArrayRef, ColumnFiles
from lmdbvid.scratch import DiskDict


class ArrayCopier:
    """CellKind one array at a time. One that rows share is read once, and equal ones are written once."""

    def __init__(self, columns: ColumnWriter) -> None:
        self._columns = columns
        # Each copy has several names: the digest of its content, and each place that it was found in.
        self._copies: DiskDict[ArrayRef] = DiskDict()

    def copy(self, source: ArrayRef, files: ColumnFiles) -> ArrayRef:
        place = repr(source.description)  # a column file's id is its own, in any pack
        if copy := self._copies.get(place):
            return copy
        array = source.open(files)
        data = array.read_bytes().data
        content = array.describe() + xxhash.xxh3_128_hexdigest(data)
        copy = self._copies.get(content) or self._columns.add_array(array.dtype, array.shape, data)
        self._copies[content] = self._copies[place] = copy
        return copy
