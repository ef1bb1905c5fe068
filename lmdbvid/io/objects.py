"""Reading ranges of one file at a URL, through failures."""

from __future__ import annotations

import base64
import functools
import urllib.parse
import warnings
from http import HTTPStatus
from typing import Any

from lmdbvid.errors import StorageError

from . import http
from .filesystems import classified_errors, file_system, refusal, version_tag
from .folder import ByteRange
from .http import Address, RefusedError, Reply, Version
from .retry import Link, TransientError
from .urls import WEB, Url

SIGNED_SECONDS = 3600
_S3, _GOOGLE, _AZURE = ("s3", "s3a"), ("gs", "gcs"), ("az", "abfs", "abfss")
_CLOUDS = (*_S3, *_GOOGLE, *_AZURE)


class RemoteObject:
    """fsspec says where the file is and signs for it, and we send the GETs. Otherwise it sends them."""

    def __init__(self, url: Url, link: Link) -> None:
        self.url, self._link = url, link
        self._address: Address | None = None  # the last that worked
        self._region = ""  # where S3 has said that the bucket is, which signatures have to name
        self._is_direct = url.scheme in (*WEB, "hf", *_CLOUDS)

    def get(self, wanted: ByteRange | None) -> Reply:
        """Some of it, or with None all. It raises FileNotFoundError only if the store says so."""
        reply = self._link.retry(self.url, functools.partial(self._attempt, wanted))
        size = len(reply.data)  # a call within the sum would let another thread in
        self._link.traffic.bytes += size
        return reply

    def _attempt(self, wanted: ByteRange | None) -> Reply:
        if not self._is_direct:
            return self._through_fsspec(wanted)
        worked_before = self._address
        address = worked_before or self._new_address()
        if address is None:
            return self._give_up_direct_requests(wanted, "these credentials cannot sign URLs")
        try:
            reply, self._address = http.get(self.url, address, wanted)
            return reply
        except RefusedError as error:
            status, region, cause = error.status, error.region, str(error)
        if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and wanted:  # it ends before the range
            return Reply(b"", self._attempt((0, 1)).version if wanted[0] else Version(0, ""))
        if worked_before:
            self._address = None
            raise TransientError(f"{cause}, so its address is renewed")
        if status == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError(cause)
        if self.url.scheme in _S3 and region and region != self._region:
            self._region = region
            raise TransientError(f"its bucket is in {region}")
        if self.url.scheme not in _CLOUDS:
            raise refusal(self.url, cause)
        try:  # fsspec may get further, as with a bucket whose requester pays
            return self._give_up_direct_requests(wanted, f"a direct request gets {cause}")
        except StorageError:  # its own cause is a bare "Forbidden"
            raise refusal(self.url, cause) from None

    def _new_address(self) -> Address | None:
        url = self.url
        if url.scheme in WEB:
            headers = dict(url.options.get("headers", {}))
            if url.login:
                login = base64.b64encode(urllib.parse.unquote_to_bytes(url.login)).decode()
                headers["Authorization"] = f"Basic {login}"
            return Address(url.without_login(), headers)
        if self._region:
            client = {**url.options.get("client_kwargs", {}), "region_name": self._region}
            url = Url(url.with_secrets(), {**url.options, "client_kwargs": client})
        files, path = file_system(url)
        with classified_errors(url):
            if url.scheme == "hf":
                return _hub_address(url, files, path)
            if url.scheme in _GOOGLE:  # only a service account could sign, but every login has a token
                files.credentials.apply(headers := {})
                return Address(files.url(path), headers)
            if url.scheme in _AZURE and files.service_client.credential is None:  # public, or with a SAS
                return Address(files.service_client.get_blob_client(*files.split_path(path)[:2]).url, {})
        try:
            return Address(files.sign(path, expiration=SIGNED_SECONDS), {})
        except Exception:  # whatever the cause is, reading through the file system will name it, or work
            return None

    def _give_up_direct_requests(self, wanted: ByteRange | None, cause: str) -> Reply:
        reply = self._through_fsspec(wanted)
        self._is_direct = False
        warnings.warn(f"{self.url.scheme}:// is read through fsspec, which is slower: {cause}.", stacklevel=1)
        return reply

    def _through_fsspec(self, wanted: ByteRange | None) -> Reply:
        """It gives no version with the bytes, so that is asked for afterwards."""
        files, path = file_system(self.url)
        with classified_errors(self.url):
            start, end = (wanted[0], wanted[0] + wanted[1]) if wanted else (None, None)
            data = files.cat_file(path, start=start, end=end)
            about = files.info(path)
        if len(data) != len(range(about["size"])[start:end]):
            raise TransientError("the reply was cut short")
        return Reply(data, Version(about["size"], version_tag(about)))


def _hub_address(url: Url, files: Any, path: str) -> Address:
    """Not `files.url()`, which lists the folder to learn that this is a file."""
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    try:
        found = files.resolve_path(path)
    except FileNotFoundError:  # the hub says the same of one that is private
        raise refusal(url, "the hub has no such repository or revision, or none for this token") from None
    if hasattr(found, "repo_id"):
        place = {"repo_type": found.repo_type, "revision": found.revision, "endpoint": files.endpoint}
        address = hf_hub_url(found.repo_id, found.path_in_repo, **place)
    else:
        address = files.url(path)  # a bucket's
    return Address(address, build_hf_headers(token=files.token))
