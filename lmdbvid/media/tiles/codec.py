"""From planes to a packet, and back. docs/format.md specifies it, and core/tiles.c unpacks it faster."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmdbvid.format.blob import Bytes, checksum
from lmdbvid.media.pixels.painter import Layout, Model

TILE_SIDE = 128
ENTRY = np.dtype([("size", "<u4"), ("checksum", "<u4")])  # of a tile, in the directory that begins a packet

Planes = Sequence[NDArray[Any]]

_PAIR = 16  # residuals: two groups of 8, whose widths share a byte
_PADDING = bytes(8)
_BIT_SWAPS = ((0x00AA00AA00AA00AA, 7), (0x0000CCCC0000CCCC, 14), (0x00000000F0F0F0F0, 28))
_BIT_LENGTHS = np.array([value.bit_length() for value in range(256)], np.uint8)
_FIRST_BYTES = np.tri(9, 8, -1, bool).view("<u8").ravel()  # by width, as 8 booleans


def sample_type(layout: Layout) -> np.dtype[Any]:
    return np.dtype("<u2" if layout.bits > 8 else "u1")


def _shifts(layout: Layout, plane: int) -> tuple[int, int]:
    return (layout.shift_y, layout.shift_x) if plane in (1, 2) else (0, 0)


def split_planes(samples: Bytes, shape: tuple[int, int], layout: Layout) -> list[NDArray[Any]]:
    """Views of planes that lie end to end."""
    planes, offset = [], 0
    for plane_shape in _plane_shapes(shape, layout):
        planes.append(np.ndarray(plane_shape, sample_type(layout), samples, offset))
        offset += planes[-1].nbytes
    return planes


def _plane_shapes(shape: tuple[int, int], layout: Layout) -> list[tuple[int, int]]:
    shifts = (_shifts(layout, plane) for plane in range(layout.planes))
    return [(-(-shape[0] >> down), -(-shape[1] >> across)) for down, across in shifts]


def _tiles_of(planes: Planes, layout: Layout) -> Iterator[list[NDArray[Any]]]:
    """Row by row, each tile's view of every plane."""
    shifts = [_shifts(layout, plane) for plane in range(layout.planes)]
    for top, left in itertools.product(*(range(0, side, TILE_SIDE) for side in planes[0].shape)):
        yield [
            plane[top >> down : top + TILE_SIDE >> down, left >> across : left + TILE_SIDE >> across]
            for plane, (down, across) in zip(planes, shifts, strict=True)
        ]


def _padded(count: int) -> int:
    return count + -count % _PAIR


def _transpose_bits(words: NDArray[np.uint64]) -> None:
    for mask, distance in _BIT_SWAPS:
        moved = words >> distance
        moved ^= words
        moved &= mask
        words ^= moved
        moved <<= distance
        words ^= moved


def _residuals(plane: NDArray[Any], shifts: tuple[int, int]) -> NDArray[Any]:
    """What each sample's neighbours in its tile leave over, folded so that 0, -1, 1, -2 are 0, 1, 2, 3."""
    tile_height, tile_width = (TILE_SIDE >> shift for shift in shifts)
    down, across = np.empty((2, *plane.shape), plane.dtype)
    np.subtract(plane[1:], plane[:-1], down[1:])
    down[::tile_height] = plane[::tile_height]
    np.subtract(down.ravel()[1:], down.ravel()[:-1], across.ravel()[1:])
    across[:, ::tile_width] = down[:, ::tile_width]
    signs = (across.view(f"i{plane.itemsize}") >> 8 * plane.itemsize - 1).view(plane.dtype)
    folded: NDArray[Any] = (across + across) ^ signs
    return folded


def encode(planes: Planes, layout: Layout) -> tuple[bytes, int]:
    """A packet, and the checksum of its directory."""
    dtype = sample_type(layout)
    planes = [np.ascontiguousarray(plane, dtype) for plane in planes]
    if layout.model == Model.RGB:
        planes = [planes[0] - planes[1], planes[1], planes[2] - planes[1], *planes[3:]]
    tiles = list(_tiles_of([_residuals(plane, _shifts(layout, n)) for n, plane in enumerate(planes)], layout))
    counts = [sum(_padded(part.size) for part in tile) * dtype.itemsize for tile in tiles]
    residuals, start = np.zeros(sum(counts), np.uint8), 0
    for part, byte in itertools.product(itertools.chain(*tiles), range(dtype.itemsize)):
        own = part.view(np.uint8)[:, byte :: dtype.itemsize]
        residuals[start : start + part.size].reshape(part.shape)[...] = own
        start += _padded(part.size)
    packed = [_pack(own) for own in np.split(residuals, np.cumsum(counts)[:-1])]
    directory = np.array([(len(tile), checksum(tile)) for tile in packed], ENTRY).tobytes()
    return b"".join([directory, *packed]), checksum(directory)


def _pack(residuals: NDArray[np.uint8]) -> bytes:
    words = residuals.view("<u8")
    all_bits = words | words >> 32
    all_bits |= all_bits >> 16
    all_bits |= all_bits >> 8
    widths = _BIT_LENGTHS.take(all_bits.astype(np.uint8))
    _transpose_bits(words)
    groups = residuals.compress(_FIRST_BYTES.take(widths).view(bool))
    return b"".join([(widths[::2] | widths[1::2] << 4).tobytes(), groups.tobytes(), _PADDING])


def unpack(tiles: Bytes, shape: tuple[int, int], layout: Layout) -> bytes | None:
    """The planes of a rectangle of tiles, end to end. None if the bytes are not those of such tiles."""
    dtype, rest = sample_type(layout), np.frombuffer(tiles, np.uint8)
    size = sum(height * width for height, width in _plane_shapes(shape, layout)) * dtype.itemsize
    if size // _PAIR > len(rest):
        return None
    samples = bytearray(size)
    planes = split_planes(samples, shape, layout)
    for tile in _tiles_of(planes, layout):
        num_pairs = sum(_padded(part.size) for part in tile) * dtype.itemsize // _PAIR
        widths = np.stack([rest[:num_pairs] & 15, rest[:num_pairs] >> 4], axis=1).ravel()
        end = num_pairs + int(widths.sum())
        if len(rest) < end + len(_PADDING) or widths.max() > 8:
            return None
        residuals = np.zeros(num_pairs * _PAIR, np.uint8)
        residuals[_FIRST_BYTES.take(widths).view(bool)] = rest[num_pairs:end]
        _transpose_bits(residuals.view("<u8"))
        for part in tile:
            by_byte, residuals = np.split(residuals, [_padded(part.size) * dtype.itemsize])
            by_sample = by_byte.reshape(dtype.itemsize, -1)[:, : part.size].T.copy()
            folded = by_sample.view(dtype).reshape(part.shape)
            part[...] = (folded >> 1 ^ -(folded & 1)).cumsum(0, dtype).cumsum(1, dtype)
        rest = rest[end + len(_PADDING) :]
    if layout.model == Model.RGB:
        planes[0] += planes[1]
        planes[2] += planes[1]
    return None if len(rest) else bytes(samples)
