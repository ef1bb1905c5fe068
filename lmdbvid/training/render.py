"""Carrying out clips and crops on a video."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

from ..errors import MediaError
from ..store.video import Video
from .crops import Crop


def render(video: Video, clips: NDArray[np.int64], crops: Sequence[Crop], out: NDArray[np.uint8]) -> None:
    """Fill `out`, shaped (clips x crops, T, H, W, 3), with every crop of every clip, from one decode."""
    requests, unfinished = [], []
    pairs = ((clip, crop) for clip in clips.tolist() for crop in crops)
    for (clip, crop), target in zip(pairs, out, strict=True):
        if crop.antialias and not crop.window:
            requests.append(
                (clip, video._view(crop.box, crop.size, crop.flip, crop.interpolation, crop.exact), target)
            )
        else:
            view = video._view(
                crop.box, crop.size if crop.antialias else None, False, crop.interpolation, crop.exact
            )
            unfinished.append((clip, view, _Finisher(crop, target)))
    video._fill([*requests, *unfinished])


class _Finisher:
    """Completes a crop that the media layer cannot, frame by frame, so that only one is held whole."""

    def __init__(self, crop: Crop, out: NDArray[np.uint8]) -> None:
        self._crop, self._out = crop, out

    def __call__(self, position: int, pixels: NDArray[np.uint8]) -> None:
        rgb = torch.from_numpy(pixels).permute(2, 0, 1)[None]
        self._out[position] = resample(rgb.float(), self._crop)[0].numpy()


def resample(rgb: torch.Tensor, crop: Crop) -> torch.Tensor:
    """From the crop's box, as float (T, 3, H, W), to its result, as uint8 (T, h, w, 3)."""
    if rgb.shape[2:] != crop.scaled:
        if crop.interpolation == "nearest":
            rgb = interpolate(rgb, crop.size, mode="nearest-exact" if crop.antialias else "nearest")
        else:
            rgb = interpolate(rgb, crop.size, mode=crop.interpolation, antialias=crop.antialias)
    top, left, height, width = crop.window or (0, 0, *crop.scaled)
    pixels = rgb[:, :, top : top + height, left : left + width].round().clamp_(0, 255).to(torch.uint8)
    return (pixels.flip(3) if crop.flip else pixels).permute(0, 2, 3, 1)


def matching(crops: Sequence[Crop], lead: Video, other: Video, name: str) -> list[Crop]:
    """The same parts of the picture in another stream. What is cut without resampling stays so."""
    if other.num_frames != lead.num_frames:
        raise MediaError(
            f"{lead.key!r}: its stream {name!r} has {other.num_frames} frames, "
            f"and the first {lead.num_frames}."
        )
    y, x = other.height / lead.height, other.width / lead.width
    matched = []
    for crop in crops:
        top, left, height, width = crop.box
        edges = (top * y, left * x, (top + height) * y, (left + width) * x)
        top, left, bottom, right = map(round, edges)
        box = (
            min(top, other.height - 1),
            min(left, other.width - 1),
            max(1, bottom - top),
            max(1, right - left),
        )
        if crop.size is None and not np.allclose(edges, (top, left, bottom, right), rtol=0, atol=1e-6):
            raise MediaError(
                f"{lead.key!r}: its stream {name!r} is {other.width}x{other.height}, "
                f"which is no whole multiple of the first's {lead.width}x{lead.height}. "
                "Name the smaller stream first, or use a crop that resizes."
            )
        matched.append(crop._replace(box=box))
    return matched
