"""Reading ranges of one file at a URL, through failures."""

from __future__ import annotations

import functools
import time
from http import HTTPStatus

from . import failures, http
from .clients import Client, seconds_for, version_tag
from .folder import ByteRange
from .http import Address, RefusedError, Reply, Version
from .retry import Link, TransientError
from .services import DIRECT, Service
from .urls import Url

ADDRESS_SECONDS = 600.0  # S3 takes a signature for 15 minutes


class RemoteObject:
    """The scheme says who sends the GETs: the store's client, or we, to an address that it makes."""

    def __init__(self, url: Url, link: Link, *, whole_bytes: int = 0) -> None:
        """Up to `whole_bytes`, a server may send all of the file in place of a range."""
        self.url, self._link, self._whole_bytes = url, link, whole_bytes
        self._client = Client(url, link)
        self._address: Address | None = None  # the last that worked
        self._renewal = 0.0  # when it is too old

    def get(self, wanted: ByteRange | None) -> Reply:
        """Some of it, or with None all. It raises FileNotFoundError only if the store says so."""
        attempt = self._directly if self.url.scheme in DIRECT else self._through_client
        reply = self._link.retry(self.url, functools.partial(attempt, wanted))
        size = len(reply.data)  # a call within the sum would let another thread in
        self._link.traffic.bytes += size
        return reply

    def _directly(self, wanted: ByteRange | None) -> Reply:
        now = time.monotonic()
        worked_before = self._address if now < self._renewal else None
        address = worked_before or self._client.address()
        try:
            reply, self._address = http.get(self.url, address, wanted, self._whole_bytes)
        except RefusedError as error:
            refusal = error
        else:
            if not worked_before:
                self._renewal = now + ADDRESS_SECONDS
            return reply
        status, has_answered = refusal.status, self._link.has_answered
        if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and wanted:  # it ends before the range
            return Reply(b"", self._directly((0, 1)).version if wanted[0] else Version(0, ""), wanted[0])
        if status == HTTPStatus.NOT_FOUND and not worked_before:
            raise FileNotFoundError(str(refusal))
        self._address = None
        if self._client.logging_in(lambda service: service.learn(refusal, has_answered)) or worked_before:
            raise TransientError(f"{refusal}, so its address is renewed")
        raise failures.refusal(self.url, str(refusal), status)

    def _through_client(self, wanted: ByteRange | None) -> Reply:
        """It gives no version with the bytes, so that is asked for afterwards."""
        start, end = (wanted[0], wanted[0] + wanted[1]) if wanted else (0, None)

        def read(service: Service) -> Reply:
            data = service.files.cat_file(service.path(self.url), start=start, end=end)
            about = service.info(self.url)
            if len(data) != len(range(about["size"])[start:end]):
                raise TransientError("the reply was cut short")
            return Reply(data, Version(about["size"], version_tag(about)), start)

        return self._client.once(read, seconds_for(wanted[1] if wanted else 0))
