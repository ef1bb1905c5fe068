"""Fields that hold places in the picture, and so follow its crop, its resize and its flip."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from lmdbvid import checks
from lmdbvid.errors import InputError
from lmdbvid.lists.spans import has_boxes
from lmdbvid.media.pixels.spec import FrameSpec
from lmdbvid.packs.rows import ABSENT
from lmdbvid.packs.video import Video, reader_of
from lmdbvid.training.batches.collate import ListedTensor, Ragged

from .plan import Shot

Corners = NDArray[np.float64]  # (N, 4), as left, top, right and bottom. A point's two are the same


@dataclass(frozen=True)
class Coordinates:
    name: str
    _: KW_ONLY
    view: str | None = None
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        checks.names("fields", [self.name])
        checks.optional(checks.shape, size=self.size)

    def rows_of(self, value: Any, key: str) -> NDArray[np.float64]:
        """Checked, and in its own shape."""
        widths = self._widths()
        try:
            rows = np.array(value.double() if isinstance(value, torch.Tensor) else value, np.float64)
        except (TypeError, ValueError):
            rows = np.array(0.0)
        if rows.shape == (0,):
            return rows.reshape(0, widths[0])
        if rows.ndim == 0 or rows.shape[-1] not in widths:
            raise InputError(
                f"{key!r}: {type(self).__name__}({self.name!r}) needs numbers with a last axis of "
                f"{' or '.join(map(str, widths))}, and it has {value!r:.80}. Store them in that shape."
            )
        return rows

    def _widths(self) -> tuple[int, ...]:
        raise NotImplementedError

    def corners_of(self, rows: NDArray[np.float64]) -> Corners:
        raise NotImplementedError

    def moved(
        self, rows: NDArray[np.float64], corners: Corners, shape: tuple[int, int]
    ) -> NDArray[np.float64]:
        """`rows`, at these corners of a clip of this (height, width)."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Boxes(Coordinates):
    """In `fields=`: a field or a per-frame array of boxes, shaped (..., 4), in the source's pixels.

    They come as float32 in the clip's pixels: a tensor for a field, and a list by frame for an array. They
    are clipped to the clip and never dropped, so they stay in line with their labels.

    Args:
        format: "xyxy", "xywh" or "cxcywh", both as stored and in the sample.
        view: The entry of `streams` that they were drawn on, and follow. The default is the first.
        size: The (height, width) that they count in, if not the source's. For fractions, that is (1, 1).
    """

    format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("format", self.format, ("xyxy", "xywh", "cxcywh"))

    def _widths(self) -> tuple[int, ...]:
        return (4,)

    def corners_of(self, rows: NDArray[np.float64]) -> Corners:
        first, second = np.split(rows.reshape(-1, 4), 2, axis=1)
        if self.format == "cxcywh":
            first = first - second / 2
        return np.hstack([first, second if self.format == "xyxy" else first + second])

    def moved(
        self, rows: NDArray[np.float64], corners: Corners, shape: tuple[int, int]
    ) -> NDArray[np.float64]:
        first, second = np.split(corners.clip(0, shape[::-1] * 2), 2, axis=1)
        if self.format != "xyxy":
            second = second - first
        if self.format == "cxcywh":
            first = first + second / 2
        return np.hstack([first, second]).reshape(rows.shape)


@dataclass(frozen=True)
class Points(Coordinates):
    """As `Boxes`, for (x, y) shaped (..., 2). A third number, such as a visibility, comes as it is.

    The first pixel reaches from 0 to 1. Points are not clipped, so one may lie outside the clip.
    """

    def _widths(self) -> tuple[int, ...]:
        return (2, 3)

    def corners_of(self, rows: NDArray[np.float64]) -> Corners:
        return np.tile(rows[..., :2].reshape(-1, 2), 2)

    def moved(
        self, rows: NDArray[np.float64], corners: Corners, shape: tuple[int, int]
    ) -> NDArray[np.float64]:
        moved = rows.copy()
        moved[..., :2] = corners[:, :2].reshape(*rows.shape[:-1], 2)
        return moved


class Placed:
    """One field's coordinates in each view of a shot. A transform may change `corners` and `shapes`."""

    def __init__(
        self, field: Coordinates, shot: Shot, by_clip: list[list[Any]], *, is_by_frame: bool
    ) -> None:
        """`by_clip` has the value of each frame, or else the field's one value."""
        self.field, self.shot, self._is_by_frame = field, shot, is_by_frame
        _, specs, specs_are_for, _ = shot.framing
        scale = np.divide(specs_are_for, _counted_in(field, shot.video))
        self._rows: list[list[NDArray[np.float64]]] = []
        self.corners: list[Corners] = []
        self.shapes: list[tuple[int, int]] = []
        for values in by_clip:
            rows = [field.rows_of(value, shot.video.key) for value in values]
            corners = np.concatenate([field.corners_of(one) for one in rows])
            for spec in specs:
                self._rows.append(rows)
                self.corners.append(_in_clip(corners * np.tile(scale[::-1], 2), spec))
                self.shapes.append(spec.shape)

    def value(self) -> Any:
        """For the sample. Several views add a leading axis, or an outer list."""
        views = []
        for rows, corners, shape in zip(self._rows, self.corners, self.shapes, strict=True):
            pieces = np.split(corners, np.cumsum([one.size // one.shape[-1] for one in rows])[:-1])
            moved = (self.field.moved(one, piece, shape) for one, piece in zip(rows, pieces, strict=True))
            views.append([torch.from_numpy(one.astype(np.float32)) for one in moved])
        if self._is_by_frame:
            return Ragged(views if len(views) > 1 else views[0])
        tensor = torch.stack([one for (one,) in views]) if len(views) > 1 else views[0][0]
        return tensor.as_subclass(ListedTensor)


def _in_clip(corners: Corners, spec: FrameSpec) -> Corners:
    (top, left, height, width), (rows, columns) = spec.region, spec.shape
    corners = (corners - (left, top) * 2) * ((columns / width, rows / height) * 2)
    if spec.flip:
        corners[:, [0, 2]] = columns - corners[:, [2, 0]]
    return corners


def _counted_in(field: Coordinates, video: Video) -> tuple[int, int]:
    """The (height, width) of the picture that a field's numbers are of."""
    track, row = reader_of(video).track, video.row
    if field.size:
        return checks.shape("size", field.size)
    is_as_listed = not row.is_item and row.table.rows.updated("boxes", row.position) is ABSENT
    if field.name == "boxes" and not video.fps and is_as_listed and has_boxes(row.record):
        return video.height, video.width  # COCO's were scaled with their image
    if "shrunk" in track:
        raise InputError(
            f"{video.key!r} was shrunk by release 0.1, which did not record from what size. Pass "
            f"{type(field).__name__}({field.name!r}, size=(height, width)), or pack it again."
        )
    height, width = track.get("source_size") or (video.height, video.width)
    return height, width
