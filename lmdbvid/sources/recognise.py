"""The one place that tells published layouts apart."""

from __future__ import annotations

import os

from lmdbvid.errors import InputError
from lmdbvid.io import paths

from .layout import ImportRequest, Layout
from .lerobot.source import open_lerobot
from .old_lmdb import OldLMDB
from .packs.source import open_pack_source
from .shards.files import is_pattern, names_remote_shards
from .shards.parquet import open_parquet
from .shards.webdataset import open_tars
from .source import Source
from .unpacked.source import open_unpacked

_LMDB_MAGIC = bytes.fromhex("dec0efbe")  # after the header of the first page


def _is_lmdb_file(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return _LMDB_MAGIC in file.read(32)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None


def _open_older_lmdb(request: ImportRequest) -> Source | None:
    if isinstance(request.path, paths.UrlPath):
        if paths.is_file(paths.join(request.path, "data.mdb")):
            raise InputError(f"{request.path} is an older LMDB, which is read only on a disk. Download it.")
        return None
    if _is_lmdb_file(request.path) or os.path.isfile(os.path.join(request.path, "data.mdb")):
        if request.raw:
            raise InputError("--raw does not apply to an older LMDB. Leave it out.")
        return OldLMDB(request.path, frame_folders=request.frame_folders)
    return None


# The first that fits is taken, so a layout stands before those whose files it contains.
LAYOUTS = [
    Layout("an lmdbvid pack", open_pack_source),
    Layout("a folder that `unpack` wrote (.annotations/)", open_unpacked),
    Layout("an LMDB (data.mdb)", _open_older_lmdb),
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
