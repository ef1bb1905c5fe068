"""Fetching and unpacking only the tiles that some crops need."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lmdbvid.compat import batched
from lmdbvid.errors import MediaError
from lmdbvid.format.blob import Bytes, Extent
from lmdbvid.media import core
from lmdbvid.media.pixels.convert import Converter, Part, Picture
from lmdbvid.media.pixels.orientation import Box, box_around
from lmdbvid.media.pixels.painter import MATRICES, RGB24, Layout, Model
from lmdbvid.media.tiles import codec, planes
from lmdbvid.media.tiles.codec import ENTRY, TILE_SIDE
from lmdbvid.media.track import AS_RGB, INTERLACED, Track, TrackReader

from .canvas import Writer

_FRAMES_AT_ONCE = 64
# Places in a row of the frame table. Tuples are faster to look into than numpy's records.
_HASH, _OFFSET, _EXTENT, _FLAGS = 4, 5, slice(5, 8), 9


class _Request:
    """Some frames' tiles, and in what form their writers take them."""

    def __init__(self, reader: TrackReader, frames: Sequence[int], uses: Sequence[Writer]) -> None:
        self._reader, tiles = reader, reader.track["tiles"]
        self.shape = (tiles["shape"][0], tiles["shape"][1])
        self.layout = Layout(*tiles["layout"])
        self.rows: list[Any] = reader.table.take(frames).tolist()
        self.as_parts = _can_paint(reader.track, self.layout, uses, self.rows)
        self.box = (0, 0, *self.shape)
        # FFmpeg converts only whole frames.
        if uses and max(self.shape) > TILE_SIDE and (self.as_parts or "dtype" in tiles):
            self.box = _whole_tiles(box_around([use.stored_box for use in uses], 0, self.shape), self.shape)

    def fetch(self) -> Iterator[Bytes]:
        """For each frame, the tiles of the box end to end."""
        blob, (num_rows, num_columns) = self._reader.blob, (-(-side // TILE_SIDE) for side in self.shape)
        directory_bytes = num_rows * num_columns * ENTRY.itemsize
        if self.box[2:] == self.shape:
            for packet in blob.read([row[_EXTENT] for row in self.rows]):
                yield packet[directory_bytes:]
            return
        top, left, height, width = self.box
        numbers = [
            row * num_columns + column
            for row in range(top // TILE_SIDE, -(-(top + height) // TILE_SIDE))
            for column in range(left // TILE_SIDE, -(-(left + width) // TILE_SIDE))
        ]
        for rows in batched(self.rows, _FRAMES_AT_ONCE):
            places = [(row[_OFFSET], directory_bytes, row[_HASH]) for row in rows]
            directories = blob.read(places, joins=False)
            extents: list[Extent] = []
            for row, directory in zip(rows, directories, strict=True):
                sizes, checksums = np.frombuffer(directory, "<u4").reshape(-1, 2).T.tolist()
                offsets = list(itertools.accumulate(sizes, initial=row[_OFFSET] + directory_bytes))
                extents += [(offsets[number], sizes[number], checksums[number]) for number in numbers]
            yield from map(b"".join, batched(blob.read(extents, joins=False), len(numbers)))


def _can_paint(track: Track, layout: Layout, uses: Sequence[Writer], rows: list[Any]) -> bool:
    tiles = track["tiles"]
    if "dtype" in tiles:
        is_known = layout == RGB24
    else:
        has_odd_fields = tiles["shape"][0] % 4 and any(row[_FLAGS] & INTERLACED for row in rows)
        is_known = layout.model != Model.RGB and tiles["color"][0] in MATRICES and not has_odd_fields
        is_known = is_known and not tiles["pixel_format"].endswith("be")
    takers = [use for use in uses if is_known and isinstance(use, Converter) and use.takes_parts(layout)]
    return len(takers) == len(uses) > 0


def _whole_tiles(box: Box, shape: tuple[int, int]) -> Box:
    top, left = box[0] - box[0] % TILE_SIDE, box[1] - box[1] % TILE_SIDE
    bottom, right = (end + -end % TILE_SIDE for end in (box[0] + box[2], box[1] + box[3]))
    return top, left, min(bottom, shape[0]) - top, min(right, shape[1]) - left


def fetch_ahead(reader: TrackReader, frames: Sequence[int], uses: Sequence[Writer]) -> None:
    """Ask for all the bytes that `pictures` will."""
    for _ in _Request(reader, frames, uses).fetch():
        pass


def pictures(
    reader: TrackReader, frames: Sequence[int], uses: Sequence[Writer]
) -> Iterator[tuple[int, Picture]]:
    """As `decode_pictures`. Without `uses`, they are the frames or the arrays that were packed."""
    request, track = _Request(reader, frames, uses), reader.track
    tiles = track["tiles"]
    box = request.box
    unpack = core.native.unpack_tiles if core.BUILT else codec.unpack
    matrix, color_range = tiles.get("color", (2, 0))[:2]
    for frame, row, data in zip(frames, request.rows, request.fetch(), strict=True):
        is_rgb, is_interlaced = row[_FLAGS] & AS_RGB, bool(row[_FLAGS] & INTERLACED)
        layout = RGB24 if is_rgb else request.layout
        samples = unpack(data, box[2:], layout)
        if samples is None:
            raise MediaError(f"the tiles of frame {frame} are not as the format says")
        if request.as_parts:
            yield frame, Part(samples, box, layout, (matrix, color_range, is_interlaced))
            continue
        own_planes = codec.split_planes(samples, box[2:], layout)
        if is_rgb or "dtype" in tiles:
            dtype = np.dtype("u1" if is_rgb else tiles["dtype"])
            yield frame, _as_values(own_planes, dtype, request, () if "raw" in track else uses)
        else:
            yield frame, planes.frame_of(own_planes, tiles, is_interlaced=is_interlaced)


def _as_values(
    own_planes: codec.Planes, dtype: np.dtype[Any], request: _Request, uses: Sequence[Writer]
) -> Picture:
    top, left, height, width = request.box
    values = np.empty((height, width, len(own_planes) * own_planes[0].itemsize // dtype.itemsize), dtype)
    planes.write_values(own_planes, values)
    if uses:
        is_8_bit = isinstance(uses[0], Converter)
        values = planes.as_8_bit_rgb(values) if is_8_bit else planes.with_three_channels(values)
    if (height, width) == request.shape:
        return values
    whole = np.empty((*request.shape, values.shape[2]), values.dtype)
    whole[top : top + height, left : left + width] = values
    return whole
