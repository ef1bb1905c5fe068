"""What to make of each frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .orientation import Box
from .reference import resize


class FrameSpec(NamedTuple):
    """Cut `box` from each frame, resize it to `size`, keep `window` of that, and flip.

    All of it is in the coordinates of the picture as it is displayed. Without a `size` nothing is resampled.
    """

    box: Box  # top, left, height, width
    size: tuple[int, int] | None = None
    flip: bool = False
    interpolation: str = "bilinear"
    antialias: bool = True  # only `Crop` can do without: that is torch's way, and needs torch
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
        """The (top, left, height, width) of the frame that comes out.

        A box of (0, 0, 100, 200) at size (50, 100) is halved, so its window (10, 20, 30, 40) shows the
        region (20, 40, 60, 80).
        """
        box_top, box_left, box_height, box_width = self.box
        top, left, height, width = self.window or (0, 0, *self.scaled)
        scale_y, scale_x = box_height / self.scaled[0], box_width / self.scaled[1]
        return box_top + top * scale_y, box_left + left * scale_x, height * scale_y, width * scale_x

    @property
    def resizes(self) -> bool:
        return self.scaled != self.box[2:]

    @property
    def may_approximate(self) -> bool:
        """Whether it may be resized in YUV, which is faster than `resize`, and close to it."""
        return self.resizes and self.antialias and not self.exact and self.interpolation != "nearest"

    def resize(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """From the upright RGB of the box to `scaled`."""
        return resize(pixels, self.scaled, self.interpolation)
