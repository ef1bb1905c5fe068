"""Opening a media file that may be damaged or hostile."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from lmdbvid.errors import MediaError

# FFmpeg's names for reading these containers.
MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
MATROSKA = "matroska,webm"
MATROSKA_SEGMENT = 0x18538067  # an element's id

_PLAYLISTS = (b"ffconcat", b"#EXTM3U")
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would render them as ANSI art
_LOWEST_TEXT_BYTE = ord("\t")

_AVI_UNKNOWN_SIZE = 0xFFFFFFFF  # written by a recorder that could not seek back
_MATROSKA_MAGIC = b"\x1aE\xdf\xa3"

# Before version 19, PyAV has to be told not to refuse a file for a title that is not UTF-8.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class _Nameless(io.RawIOBase):
    """A file without its name, so that FFmpeg goes by content."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.read = file.read  # type: ignore[method-assign]
        self.tell = file.tell  # type: ignore[method-assign]

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1  # a damaged file can point anywhere

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


def open_container(file: BinaryIO) -> InputContainer:
    file.seek(0)
    head = file.read(512)
    file.seek(0)
    if not head:
        raise MediaError("the file is empty")
    if head.lstrip(codecs.BOM_UTF8).startswith(_PLAYLISTS):
        raise MediaError("it is a playlist that names other files; pack those instead")
    try:
        # With no protocol allowed, no file can make FFmpeg open another file or a URL.
        container: InputContainer = av.open(
            _Nameless(file), "r", options={"protocol_whitelist": "none"}, **ANY_METADATA
        )
    except (av.FFmpegError, OSError) as error:
        raise MediaError(_why_unreadable(head, error)) from None
    if container.format.name in _TEXT_FORMATS:
        container.close()
        raise MediaError("it is text, not a video or an image")
    return container


def _why_unreadable(head: bytes, error: av.FFmpegError | OSError) -> str:
    if head[4:8] == b"ftyp":
        return (
            "it is an MP4 without a readable index, as after a cut-off download or recording; fetch it again"
        )
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if min(head) >= _LOWEST_TEXT_BYTE:
        return "it is text, not a video or an image"
    return f"it is not a video or an image that FFmpeg or Pillow knows ({error.strerror})"


def missing_bytes(file: BinaryIO, stream: av.stream.Stream) -> int:
    """How much shorter the file is than its container says. Demuxers take a cut for the end."""
    file_bytes = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(64 << 10)
    declared_bytes = 0
    if head.startswith(b"RIFF"):
        declared_bytes = _declared_avi_bytes(head)
    elif head.startswith(_MATROSKA_MAGIC):
        declared_bytes = _declared_matroska_bytes(head)
    elif "mp4" in stream.container.format.name:
        declared_bytes = _declared_mp4_bytes(stream)
    return max(0, declared_bytes - file_bytes)


def _declared_avi_bytes(head: bytes) -> int:
    """Where the list of packets ends, or 0. It is "LIST", a size in 4 bytes, and from "movi" on that size."""
    start = head.find(b"movi")
    if start <= 8 or head[start - 8 : start - 4] != b"LIST":
        return 0
    list_bytes = int.from_bytes(head[start - 4 : start], "little")
    if list_bytes == _AVI_UNKNOWN_SIZE:
        return 0
    return start + list_bytes - 1  # the last pad byte is often left out


def _matroska_places(data: bytes) -> Iterator[tuple[int, int, int | None]]:
    """Each element's id, and the start and size of its content. The size is None if it is not known.

    An id and a size each take one byte, and one more for each leading zero bit. The first set bit is no part
    of a size, so 0x41 0x02 means 0x102. All ones mean that it is not known.
    """
    offset = 0
    while offset < len(data) and (size_offset := offset + 9 - data[offset].bit_length()) < len(data):
        size_bytes = 9 - data[size_offset].bit_length()
        start, all_ones = size_offset + size_bytes, (1 << 7 * size_bytes) - 1
        size = int.from_bytes(data[size_offset:start]) & all_ones
        yield int.from_bytes(data[offset:size_offset]), start, None if size == all_ones else size
        offset = start + size


def matroska_elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    """(id, content)."""
    return ((element, data[start:][:size]) for element, start, size in _matroska_places(data))


def _declared_matroska_bytes(head: bytes) -> int:
    """Where the segment ends, or 0."""
    segments = (
        (start, size) for element, start, size in _matroska_places(head) if element == MATROSKA_SEGMENT
    )
    start, size = next(segments, (0, None))
    return 0 if size is None else start + size


def _declared_mp4_bytes(stream: av.stream.Stream) -> int:
    """Where the index says that the last packet ends, or 0."""
    entries = stream.index_entries
    if not len(entries):
        return 0
    last = entries[len(entries) - 1]
    return last.pos + last.size
