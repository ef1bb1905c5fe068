"""`import_dataset`: packing a dataset from the layout that it was published in; and `finish`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from lmdbvid.edit.finish import finish_parts
from lmdbvid.edit.report import PackReport
from lmdbvid.edit.splits import RestoringSource
from lmdbvid.errors import InputError
from lmdbvid.io import paths
from lmdbvid.sources.layout import ImportRequest
from lmdbvid.sources.recognise import open_published
from lmdbvid.sources.source import Source

from .merge.pack_source import LAYOUT as PACK
from .pack import pack
from .unpack.source import LAYOUT as UNPACKED_FOLDER


def import_dataset(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    frame_folders: bool = False,
    raw: str | Sequence[str] = (),
    **options: Any,
) -> PackReport:
    """Pack a dataset as it was published. The report's first note says which layout was recognised.

    The source is only read, nothing is extracted to disk, and pickles are never executed.

    Args:
        source: A file, a folder, or a pattern of shards such as "data/{00000..00099}.tar"; or its URL.
        frame_folders: In an older LMDB, take keys such as "007/00000000" as the frames of the video "007".
        raw: The names of streams whose values must stay exact, such as masks and depth.
        options: As for `pack`.
    """
    if paths.real(source) == paths.real(output):
        raise InputError(f"{paths.named(source)} is both the source and the output. Choose another output.")
    raw_names = [raw] if isinstance(raw, str) else list(raw)
    request = ImportRequest(
        paths.absolute(source),
        frame_folders,
        raw_names,
        audio=bool(options.get("audio", True)),
        label_column=None if options.get("annotations") else options.get("label_column"),
    )
    with _opened(request) as published:
        if isinstance(published, RestoringSource):
            options = published.pack_options(options)
        result = pack(published, output, **options)
    result.notes.insert(0, f"Recognised the layout: {published.description}.")
    return result


def finish(output: str | os.PathLike[str]) -> PackReport:
    """Publish a pack whose parts were each made with `pack(..., part="3/64")`, or name the missing ones."""
    return finish_parts(output, reopen=_reopened)


def _reopened(request: dict[str, Any]) -> contextlib.closing[Source]:
    return _opened(ImportRequest(**request)._replace(path=paths.named(request["path"])))


def _opened(request: ImportRequest) -> contextlib.closing[Source]:
    return contextlib.closing(open_published(request, [PACK, UNPACKED_FOLDER]))
