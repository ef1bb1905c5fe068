"""Fetching an item's media from URLs into scratch files, before any decoder sees it.

So each byte is fetched once however often it is read, and the network's failures never pass through FFmpeg.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple, cast

from lmdbvid.compat import batched
from lmdbvid.errors import MediaError
from lmdbvid.io.paths import UrlPath
from lmdbvid.media.ingest.files import FetchedFile, File, FileRange, StreamSource, name_of
from lmdbvid.sources.item import CheckedItem

_BYTES_IN_MEMORY = 16 << 20
_FRAMES_AT_ONCE = 8


class _Extent(NamedTuple):
    path: UrlPath
    offset: int
    size: int | None  # None for all


class _Fetched(NamedTuple):
    scratch: BinaryIO
    files: list[File]


class Fetcher:
    """It holds one item's streams. Those that the next item shares stay, as for spans of one recording."""

    def __init__(self, scratch_folder: str) -> None:
        self._scratch_folder = scratch_folder
        self._held: dict[Hashable, _Fetched] = {}

    def with_local_media(self, item: CheckedItem) -> CheckedItem:
        wanted = {name: _identity(stream) for name, stream in item.media.items() if _is_remote(stream)}
        for identity in self._held.keys() - wanted.values():
            self._held.pop(identity).scratch.close()
        media = dict(item.media)
        for name, identity in wanted.items():
            stream = media[name]
            if identity not in self._held:
                self._held[identity] = self._fetch(stream.files)
            files = self._held[identity].files
            media[name] = dataclasses.replace(
                stream, media=files if isinstance(stream.media, list) else files[0]
            )
        return dataclasses.replace(item, media=media) if wanted else item

    def _fetch(self, files: list[File]) -> _Fetched:
        scratch = cast(BinaryIO, tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=self._scratch_folder))  # noqa: SIM115
        local: list[File] = []
        try:
            for file, pieces in _begun_together(files):
                if pieces is None:
                    local.append(file)
                    continue
                offset = scratch.tell()
                for piece in pieces:
                    scratch.write(piece)
                local.append(FetchedFile(scratch, offset, scratch.tell() - offset, name_of(file) or ""))
        except BaseException:
            scratch.close()
            raise
        return _Fetched(scratch, local)


def _begun_together(files: list[File]) -> Iterator[tuple[File, Iterable[bytes] | None]]:
    """Frames are small and many, so the first requests of several are sent at once."""
    begin = functools.partial(_begin, is_frame=len(files) > 1)
    with ThreadPoolExecutor(_FRAMES_AT_ONCE) as threads:
        for batch in batched(files, _FRAMES_AT_ONCE):
            yield from zip(batch, threads.map(begin, batch), strict=True)


def _begin(file: File, *, is_frame: bool) -> Iterable[bytes] | None:
    if not (extent := _extent_of(file)):
        return None
    pieces = extent.path.pieces(extent.offset, extent.size)
    try:
        return itertools.chain([next(pieces, b"")], pieces)
    except FileNotFoundError as error:
        frame = f"frame {name_of(file)}: " if is_frame else ""
        raise MediaError(f"{frame}it cannot be opened: {error.strerror}") from None


def _extent_of(file: File) -> _Extent | None:
    if isinstance(file, FileRange) and isinstance(file.path, UrlPath):
        return _Extent(file.path, file.offset, file.size)
    return _Extent(file, 0, None) if isinstance(file, UrlPath) else None


def _is_remote(stream: StreamSource) -> bool:
    return any(map(_extent_of, stream.files))


def _identity(stream: StreamSource) -> Hashable:
    """With each URL's query, which its text lacks, and which may be what names the file."""
    extents = map(_extent_of, stream.files)
    return tuple(zip(stream.files, (extent and extent.path.url.query for extent in extents), strict=True))
