"""Opening a media file that may be damaged or hostile."""

from __future__ import annotations

import codecs
import io
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from lmdbvid.errors import MediaError

# FFmpeg's names for reading these containers.
MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
MATROSKA = "matroska,webm"

_PLAYLISTS = (b"ffconcat", b"#EXTM3U")
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would render them as ANSI art
_LOWEST_TEXT_BYTE = ord("\t")

_AVI_UNKNOWN_SIZE = 0xFFFFFFFF  # written by a recorder that could not seek back
_MATROSKA_MAGIC = b"\x1aE\xdf\xa3"
_MATROSKA_SEGMENT_ID = b"\x18S\x80g"
_MATROSKA_MAX_HEADER_BYTES = 200  # what comes before the segment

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


def _declared_matroska_bytes(head: bytes) -> int:
    """Where the segment ends, or 0.

    Its size follows its ID, in 1 to 8 bytes. The place of the first set bit gives their number, and the
    other bits give the size: 0x41 0x02 has its second bit set, so it is 2 bytes long, and means 0x102.
    """
    id_offset = head.find(_MATROSKA_SEGMENT_ID)
    if not 0 < id_offset < _MATROSKA_MAX_HEADER_BYTES:
        return 0
    field_offset = id_offset + len(_MATROSKA_SEGMENT_ID)
    field_bytes = 9 - head[field_offset].bit_length()
    value_mask = (1 << 7 * field_bytes) - 1
    segment_bytes = int.from_bytes(head[field_offset : field_offset + field_bytes]) & value_mask
    if segment_bytes == value_mask:  # all ones mean that the size is unknown
        return 0
    return field_offset + field_bytes + segment_bytes


def _declared_mp4_bytes(stream: av.stream.Stream) -> int:
    """Where the index says that the last packet ends, or 0."""
    entries = stream.index_entries
    if not len(entries):
        return 0
    last = entries[len(entries) - 1]
    return last.pos + last.size
