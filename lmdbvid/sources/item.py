"""One thing to pack."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from lmdbvid.media.ingest.files import FetchedFile, FileRange

File = str | os.PathLike[str] | bytes | FileRange | FetchedFile
Media = File | Sequence[File]


@dataclass(frozen=True)
class Stream:
    """One stream's media, and how to take it.

    Attributes:
        media: A path or a URL, a file's bytes, or a list of frame files.
        start, end: Only the frames from `start` up to `end`, in seconds after the file's first frame.
        raw: Keep its values exactly, in their own dtype and channels, as masks and depth need.
        fps: The rate of frame files, instead of `source_fps`.
    """

    media: Media
    _: KW_ONLY
    start: float | None = None
    end: float | None = None
    raw: bool = False
    fps: float | None = None


@dataclass(frozen=True)
class Item:
    """A video or an image, and what belongs to it.

    Attributes:
        key: Its name in the pack.
        media: A path or a URL, a file's bytes, a list of frame files, a `Stream`, or
            `{stream name: any of these}`.
        label: A class number, which is kept, or a class name; names are numbered in sorted order.
        meta: Plain data: dicts, lists, strings, bytes and numbers.
        arrays: Numeric arrays by name, each with one row per frame.
    """

    key: str
    media: Media | Stream | Mapping[str, Media | Stream]
    label: int | str | None = None
    meta: Mapping[str, Any] | None = None
    arrays: Mapping[str, ArrayLike] | None = None


class Skipped(NamedTuple):
    """Something that is not in the pack, and why."""

    key: str
    reason: str
