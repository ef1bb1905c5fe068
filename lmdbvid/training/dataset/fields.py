"""The values that `fields=` adds to a sample."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lmdbvid.errors import InputError, UnknownKeyError
from lmdbvid.format.columns import ARRAY_TYPES, ColumnArray
from lmdbvid.lists.columns import normal
from lmdbvid.lists.row import BUILT_IN
from lmdbvid.packs.rows import ABSENT
from lmdbvid.packs.table import LABELS, labels_of
from lmdbvid.packs.video import Video
from lmdbvid.training.batches.collate import Ragged

from .context import SampleContext
from .views import Views

_TORCH_TYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in ARRAY_TYPES}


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


def read_field(
    video: Video,
    name: str,
    views: Views | None,
    defaults: Mapping[str, Any],
    context: SampleContext,
) -> Any:
    """A value that is the sample's own to change. A sample without frames has no `views`."""
    if views and name in video.arrays:
        indices = views.indices_of(name, video)
        array = video.read_array(name, indices.ravel())
        return torch.from_numpy(array.reshape(*indices.shape, *array.shape[1:]))
    if views and name in views.offset_names:
        raise UnknownKeyError(
            f"offsets= names {name!r}, but {video.key!r} has no such per-frame array, only {video.arrays}."
        )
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


def prefetch_field(video: Video, name: str, views: Views | None) -> None:
    """Ask for the bytes that `read_field` needs."""
    if views and name in video.arrays:
        video.read_array(name, views.indices_of(name, video).ravel())
    elif isinstance(value := _own_value(video, name), ColumnArray):
        value.files.hold(value.data)
    elif is_built_in(video, name):
        video.row.built_in(name)


def is_built_in(video: Video, name: str) -> bool:
    """Whether the name means a built-in column here, and not a field of the user's."""
    return name in BUILT_IN and not _is_field_of_split(video, name) and _own_value(video, name) is ABSENT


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
