"""The members of a tar, in one pass and in flat memory. Nothing is extracted."""

from __future__ import annotations

import contextlib
import gzip
import io
import tarfile
import types
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, Self, cast

from lmdbvid.errors import MediaError
from lmdbvid.io import paths
from lmdbvid.media.ingest.files import FileRange

from .files import ShardFile, open_shard

GZIP_ERRORS = (OSError, EOFError, zlib.error)
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_EXTENSION_BYTES = 1 << 20
_OWN_REQUEST_BYTES = 4 << 20
_CUT_SHORT = "it is cut short"
_DAMAGED = "it is damaged, or not a tar"

_EXTENSION_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_VOLUME_TYPE = b"V"  # the label of an archive


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    is_plain: bool  # not a link, a device or a sparse file


class _Archive(tarfile.TarFile):
    is_at_zeros = False  # whether the last block was of those that close an archive


class _Header(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the archive's end, and reads an extension of any size."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            kind = type(error)
            if kind is tarfile.EOFHeaderError:  # type: ignore[attr-defined]
                archive.is_at_zeros = True
            elif kind is tarfile.InvalidHeaderError:  # type: ignore[attr-defined]
                raise MediaError(_DAMAGED) from None
            elif kind is not tarfile.EmptyHeaderError or not archive.is_at_zeros:  # type: ignore[attr-defined]
                raise MediaError(_CUT_SHORT) from None
            raise
        archive.is_at_zeros = False
        return header

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses."""
        if self.size < 0 or (self.type in _EXTENSION_TYPES and self.size > _MAX_EXTENSION_BYTES):
            raise MediaError(_DAMAGED)
        return super()._proc_member(archive)  # type: ignore[misc]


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
        with _explaining_errors():
            archive = _Archive(fileobj=self._file, tarinfo=_Header, ignore_zeros=True, encoding="utf-8")
            while header := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                if not (header.isdir() or header.type == _VOLUME_TYPE or header.name.endswith("/")):
                    is_plain = header.isfile() and not header.issparse()
                    yield Member(header.name, header.offset_data, header.size, is_plain)

    def can_stay_in_place(self, member: Member) -> bool:
        """Whether the process that packs it is to read it. At a URL, a small one comes with the headers."""
        is_on_the_way = isinstance(self._path, paths.UrlPath) and member.size < _OWN_REQUEST_BYTES
        return not self.is_gzipped and not is_on_the_way

    def range_of(self, member: Member) -> FileRange:
        if member.offset + member.size > self._file_bytes:
            raise MediaError(_CUT_SHORT)
        return FileRange(self._path, member.offset, member.size, member.name)

    def open(self, member: Member) -> Any:
        """Something with `read(size)`. A gzipped tar cannot go back, so take each byte once."""
        done = 0

        def read(size: int) -> bytes:
            nonlocal done
            size = min(size, member.size - done)
            data = self._read_at(member.offset + done, size) if size else b""
            if len(data) < size:
                raise MediaError(_CUT_SHORT)
            done += size
            return data

        return types.SimpleNamespace(read=read)

    def _read_at(self, offset: int, size: int) -> bytes:
        with _explaining_errors():
            self._file.seek(offset)
            return self._file.read(size)


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (EOFError, tarfile.ReadError):
        raise MediaError(_CUT_SHORT) from None
    except (*GZIP_ERRORS, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise MediaError(f"it cannot be read ({error})") from None
