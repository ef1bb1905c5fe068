"""Parquet with embedded media, as Hugging Face's `datasets` writes it."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from typing import TYPE_CHECKING

from lmdbvid.errors import InputError, MediaError
from lmdbvid.lists.class_map import ClassMap
from lmdbvid.sources.source import ImportRequest

from .files import ShardFile, find_shards, is_pattern, root_of
from .source import ShardedSource, ShardPlace, place_of

if TYPE_CHECKING:
    from .parquet_columns import Columns

_CONFIGS_SHOWN = 10


def open_parquet(request: ImportRequest) -> ShardedSource | None:
    """It reads one footer for each split, and the labels if those are text."""
    files = find_shards(request.path, (".parquet",))
    if not files:
        return None
    from . import parquet_rows  # it imports pyarrow

    groups: dict[ShardPlace, list[ShardFile]] = defaultdict(list)
    for file in files:
        groups[place_of(file.name)].append(file)
    columns = {place: _columns_of_group(group, request) for place, group in groups.items()}
    with_media = {place: found for place, found in columns.items() if found and found.media}
    tables = {place for place, found in columns.items() if found and not found.media}
    if len(tables) == len(groups):
        raise InputError(
            f"{files[0].path} has no column of images, video or audio. If it describes tars, import those. "
            "If it lists files, give it to `lmdbvid pack --annotations`."
        )
    notes = _notes_on_configs(request, sorted({place.config for place in with_media}))

    classes = ClassMap().joined_with(*(ClassMap(found.class_names) for found in with_media.values()))
    texts: set[str] = set()
    for place, found in with_media.items():
        if found.label and found.label_is_text:
            for file in groups[place]:
                texts |= parquet_rows.read_label_texts(file, found.label)
    class_names = list(classes.with_names(texts).names)

    if unread := [file for file in files if place_of(file.name) in tables]:
        notes.append(f"{len(unread):,} Parquet files without media, such as {unread[0].path}, were left out.")
    return ShardedSource(
        [file for file in files if place_of(file.name) not in tables],
        functools.partial(parquet_rows.read_parquet, request=request, classes=class_names),
        layout="Hugging Face Parquet",
        classes=class_names,
        notes=notes,
    )


def _columns_of_group(group: list[ShardFile], request: ImportRequest) -> Columns | None:
    """Of the first file that has media, or else of any. None if all are damaged, which is listed later."""
    from .parquet_rows import read_columns

    columns = None
    for file in group:
        try:
            columns = read_columns(file, request.label_column)
        except MediaError:
            continue
        if columns.media:
            break
    return columns


def _notes_on_configs(request: ImportRequest, configs: list[str]) -> list[str]:
    """A folder with several is refused: they may be versions of the same samples. A pattern is a choice."""
    if len(configs) < 2:
        return []
    if is_pattern(request.path):
        return [f"The pattern mixes {len(configs):,} configs, such as {configs[0]} and {configs[1]}."]
    root = root_of(request.path)
    shown = "".join(f"\n  '{os.path.join(root, config)}'" for config in configs[:_CONFIGS_SHOWN])
    raise InputError(
        f"{request.path} holds {len(configs):,} configs. Import '{os.path.join(root, '**')}' to mix them, "
        f"or one such as:{shown}"
    )
