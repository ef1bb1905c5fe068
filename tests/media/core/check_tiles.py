"""Seeded properties of the lossless codec, in the core and in numpy. test_sanitized.py runs them."""

import numpy as np
import pytest

from lmdbvid.media.core import native
from lmdbvid.media.pixels.painter import RGB24, Layout, Model
from lmdbvid.media.tiles import codec

from .guard_pages import guarded_copy

SIDES = [1, 2, 3, 15, 16, 17, 127, 128, 129, 130, 255, 257]


def random_tiles(rng):
    """The shape, the layout, the samples, and their tiles."""
    shape, bits = tuple(rng.choice(SIDES, 2).tolist()), int(rng.choice([8, 8, 10, 16]))
    if rng.random() < 0.3:
        layout = Layout(int(rng.integers(3, 5)), 0, 0, bits, Model.RGB)
    else:
        layout = Layout(int(rng.choice([1, 2, 3, 3, 4])), *rng.integers(3, size=2).tolist(), bits, Model.YUV)
    planes = []
    for plane in codec.split_planes(bytes(8 * shape[0] * shape[1]), shape, layout):
        noise = rng.integers(0, 1 << rng.integers(bits + 1, size=(len(plane), 1)), plane.shape)
        planes.append((noise + np.arange(plane.shape[1]) * rng.integers(3)).astype(plane.dtype))
    packet, _ = codec.encode(planes, layout)
    num_tiles = -(-shape[0] // codec.TILE_SIDE) * -(-shape[1] // codec.TILE_SIDE)
    return shape, layout, b"".join(map(bytes, planes)), packet[num_tiles * codec.ENTRY.itemsize :]


def unpack(tiles, shape, layout):
    """What numpy and every instruction set agree on."""
    expected = codec.unpack(tiles, shape, layout)
    for instruction_set in range(len(native.instruction_sets())):
        for at_end in (False, True):
            assert (
                native.unpack_tiles(guarded_copy(tiles, at_end=at_end), shape, layout, instruction_set)
                == expected
            )
    return expected


@pytest.mark.parametrize("seed", range(4))
def test_any_samples_come_back(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        shape, layout, samples, tiles = random_tiles(rng)
        assert unpack(tiles, shape, layout) == samples


def test_any_bytes_are_refused_or_unpacked_alike():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(100):
        shape, layout, _, tiles = random_tiles(rng)
        changed = bytearray(tiles)
        changed[rng.integers(len(tiles))] = rng.integers(256)
        refused += unpack(bytes(changed), shape, layout) is None
        for wrong in (tiles[: rng.integers(len(tiles))], tiles + b"\0"):
            assert unpack(wrong, shape, layout) is None
    assert 0 < refused < 100


def test_impossible_numbers_are_refused():
    good, tiles = [16, 16, *RGB24[:3]], bytes(3 * 16 + 8)
    assert native.unpack_tiles(tiles, (16, 16), RGB24) == bytes(3 * 16 * 16)
    for place in range(len(good)):
        for number in (-(2**31), -1, 2, 2**20, 2**31 - 1):
            numbers = [*good[:place], number, *good[place + 1 :]]
            assert native.unpack_tiles(tiles, numbers[:2], (*numbers[2:], 8, Model.RGB)) is None
