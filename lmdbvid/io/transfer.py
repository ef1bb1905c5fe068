"""A sealed file on its way from one pack to another, and how it comes to a local disk."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lmdbvid.errors import PackError, StorageError
from lmdbvid.format.blob import ByteRange

from .folder import ByteSource, Folder
from .local import UnmappedFolder

PARTIAL_SUFFIX = ".copy"
_PIECE_BYTES = 4 << 20

Progress = Callable[[int], object]  # is told each number of bytes that have arrived, now or in an earlier run


class Original(NamedTuple):
    folder: Folder
    name: str
    check: Callable[[Folder, str], None]  # raises a PackError unless that file is this one, as it was written


def pieces(source: ByteSource, wanted: ByteRange) -> Iterator[bytes]:
    start, size = wanted
    end = start + size
    ranges = ((offset, min(_PIECE_BYTES, end - offset)) for offset in range(start, end, _PIECE_BYTES))
    for piece in source.read_ranges(ranges):
        if len(piece) < min(_PIECE_BYTES, size):
            raise PackError("A file became shorter while it was being copied. Run this again.")
        size -= len(piece)
        yield piece


def is_sound(original: Original, path: Path) -> bool:
    try:
        original.check(UnmappedFolder(path.parent), path.name)
    except PackError:
        return False
    return True


def download(original: Original, partial: Path, progress: Progress) -> int:
    """Fetch what `partial` lacks, and check all of it. Returns how many bytes were fetched."""
    source = original.folder.open_flat(original.name)
    size = source.size()
    with open(partial, "ab") as file:
        kept = file.tell()
        progress(kept)
        for piece in pieces(source, (kept, size - kept)):
            file.write(piece)
            progress(len(piece))
        file.flush()
        os.fsync(file.fileno())
    if kept <= size and is_sound(original, partial):
        return size - kept
    partial.unlink()
    if kept:  # a power cut can leave any bytes in a file that was not synced
        progress(-max(kept, size))
        return download(original, partial, progress)
    original.check(original.folder, original.name)
    raise StorageError(
        f"{original.folder.path_of(original.name)} is sound, but arrived damaged. Run this again."
    )
