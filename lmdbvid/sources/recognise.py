"""The one place that tells published layouts apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lmdbvid.errors import InputError
from lmdbvid.io import paths

from .lerobot.source import open_lerobot
from .old_lmdb import open_old_lmdb
from .packs.source import open_pack_source
from .shards.files import is_pattern, names_remote_shards
from .shards.parquet import open_parquet
from .shards.webdataset import open_tars
from .source import ImportRequest, Source
from .unpacked.source import open_unpacked


class Layout(NamedTuple):
    looks_for: str  # in words, for the error when no layout fits
    # None if the path is not in this layout. An InputError if it is, but cannot be imported.
    open: Callable[[ImportRequest], Source | None]
    is_sharded: bool = False  # its path may be a pattern, or one of its files


# The first that fits is taken, so a layout stands before those whose files it contains.
LAYOUTS = [
    Layout("an lmdbvid pack", open_pack_source),
    Layout("a folder that `unpack` wrote (.annotations/)", open_unpacked),
    Layout("an LMDB (data.mdb)", open_old_lmdb),
    Layout("LeRobot (meta/info.json)", open_lerobot),
    Layout("WebDataset (.tar, .tar.gz or .tgz files)", open_tars, is_sharded=True),
    Layout(
        "Hugging Face Parquet (.parquet files with images, video or audio)", open_parquet, is_sharded=True
    ),
]


def open_published(request: ImportRequest) -> Source:
    """The caller closes it."""
    layouts = LAYOUTS
    if names_remote_shards(request.path):  # a server may answer 403 when asked for a file inside those
        layouts = [layout for layout in layouts if layout.is_sharded]
    for layout in layouts:
        if (source := layout.open(request)) is not None:
            source.location = request.path
            return source
    if is_pattern(request.path):
        raise InputError(f"No tar or Parquet file matches {request.path}.")
    if not paths.exists(request.path):
        raise InputError(f"{request.path} does not exist.")
    looked_for = "".join(f"\n  {layout.looks_for}" for layout in layouts)
    raise InputError(
        f"{request.path} is in no layout that `import` knows. `lmdbvid pack` takes a folder of videos or "
        f"images. `import` looked for:{looked_for}"
    )
