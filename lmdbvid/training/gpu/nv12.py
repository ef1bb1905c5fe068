"""Cropping, resizing and colour conversion of NV12 frames in torch, on whichever device they are."""

from __future__ import annotations

import torch

from lmdbvid.media.pixels.orientation import FLIP_X, FLIP_Y, TRANSPOSE, stored_box, turn_shape
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.training.dataset.crops import resize_tensor, to_uint8

_BT601 = (0.299, 0.114)
# The weights of red and blue in luma, by FFmpeg's number for the matrix; 2 is untagged.
MATRICES = {1: (0.2126, 0.0722), 2: _BT601, 5: _BT601, 6: _BT601, 7: (0.212, 0.087), 9: (0.2627, 0.0593)}


def supports(crop: FrameSpec) -> bool:
    return not crop.exact and crop.interpolation != "lanczos"


def convert(
    luma: torch.Tensor,
    chroma: torch.Tensor,
    crop: FrameSpec,
    *,
    matrix: int,
    full_range: bool,
    orientation: int,
) -> torch.Tensor:
    """uint8 luma (T, H, W) and chroma (T, H/2, W/2, 2), as stored, to upright uint8 RGB (T, h, w, 3)."""
    displayed = turn_shape((luma.shape[1], luma.shape[2]), orientation)
    top, left, height, width = stored_box(crop.box, displayed, orientation)
    chroma = chroma[:, top // 2 : (top + height + 1) // 2, left // 2 : (left + width + 1) // 2]
    chroma = chroma.repeat_interleave(2, 1).repeat_interleave(2, 2)
    chroma = chroma[:, top % 2 : top % 2 + height, left % 2 : left % 2 + width].float() - 128
    y = luma[:, top : top + height, left : left + width].float()
    if not full_range:
        y, chroma = (y - 16) * (255 / 219), chroma * (255 / 224)
    red, blue = MATRICES[matrix]
    b, r = chroma[..., 0] * (2 - 2 * blue), chroma[..., 1] * (2 - 2 * red)
    rgb = torch.stack([y + r, y - (red * r + blue * b) / (1 - red - blue), y + b], 1).clamp_(0, 255)
    if orientation & TRANSPOSE:
        rgb = rgb.transpose(2, 3)
    if axes := [axis for axis, flip in ((2, FLIP_Y), (3, FLIP_X)) if orientation & flip]:
        rgb = rgb.flip(axes)
    top, left, height, width = crop.window or (0, 0, *crop.scaled)
    pixels = to_uint8(resize_tensor(rgb, crop)[:, :, top : top + height, left : left + width])
    return (pixels.flip(3) if crop.flip else pixels).permute(0, 2, 3, 1)
