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

from fsspec.spec import AbstractBufferedFile

from lmdbvid.errors import StorageError

from .clients import Client, seconds_for
from .failures import chain, status_of
from .folder import WORK_FOLDER, ByteSource, Progress
from .remote_file import RemoteFile
from .retry import Link
from .services import Service
from .urls import AZURE, GOOGLE, Url

PART_BYTES = 16 << 20
MAX_PARTS = 10_000  # S3's limit, which is the lowest
_UNMET = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.NOT_IMPLEMENTED)

_Result = TypeVar("_Result")


class Bucket:
    """Each method waits through outages. This class is for stores of which we know no conditional write."""

    tag_field = "size"  # of fsspec's `info`

    def __init__(self, url: Url, link: Link) -> None:
        self.url, self._link = url, link

    def _ask(self, name: str, action: Callable[[Service], _Result], num_bytes: int = 0) -> _Result:
        """`num_bytes` are those that it sends."""
        client = Client(self.url / name, self._link)
        return self._retry(name, lambda: client.once(action, seconds_for(num_bytes)))

    def _retry(self, name: str, attempt: Callable[[], _Result]) -> _Result:
        try:
            return self._link.retry(self.url / name, attempt)
        except FileNotFoundError as error:
            cause = self.url.redact(str(error)).rstrip(".")
            raise StorageError(f"{self.url} cannot be written: {cause}. Does its bucket exist?") from None

    def _info(self, service: Service, name: str) -> dict[str, Any]:
        return service.info(self.url / name)

    def _info_or_none(self, name: str) -> dict[str, Any] | None:
        def attempt(service: Service) -> dict[str, Any] | None:
            try:
                return self._info(service, name)
            except FileNotFoundError:
                return None

        return self._ask(name, attempt)

    def size(self, name: str) -> int | None:
        """None if there is no such file."""
        info = self._info_or_none(name)
        return int(info["size"]) if info else None

    def tag(self, name: str) -> str | None:
        """What `write_if` takes to replace the file as it is now. None if there is none."""
        info = self._info_or_none(name)
        return str(info[self.tag_field]) if info else None

    def write(self, name: str, data: bytes) -> None:
        self._ask(name, lambda service: self._put(service, name, data), len(data))

    def _put(self, service: Service, name: str, data: bytes, **condition: Any) -> None:
        service.files.pipe_file(service.path(self.url / name), data, **condition)

    def _condition(self, tag: str | None) -> dict[str, Any]:
        """The arguments with which `_put` replaces only the file with this tag, or with None no file."""
        return {}

    def write_if(self, name: str, data: bytes, tag: str | None) -> bool:
        """False if the file has another tag, which a first try whose reply was lost may have given it."""
        condition = self._condition(tag)

        def attempt(service: Service) -> bool:
            try:
                self._put(service, name, data, **condition)
            except Exception as error:
                unmet = FileExistsError if tag is None else FileExistsError | FileNotFoundError
                if status_of(error) in _UNMET or any(isinstance(one, unmet) for one in chain(error)):
                    return False
                raise
            return True

        return self._ask(name, attempt, len(data))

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
        def attempt(service: Service) -> None:
            with contextlib.suppress(FileNotFoundError):
                service.files.rm_file(service.path(self.url / name))

        self._ask(name, attempt)

    def holds(self, name: str, source: ByteSource) -> bool:
        """Whether the file has exactly these bytes. It is read back unless the store's digest says so."""
        info, size = self._info_or_none(name), source.size()
        if info is None or info["size"] != size:
            return False
        if self._has_digest_of(info, source):
            return True
        stored = RemoteFile(self.url / name, self._link, None, None)
        with stored.past_caches():
            return all(map(operator.eq, stored.pieces((0, size)), source.pieces()))

    def _has_digest_of(self, info: dict[str, Any], source: ByteSource) -> bool:
        return False

    def upload(self, name: str, source: ByteSource, progress: Progress = lambda _: None) -> int:
        """Returns how many bytes were sent, which is less where a stopped upload can carry on."""
        size, reported = source.size(), 0
        client, block = Client(self.url / name, self._link), part_bytes(size)

        def attempt() -> None:
            nonlocal reported
            file = client.once(lambda service: service.files.open(service.path(client.url), "wb", block))
            written = 0
            try:
                for piece in source.pieces():
                    client.once(lambda _, piece=piece: file.write(piece), seconds_for(block))  # type: ignore[misc]
                    written += len(piece)
                    progress(max(0, written - reported))
                    reported = max(reported, written)
                client.once(lambda _: file.close(), seconds_for(size))
            except BaseException:
                if isinstance(file, AbstractBufferedFile):
                    file.closed = True  # or collecting it would store its part, perhaps over the next try
                raise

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

        if tag:
            return {"etag": tag, "match_condition": MatchConditions.IfNotModified}
        return {"overwrite": False}


BUCKETS: dict[str, type[Bucket]] = {
    **dict.fromkeys(GOOGLE, GoogleBucket),
    **dict.fromkeys(AZURE, AzureBucket),
}


def part_bytes(file_bytes: int) -> int:
    """A multiple of PART_BYTES: one of them up to 168 GB, and six for a terabyte."""
    return PART_BYTES * max(1, math.ceil(file_bytes / (PART_BYTES * MAX_PARTS)))


def md5(data: Iterable[bytes]) -> bytes:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in data:
        digest.update(piece)
    return digest.digest()
