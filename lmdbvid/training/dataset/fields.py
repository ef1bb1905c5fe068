"""The values that `fields=` adds to a sample."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lmdbvid import checks
from lmdbvid.compat import batched
from lmdbvid.errors import InputError, UnknownKeyError
from lmdbvid.format.columns import ARRAY_TYPES, ColumnArray
from lmdbvid.lists.columns import normal
from lmdbvid.lists.row import BUILT_IN
from lmdbvid.packs.rows import ABSENT
from lmdbvid.packs.table import LABELS, labels_of
from lmdbvid.packs.video import Video
from lmdbvid.training.batches.collate import Ragged

from .context import SampleContext
from .coordinates import Coordinates, Placed
from .plan import SamplePlan, Shot
from .reports import by_view, crops_in_reports
from .view import Entry

_TORCH_TYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in ARRAY_TYPES}


def checked_fields(fields: Sequence[str | Coordinates]) -> tuple[str | Coordinates, ...]:
    checked = tuple(fields)
    checks.names("fields", fields if isinstance(fields, str) else names_of(checked))
    return checked


def names_of(fields: Sequence[str | Coordinates]) -> list[str]:
    return [field.name if isinstance(field, Coordinates) else field for field in fields]


def check_coordinates(fields: Sequence[str | Coordinates], entries: Sequence[Entry]) -> None:
    single = [entry.name for entry in entries if not entry.is_list]
    for field in fields:
        if isinstance(field, Coordinates) and (field.view or entries[0].name) not in single:
            raise InputError(f"{field!r} must follow a view of one clip. Pass view= one of {single}.")


def checked_defaults(defaults: Mapping[str, Any] | None, fields: Sequence[str]) -> dict[str, Any]:
    """A copy, with each array as a tensor on the CPU."""
    if not isinstance(defaults, Mapping | None):
        raise InputError(f"defaults must be a dict, such as {{'text': ''}}, not {defaults!r}.")
    checked = {}
    for name, value in (defaults or {}).items():
        if name not in fields:
            raise InputError(f"defaults= names {name!r}, which is not among fields={list(fields)}. Add it.")
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value.copy())
        is_tensor = isinstance(value, torch.Tensor)
        checked[name] = value.detach().to("cpu", copy=True) if is_tensor else copy.deepcopy(value)
    return checked


def read_field(plan: SamplePlan, name: str, defaults: Mapping[str, Any], context: SampleContext) -> Any:
    """A value that is the sample's own to change."""
    video, main = plan.row, plan.main
    if main and name in video.arrays:
        frames = by_view(main.moments.clips_of(name, video), crops_in_reports(main), np.int64)
        rows = video.read_array(name, frames.ravel())
        if not isinstance(rows, list):
            return torch.from_numpy(rows.reshape(*frames.shape, *rows.shape[1:]))
        by_frame = [torch.from_numpy(np.array(one)) for one in rows]
        return Ragged(by_frame if frames.ndim == 1 else batched(by_frame, frames.shape[1]))
    if main and name in main.moments.offset_names:
        raise UnknownKeyError(
            f"offsets= names {name!r}, but {video.key!r} has no such per-frame array, only {video.arrays}."
        )
    return _read_value(video, name, defaults, context)


def place(plan: SamplePlan, field: Coordinates, defaults: Mapping[str, Any]) -> Placed | None:
    """None if the view that it follows has no medium in this row."""
    shot = _shot_of(plan, field)
    if shot is None:
        return None
    video, name = shot.video, field.name
    if name not in video.arrays:
        value = _read_value(plan.row, name, defaults, SampleContext(None))
        return Placed(field, shot, [[[] if value is None else value]] * len(shot.clips), is_by_frame=False)
    clips = shot.moments.clips_of(name, video) if name in shot.moments.offset_names else shot.clips
    return Placed(field, shot, [list(video.read_array(name, clip)) for clip in clips], is_by_frame=True)


def _shot_of(plan: SamplePlan, field: Coordinates) -> Shot | None:
    name = field.view or plan.entries[0].name
    return next((shot for shot in plan.shots if shot.entry.name == name), None)


def _read_value(video: Video, name: str, defaults: Mapping[str, Any], context: SampleContext) -> Any:
    value = _own_value(video, name)
    if value is ABSENT and name in BUILT_IN and not _is_field_of_split(video, name):
        return video.row.built_in(name)
    if value is ABSENT or value is None:
        if name in defaults:
            value = copy.deepcopy(defaults[name])
        elif value is ABSENT or any(map(video.row.was_cleared, _spellings(name))):
            raise _no_value(video, name, is_null=value is None)
    if isinstance(value, ColumnArray):
        return _read_tensor(value, name, context)
    return Ragged(value) if isinstance(value, list) else value


def prefetch_field(plan: SamplePlan, name: str) -> None:
    """Ask for the bytes that `read_field` needs."""
    video, main = plan.row, plan.main
    if main and name in video.arrays:
        video.read_array(name, np.ravel(main.moments.clips_of(name, video)))
    elif isinstance(value := _own_value(video, name), ColumnArray):
        value.files.hold(value.data)
    elif is_built_in(video, name):
        video.row.built_in(name)


def is_built_in(video: Video, name: str) -> bool:
    """Whether the name means a built-in column here, and not a field of the user's."""
    return name in BUILT_IN and not _is_field_of_split(video, name) and _own_value(video, name) is ABSENT


def holds_classes(video: Video, name: str) -> bool:
    """Whether a field is known to hold class numbers, as COCO's `categories` do."""
    if name == "categories":
        return "annotations" in video.row.table.fields
    return name == LABELS or (name == "label" and is_built_in(video, name))


def array_shapes(video: Video, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Of those of these fields that are stored arrays. Their bytes are not read."""
    values = {name: _own_value(video, name) for name in names}
    return {name: value.shape for name, value in values.items() if isinstance(value, ColumnArray)}


@functools.lru_cache(1024)
def _spellings(name: str) -> tuple[str, ...]:
    """A list's column "Aesthetic Score" is kept as "aesthetic_score"."""
    return tuple(dict.fromkeys([name, normal(name)]))


def _own_value(video: Video, name: str) -> Any:
    """Plain data, None, a ColumnArray, or ABSENT."""
    for spelling in _spellings(name):
        value = video.row.get(spelling)
        if "meta" in vars(video) and not isinstance(value, ColumnArray):  # a picker may have changed it
            value = video.meta.get(spelling, ABSENT)
        if value is not ABSENT:
            return value
    if name == LABELS:  # as in `table()`
        return labels_of(video.label)
    return ABSENT


def _is_field_of_split(video: Video, name: str) -> bool:
    """Then a row that lacks it must not get the built-in value of that name, which means something else."""
    return name in video.row.table.fields


def _read_tensor(array: ColumnArray, name: str, context: SampleContext) -> torch.Tensor:
    dtype = _TORCH_TYPES[array.dtype]
    if not array.data.size:
        return torch.empty(array.shape, dtype=dtype)
    memory = context.allocate_bytes(name, array.data.size)
    array.read_into(memory)
    return torch.from_numpy(memory).view(dtype).view(array.shape)


def _no_value(video: Video, name: str, *, is_null: bool) -> InputError | UnknownKeyError:
    if name in video.arrays:
        return InputError(
            f"{video.key!r}: {name!r} has a row for each frame, and this sample has no frames. "
            f"Give the dataset frames=, or use dataset.video(index).read_array({name!r})."
        )
    others = [other for other in [*video.row.fields(), *video.arrays] if other not in _spellings(name)]
    lack = f"has null for the field {name!r}" if is_null else f"has no field {name!r}, only {others}"
    fix = f"Pass defaults={{{name!r}: ...}}"
    split = video.row.table.name
    if split is None:
        return UnknownKeyError(f"{video.key!r} {lack}. {fix}, or name a split that has it.")
    column = _spellings(name)[-1]
    return UnknownKeyError(
        f"{video.key!r} (row_id {video.row.row_id} of the split {split!r}) {lack}. {fix}, fill it "
        f'in with annotate(update=True), or select the rows where "{column} IS NOT NULL".'
    )
