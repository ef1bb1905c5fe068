"""The core's JPEG decoding, on whole and damaged files. test_sanitized.py runs it."""

import io

import numpy as np
import pytest
from PIL import Image

from lmdbvid.media.core import native
from lmdbvid.media.decode import jpeg
from tools.support.media import image_bytes

from .guard_pages import guarded_copy


def decode(file, shape):
    planes = [guarded_copy(bytes(shape[0] * shape[1]), at_end=True) for _ in range(3)]
    decoded = native.decode_jpeg(guarded_copy(file, at_end=True), *planes, (shape[1],) * 3)
    return np.frombuffer(planes[0], np.uint8).reshape(shape) if decoded else None


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("size", [(1, 1), (17, 33), (64, 64), (100, 7)])
def test_luma_is_pillows_and_stays_inside_any_planes(size, subsampling):
    assert jpeg.libjpeg_works()
    file = image_bytes("JPEG", size, subsampling=subsampling)
    image = Image.open(io.BytesIO(file))
    image.draft("L", image.size)
    assert np.array_equal(decode(file, size), image)
    assert np.array_equal(decode(file, (1, 1)), np.asarray(image)[:1, :1])


def test_damaged_files_are_refused_or_decoded():
    assert jpeg.libjpeg_works()
    rng, file, refused = np.random.default_rng(0), image_bytes("JPEG", (40, 50)), 0
    for _ in range(300):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[rng.integers(0, len(file), 2)] = rng.integers(0, 256, 2)
        refused += decode(damaged.tobytes(), (40, 50)) is None
    assert 0 < refused < 300
    assert decode(file[:-200], (40, 50)) is None
