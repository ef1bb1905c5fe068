"""Destroying the bytes of removed items: their media and `meta`, and their rows' text and arrays.

A published file is never written again. So each file that holds any is copied under a new name, with zeros in
their place. Everything else keeps its offset, and so no version needs to change.
"""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from lmdbvid.format import manifest as manifests
from lmdbvid.format.blob import checksum
from lmdbvid.format.btree import PageWalker
from lmdbvid.format.columns import (
    ArrayRef,
    Cell,
    CellKind,
    ColumnFile,
    Ref,
    VisitedPage,
    check_column_file,
    file_checksum,
    visit_pages,
)
from lmdbvid.format.file import PackFile, check_data_file, chunk_pieces, damaged
from lmdbvid.format.manifest import ITEMS, Files, Rewritten, SegmentInfo
from lmdbvid.format.schema import ITEMS_TABLE, SPLIT_PREFIX, EntryKind, dumps, key
from lmdbvid.format.subset import Positions, Subset
from lmdbvid.io.folder import ByteRange, ByteSource, Original
from lmdbvid.packs.pack import Pack
from lmdbvid.scratch import DiskList

Ranges = NDArray[np.int64]  # a row of (start, stop) for each. They rise, and do not overlap


def removed_numbers(pack: Pack) -> Positions:
    """Those of all removed items, and of the files that were packed in their place before that."""
    left_out = np.fromiter(pack.item_subset.left_out(), np.int64)
    if "replaced" not in pack.item_rows.state:
        return left_out
    # What replaced an item follows it, whereas a key that was let back in follows the removed one.
    items = (pack.find(pack.key_of(number)) for number in left_out.tolist())
    is_removed = [item is None or item > number for item, number in zip(items, left_out, strict=True)]
    return left_out.compress(is_removed)


def erased_files(pack: Pack, numbers: Positions) -> tuple[dict[str, Rewritten], dict[str, Original]]:
    """For the files that hold anything of these items: the manifest's entries, and the new files by name."""
    rewritten: dict[str, Rewritten] = {}
    originals: dict[str, Original] = {}
    if not len(numbers):
        return rewritten, originals
    files, numbers = Files.of(pack.manifest, pack.column_files), np.unique(numbers)
    for file_id, ranges in _payload_ranges(pack, files, numbers):
        name, source = manifests.original_name(file_id), pack.files.open(file_id)
        before = manifests.erased_checksums(pack.manifest, file_id)
        erased, checksums = _erased_chunks(PackFile(source, file_id), ranges, before)
        if checksums != before:
            rewritten[name] = _entry(name, checksums)
            check = functools.partial(check_data_file, file_id, checksums)
            originals[rewritten[name]["file"]] = Original(erased, check)
    for entry, unused in _ColumnErasure(pack, numbers).unused_ranges(files):
        name, source = manifests.original_name(entry.id), pack.files.open(entry.id)
        check_column_file(entry, source)  # or the new checksum would vouch for damage
        erased = _WithZeros(source, unused)
        if (new := entry._replace(checksum=file_checksum(erased))) != entry:
            rewritten[name] = _entry(name, {0: new.checksum})
            originals[rewritten[name]["file"]] = Original(erased, functools.partial(check_column_file, new))
    return rewritten, originals


def _entry(name: str, checksums: dict[int, int]) -> Rewritten:
    """The name follows from the bytes, so that a stopped run, or the next copy, finds the file again."""
    digest = xxhash.xxh3_64_hexdigest(dumps(sorted(checksums.items())))
    return Rewritten(file=manifests.other_name(name, digest), checksums=checksums)


def _payload_ranges(pack: Pack, files: Files, numbers: Positions) -> Iterator[tuple[str, list[ByteRange]]]:
    """By file, the items' blobs and their rows' records: also in tables that no version has any more."""
    start = 0
    for file_id in files.lmdb:  # the parts come first
        file, blobs = pack.files.lmdb(file_id), []
        items = file.table(ITEMS_TABLE)
        if len(own := numbers[(start <= numbers) & (numbers < start + len(items))]):
            blobs += items.take(own - start)[["position", "size"]].tolist()
        start += len(items)
        for name, info in file.header["tables"].items():
            if name.startswith(SPLIT_PREFIX):
                segment = pack.files.segment(SegmentInfo(file_id, name, info["rows"]))
                positions = np.unique(segment.uses(numbers)[:, 1])
                blobs += segment.stored.take(positions)[["position", "size"]].tolist()
        if blobs:
            yield file_id, sorted(blobs)


def _erased_chunks(
    file: PackFile, blobs: list[ByteRange], before: dict[int, int]
) -> tuple[ByteSource, dict[int, int]]:
    """The file without these blobs, and the checksum of each chunk that is not as it was first written."""
    walker, source = file.catalogue.entries, file.catalogue.source
    assert isinstance(walker, PageWalker)  # which finds a chunk even after compaction has moved it
    chunks: dict[int, ByteRange] = {}
    ranges = []
    for piece in (piece for blob in blobs for piece in chunk_pieces(*blob)):
        if piece.chunk not in chunks:
            place = walker.locate(key(EntryKind.CHUNK, piece.chunk))
            if place is None or not file.payload.chunk_is_whole(piece.chunk, before.get(piece.chunk)):
                raise damaged(file.path, f"chunk {piece.chunk}")
            chunks[piece.chunk] = place
        offset = chunks[piece.chunk][0] + piece.start
        ranges.append((offset, offset + piece.size))
    if any(size < walker.page_size for _, size in chunks.values()):
        # liblmdb uses the buffer of a single page again without clearing it, so other pages may have copies.
        used = np.array(list(walker.used_ranges()), np.int64).cumsum(axis=1)
        ranges += _gaps(used, source.size()).tolist()
    erased = _WithZeros(source, np.array(sorted(map(tuple, ranges)), np.int64).reshape(-1, 2))
    return erased, before | {chunk: checksum(erased.read(*place)) for chunk, place in chunks.items()}


class _ColumnErasure:
    """A column file that has a value of the items keeps only what some version refers to, for another row."""

    def __init__(self, pack: Pack, numbers: Positions) -> None:
        self._pack, self._numbers, self._versions = pack, numbers, DiskList(pack.history())

    def unused_ranges(self, files: Files) -> Iterator[tuple[ColumnFile, Ranges]]:
        chosen = {
            file_id
            for page, is_theirs in self._pages(self._numbers)
            for file_id in page.cells["file"][is_theirs].tolist()
        }
        for version in self._versions:
            # Format 1 kept no history, so any of its replaced values may be theirs.
            if version["time"] is None:
                chosen.update(file_id for file_id, _, _ in version["column_files"])
        used: dict[int, array.array[int]] = {file_id: array.array("q") for file_id in chosen}
        for ref in self._refs_in_use(chosen) if chosen else ():
            if ref.file in chosen:
                used[ref.file].extend((ref.offset, ref.offset + ref.size))
        for entry in files.columns:
            if entry.id in chosen:
                yield entry, _gaps(np.array(used[entry.id], np.int64).reshape(-1, 2), entry.size)

    def _pages(self, numbers: Positions) -> Iterator[tuple[VisitedPage, NDArray[np.bool_]]]:
        """Each page of every field of every version, and which of its values are of these items' rows."""
        files, seen = self._pack.files, set[Ref]()

        @functools.lru_cache(1024)
        def uses_of(info: SegmentInfo) -> Positions:
            return files.segment(info).uses(numbers)[:, 1]

        for version in self._versions:
            for table_key, table in version["tables"].items():
                found, start = [numbers if table_key == ITEMS else numbers[:0]], 0
                for info in map(SegmentInfo._make, table["segments"] if table["columns"] else []):
                    found.append(start + uses_of(info))
                    start += info.rows
                theirs = np.append(np.unique(np.concatenate(found)), -1)
                for column in table["columns"].values():
                    for page in visit_pages(files.columns, column, seen):
                        yield page, theirs[np.searchsorted(theirs[:-1], page.positions)] == page.positions

    def _refs_in_use(self, chosen: set[int]) -> Iterator[Ref]:
        files, seen = self._pack.column_files, set[Ref]()
        # All removed items count here, since an earlier `erase` has left the arrays of some unreadable.
        for page, is_theirs in self._pages(np.union1d(self._numbers, removed_numbers(self._pack))):
            seen.add(page.ref)
            yield page.ref
            for cell in map(Cell._make, page.cells[~is_theirs].tolist()):
                if cell.file in chosen:
                    yield cell.ref
                    if cell.holds == CellKind.ARRAY:
                        yield ArrayRef(cell.ref).open(files).data
        for version in self._versions:
            yield from (Ref(*link) for link in version["earlier"].values())
            for info in manifests.subsets_of(version):
                yield from Subset.open(files, info).refs()
            for column in manifests.columns_of(version):
                yield from (page.ref for page in visit_pages(files, column, seen))


def _gaps(used: NDArray[np.int64], size: int) -> Ranges:
    """What lies between these ranges, which may come in any order and more than once."""
    used = np.unique(used, axis=0)
    gaps = np.stack([np.append(0, np.maximum.accumulate(used[:, 1])), np.append(used[:, 0], size)], axis=1)
    found: Ranges = gaps[gaps[:, 0] < gaps[:, 1]]
    return found


class _WithZeros(ByteSource):
    def __init__(self, source: ByteSource, ranges: Ranges) -> None:
        self.path, self._source = source.path, source
        self._starts, self._stops = np.ascontiguousarray(ranges.T)

    def size(self) -> int:
        return self._source.size()

    def read(self, offset: int, size: int) -> bytes:
        return self._zeroed(offset, self._source.read(offset, size))

    def read_ranges(self, ranges: Iterable[ByteRange], *, joins: bool = True) -> Iterator[bytes]:
        wanted, asked = itertools.tee(ranges)
        return map(self._zeroed, (offset for offset, _ in wanted), self._source.read_ranges(asked))

    def _zeroed(self, offset: int, data: bytes) -> bytes:
        first = np.searchsorted(self._stops, offset, "right")
        last = np.searchsorted(self._starts, offset + len(data))
        if first >= last:
            return data
        zeroed = np.frombuffer(data, np.uint8).copy()
        starts, stops = self._starts[first:last].tolist(), self._stops[first:last].tolist()
        for start, stop in zip(starts, stops, strict=True):
            zeroed[max(0, start - offset) : stop - offset] = 0
        return zeroed.tobytes()
