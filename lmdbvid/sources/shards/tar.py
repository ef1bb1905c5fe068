"""The members of a tar, in one pass and in flat memory. Nothing is extracted.

Python's tarfile does not serve here: it takes a cut or damaged header for the end of the archive, keeps every
header, and spends as long on a sample's three headers as packing a small JPEG takes.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

from lmdbvid.errors import MediaError
from lmdbvid.io import paths
from lmdbvid.media.ingest.files import FileRange
from lmdbvid.text import from_bytes

from .files import ShardFile, open_shard

GZIP_ERRORS = (OSError, EOFError, zlib.error)
_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 512
_ZEROS = bytes(_BLOCK_BYTES)
_MAX_EXTENSION_BYTES = 1 << 20
_OWN_REQUEST_BYTES = 4 << 20
_CUT_SHORT = "it is cut short"
_DAMAGED = "it is damaged, or not a tar"

# The parts of a header, and the values of its type, as POSIX and GNU define them.
_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
_MAGIC, _NAME_PREFIX = slice(257, 263), slice(345, 500)
_FILE_TYPES = (b"0", b"\0", b"7")
_TYPES_WITHOUT_DATA = (b"1", b"2", b"3", b"4", b"5", b"6")  # links, devices, folders and pipes
_IGNORED_TYPES = (b"5", b"g", b"K", b"V")  # a folder, global attributes, a link's long target, a volume
_PAX_TYPE, _LONG_NAME_TYPE = b"x", b"L"  # these describe the next header


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    is_plain: bool  # not a link, a device or a sparse file


class Tar:
    """Every method raises a MediaError if the rest of the file is lost."""

    def __init__(self, shard: ShardFile) -> None:
        self._path = shard.path
        with contextlib.ExitStack() as stack:
            self._file = stack.enter_context(open_shard(shard))
            self.is_gzipped = self._read_at(0, len(_GZIP_MAGIC)) == _GZIP_MAGIC
            self._file_bytes = self._file.seek(0, io.SEEK_END)
            self._file.seek(0)
            if self.is_gzipped:
                self._file = cast(BinaryIO, stack.enter_context(gzip.GzipFile(fileobj=self._file)))
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def members(self) -> Iterator[Member]:
        """All but folders. Take each one's content before asking for the next.

        It reads on past the closing zeros, which finds tars that were joined, and checks gzip's checksum.
        """
        offset, is_closed = 0, False
        extension: dict[bytes, bytes] = {}
        while len(header := self._read_at(offset, _BLOCK_BYTES)) == _BLOCK_BYTES:
            offset += _BLOCK_BYTES
            is_closed = header == _ZEROS
            if is_closed:
                continue
            kind, member = header[_TYPE], _member(header, offset, extension)
            if kind in (_PAX_TYPE, _LONG_NAME_TYPE):
                if member.size > _MAX_EXTENSION_BYTES:
                    raise MediaError(_DAMAGED)
                data = self.read(member)
                extension |= _pax_records(data) if kind == _PAX_TYPE else {b"path": _text(data)}
            else:
                extension = {}
                if kind not in _IGNORED_TYPES and not member.name.endswith("/"):
                    yield member
            offset += member.size + -member.size % _BLOCK_BYTES
        if not is_closed or any(header):
            raise MediaError(_CUT_SHORT)

    def can_stay_in_place(self, member: Member) -> bool:
        """Whether the process that packs it is to read it. At a URL, a small one comes with the headers."""
        is_on_the_way = isinstance(self._path, paths.UrlPath) and member.size < _OWN_REQUEST_BYTES
        return not self.is_gzipped and not is_on_the_way

    def range_of(self, member: Member) -> FileRange:
        if member.offset + member.size > self._file_bytes:
            raise MediaError(_CUT_SHORT)
        return FileRange(self._path, member.offset, member.size, member.name)

    def read(self, member: Member) -> bytes:
        data = self._read_at(member.offset, member.size)
        if len(data) < member.size:
            raise MediaError(_CUT_SHORT)
        return data

    def _read_at(self, offset: int, size: int) -> bytes:
        try:
            self._file.seek(offset)
            return self._file.read(size)
        except EOFError:
            raise MediaError(_CUT_SHORT) from None
        except (*GZIP_ERRORS, ValueError, OverflowError) as error:
            raise MediaError(f"it cannot be read ({error})") from None


def _member(header: bytes, offset: int, extension: dict[bytes, bytes]) -> Member:
    try:
        checksum = _number(header[_CHECKSUM])
        size = int(extension[b"size"]) if b"size" in extension else _number(header[_SIZE])
    except ValueError:
        raise MediaError(_DAMAGED) from None
    # The sum of the header's bytes, with spaces in place of the sum itself.
    if checksum != sum(header) - sum(header[_CHECKSUM]) + 8 * ord(" ") or size < 0:
        raise MediaError(_DAMAGED)
    name = _text(header[_NAME])
    if header[_MAGIC] == b"ustar\0" and (prefix := _text(header[_NAME_PREFIX])):
        name = prefix + b"/" + name
    name = extension.get(b"GNU.sparse.name") or extension.get(b"path") or name
    is_sparse = any(key.startswith(b"GNU.sparse.") for key in extension)
    kind = header[_TYPE]
    return Member(
        from_bytes(name),
        offset,
        size=0 if kind in _TYPES_WITHOUT_DATA else size,
        is_plain=kind in _FILE_TYPES and not is_sparse,
    )


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """In octal digits, or, from 8 GiB on, in binary after the byte 0x80."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    return int(_text(field).strip() or b"0", 8)


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    r"""Each begins with its own length, as in b"14 path=a.jpg\n"."""
    records, start = {}, 0
    while start < len(data) and data[start]:
        digits = data[start : start + 8].partition(b" ")[0]
        if not digits.isdigit() or int(digits) <= len(digits):
            raise MediaError(_DAMAGED)
        end = start + int(digits)
        key, _, value = data[start + len(digits) + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records
