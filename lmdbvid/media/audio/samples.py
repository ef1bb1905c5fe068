"""Converting samples. Arrays here are float32 in -1..1, of shape (samples, channels)."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.filter import Graph
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}  # by FFmpeg's name
_UNSIGNED_SILENCE = 128
# For float samples FFmpeg lets the weights of a mix add up to more than 1: mono is 0.707 * (left + right), so
# 0.9 in both gives 1.27. This scales the weights to a sum of 1, as it does by itself for integers.
_KEEP_LEVEL = {"rematrix_maxval": "1"}


def num_channels(layout: str) -> int:
    return av.AudioLayout(layout).nb_channels


def plain_layout(channels: int) -> str:
    """FFmpeg's name for so many channels, when it is not known which speakers they are for."""
    return f"{channels}c"


def join(pieces: Iterable[Samples], channels: int) -> Samples:
    return np.concatenate([np.empty((0, channels), np.float32), *pieces])


def from_frame(frame: av.AudioFrame) -> Samples:
    """Integers are scaled by their range: 16,384 in 16 bits, and 192 in unsigned 8 bits, both give 0.5."""
    dtype = np.dtype(_DTYPES[frame.format.packed.name])
    channels_per_plane = 1 if frame.format.is_planar else frame.layout.nb_channels
    values_per_plane = frame.samples * channels_per_plane
    planes = [np.frombuffer(cast(bytes, plane), dtype, values_per_plane) for plane in frame.planes]
    samples = np.stack(planes, axis=1).reshape(frame.samples, -1).astype(np.float32)
    if dtype.kind == "u":
        samples -= _UNSIGNED_SILENCE
    if dtype.kind != "f":
        samples /= np.float32(2 ** (frame.format.bits - 1))
    return samples


class Resampler:
    """Of a sound that comes in pieces. It holds a few samples back until the next piece or `finish`."""

    def __init__(self, rate: int, layout: str, new_rate: int, new_layout: str) -> None:
        self.rate = rate
        self.layout = layout
        self._channels = num_channels(new_layout)
        self._taken = 0
        options = _KEEP_LEVEL if layout != new_layout else None
        # Threads would hang a forked child.
        self._resampler = av.AudioResampler("flt", new_layout, new_rate, options=options, threads=1)

    def add(self, samples: Samples) -> Samples:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), "flt", self.layout)
        frame.sample_rate = self.rate
        frame.pts = self._taken
        frame.time_base = Fraction(1, self.rate)
        self._taken += len(samples)
        return join(map(from_frame, self._resampler.resample(frame)), self._channels)

    def finish(self) -> Samples:
        rest = join(map(from_frame, self._resampler.resample(None)), self._channels)
        _break_reference_cycles(self._resampler)
        return rest


def resample(samples: Samples, rate: int, layout: str, new_rate: int, new_layout: str) -> Samples:
    resampler = Resampler(rate, layout, new_rate, new_layout)
    return np.concatenate([resampler.add(samples), resampler.finish()])


def _break_reference_cycles(resampler: av.AudioResampler) -> None:
    """PyAV's filter graph and its filters refer to each other, so its buffers would wait for a collection."""
    graphs = [member for member in gc.get_referents(resampler) if isinstance(member, Graph)]
    for filters in gc.get_referents(*graphs):
        if isinstance(filters, dict | list):
            filters.clear()
