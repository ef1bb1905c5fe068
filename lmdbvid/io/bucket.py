"""Writing the files below one URL, through fsspec, with each store's own way to set a condition."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import math
import operator
import uuid
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any, TypeVar

from lmdbvid.errors import StorageError

from .filesystems import classified_errors, file_system, http_status
from .folder import WORK_FOLDER, ByteSource, Progress
from .remote_file import RemoteFile
from .retry import Link
from .urls import Url

PART_BYTES = 16 << 20
MAX_PARTS = 10_000  # S3's limit, which is the lowest
_UNMET = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_IMPLEMENTED)

_Result = TypeVar("_Result")


class Bucket:
    """Each method waits through outages. This class is for stores of which we know no conditional write."""

    tag_field = "size"  # of fsspec's `info`

    def __init__(self, url: Url, link: Link) -> None:
        self.url, self._link = url, link
        self._files, self._folder = file_system(url)

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def _retry(self, name: str, attempt: Callable[[], _Result]) -> _Result:
        def classified() -> _Result:
            with classified_errors(self.url / name):
                return attempt()

        try:
            return self._link.retry(self.url / name, classified)
        except FileNotFoundError as error:
            cause = self.url.redact(str(error)).rstrip(".")
            raise StorageError(f"{self.url} cannot be written: {cause}. Does its bucket exist?") from None

    def _info(self, name: str) -> dict[str, Any]:
        return dict(self._files.info(self._path(name)))

    def _info_or_none(self, name: str) -> dict[str, Any] | None:
        def attempt() -> dict[str, Any] | None:
            try:
                return self._info(name)
            except FileNotFoundError:
                return None

        return self._retry(name, attempt)

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        info = self._info_or_none(name)
        return int(info["size"]) if info else None

    def tag(self, name: str) -> str | None:
        """What `write_if` takes to replace the file as it is now. None if there is none."""
        info = self._info_or_none(name)
        return str(info[self.tag_field]) if info else None

    def write(self, name: str, data: bytes) -> None:
        self._retry(name, lambda: self._put(name, data))

    def _put(self, name: str, data: bytes, **condition: Any) -> None:
        self._files.pipe_file(self._path(name), data, **condition)

    def _condition(self, tag: str | None) -> dict[str, Any]:
        """The arguments with which `_put` replaces only the file with this tag, or with None no file."""
        return {}

    def write_if(self, name: str, data: bytes, tag: str | None) -> bool:
        """False if the file has another tag, which a first try whose reply was lost may have given it."""
        condition = self._condition(tag)

        def attempt() -> bool:
            try:
                self._put(name, data, **condition)
            except Exception as error:
                status = http_status(error.__cause__ or error)
                is_gone = tag is not None and isinstance(error, FileNotFoundError)
                if status in _UNMET or isinstance(error, FileExistsError) or is_gone:
                    return False
                raise
            return True

        return self._retry(name, attempt)

    @functools.cached_property
    def honours_conditions(self) -> bool:
        """Found by trying, since some stores take a condition and then write whatever it says."""
        if not self._condition(None):
            return False
        name = f"{WORK_FOLDER}/probe-{uuid.uuid4().hex}"
        try:
            self.write_if(name, b"1", None)  # sizes tell what was written, even if a reply is lost
            if (first := self.tag(name)) is None:
                return False
            self.write_if(name, b"22", first)
            self.write_if(name, b"333", first)
            self.write_if(name, b"4444", None)
            return self.size(name) == 2
        finally:
            with contextlib.suppress(StorageError):  # a writer needs no right to delete
                self.remove(name)

    def remove(self, name: str) -> None:
        def attempt() -> None:
            with contextlib.suppress(FileNotFoundError):
                self._files.rm_file(self._path(name))

        self._retry(name, attempt)

    def holds(self, name: str, source: ByteSource) -> bool:
        """Whether the file has exactly these bytes. It is read back unless the store's digest says so."""
        info, whole = self._info_or_none(name), (0, source.size())
        if info is None or info["size"] != source.size():
            return False
        if self._has_digest_of(info, source):
            return True
        stored = RemoteFile(self.url / name, self._link, None, None)
        with stored.past_caches():
            return all(map(operator.eq, stored.pieces(whole), source.pieces(whole)))

    def _has_digest_of(self, info: dict[str, Any], source: ByteSource) -> bool:
        return False

    def upload(self, name: str, source: ByteSource, progress: Progress = lambda _: None) -> int:
        """Returns how many bytes were sent, which is less where a stopped upload can carry on."""
        size, reported = source.size(), 0

        def attempt() -> None:
            nonlocal reported
            with self._files.open(self._path(name), "wb", block_size=part_bytes(size)) as file:
                for piece in source.pieces():
                    file.write(piece)
                    progress(max(0, file.tell() - reported))
                    reported = max(reported, file.tell())

        self._retry(name, attempt)
        if not self.holds(name, source):
            raise StorageError(f"{self.url / name} does not have the bytes that were sent. Run this again.")
        return size


class GoogleBucket(Bucket):
    tag_field = "generation"

    def _has_digest_of(self, info: dict[str, Any], source: ByteSource) -> bool:
        return base64.b64decode(info.get("md5Hash", "")) == md5(source.pieces())

    def _condition(self, tag: str | None) -> dict[str, Any]:
        return {"if_generation_match": int(tag or 0)}


class AzureBucket(Bucket):
    tag_field = "etag"

    def _condition(self, tag: str | None) -> dict[str, Any]:
        from azure.core import MatchConditions

        return (
            {"etag": tag, "match_condition": MatchConditions.IfNotModified} if tag else {"overwrite": False}
        )


BUCKETS: dict[str, type[Bucket]] = {
    **dict.fromkeys(["gs", "gcs"], GoogleBucket),
    **dict.fromkeys(["az", "abfs", "abfss"], AzureBucket),
}


def part_bytes(file_bytes: int) -> int:
    """A multiple of PART_BYTES: one of them up to 168 GB, and six for a terabyte."""
    return PART_BYTES * max(1, math.ceil(file_bytes / (PART_BYTES * MAX_PARTS)))


def md5(data: Iterable[bytes]) -> bytes:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in data:
        digest.update(piece)
    return digest.digest()
