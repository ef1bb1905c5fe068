"""Raw values in colour, to look at."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_IDS = 64  # a channel with more distinct values is taken for a measure, such as depth
_RAMP = np.array(
    [[48, 18, 110], [40, 120, 235], [30, 210, 170], [190, 235, 50], [250, 140, 30], [170, 20, 10]]
)
_HASH_FACTOR = 0x9E3779B1  # spreads neighbouring ids far apart


def are_ids(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" and len(np.unique(values)) <= _MOST_IDS


def in_color(values: NDArray[Any], palette: bytes | None = None) -> NDArray[np.uint8]:
    """From (..., C) to RGB. Ids get their palette's colours or made-up ones, and measures a ramp."""
    if values.shape[-1] >= 3:
        rgb = values[..., :3]
        return rgb if rgb.dtype == np.uint8 else np.rint(_stretched(rgb) * 255).astype(np.uint8)
    channel = values[..., 0]
    if palette:
        colors: NDArray[np.uint8] = np.frombuffer(palette.ljust(768, b"\0"), np.uint8).reshape(-1, 3)[channel]
        return colors
    if are_ids(channel):
        hashes = channel.astype(np.int64) * _HASH_FACTOR
        return np.stack([hashes >> 24, hashes >> 16, hashes >> 8], axis=-1).astype(np.uint8)  # 0 is black
    places, stops = _stretched(channel), np.linspace(0, 1, len(_RAMP))
    ramp = np.stack([np.interp(places, stops, levels) for levels in _RAMP.T], axis=-1).astype(np.uint8)
    ramp[~np.isfinite(channel)] = 0
    return ramp


def _stretched(values: NDArray[Any]) -> NDArray[np.float64]:
    """From the lowest value at 0 to the highest at 1. What is not finite is 0."""
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(values.shape)
    low, high = float(values[finite].min()), float(values[finite].max())
    return np.where(finite, (values.astype(np.float64) - low) / (high - low or 1), 0)
