"""Decoding part of a JPEG saves work without changing a pixel, so no test of a crop would miss it."""

import numpy as np
import pytest

from lmdbvid.media.decode.jpeg import decode_band
from tools.support.media import image_bytes

SHAPE = (200, 640)


def luma(band):
    return band.frame.to_ndarray()[: band.frame.height]


@pytest.mark.parametrize(("options", "top"), [({}, 0), ({"restart_marker_rows": 2}, 64)])
def test_a_jpeg_ends_early_and_starts_at_a_restart_marker(options, top):
    data = image_bytes("JPEG", SHAPE, **options)
    band = decode_band(data, SHAPE, 70, 100, reduction=1)
    assert (band.top, band.top + band.frame.height) == (top, 112)
    assert np.array_equal(luma(band), luma(decode_band(data, SHAPE, 0, 200, reduction=1))[top:112])


@pytest.mark.parametrize(("reduction", "shrink"), [(0.5, 1), (5.9, 1), (6, 2), (12, 4), (24, 8), (100, 8)])
def test_a_jpeg_is_halved_while_it_is_decoded(reduction, shrink):
    band = decode_band(image_bytes("JPEG", SHAPE), SHAPE, 0, 200, reduction)
    assert (band.shrink, band.frame.width) == (shrink, 640 // shrink)
