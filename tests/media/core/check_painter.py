"""Seeded properties of the painter, against PyAV and Pillow. test_sanitized.py runs them."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest
from av import VideoFrame
from av.video.format import names as PIXEL_FORMATS

from lmdbvid.media.core import native
from lmdbvid.media.pixels.orientation import TRANSPOSE, turn_shape, upright
from lmdbvid.media.pixels.painter import (
    KERNELS,
    MATRICES,
    MIN_EXACT_WIDTH,
    Model,
    layout_of,
    rounds_as_ffmpeg,
)
from lmdbvid.media.pixels.reference import resize, to_rgb

from .guard_pages import guarded

FORMATS = sorted(filter(layout_of, PIXEL_FORMATS))


class Case(NamedTuple):
    pixel_format: str
    shape: tuple[int, int]
    box: tuple[int, int, int, int]
    size: tuple[int, int]
    orientation: int = 0
    kernel: str = "bilinear"
    matrix: int = 2
    color_range: int = 1

    @property
    def layout(self):
        return layout_of(self.pixel_format)

    def painter(self, instruction_set=0):
        view = (self.box, self.size, self.orientation, KERNELS.index(self.kernel))
        return native.painter(self.shape, self.layout, *view, instruction_set)


def random_case(rng, pixel_format, shape, size=None, **fixed):
    """A third of the boxes are the whole frame. Without a `size`, nothing is resized."""
    top, left = (int(rng.integers(side)) for side in shape)
    box = (top, left, int(rng.integers(shape[0] - top)) + 1, int(rng.integers(shape[1] - left)) + 1)
    if rng.random() < 1 / 3:
        box = (0, 0, *shape)
    if size == box[2:]:
        size = (size[0], size[1] + 1)
    orientation, kernel = int(rng.integers(8)), str(rng.choice(KERNELS))
    colors = int(rng.choice(MATRICES)), int(rng.integers(1, 3))
    return Case(pixel_format, shape, box, size or box[2:], orientation, kernel, *colors)._replace(**fixed)


def random_shape(rng, longest):
    """Each scale is as likely as the next, so sides of 1, 2 and 3 are common."""
    return tuple(int(math.exp(rng.uniform(0, math.log(longest + 1)))) for _ in range(2))


def plane_shapes(case):
    (height, width), layout = case.shape, case.layout
    chroma = (-(-height >> layout.shift_y), -(-width >> layout.shift_x))
    return [case.shape, chroma, chroma][: layout.planes]


def samples(case, levels):
    """From 8-bit levels to the format's depth."""
    bits = case.layout.bits
    return (levels * (1 << (bits - 8))).astype(np.uint8 if bits == 8 else "<u2")


def mild_noise(rng, case):
    """No colour of it clips. Where one does, resizing in YUV and resizing in RGB differ by design."""
    luma, *chroma = plane_shapes(case)
    levels = [rng.uniform(96, 160, luma), *(rng.uniform(112, 144, shape) for shape in chroma)]
    return [samples(case, plane) for plane in levels]


def harsh_noise(rng, case):
    """All values, also those above the format's depth, or else the lowest and highest alone."""
    dtype = np.dtype(np.uint8 if case.layout.bits == 8 else "<u2")
    highest = np.iinfo(dtype).max
    if rng.random() < 0.5:
        return [rng.integers(0, highest, shape, dtype, endpoint=True) for shape in plane_shapes(case)]
    return [rng.integers(0, 2, shape, dtype) * dtype.type(highest) for shape in plane_shapes(case)]


def painted(case, planes):
    """The painter's pixels: the same from each instruction set, and with guard pages before or after."""
    results, shape = [], (*turn_shape(case.size, case.orientation), 3)
    for at_end in (False, True):
        buffers, strides = [], []
        for plane in planes:
            stride = plane.strides[0] + (0 if at_end else 3 * plane.itemsize)
            buffer = guarded((len(plane) - 1) * stride + plane.strides[0], at_end=at_end)
            np.ndarray(plane.shape, plane.dtype, buffer, strides=(stride, plane.itemsize))[...] = plane
            buffers.append(buffer)
            strides.append(stride)
        for instruction_set in range(len(native.instruction_sets())):
            out = guarded(math.prod(shape), at_end=at_end)
            out[:] = len(results)  # so that a byte which is never written differs
            tags = (case.matrix, case.color_range, False)
            painter = case.painter(instruction_set)
            assert painter, case
            assert native.paint(painter, *(buffers * 3)[:3], (strides * 3)[:3], *tags, out), case
            results.append(out.reshape(shape))
    assert all(np.array_equal(results[0], other) for other in results[1:]), case
    return results[0]


def reference(case, planes):
    frame = VideoFrame(case.shape[1], case.shape[0], case.pixel_format)
    frame.colorspace, frame.color_range = case.matrix, case.color_range
    for target in frame.planes:  # the padding, and alpha
        np.frombuffer(target, np.uint8)[:] = 0
    for target, plane in zip(frame.planes, planes, strict=False):
        np.ndarray(plane.shape, plane.dtype, target, strides=(target.line_size, plane.itemsize))[...] = plane
    top, left, height, width = case.box
    pixels = to_rgb(frame, case.shape)[top : top + height, left : left + width]
    return upright(resize(pixels, case.size, case.kernel), case.orientation)


def reference_with_repeated_chroma(case, planes):
    """FFmpeg repeats the chroma of common formats and interpolates that of others. The painter repeats."""
    layout, (height, width) = case.layout, case.shape
    if layout.planes == 1:
        return reference(case, planes)
    luma, *chroma = planes
    chroma = [plane.repeat(1 << layout.shift_y, 0).repeat(1 << layout.shift_x, 1) for plane in chroma]
    is_full_range = layout.model == Model.FULL_RANGE_YUV
    name = f"yuv{'j' if is_full_range else ''}444p{f'{layout.bits}le' if layout.bits > 8 else ''}"
    return reference(case._replace(pixel_format=name), [luma, *(plane[:height, :width] for plane in chroma)])


def assert_close(case, found, expected):
    """The bounds are for large shrinks, where weights in 1/64 are coarsest."""
    error = np.abs(found.astype(int) - expected)
    assert error.max() <= 8, case
    assert error.size < 300 or error.mean() <= 2, case


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_resized_noise_is_close_to_the_reference(pixel_format):
    rng = np.random.default_rng(list(pixel_format.encode()))
    for orientation in range(8):
        shapes = random_shape(rng, 120), random_shape(rng, 120)
        case = random_case(rng, pixel_format, *shapes, orientation=orientation)
        planes = mild_noise(rng, case)
        assert_close(case, painted(case, planes), reference_with_repeated_chroma(case, planes))


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_each_format_is_laid_out_as_ffmpeg_has_it(pixel_format):
    """With chroma so smooth that it is all one whether FFmpeg repeats or interpolates it."""
    rng = np.random.default_rng(list(pixel_format.encode()))
    case = random_case(rng, pixel_format, (67, 85), (41, 50), box=(3, 5, 61, 77))
    luma, *chroma = mild_noise(rng, case)
    if chroma:
        down, across = (np.linspace(0, 16, side) for side in chroma[0].shape)
        chroma = [samples(case, 112 + down[:, None] + across), samples(case, 128 + down[:, None] - across)]
    assert_close(case, painted(case, [luma, *chroma]), reference(case, [luma, *chroma]))


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((1, 1), (1, 2)),
        ((1, 1), (70, 70)),
        ((2, 3), (300, 401)),
        ((40, 40), (1, 1)),
        ((1, 4001), (3, 101)),
        ((4001, 1), (101, 3)),
        ((3, 70_001), (2, 33_000)),  # more columns than 16 bits can count
        ((70_001, 3), (33_000, 2)),
        ((481, 641), (13, 17)),
    ],
)
def test_extreme_sizes_and_factors(shape, size):
    rng = np.random.default_rng(shape)
    for kernel, pixel_format in zip(KERNELS, ("yuv420p", "yuv422p10le", "yuv410p"), strict=True):
        case = random_case(rng, pixel_format, shape, size, box=(0, 0, *shape), kernel=kernel)
        planes = mild_noise(rng, case)
        assert_close(case, painted(case, planes), reference_with_repeated_chroma(case, planes))


def test_a_4k_frame():
    rng = np.random.default_rng(0)
    case = Case("yuv420p", (2160, 3840), (1, 1, 2159, 3839), (225, 223))
    planes = mild_noise(rng, case)
    assert_close(case, painted(case, planes), reference(case, planes))


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_largest_shrinks_are_painted_or_declined(kernel):
    """Around the most taps that a filter can have."""
    rng, outcomes = np.random.default_rng(0), set()
    for factor, outputs in itertools.product((41, 42, 43, 63, 64, 126, 127, 128, 255, 256, 257), (1, 3)):
        shape = (2, factor * outputs)
        case = Case("yuv420p", shape, (0, 0, *shape), (2, outputs), kernel=kernel)
        outcomes.add(bool(case.painter()))
        if case.painter():
            planes = mild_noise(rng, case)
            assert_close(case, painted(case, planes), reference_with_repeated_chroma(case, planes))
    assert outcomes == {True, False}


def test_unresized_pixels_are_those_of_the_reference():
    """Bit for bit on x86-64. Elsewhere FFmpeg rounds otherwise, and lmdbvid leaves such frames to it."""
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape = tuple(2 * side for side in random_shape(rng, 90))
        case = random_case(rng, str(rng.choice(["yuv420p", "yuvj420p"])), shape)
        is_exact = rounds_as_ffmpeg() and shape[1] >= MIN_EXACT_WIDTH
        planes = harsh_noise(rng, case) if is_exact else mild_noise(rng, case)
        error = np.abs(painted(case, planes).astype(int) - reference(case, planes))
        assert error.max() <= (0 if is_exact else 4), case


def test_any_samples_give_the_same_pixels_in_every_orientation():
    rng = np.random.default_rng(0)
    for _ in range(150):
        case = random_case(rng, str(rng.choice(FORMATS)), random_shape(rng, 200), random_shape(rng, 200))
        planes = harsh_noise(rng, case)
        as_stored = painted(case._replace(orientation=0), planes)
        assert np.array_equal(painted(case, planes), upright(as_stored, case.orientation)), case


def test_interlaced_rows_stay_within_their_planes():
    for height, orientation in itertools.product((2, 4, 6, 8), (0, TRANSPOSE)):
        case = Case("yuv420p", (height, 64), (0, 0, height, 64), (height, 64), orientation)
        planes = [guarded(rows * width, at_end=True) for rows, width in plane_shapes(case)]
        out = guarded(height * 64 * 3, at_end=True)
        assert native.paint(case.painter(), *planes, (64, 32, 32), 2, 1, True, out) == (height % 4 == 0)
