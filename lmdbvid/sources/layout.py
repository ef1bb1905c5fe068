"""What a layout gives to `import`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .source import Source


class ImportRequest(NamedTuple):
    """What `import` was asked for."""

    path: str  # absolute, or a URL; a file, a folder or a pattern
    frame_folders: bool = False
    raw: Sequence[str] = ()  # names of streams
    audio: bool = True
    label_column: str | None = None


class Layout(NamedTuple):
    looks_for: str  # in words, for the error when no layout fits
    # None if the path is not in this layout. An InputError if it is, but cannot be imported.
    open: Callable[[ImportRequest], Source | None]
    is_sharded: bool = False  # its path may be a pattern, or one of its files
