"""Seeded properties of the lossless codec, in the core and in numpy. test_sanitized.py runs them."""

import numpy as np
import pytest

from lmdbvid.media.core import native
from lmdbvid.media.pixels.painter import RGB24, Model
from lmdbvid.media.tiles import codec
from tools.support.tiles import random_tiles

from .guard_pages import guarded_copy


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
