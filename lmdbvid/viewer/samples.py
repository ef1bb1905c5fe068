"""Finding the clips in what a model is given: a loader, a dataset, a batch, a sample or bare pixels.

Each of those is first turned into samples: dicts as `LMDBVideoDataset` gives them. Then each field of a
sample that holds pixels is turned into strips.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lmdbvid import checks
from lmdbvid.media.raw.colors import in_color
from lmdbvid.packs import sheet
from lmdbvid.packs.table import class_name

Sample = Mapping[str, Any]

_IMAGE_DIMENSIONS = 3
_CLIP_DIMENSIONS = 4  # any more, in front, count views
_TOO_DARK_TO_SEE = 32
_CHANNEL_AXES = {"TCHW": -3, "THWC": -1, "CTHW": -4}


def samples_of(source: Any, most: int) -> Iterator[Sample]:
    """At most `most`, evenly spread. None, if `source` is nothing that holds samples."""
    if isinstance(source, Mapping):
        is_batch = isinstance(source.get("key"), list | tuple)
        yield from _split_batch(source, most) if is_batch else [source]
    elif isinstance(source, tuple):  # as ImageFolder gives
        pixels, target = source[0], source[1]
        yield {"video": pixels, "label": target if isinstance(target, int) else -1}
    elif hasattr(source, "shape") or isinstance(source, Image.Image):
        yield {"video": source}
    elif hasattr(source, "__getitem__"):  # a dataset
        for index in sheet.spread(len(source), most):
            sample = source[index]
            if isinstance(sample, Mapping | tuple):
                yield from samples_of(sample, most)
    elif hasattr(source, "dataset"):  # a loader; iterating it would move its epoch on
        yield from samples_of(source.dataset, most)


def _split_batch(batch: Sample, most: int) -> Iterator[Sample]:
    """Fields that do not have a value for each sample are left out."""
    batch_size = len(batch["key"])
    columns = {}
    for name, value in _fields(batch):
        is_sequence = isinstance(value, list | tuple) or _dimensions(value) > 0
        if is_sequence and len(value) == batch_size:
            columns[name] = value
    for row in sheet.spread(batch_size, most):
        yield {name: column[row] for name, column in columns.items()}


def _fields(sample: Sample) -> Iterator[tuple[str, Any]]:
    """Names and values. A list of clips, such as SlowFast's pathways, becomes "video 0", "video 1"."""
    for name, value in sample.items():
        if isinstance(value, list) and value and all(_dimensions(one) >= _CLIP_DIMENSIONS for one in value):
            for number, clip in enumerate(value):
                yield f"{name} {number}", clip
        else:
            yield name, value


def strips_of_sample(
    sample: Sample, classes: Sequence[str], layout: str | None, *, max_views: int, max_frames: int
) -> Iterator[sheet.Strip]:
    """One for each view of each field that holds pixels."""
    label = int(sample.get("label", -1))
    sample_title = sheet.title(str(sample.get("key", "")), label, class_name(label, classes))
    for name, views in _pixel_fields(sample, layout):
        num_views, num_frames = views.shape[:2]
        frames = sheet.spread(num_frames, max_frames)
        for view in sheet.spread(num_views, max_views):
            title = sample_title
            if name != "video":
                title += f"   {name}"
            if num_views > 1:
                title += f"   view {view}"
            notes = _frame_notes(sample, (num_views, num_frames), view, frames)
            yield sheet.Strip(title, views[view, frames], notes)


def _frame_notes(sample: Sample, shape: tuple[int, int], view: int, frames: list[int]) -> list[str]:
    """Blank unless the sample has an index and a time for each of its (views, frames)."""
    indices = np.atleast_2d(_to_array(sample.get("frame_indices", [])))
    seconds = np.atleast_2d(_to_array(sample.get("timestamps", [])))
    if indices.shape != shape or seconds.shape != shape:
        return ["" for _ in frames]
    return [sheet.frame_note(int(indices[view, frame]), seconds[view, frame]) for frame in frames]


def _pixel_fields(sample: Sample, layout: str | None) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """The fields that hold pixels, each as uint8 (views, T, H, W, 3)."""
    fields = dict(_channels_last(sample, layout))
    has_rgb = any(array.shape[-1] == 3 for array in fields.values())
    for name, array in fields.items():
        if _holds_values(array, beside_rgb=has_rgb):
            pixels = in_color(array)
        else:
            pixels = _to_uint8(array.repeat(3, -1) if array.shape[-1] == 1 else array)
        yield name, pixels.reshape(-1, *pixels.shape[-_CLIP_DIMENSIONS:])


def _holds_values(array: NDArray[Any], *, beside_rgb: bool) -> bool:
    """Whether it is ids or depth, and no grey picture. A batch does not say which of its streams are raw."""
    if array.shape[-1] != 1:
        return False
    if array.dtype.kind == "f":
        return beside_rgb or not np.isfinite(array).all()
    return beside_rgb or array.dtype != np.uint8 or bool(array.max() < _TOO_DARK_TO_SEE)


def _channels_last(sample: Sample, layout: str | None) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in _fields(sample):
        if name == "video" and (isinstance(value, Image.Image) or _dimensions(value) == _IMAGE_DIMENSIONS):
            value = _to_array(value)[np.newaxis]
            layout = None  # it places a time axis, which this sample does not have
        if _dimensions(value) < _CLIP_DIMENSIONS:
            continue
        array = _to_array(value)
        axis = _channel_axis(array, layout)
        if axis is not None:
            yield name, np.moveaxis(array, axis, -1)


def _channel_axis(array: NDArray[Any], layout: str | None) -> int | None:
    """An axis of length 3, or else of length 1. None if these are not pixels."""
    if layout:
        axes = [_CHANNEL_AXES[checks.choice("layout", layout, _CHANNEL_AXES)]]
    else:
        axes = list(_CHANNEL_AXES.values())
    rgb_axes = [axis for axis in axes if array.shape[axis] == 3]
    if rgb_axes:
        # A clip of 3 frames has two such axes. Whatever the layout, channels lie closer together in memory.
        return min(rgb_axes, key=lambda axis: array.strides[axis])
    return next((axis for axis in axes if array.shape[axis] == 1), None)


def _to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    """0..1 becomes 0..255. Values beyond it, such as -2..2 after normalising, widen that range."""
    if array.dtype == np.uint8:
        return array
    low, high = min(0.0, float(array.min())), max(1.0, float(array.max()))
    stretched: NDArray[np.uint8] = np.rint((array - low) * (255 / (high - low))).astype(np.uint8)
    return stretched


def _dimensions(value: Any) -> int:
    """Of an array or a tensor; 0 for anything else."""
    return getattr(value, "ndim", 0)


def _to_array(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a tensor, perhaps on a GPU or of a type that numpy lacks
        value = value.detach().cpu()
        if value.is_floating_point():
            value = value.float()
        value = value.numpy()
    return np.asarray(value)
