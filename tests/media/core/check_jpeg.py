"""Seeded properties of the core's JPEG decoding, against Pillow. test_sanitized.py runs them."""

import io

import numpy as np
import pytest
from PIL import Image

from lmdbvid.media.core import native
from lmdbvid.media.decode import jpeg
from lmdbvid.media.pixels.orientation import box_around
from tools.support.jpegs import random_jpeg

from .guard_pages import guarded, guarded_copy


def decode(file, index, shape, box):
    """The pixels of a box, which every instruction set must agree on. None if the core declines."""
    results = []
    for instruction_set in range(len(native.instruction_sets())):
        given = (guarded_copy(one, at_end=True) for one in (file, index))
        part = native.decode_jpeg(*given, shape, box_around([box], 2, shape), instruction_set)
        painter = part and native.painter(shape, part[2], box, box[2:], 0, 0, instruction_set)
        if not painter:
            return None
        out = guarded(box[2] * box[3] * 3, at_end=True)
        assert native.paint_part(painter, guarded_copy(part[0], at_end=True), part[1], (2, 0, False), out)
        results.append(out.reshape(*box[2:], 3))
    return results


def random_box(rng, shape):
    top, left = (int(rng.integers(side)) for side in shape)
    return top, left, int(rng.integers(shape[0] - top)) + 1, int(rng.integers(shape[1] - left)) + 1


def assert_as_pillow(file, index, rng, boxes=3):
    expected = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    shape = expected.shape[:2]
    for top, left, height, width in [(0, 0, *shape), *(random_box(rng, shape) for _ in range(boxes))]:
        found = decode(file, index, shape, (top, left, height, width))
        assert (found is None) == (shape[1] <= 4)
        for pixels in found or ():
            assert np.array_equal(pixels, expected[top : top + height, left : left + width])


@pytest.mark.parametrize("seed", range(8))
def test_any_crop_of_an_indexed_file_is_pillows(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        file = random_jpeg(rng)
        index = native.index_jpeg(file)
        assert index
        assert_as_pillow(file, index, rng)


@pytest.mark.parametrize("progressive", [False, True])
def test_so_is_one_without_an_index(progressive):
    assert jpeg.libjpeg_works()
    rng = np.random.default_rng(0)
    for _ in range(20):
        file = random_jpeg(rng, mode="RGB", progressive=progressive)
        assert (native.index_jpeg(file) is None) == progressive
        assert_as_pillow(file, b"", rng)


def damaged(data, rng):
    changed = np.frombuffer(data, np.uint8).copy()
    places = rng.integers(0, len(data), rng.integers(1, 3))
    changed[places] = rng.choice([0, 0xFF, 0xD0, *rng.integers(0, 256, 5)], len(places))
    return changed.tobytes()


def test_a_damaged_file_gets_an_index_only_if_its_pixels_are_pillows():
    rng, indexed = np.random.default_rng(0), 0
    for _ in range(60):
        file = random_jpeg(rng, longest=64)
        assert not any(native.index_jpeg(file[:-cut]) for cut in (1, 2, 3, len(file) // 3))
        for changed in (damaged(file, rng) for _ in range(15)):
            if index := native.index_jpeg(changed):
                indexed += 1
                try:
                    Image.open(io.BytesIO(changed))
                except OSError:  # its metadata is damaged, and the packer opens it without that
                    continue
                assert_as_pillow(changed, index, rng, boxes=1)
    assert 100 < indexed < 800


def test_any_file_with_any_index_stays_within_the_buffers():
    assert jpeg.libjpeg_works()
    rng, declined = np.random.default_rng(0), 0
    for _ in range(40):
        file = random_jpeg(rng, longest=100)
        index, shape = native.index_jpeg(file), Image.open(io.BytesIO(file)).size[::-1]
        for _ in range(5):
            cut = file[: rng.integers(len(file))]
            for pair in [(damaged(file, rng), index), (file, damaged(index, rng)), (cut, index)]:
                declined += decode(*pair, shape, random_box(rng, shape)) is None
            declined += decode(damaged(file, rng), b"", shape, random_box(rng, shape)) is None
        assert decode(file, index[:-1], shape, (0, 0, *shape)) is None
        assert native.decode_jpeg(file, index, (shape[0] + 1, shape[1]), (0, 0, *shape)) is None
        assert native.decode_jpeg(file, index, shape, (1, 0, *shape)) is None
    assert 0 < declined < 800
