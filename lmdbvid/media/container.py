"""Opening a file that nobody vouches for."""

from __future__ import annotations

import io
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from ..errors import MediaError

_PLAYLISTS = (b"ffconcat", b"#EXTM3U")
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would render them as ANSI art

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
    if head.lstrip(b"\xef\xbb\xbf").startswith(_PLAYLISTS):
        raise MediaError("it is a playlist that names other files; pack those instead")
    try:
        # With no protocol allowed, no file can make FFmpeg open another file or a URL.
        container: InputContainer = av.open(
            _Nameless(file), "r", options={"protocol_whitelist": "none"}, **ANY_METADATA
        )
    except (av.FFmpegError, OSError) as error:
        raise MediaError(_why_not(head, error)) from None
    if container.format.name in _TEXT_FORMATS:
        container.close()
        raise MediaError("it is text, not a video or an image")
    return container


def _why_not(head: bytes, error: av.FFmpegError | OSError) -> str:
    if head[4:8] == b"ftyp":
        return (
            "it is an MP4 without a readable index, as after a cut-off download or recording; fetch it again"
        )
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if not any(byte < 9 for byte in head):
        return "it is text, not a video or an image"
    return f"it is not a video or an image that FFmpeg or Pillow knows ({error.strerror})"


def missing_bytes(file: BinaryIO, stream: av.stream.Stream) -> int:
    """How much shorter the file is than its container says. Demuxers take a cut for the end."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(1 << 16)
    declared = 0
    if head[:4] == b"RIFF" and (at := head.find(b"movi")) > 8 and head[at - 8 : at - 4] == b"LIST":
        value = int.from_bytes(head[at - 4 : at], "little")  # AVI's list of packets; all ones if streamed
        declared = 0 if value == 0xFFFFFFFF else at + value - 1  # the last pad byte is often left out
    elif head[:4] == b"\x1aE\xdf\xa3" and 0 < (at := head.find(b"\x18S\x80g") + 4) - 4 < 200:
        length = 9 - head[at].bit_length()  # Matroska's segment size, of 1 to 8 bytes
        unknown = (1 << 7 * length) - 1
        value = int.from_bytes(head[at : at + length]) & unknown
        declared = 0 if value == unknown else at + length + value
    elif "mp4" in stream.container.format.name and len(entries := stream.index_entries):
        last = entries[len(entries) - 1]
        declared = last.pos + last.size
    return max(0, declared - size)
