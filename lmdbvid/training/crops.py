"""Crops: callables of (video, rng) that return a `Crop`, or a list of them for several views."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from .. import checks
from ..errors import InputError, MediaError
from ..media.convert import INTERPOLATIONS
from ..media.orientation import Box
from ..store.video import Video
from .pickers import spread

Size = int | tuple[int, int]


class Crop(NamedTuple):
    """Cut `box` from each frame, resize it to `size`, keep `window` of that, and flip.

    Without a `size` nothing is resampled, in any of an item's streams.
    """

    box: Box  # top, left, height, width
    size: tuple[int, int] | None = None
    flip: bool = False
    interpolation: str = "bilinear"
    antialias: bool = True  # False resizes as torch's `interpolate` does
    exact: bool = False
    window: Box | None = None

    @property
    def scaled(self) -> tuple[int, int]:
        """The (height, width) of the box, once it is resized."""
        return self.size or self.box[2:]

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) that comes out."""
        return self.window[2:] if self.window else self.scaled

    @property
    def region(self) -> tuple[float, float, float, float]:
        """The (top, left, height, width) of the frame that comes out."""
        top, left, height, width = self.window or (0, 0, *self.scaled)
        y, x = self.box[2] / self.scaled[0], self.box[3] / self.scaled[1]
        return self.box[0] + top * y, self.box[1] + left * x, height * y, width * x


Cropper = Callable[[Video, np.random.Generator], Crop | Sequence[Crop]]


@dataclass(frozen=True)
class _Cropper:
    size: Size
    _: KW_ONLY
    flip: float = 0.0
    interpolation: str = "bilinear"
    antialias: bool = True
    exact: bool = False

    def __post_init__(self) -> None:
        checks.shape("size", self.size)
        checks.between("flip", self.flip, 0, 1)
        allowed = INTERPOLATIONS if self.antialias else ("bilinear", "bicubic", "nearest")
        checks.choice("interpolation", self.interpolation, allowed)

    def _crop(
        self, box: Box, size: tuple[int, int] | None, rng: np.random.Generator, window: Box | None = None
    ) -> Crop:
        flip = bool(self.flip and rng.random() < self.flip)
        return Crop(box, size, flip, self.interpolation, self.antialias, self.exact, window)

    def _of_scaled(
        self, video: Video, scaled: tuple[int, int], top: int, left: int, rng: np.random.Generator
    ) -> Crop:
        """`size` at (top, left) of the frame, once that is scaled."""
        height, width = checks.shape("size", self.size)
        if (self.exact or not self.antialias) and scaled != (video.height, video.width):
            return self._crop((0, 0, video.height, video.width), scaled, rng, (top, left, height, width))
        # Scaling only what is kept is faster, and off by at most half a source pixel.
        top, rows = _to_source(top, height, video.height / scaled[0])
        left, columns = _to_source(left, width, video.width / scaled[1])
        return self._crop(
            (min(top, video.height - 1), min(left, video.width - 1), rows, columns), (height, width), rng
        )


def _to_source(start: int, length: int, scale: float) -> tuple[int, int]:
    first = round(start * scale)
    return first, max(1, round((start + length) * scale) - first)


def _scaled(video: Video, short_side: int) -> tuple[int, int]:
    shortest = min(video.height, video.width)
    return video.height * short_side // shortest, video.width * short_side // shortest


def _cover(video: Video, size: tuple[int, int], scaled: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """`scaled` if `size` fits in it, else the smallest scaling of the frame that it does fit in."""
    if scaled[0] >= size[0] and scaled[1] >= size[1]:
        return scaled
    if size[0] * video.width >= size[1] * video.height:
        return size[0], video.width * size[0] // video.height
    return video.height * size[1] // video.width, size[1]


def _one_or_all(crops: list[Crop]) -> Crop | list[Crop]:
    return crops if len(crops) > 1 else crops[0]


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(_Cropper):
    """A box of random area and shape, resized to `size`, as in torchvision.

    Args:
        scale: The range of the box's share of the frame's area.
        ratio: The range of its width over its height.
        views: This many independent crops of one decode.
        flip: The probability of mirroring.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    views: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("views", self.views)
        for name, pair in (("scale", self.scale), ("ratio", self.ratio)):
            if np.shape(pair) != (2,) or not 0 < pair[0] <= pair[1]:
                raise InputError(f"{name} must be (low, high) with 0 < low <= high, not {pair!r}.")

    def __call__(self, video: Video, rng: np.random.Generator) -> Crop | list[Crop]:
        size = checks.shape("size", self.size)
        return _one_or_all(
            [self._crop(self._box(video.height, video.width, rng), size, rng) for _ in range(self.views)]
        )

    def _box(self, height: int, width: int, rng: np.random.Generator) -> Box:
        (small, large), (narrow, wide) = self.scale, self.ratio
        for share, shape, y, x in rng.random((10, 4)).tolist():
            area = height * width * (small + share * (large - small))
            ratio = narrow * (wide / narrow) ** shape
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return int(y * (height - rows + 1)), int(x * (width - columns + 1)), rows, columns
        rows, columns = max(1, min(height, round(width / narrow))), max(1, min(width, round(height * wide)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


@dataclass(frozen=True, kw_only=True)
class RandomCrop(_Cropper):
    """`size` at a random place.

    Args:
        short_side: First scale the frame's short side to this, or to a random value in (low, high).
            Without it nothing is resampled.
        views: This many independent crops of one decode.
        flip: The probability of mirroring.
    """

    short_side: Size | None = None
    views: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("views", self.views)
        checks.optional(checks.shape, short_side=self.short_side)

    def __call__(self, video: Video, rng: np.random.Generator) -> Crop | list[Crop]:
        return _one_or_all([self._one(video, rng) for _ in range(self.views)])

    def _one(self, video: Video, rng: np.random.Generator) -> Crop:
        size, scaled = checks.shape("size", self.size), (video.height, video.width)
        if self.short_side is not None:
            low, high = sorted(checks.shape("short_side", self.short_side))
            scaled = _cover(video, size, _scaled(video, int(rng.integers(low, high + 1))))
        elif size[0] > scaled[0] or size[1] > scaled[1]:
            raise MediaError(
                f"{video.key!r} is {video.height} high and {video.width} wide, too small for a crop of "
                f"{size}. Pass short_side= to scale it first."
            )
        top, left = (int(rng.integers(scaled[axis] - size[axis] + 1)) for axis in (0, 1))
        if self.short_side is None:
            return self._crop((top, left, *size), None, rng)
        return self._of_scaled(video, scaled, top, left, rng)


@dataclass(frozen=True, kw_only=True)
class CenterCrop(_Cropper):
    """Scale the frame until it just covers `size`, and keep the middle.

    Args:
        short_side: Scale the short side to this instead, as in "resize to 256, crop 224".
        views: This many crops, spread from the start to the end of the long side.
    """

    short_side: int | None = None
    views: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("views", self.views)
        checks.optional(checks.whole, short_side=self.short_side)

    def __call__(self, video: Video, rng: np.random.Generator) -> Crop | list[Crop]:
        size = checks.shape("size", self.size)
        scaled = _cover(video, size, _scaled(video, self.short_side or 0))
        rows, columns = scaled[0] - size[0], scaled[1] - size[1]
        # Halves round up, as in SlowFast.
        along = [
            max(rows, columns) - offset for offset in spread(max(rows, columns), self.views)[::-1].tolist()
        ]
        corners = [(at, -(-columns // 2)) if rows > columns else (-(-rows // 2), at) for at in along]
        return _one_or_all([self._of_scaled(video, scaled, top, left, rng) for top, left in corners])


@dataclass(frozen=True, kw_only=True)
class Resize(_Cropper):
    """The whole frame at (height, width), or with its short side at a single number, as in torchvision."""

    def __call__(self, video: Video, rng: np.random.Generator) -> Crop:
        size = checks.shape("size", self.size)
        size = size if isinstance(self.size, tuple | list) else _scaled(video, size[0])
        return self._crop((0, 0, video.height, video.width), size, rng)
