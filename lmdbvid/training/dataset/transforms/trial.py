"""Trying transforms on test pictures, to see whether they leave two streams aligned.

Nothing else can tell: a transform may have a generator of its own, or count in pixels where the streams have
different sizes. Each stream gets the same random chequers at its own size, and then their negative, with the
same seeds. In the difference of the two results, noise and changes of colour have gone, and the sign shows
where each chequer went.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate
from torch.utils._pytree import tree_leaves

_MOST_CHEQUERS = 8  # along a side
_LEAST_CHEQUER_PIXELS = 8
_GREYS = (64, 160)  # they stay apart, and in this order, when brightened or solarised
_MOST_DISAGREEMENT = 0.05  # blur and rounding give up to 0.03, and a shift by a tenth of a chequer gives this


class Subject(NamedTuple):
    like: torch.Tensor  # one view of its clip, as (T, H, W, C)
    is_raw: bool
    transform: Callable[[torch.Tensor, int], Any] | None  # of such a clip, and the number of the trial
    needs_its_size: bool = False  # as coordinates do


def stay_aligned(one: Subject, other: Subject, trial: int, channel_axis: int) -> bool:
    """False only if this trial shows that they do not. `channel_axis` is that of the dataset's layout."""
    sides = np.minimum(one.like.shape[1:3], other.like.shape[1:3])
    grid = (sides // _LEAST_CHEQUER_PIXELS).clip(2, _MOST_CHEQUERS)
    chequers = torch.from_numpy(np.random.default_rng(trial).random((2, *grid)) < 0.5)
    if len(one.like) != len(other.like):  # only then may their first frames be different moments
        chequers[1] = chequers[0]
    first, second = (_traced(subject, chequers, trial, channel_axis) for subject in (one, other))
    if first is None or second is None:
        return True
    if other.needs_its_size and first.shape != second.shape:
        return False
    size = np.minimum(first.shape, second.shape).tolist()
    products = adaptive_avg_pool2d(first[None], size) * adaptive_avg_pool2d(second[None], size)
    agreeing, disagreeing = float(products.clamp(min=0).sum()), float(-products.clamp(max=0).sum())
    return min(agreeing, disagreeing) <= _MOST_DISAGREEMENT * (agreeing + disagreeing)  # or all is inverted


def _traced(subject: Subject, chequers: torch.Tensor, trial: int, channel_axis: int) -> torch.Tensor | None:
    """The difference, in the first frame. None if the result is no picture."""
    like, planes = subject.like, []
    scale = 257 if like.element_size() == 2 else 1
    dark, light = (0, 1) if subject.is_raw else (grey * scale for grey in _GREYS)
    is_light = interpolate(chequers[None].float(), like.shape[1:3], mode="nearest-exact")[0] > 0
    for pattern in (is_light, ~is_light):
        frames = torch.where(pattern, light, dark).to(like.device, like.dtype)[..., None]
        clip = frames[1].expand(like.shape).clone()
        clip[0] = frames[0]
        if subject.transform is None:
            planes.append(clip[0, :, :, 0].cpu().float())
        elif (plane := _first_plane(subject.transform(clip, trial), channel_axis)) is not None:
            planes.append(plane)
    if len(planes) < 2:
        return None
    size = np.minimum(planes[0].shape, planes[1].shape).tolist()  # a generator of its own may change the size
    positive, negative = (adaptive_avg_pool2d(plane[None], size)[0] for plane in planes)
    return (positive - negative).nan_to_num()


def _first_plane(result: Any, channel_axis: int) -> torch.Tensor | None:
    arrays = (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor | np.ndarray))
    pixels = next((array for array in arrays if array.ndim >= 3), None)
    if pixels is None or 0 in pixels.shape:
        return None
    shape = pixels.shape
    if len(shape) == 4 and shape[channel_axis] in (1, 3):
        rows_axis = 1 if channel_axis == 3 else 2
    else:
        rows_axis = max(range(len(shape) - 1), key=lambda axis: shape[axis] * shape[axis + 1])
    first: Any = tuple(slice(None) if axis - rows_axis in (0, 1) else 0 for axis in range(len(shape)))
    plane = pixels[first]
    return (torch.from_numpy(plane.copy()) if isinstance(plane, np.ndarray) else plane).cpu().float()
