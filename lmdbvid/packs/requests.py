"""Checking what a caller asks of a video. Each error names the item."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lmdbvid import checks
from lmdbvid.errors import InputError, OutOfRangeError
from lmdbvid.media.pixels.reference import INTERPOLATIONS
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.media.track import Raw

Indices = int | slice | Iterable[int] | None


def frame_numbers(key: str, num_frames: int, indices: Indices) -> Sequence[int]:
    """The frames that `indices` mean, counted from 0."""
    if indices is None:
        return range(num_frames)
    if isinstance(indices, slice):
        return range(num_frames)[indices]
    if not hasattr(indices, "__array__") and isinstance(indices, Iterable):
        indices = list(indices)
    array = np.array(np.asarray(indices), ndmin=1)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{key!r}: frame indices must be a flat list of integers, not {indices!r:.80}.")
    numbers = array.tolist()  # for a few frames, Python is quicker than numpy
    for number in numbers:
        if not -num_frames <= number < num_frames:
            raise OutOfRangeError(f"{key!r} has {num_frames} frames, so there is no frame {number}.")
    return [number % num_frames for number in numbers]


def checked_dtype(key: str, dtype: DTypeLike | None, raw: Raw | None) -> np.dtype[Any]:
    """The dtype to read in. A raw stream has only its own."""
    allowed = [raw["dtype"]] if raw else ["uint8", "uint16"]
    if dtype is None:
        return np.dtype(allowed[0])
    with contextlib.suppress(TypeError, ValueError):
        if np.dtype(dtype) in allowed:
            return np.dtype(dtype)
    raise InputError(
        f"{key!r}: dtype must be numpy's {' or '.join(allowed)} for this stream, not {dtype!r}. "
        "Convert the result with astype()."
    )


def checked_spec(key: str, shape: tuple[int, int], spec: FrameSpec) -> FrameSpec:
    """The spec with plain integers in it, if it suits frames of this (height, width)."""
    try:
        top, left, height, width = map(operator.index, spec.box)
    except (TypeError, ValueError):
        raise InputError(
            f"{key!r}: crop must be integers (top, left, height, width), not {spec.box!r}."
        ) from None
    if not (0 <= top < top + height <= shape[0] and 0 <= left < left + width <= shape[1]):
        raise InputError(
            f"{key!r} is {shape[0]} high and {shape[1]} wide, so the crop (top, left, height, "
            f"width) = {top, left, height, width} does not lie inside it."
        )
    size = None if spec.size is None else checks.shape("size", spec.size)
    checks.choice("interpolation", spec.interpolation, INTERPOLATIONS)
    return type(spec)((top, left, height, width), size, bool(spec.flip), *spec[3:])
