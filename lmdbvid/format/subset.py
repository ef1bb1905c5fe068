"""Which of a table's stored rows a split has.

A *position* counts in the stored table, and never changes. A *row* counts as users do, within the subset.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from lmdbvid.compat import cached_property

from .blob import Bytes
from .columns import PAGE_CELLS, Column, ColumnFiles, ColumnInfo, Ref
from .paging import runs_of, search_sorted

Positions = NDArray[np.int64]

BATCH_ROWS = 1 << 16
_BLOCK_ROWS = 4096
_KEPT_BLOCKS = 256  # at most 2 MB
_BITS_BYTES = _BLOCK_ROWS // 8
# A block without a file has its first `rows` positions.
_BLOCK = np.dtype([("rows", "<u4"), ("file", "<u8"), ("offset", "<u8"), ("checksum", "<u4")])


class Listed(TypedDict):
    """A subset as format 1 wrote it: of the first `of` positions, only `rows`, and all after those."""

    rows: int
    of: int
    positions: ColumnInfo  # rising


class SubsetInfo(TypedDict):
    size: int  # it has no position from this one on. Without the other fields, it has all before
    blocks: NotRequired[list[int]]  # a Ref to an array of _BLOCK
    listed: NotRequired[Listed]


class Subset:
    """A bit for each position, in blocks that are read when needed. A change writes only its own blocks.

    It is immutable. What `changed` gives holds the changed blocks in memory, until it is written.
    """

    def __init__(self, files: ColumnFiles, info: SubsetInfo) -> None:
        self._files, self._info, self.size = files, info, info["size"]
        self._unwritten: dict[int, bytes] = {}  # the bits, by block
        self._members: dict[int, memoryview] = {}  # of the first blocks that `position` has needed
        self.is_whole = "blocks" not in info and "listed" not in info

    @staticmethod
    def open(files: ColumnFiles, info: SubsetInfo) -> Subset:
        return _ListedSubset(files, info) if "listed" in info else Subset(files, info)

    @classmethod
    def of(cls, files: ColumnFiles, size: int, batches: Iterable[Positions]) -> Subset:
        return cls(files, SubsetInfo(size=0)).changed(batches, True, size=size)

    @cached_property
    def _blocks(self) -> NDArray[np.void]:
        if "blocks" in self._info:
            return np.frombuffer(self._files.read(Ref(*self._info["blocks"])), _BLOCK)
        firsts = np.arange(0, self.size, _BLOCK_ROWS)
        blocks = np.zeros(len(firsts), _BLOCK)
        blocks["rows"] = np.minimum(self.size - firsts, _BLOCK_ROWS)
        return blocks

    @cached_property
    def _starts(self) -> Positions:
        """The row that each block starts with, and then the number of rows."""
        return np.append(0, self._blocks["rows"].cumsum(dtype=np.int64))

    def _bits(self, block: int) -> NDArray[np.bool_]:
        rows, file, offset, checksum = self._blocks[block].item()
        data = self._unwritten.get(block)
        if data is None and file:
            data = self._files.read_cached(Ref(file, offset, _BITS_BYTES, checksum))
        if data is None:
            return np.arange(_BLOCK_ROWS) < int(rows)
        return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").view(bool)

    def __len__(self) -> int:
        return self.size if self.is_whole else int(self._starts[-1])

    def position(self, row: int) -> int:
        if self.is_whole:
            return row
        starts = self._starts.data
        block = bisect.bisect_right(starts, row) - 1
        members = self._members.get(block)
        if members is None:
            members = self._bits(block).nonzero()[0].astype(np.uint16).data
            if len(self._members) < _KEPT_BLOCKS:
                self._members[block] = members
        return block * _BLOCK_ROWS + members[row - starts[block]]

    def positions(self, rows: NDArray[np.int64]) -> Positions:
        if self.is_whole:
            return rows
        positions = np.empty(len(rows), np.int64)
        for block, run in runs_of(np.searchsorted(self._starts, rows, "right") - 1):
            members = self._bits(block).nonzero()[0]
            positions[run] = block * _BLOCK_ROWS + members[rows[run] - self._starts[block]]
        return positions

    def rows(self, positions: Positions) -> NDArray[np.int64]:
        """The inverse of `positions`; -1 for one that it does not have."""
        rows = np.where((positions >= 0) & (positions < self.size), positions, -1)
        if self.is_whole:
            return rows
        order = np.argsort(rows, kind="stable")
        for block, run in runs_of(rows[order] // _BLOCK_ROWS):
            if block >= 0:
                bits, places = self._bits(block), rows[order[run]] % _BLOCK_ROWS
                rows[order[run]] = np.where(bits[places], self._starts[block] + bits.cumsum()[places] - 1, -1)
        return rows

    def row(self, position: int) -> int | None:
        row = position if self.is_whole else int(self.rows(np.array([position]))[0])
        return row if 0 <= row < len(self) else None

    def has(self, positions: Positions) -> NDArray[np.bool_]:
        return self.rows(positions) >= 0

    def batches(self, batch_rows: int = BATCH_ROWS) -> Iterator[Positions]:
        """The positions of all rows."""
        for start in range(0, len(self), batch_rows):
            yield self.positions(np.arange(start, min(start + batch_rows, len(self))))

    def __iter__(self) -> Iterator[int]:
        return (position for batch in self.batches() for position in batch.tolist())

    def left_out(self) -> Iterator[int]:
        """The positions below `size` that it does not have, rising."""
        for start in range(0, self.size if len(self) < self.size else 0, BATCH_ROWS):
            positions = np.arange(start, min(start + BATCH_ROWS, self.size))
            yield from positions[~self.has(positions)].tolist()

    def changed(self, batches: Iterable[Positions], keep: bool, *, size: int = 0) -> Subset:
        """With these positions if `keep`, and else without them. `size` makes room for new ones."""
        new = Subset(self._files, SubsetInfo(size=max(size, self.size)))
        new.is_whole, new._unwritten = False, dict(self._unwritten)
        new._blocks = np.zeros(-(-new.size // _BLOCK_ROWS), _BLOCK)
        new._blocks[: len(self._blocks)] = self._blocks
        for batch in batches:
            positions = np.sort(batch[batch < new.size])
            for block, run in runs_of(positions // _BLOCK_ROWS):
                bits = new._bits(block)
                bits[positions[run] % _BLOCK_ROWS] = keep
                rows = np.count_nonzero(bits)
                new._blocks[block] = (rows, 0, 0, 0)
                if bits[:rows].all():
                    new._unwritten.pop(block, None)
                else:
                    new._unwritten[block] = np.packbits(bits, bitorder="little").tobytes()
        return new

    def grown(self, start: int, stop: int) -> Subset:
        """With the positions from `start` up to `stop`."""
        if self.is_whole and start == self.size:
            return Subset(self._files, SubsetInfo(size=stop))
        firsts = range(start, stop, BATCH_ROWS)
        return self.changed((np.arange(n, min(n + BATCH_ROWS, stop)) for n in firsts), True, size=stop)

    def write(self, append: Callable[[Bytes], Ref]) -> SubsetInfo:
        """`append` adds to a column file."""
        if len(self) == self.size:
            return SubsetInfo(size=self.size)
        if self._info.keys() != {"size"}:  # it was read, and has not changed
            return self._info
        blocks = self._blocks.copy()
        for block, bits in self._unwritten.items():
            ref = append(bits)
            blocks[block] = (blocks["rows"][block], ref.file, ref.offset, ref.checksum)
        return SubsetInfo(size=self.size, blocks=list(append(blocks.tobytes())))

    def refs(self) -> Iterator[Ref]:
        """All that it has in column files, apart from the pages of a `Listed` one."""
        if "blocks" in self._info:
            yield Ref(*self._info["blocks"])
            for _, file, offset, checksum in self._blocks[self._blocks["file"] > 0].tolist():
                yield Ref(file, offset, _BITS_BYTES, checksum)


class _ListedSubset(Subset):
    def __init__(self, files: ColumnFiles, info: SubsetInfo) -> None:
        super().__init__(files, info)
        listed = info["listed"]
        self._num_listed, self._num_left_out = listed["rows"], listed["of"] - listed["rows"]
        self._positions = Column(files, listed["positions"])

    def __len__(self) -> int:
        return self.size - self._num_left_out

    def position(self, row: int) -> int:
        return self._positions.cell(row).value if row < self._num_listed else row + self._num_left_out

    def positions(self, rows: NDArray[np.int64]) -> Positions:
        positions, is_listed = rows + self._num_left_out, rows < self._num_listed
        positions[is_listed] = self._positions.take(rows[is_listed])["value"]
        return positions

    def rows(self, positions: Positions) -> NDArray[np.int64]:
        rows = search_sorted(self._page, PAGE_CELLS, len(self), positions)
        is_there = rows < len(self)
        is_there[is_there] = self.positions(rows[is_there]) == positions[is_there]
        return np.where(is_there, rows, -1)

    def _page(self, page: int) -> Positions:
        return self.positions(np.arange(page * PAGE_CELLS, min((page + 1) * PAGE_CELLS, len(self))))

    def changed(self, batches: Iterable[Positions], keep: bool, *, size: int = 0) -> Subset:
        return Subset.of(self._files, self.size, self.batches()).changed(batches, keep, size=size)
