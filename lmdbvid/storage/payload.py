"""The payload of a sealed file: one address space for all blobs, which the file holds in chunks."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .blob import ByteRange, checksum
from .catalogue import Catalogue
from .format import CHUNK_BYTES, Kind, key


class ChunkPlace(NamedTuple):
    """The catalogue's entry for a chunk."""

    file_offset: int
    size: int
    checksum: int


class _Piece(NamedTuple):
    chunk: int
    start: int  # within the chunk
    size: int


class Payload:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._source = catalogue, catalogue.source
        self._offsets_hold = True  # until the file turns out to have been compacted
        self._last_place = (-1, 0)  # a chunk and its file offset: an item's reads mostly lie in one

    def read_ranges(self, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
        """Yield each (position, size) in turn, unchecked."""
        split_ranges = [_pieces(position, size) for position, size in ranges]
        pieces = itertools.chain.from_iterable(split_ranges)
        if self._offsets_hold:
            data = self._source.read_ranges(map(self._in_file, pieces))
        else:
            data = map(self._through_catalogue, pieces)
        for pieces_of_range in split_ranges:
            yield b"".join(itertools.islice(data, len(pieces_of_range)))

    def read(self, position: int, size: int) -> bytes:
        """One range. Nearly all lie within a chunk, and those need none of the above."""
        chunk, start = divmod(position, CHUNK_BYTES)
        if self._offsets_hold and 0 < size <= CHUNK_BYTES - start:
            return self._source.read(*self._in_file(_Piece(chunk, start, size)))
        return next(self.read_ranges([(position, size)]))

    def hold(self, ranges: Iterable[ByteRange]) -> object:
        """As `ByteSource.hold`. A local source never looks at the ranges, so they are worked out lazily."""
        return self._source.hold(self._in_file_if_known(ranges))

    def _in_file_if_known(self, ranges: Iterable[ByteRange]) -> Iterator[ByteRange]:
        if self._offsets_hold:
            for position, size in ranges:
                yield from map(self._in_file, _pieces(position, size))

    def chunk_is_whole(self, chunk: int) -> bool:
        place, position = self._place(chunk), chunk * CHUNK_BYTES
        if checksum(self.read(position, place.size)) == place.checksum:
            return True
        return self.recover(position, place.size, place.checksum) is not None

    def recover(self, position: int, size: int, expected_checksum: int) -> bytes | None:
        """Bytes that failed their checksum: read again, and else asked of LMDB. None if both are wrong."""
        with self._source.past_caches():
            data = self.read(position, size)
            if checksum(data) == expected_checksum:
                return data
            data = b"".join(map(self._through_catalogue, _pieces(position, size)))
        if checksum(data) != expected_checksum:
            return None
        if self._offsets_hold:
            self._offsets_hold = False
            warnings.warn(
                f"{self._catalogue.path} was compacted or rewritten, so it is read through its catalogue, "
                "which is slower and may swell RSS. `lmdbvid merge` writes a copy with direct reads again.",
                stacklevel=1,
            )
        return data

    def _place(self, chunk: int) -> ChunkPlace:
        return ChunkPlace(*self._catalogue.value(Kind.PLACE, chunk))

    def _in_file(self, piece: _Piece) -> ByteRange:
        chunk, file_offset = self._last_place
        if chunk != piece.chunk:
            file_offset = self._place(piece.chunk).file_offset
            self._last_place = (piece.chunk, file_offset)
        return file_offset + piece.start, piece.size

    def _through_catalogue(self, piece: _Piece) -> bytes:
        name = key(Kind.CHUNK, piece.chunk)
        return self._catalogue.entries.get(name, piece.start, piece.start + piece.size) or b""


def _pieces(position: int, size: int) -> list[_Piece]:
    """A range, cut where chunks end: with chunks of 100, 30 bytes at 290 are (2, 90, 10) and (3, 0, 20)."""
    pieces = []
    while size > 0:
        chunk, start = divmod(position, CHUNK_BYTES)
        count = min(size, CHUNK_BYTES - start)
        pieces.append(_Piece(chunk, start, count))
        position, size = position + count, size - count
    return pieces
