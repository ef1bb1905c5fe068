"""S3, where the store checks each part's MD5, and an upload carries on with the parts that have arrived."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from lmdbvid.errors import StorageError

from . import bucket
from .bucket import Bucket, md5, part_bytes
from .clients import seconds_for
from .folder import ByteRange, ByteSource, Progress
from .memory import in_background
from .retry import TransientError
from .services import Service

PARTS_IN_FLIGHT = 4
_MAX_PART_BYTES = 5 << 30
# With the status 400 or 409, though they pass: damage on the way, a stall, or another write at the same time.
_TRANSIENT_CODES = (
    "BadDigest",
    "XAmzContentSHA256Mismatch",
    "IncompleteBody",
    "RequestTimeout",
    "ConditionalRequestConflict",
    "OperationAborted",
)


class _Part(NamedTuple):
    number: int
    size: int
    tag: str
    was_sent: bool  # and not found from an earlier run


class S3Bucket(Bucket):
    tag_field = "ETag"

    def _call(self, service: Service, method: str, name: str, **arguments: Any) -> dict[str, Any]:
        """It adds the user's `s3_additional_kwargs`, such as those for encryption."""
        files = service.files
        bucket, _, key = service.path(self.url / name).partition("/")
        arguments["Prefix" if method == "list_multipart_uploads" else "Key"] = key
        # Unlike a call that is left behind, one that is cancelled frees its connection and its body.
        timeout = 0.9 * seconds_for(arguments.get("ContentLength", 0))
        try:
            return dict(files.call_s3(method, files.req_kw, Bucket=bucket, timeout=timeout, **arguments))
        except OSError as error:
            if _code(error) in _TRANSIENT_CODES:
                raise TransientError(_code(error)) from None
            raise

    def _info(self, service: Service, name: str) -> dict[str, Any]:
        """s3fs's own also lists a folder of that name."""
        reply = self._call(service, "head_object", name)
        return {"size": reply["ContentLength"], "ETag": reply["ETag"]}

    def _put(self, service: Service, name: str, data: bytes, **condition: Any) -> None:
        with _body([data]) as body:
            self._call(service, "put_object", name, **body, **condition)

    def _condition(self, tag: str | None) -> dict[str, Any]:
        return {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}

    def _has_digest_of(self, info: dict[str, Any], source: ByteSource) -> bool:
        """An ETag is the MD5, or that of the parts' MD5s and their count, unless KMS encrypts the file."""
        digests = [md5(source.pieces(part)) for part in _part_ranges(source.size())]
        expected = digests[0].hex() if len(digests) == 1 else f"{md5(digests).hex()}-{len(digests)}"
        return str(info["ETag"]).strip('"') == expected

    def upload(self, name: str, source: ByteSource, progress: Progress = lambda _: None) -> int:
        size = source.size()
        if size <= bucket.PART_BYTES:
            self.write(name, b"".join(source.pieces()))
            progress(size)
            return size
        if part_bytes(size) > _MAX_PART_BYTES:
            raise StorageError(f"{self.url / name} would have {size:,} bytes. S3 takes files of up to 53 TB.")
        request = functools.partial(self._request, name)
        if unfinished := self._unfinished(name):
            upload, arrived = unfinished[-1], self._arrived_parts(name, unfinished[-1])
        else:
            upload, arrived = request("create_multipart_upload")["UploadId"], {}
        listed, sent = [], 0
        for part in self._send_parts(name, upload, source, arrived):
            listed.append({"PartNumber": part.number, "ETag": part.tag})
            sent += part.size if part.was_sent else 0
            progress(part.size)
        try:
            request("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": listed})
        except StorageError:
            # The upload is no longer known once it is complete, as after a try whose reply was lost.
            if not self.holds(name, source):
                raise
        for spare in self._unfinished(name):  # one whose id was in a lost reply
            with contextlib.suppress(StorageError):
                request("abort_multipart_upload", UploadId=spare)
        return sent

    def _request(self, name: str, method: str, **arguments: Any) -> dict[str, Any]:
        return self._ask(name, lambda service: self._call(service, method, name, **arguments))

    def _unfinished(self, name: str) -> list[str]:
        """The ids of this file's uploads, oldest first. Without the right to list them, none is resumed."""

        def attempt(service: Service) -> list[str]:
            try:
                uploads = self._call(service, "list_multipart_uploads", name).get("Uploads", [])
            except PermissionError:
                return []
            key = service.path(self.url / name).partition("/")[2]
            return [upload["UploadId"] for upload in uploads if upload["Key"] == key]

        return self._ask(name, attempt)

    def _arrived_parts(self, name: str, upload: str) -> dict[int, str]:
        """Their ETags, by number."""
        tags: dict[int, str] = {}
        page: dict[str, Any] = {"IsTruncated": True, "NextPartNumberMarker": 0}
        while page["IsTruncated"]:
            marker = page["NextPartNumberMarker"]
            page = self._request(name, "list_parts", UploadId=upload, PartNumberMarker=marker)
            tags |= {part["PartNumber"]: part["ETag"] for part in page.get("Parts", [])}
        return tags

    def _send_parts(
        self, name: str, upload: str, source: ByteSource, arrived: dict[int, str]
    ) -> Iterator[_Part]:
        """In order, with several in flight."""

        def send(number: int, wanted: ByteRange) -> _Part:
            _, size = wanted
            # By its bytes, since the source may have been mended or compacted after the run that sent it.
            if number in arrived and arrived[number].strip('"') == md5(source.pieces(wanted)).hex():
                return _Part(number, size, arrived[number], was_sent=False)
            return _Part(number, size, self._send_part(name, upload, number, source, wanted), was_sent=True)

        in_flight: deque[Future[_Part]] = deque()
        for number, wanted in enumerate(_part_ranges(source.size()), 1):
            if len(in_flight) == PARTS_IN_FLIGHT:
                yield in_flight.popleft().result()
            in_flight.append(in_background(functools.partial(send, number, wanted)))
        while in_flight:
            yield in_flight.popleft().result()

    def _send_part(self, name: str, upload: str, number: int, source: ByteSource, wanted: ByteRange) -> str:
        with _body(source.pieces(wanted)) as body:

            def attempt(service: Service) -> str:
                body["Body"].seek(0)
                reply = self._call(service, "upload_part", name, UploadId=upload, PartNumber=number, **body)
                return str(reply["ETag"])

            return self._ask(name, attempt, body["ContentLength"])


def _part_ranges(file_bytes: int) -> list[ByteRange]:
    step = part_bytes(file_bytes)
    return [(offset, min(step, file_bytes - offset)) for offset in range(0, file_bytes, step)]


@contextlib.contextmanager
def _body(data: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The arguments that send these bytes. The larger parts of a huge file wait on disk."""
    digest = hashlib.md5(usedforsecurity=False)
    with tempfile.SpooledTemporaryFile(bucket.PART_BYTES) as file:
        for piece in data:
            digest.update(piece)
            file.write(piece)
        size = file.tell()
        file.seek(0)
        yield {"Body": file, "ContentLength": size, "ContentMD5": base64.b64encode(digest.digest()).decode()}


def _code(error: OSError) -> str:
    """S3's name for an error that s3fs has translated."""
    return str(getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", ""))
