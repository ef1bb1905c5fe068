"""Crops: callables of (video, rng) that return a `Crop`, or a list of them for several views."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

from lmdbvid import checks
from lmdbvid.errors import InputError, MediaError
from lmdbvid.media.pixels.orientation import Box
from lmdbvid.media.pixels.reference import INTERPOLATIONS
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.packs.video import Video

from .pickers import spread

Size = int | tuple[int, int]

_BOX_TRIES = 10  # as in torchvision


class Crop(FrameSpec):
    """Cut `box` from each frame, resize it to `size`, keep `window` of that, and flip.

    Without a `size` nothing is resampled, in any of an item's streams. `antialias=False` resizes as torch's
    `interpolate` does.
    """

    __slots__ = ()

    def resize(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if self.antialias:
            return super().resize(pixels)
        rgb = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
        return to_uint8(resize_tensor(rgb, self))[0].permute(1, 2, 0).contiguous().numpy()


def resize_tensor(rgb: torch.Tensor, spec: FrameSpec) -> torch.Tensor:
    """From the spec's box to its size, as float (T, 3, H, W)."""
    if not spec.resizes:
        return rgb
    if spec.interpolation == "nearest":
        return interpolate(rgb, spec.size, mode="nearest-exact" if spec.antialias else "nearest")
    return interpolate(rgb, spec.size, mode=spec.interpolation, antialias=spec.antialias)


def to_uint8(rgb: torch.Tensor) -> torch.Tensor:
    return rgb.round().clamp_(0, 255).to(torch.uint8)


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

    def _crop_of_scaled(
        self, video: Video, scaled: tuple[int, int], top: int, left: int, rng: np.random.Generator
    ) -> Crop:
        """Scale the frame to the (height, width) `scaled`, and keep `size` at (top, left) of that."""
        height, width = checks.shape("size", self.size)
        if (self.exact or not self.antialias) and scaled != (video.height, video.width):
            return self._crop((0, 0, video.height, video.width), scaled, rng, (top, left, height, width))
        # Scaling only what is kept is faster, and off by at most half a source pixel.
        box_top, box_height = _span_in_source(top, height, video.height, scaled[0])
        box_left, box_width = _span_in_source(left, width, video.width, scaled[1])
        return self._crop((box_top, box_left, box_height, box_width), (height, width), rng)


def _span_in_source(start: int, length: int, source_side: int, scaled_side: int) -> tuple[int, int]:
    """If a side of 360 is scaled to 256, the 224 pixels from 16 on come from the 316 from 22 on."""
    scale = source_side / scaled_side
    first, stop = round(start * scale), round((start + length) * scale)
    return min(first, source_side - 1), max(1, stop - first)


def _with_short_side(video: Video, short_side: int) -> tuple[int, int]:
    """The frame's (height, width) at this short side: (240, 320) at 120 is (120, 160)."""
    height, width = video.true_size
    return height * short_side // min(height, width), width * short_side // min(height, width)


def _covering(video: Video, size: tuple[int, int], short_side: int | None) -> tuple[int, int]:
    """The frame's (height, width) at `short_side` if `size` fits in that, else the smallest that it fits in.

    For a frame of (240, 320) and a size of (100, 200), the width decides, and that is (150, 200).
    """
    height, width = size
    if short_side is not None:
        scaled_height, scaled_width = _with_short_side(video, short_side)
        if scaled_height >= height and scaled_width >= width:
            return scaled_height, scaled_width
    frame_height, frame_width = video.true_size
    if height * frame_width >= width * frame_height:
        return height, frame_width * height // frame_height
    return frame_height * width // frame_width, width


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
        crops = [self._crop(self._random_box(video, rng), size, rng) for _ in range(self.views)]
        return _one_or_all(crops)

    def _random_box(self, video: Video, rng: np.random.Generator) -> Box:
        """Half of a frame of (240, 320), at a ratio of 1.5, is 38,400 pixels: a box of (160, 240)."""
        frame_height, frame_width, (min_scale, max_scale) = video.height, video.width, self.scale
        squeeze = frame_width / video.true_size[1]  # the ratios are of the box as it is shown
        min_ratio, max_ratio = self.ratio[0] * squeeze, self.ratio[1] * squeeze
        for draws in rng.random((_BOX_TRIES, 4)):
            scale_draw, ratio_draw, top_draw, left_draw = draws.tolist()
            area = frame_height * frame_width * (min_scale + scale_draw * (max_scale - min_scale))
            ratio = min_ratio * (max_ratio / min_ratio) ** ratio_draw  # uniform in its logarithm
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= frame_height and 0 < width <= frame_width:
                top = int(top_draw * (frame_height - height + 1))
                left = int(left_draw * (frame_width - width + 1))
                return top, left, height, width
        # No try fitted: take the largest central box whose ratio is allowed.
        height = max(1, min(frame_height, round(frame_width / min_ratio)))
        width = max(1, min(frame_width, round(frame_height * max_ratio)))
        return (frame_height - height) // 2, (frame_width - width) // 2, height, width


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
        return _one_or_all([self._random_crop(video, rng) for _ in range(self.views)])

    def _random_crop(self, video: Video, rng: np.random.Generator) -> Crop:
        size, scaled = checks.shape("size", self.size), (video.height, video.width)
        if self.short_side is not None:
            low, high = sorted(checks.shape("short_side", self.short_side))
            scaled = _covering(video, size, int(rng.integers(low, high + 1)))
        elif size[0] > scaled[0] or size[1] > scaled[1]:
            raise MediaError(
                f"{video.key!r} is {video.height} high and {video.width} wide, too small for a crop of "
                f"{size}. Pass short_side= to scale it first."
            )
        top = int(rng.integers(scaled[0] - size[0] + 1))
        left = int(rng.integers(scaled[1] - size[1] + 1))
        if self.short_side is None:
            return self._crop((top, left, *size), None, rng)
        return self._crop_of_scaled(video, scaled, top, left, rng)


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
        scaled = _covering(video, size, self.short_side)
        spare_height, spare_width = scaled[0] - size[0], scaled[1] - size[1]
        if spare_height > spare_width:
            tops, lefts = _offsets(spare_height, self.views), _offsets(spare_width, 1)
        else:
            tops, lefts = _offsets(spare_height, 1), _offsets(spare_width, self.views)
        if self.exact:  # the middle as torchvision has it, which rounds a half to the even side
            tops = [round(spare_height / 2)] if len(tops) == 1 else tops
            lefts = [round(spare_width / 2)] if len(lefts) == 1 else lefts
        corners = itertools.product(tops, lefts)
        return _one_or_all([self._crop_of_scaled(video, scaled, top, left, rng) for top, left in corners])


def _offsets(spare: int, views: int) -> list[int]:
    """Like `spread`, but rounding up, as in SlowFast. With 75 to spare, three views are at 0, 38 and 75."""
    return [spare - offset for offset in reversed(spread(spare, views))]


@dataclass(frozen=True, kw_only=True)
class Resize(_Cropper):
    """The whole frame at (height, width), or with its short side at a single number, as in torchvision."""

    def __call__(self, video: Video, rng: np.random.Generator) -> Crop:
        size = checks.shape("size", self.size)
        if not isinstance(self.size, tuple | list):
            size = _with_short_side(video, size[0])
        return self._crop((0, 0, video.height, video.width), size, rng)


BUILT_IN_CROPS = (RandomResizedCrop, RandomCrop, CenterCrop, Resize)


class CropByRow:
    """A crop that has another rule for each row, as that of `Buckets` has."""

    def rule_for(self, video: Video) -> Cropper:
        raise NotImplementedError

    def __call__(self, video: Video, rng: np.random.Generator) -> Crop | Sequence[Crop]:
        return self.rule_for(video)(video, rng)


def as_cropper(crop: Cropper | Size | None) -> Cropper | None:
    return crop if crop is None or callable(crop) else CenterCrop(checks.shape("crop", crop))
