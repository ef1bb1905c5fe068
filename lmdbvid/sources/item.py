"""One thing to pack."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

File = str | os.PathLike[str] | bytes
Media = File | Sequence[File]


@dataclass(frozen=True)
class Item:
    """A video or an image, and what belongs to it.

    Attributes:
        key: Its name in the pack.
        media: A path, a file's bytes, a list of frame files, or `{stream name: any of these}`.
        label: A class number, which is kept, or a class name; names are numbered in sorted order.
        meta: Plain data: dicts, lists, strings, bytes and numbers.
        arrays: Numeric arrays by name, each with one row per frame.
    """

    key: str
    media: Media | Mapping[str, Media]
    label: int | str | None = None
    meta: Mapping[str, Any] | None = None
    arrays: Mapping[str, ArrayLike] | None = None


class Skipped(NamedTuple):
    """Something that is not in the pack, and why."""

    key: str
    reason: str
