"""The files that are given to the packer."""

from __future__ import annotations

import errno
import io
import os
from dataclasses import dataclass
from typing import Any, BinaryIO

from lmdbvid.errors import MediaError

MAX_IMAGE_BYTES = 1 << 30


@dataclass(frozen=True)
class FileRange:
    """A file that lies inside another, as in a tar. It is read in place, by the process that packs it."""

    path: str
    offset: int
    size: int
    name: str  # its own


@dataclass(frozen=True, eq=False)
class FetchedFile:
    """A file that was at a URL, and now lies in an open scratch file."""

    scratch: BinaryIO
    offset: int
    size: int
    name: str


File = str | bytes | FileRange | FetchedFile  # a path, the content, or where the content lies


@dataclass(frozen=True)
class StreamSource:
    """What `lmdbvid.Stream` says, once it has been checked."""

    media: File | list[File]
    start: float | None = None
    end: float | None = None
    raw: bool | None = False  # None leaves it to what the file holds
    fps: float | None = None
    listed_frames: int | None = None  # how many a dataset's metadata says that the span has
    frame_seconds: tuple[float, ...] | None = None  # of the frames that count, in an unpacked raw video
    frame_places: tuple[int, ...] | None = None  # of the frames that count, if others are missing or left out
    is_array: bool = False  # its file is an .npy of frames

    @property
    def files(self) -> list[File]:
        return self.media if isinstance(self.media, list) else [self.media]

    @property
    def is_span(self) -> bool:
        return self.start is not None or self.end is not None


class _RangeReader(io.RawIOBase):
    def __init__(self, outer: BinaryIO, extent: FileRange | FetchedFile) -> None:
        self._outer, self._extent, self._position = outer, extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._extent.size}[whence]
        if origin + offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._outer.seek(self._extent.offset + self._position)
        data = self._outer.read(max(0, min(len(buffer), self._extent.size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if isinstance(self._extent, FileRange):  # a scratch file stays open for its next reader
            self._outer.close()
        super().close()


def name_of(file: File) -> str | None:
    """Without its folder. Bare content has none."""
    if isinstance(file, bytes):
        return None
    return os.path.basename(file if isinstance(file, str) else file.name)


def open_file(file: File) -> BinaryIO:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    if isinstance(file, FileRange):
        return io.BufferedReader(_RangeReader(open_file(file.path), file))
    if isinstance(file, FetchedFile):
        return io.BufferedReader(_RangeReader(file.scratch, file))
    if os.path.exists(file) and not os.path.isfile(file):
        raise MediaError("it is not a regular file")  # reading a pipe would never end
    try:
        return open(file, "rb")
    except OSError as error:
        raise MediaError(f"it cannot be opened: {error.strerror}") from None


def read_image_file(file: BinaryIO) -> bytes:
    if file.seek(0, io.SEEK_END) > MAX_IMAGE_BYTES:
        raise MediaError(
            f"it is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image; scale it down first"
        )
    file.seek(0)
    return file.read()
