"""A contact sheet of a pack, or of what a model gets from it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .. import checks
from ..errors import InputError
from ..store import sheet
from ..store.sheet import Strip
from ..store.split import Rows
from ..store.store import Store
from ..store.video import Video

_CHANNEL_AXES = {"TCHW": -3, "THWC": -1, "CTHW": -4}


def show(
    source: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    clips: int = 8,
    frames: int = sheet.FRAMES,
    classes: Sequence[str] | None = None,
    layout: str | None = None,
) -> Image.Image:
    """A contact sheet, with keys, labels and times. A notebook displays it; `output` saves it.

    Args:
        source: A pack's path, a Store, a split or a Video. Or a dataset, a sample or a batch, as the model
            gets it; pixels that are no longer uint8 are stretched back into view.
        clips, frames: At most this many of each, evenly spread.
        classes: The labels' names, for a batch.
        layout: For a batch whose channel axis is not evident.
    """
    checks.optional(checks.whole, clips=clips, frames=frames)
    source = Store(source)._rows(None) if isinstance(source, str | os.PathLike) else source
    source = [source] if isinstance(source, Video) else source
    if isinstance(source, Rows) or (isinstance(source, list) and all(isinstance(v, Video) for v in source)):
        strips = sheet.strips_of_rows(source, clips, frames)
    else:
        classes, layout = classes or getattr(source, "classes", ()), layout or getattr(source, "layout", None)
        samples = list(_samples(source, clips))
        strips = [strip for sample in samples for strip in _strips(sample, classes, layout, frames, clips)]
    if not strips:
        raise InputError(
            f"show() finds no clips in this {type(source).__name__}. It takes a pack, a dataset or a batch "
            "whose pixels have 3 channels, or 1."
        )
    image = sheet.draw(strips)
    if output is not None:
        if os.path.splitext(output)[1].lower() not in _writable():
            raise InputError(f"{os.fspath(output)} has no picture's suffix. Use .png or .jpg.")
        image.save(output)
    return image


def _writable() -> list[str]:
    return [suffix for suffix, name in Image.registered_extensions().items() if name in Image.SAVE]


def _samples(source: Any, most: int) -> Iterator[Mapping[str, Any]]:
    if isinstance(source, Mapping):
        if isinstance(source.get("key"), list | tuple):  # a batch
            count = len(source["key"])
            columns = {name: rows for name, rows in _fields(source) if _length(rows) == count}
            yield from ({k: v[row] for k, v in columns.items()} for row in sheet.spread(count, most))
        else:
            yield source
    elif isinstance(source, tuple):  # (image, label)
        yield {"video": source[0], "label": source[1] if isinstance(source[1], int) else -1}
    elif hasattr(source, "shape") or isinstance(source, Image.Image):
        yield {"video": source}
    elif hasattr(source, "__getitem__"):
        samples = (source[index] for index in sheet.spread(len(source), most))
        yield from (one for s in samples if isinstance(s, Mapping | tuple) for one in _samples(s, most))
    elif hasattr(source, "dataset"):  # a loader, whose epoch must not move on
        yield from _samples(source.dataset, most)


def _fields(sample: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """With a list of clips, such as SlowFast's pathways, taken apart."""
    for name, value in sample.items():
        if isinstance(value, list) and value and all(getattr(one, "ndim", 0) > 3 for one in value):
            yield from ((f"{name} {number}", one) for number, one in enumerate(value))
        else:
            yield name, value


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else None


def _strips(
    sample: Mapping[str, Any], classes: Sequence[str], layout: str | None, frames: int, most: int
) -> Iterator[Strip]:
    heading = sheet.title(str(sample.get("key", "")), int(sample.get("label", -1)), classes)
    indices, times = (np.atleast_2d(_array(sample.get(name, []))) for name in ("frame_indices", "timestamps"))
    for field, value in _fields(sample):
        if field == "video" and (isinstance(value, Image.Image) or getattr(value, "ndim", 0) == 3):
            value, layout = _array(value)[None], None  # an image
        if getattr(value, "ndim", 0) < 4 or (views := _pixels(_array(value), layout)) is None:
            continue
        for view in sheet.spread(len(views), most):
            chosen = sheet.spread(views.shape[1], frames)
            known = indices.shape == times.shape == views.shape[:2]
            notes = [sheet.frame_note(int(indices[view, t]), times[view, t]) if known else "" for t in chosen]
            extra = f"   {field}" * (field != "video") + f"   view {view}" * (len(views) > 1)
            yield Strip(heading + extra, views[view, chosen], notes)


def _array(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a tensor, perhaps on a GPU or of a type that numpy lacks
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    return np.asarray(value)


def _pixels(array: NDArray[Any], layout: str | None) -> NDArray[np.uint8] | None:
    """As uint8 (views, T, H, W, 3); None if these are not pixels."""
    axes = (
        [_CHANNEL_AXES[checks.choice("layout", layout, _CHANNEL_AXES)]] if layout else _CHANNEL_AXES.values()
    )
    fitting = [a for a in axes if array.shape[a] == 3] or [a for a in axes if array.shape[a] == 1][:1]
    axis = min(fitting, key=lambda a: array.strides[a], default=None)
    if axis is None:
        return None
    array = np.moveaxis(array, axis, -1).repeat(3 // array.shape[axis], -1)
    if array.dtype != np.uint8:
        low, high = min(0.0, float(array.min())), max(1.0, float(array.max()))
        array = np.rint((array - low) * (255 / (high - low))).astype(np.uint8)
    return array.reshape(-1, *array.shape[-4:])
