"""A URL with its storage options, and keeping their secrets out of messages."""

from __future__ import annotations

import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from lmdbvid.errors import InputError
from lmdbvid.text import without_secrets

WEB = ("http", "https")
S3 = ("s3", "s3a")
GOOGLE = ("gs", "gcs")
AZURE = ("az", "abfs", "abfss")
NEEDS_EXTRA = "needs the extra: pip install 'lmdbvid[remote]'"

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_UNESCAPED_PASSWORD = re.compile(r"[^@\[\]]*:(?!\d+$)[^@]*")  # an authority that ends inside its password
_SECRET_NAME = re.compile(
    "key|secret|token|password|credential|auth|connection_string|headers", re.IGNORECASE
)
_SHORTEST_SECRET = 4


def is_url(location: object) -> bool:
    if isinstance(location, os.PathLike) and re.match(r"(s3|gs|az|hf|https?):/[^/]", os.fspath(location)):
        raise InputError("A URL must be passed as a string: pathlib turns its // into /.")
    return isinstance(location, str) and bool(_URL.match(location))


class Url:
    """`str()` of it is safe to show."""

    def __init__(self, text: str, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise InputError(f"storage_options must be a dict, not a {type(options).__name__}.")
        found = _URL.match(text)
        assert found
        self.scheme, self.options = found["scheme"].lower(), dict(options or {})
        self.authority, self.rest, self.query = found["authority"], found["rest"], ""
        if "@" in self.rest and _UNESCAPED_PASSWORD.fullmatch(self.authority):
            raise InputError(
                f"The password in a {self.scheme}:// URL has a /, ? or #. Write those as %2F, %3F and %23."
            )
        if self.scheme in WEB:
            self.rest = self.rest.partition("#")[0]
        if self.scheme in (*WEB, *AZURE):  # elsewhere, a question mark is part of a name
            self.rest, _, self.query = self.rest.partition("?")
        self.rest = self.rest.rstrip("/")

    def __truediv__(self, name: str) -> Url:
        """A file in this folder. A query, which may be a token for all of them, stays at the end."""
        name = urllib.parse.quote(name, errors="surrogateescape") if self.scheme in WEB else name
        return Url(self._text(self.authority, f"{self.rest}/{name}", self.query), self.options)

    @property
    def parent(self) -> Url:
        return Url(self._text(self.authority, self.rest.rpartition("/")[0], self.query), self.options)

    def _text(self, authority: str, rest: str, query: str) -> str:
        return f"{self.scheme}://{authority}{rest}" + (f"?{query}" if query else "")

    @property
    def login(self) -> str:
        """The "user:password" before the host, if there is one. Azure's "container@account" is none."""
        before_host = self.authority.rpartition("@")[0]
        return before_host if ":" in before_host or self.scheme in WEB else ""

    @property
    def _host(self) -> str:
        return self.authority.rpartition("@")[2] if self.login else self.authority

    def with_secrets(self) -> str:
        return self._text(self.authority, self.rest, self.query)

    def without_query(self) -> str:
        return self._text(self.authority, self.rest, "")

    def without_login(self) -> str:
        return self._text(self._host, self.rest, self.query)

    def __str__(self) -> str:
        return self._text(self._host, self.rest, "")

    def __repr__(self) -> str:
        return f"<Url {self}>"

    def redact(self, text: str) -> str:
        """A library's or a server's message, which may quote a signed URL or a key."""
        text = without_secrets(text)
        values = [self.login.rpartition(":")[2], *(pair.partition("=")[2] for pair in self.query.split("&"))]
        secrets = [self.login, self.query, *values, *map(urllib.parse.unquote, values)]
        secrets += [*_secrets_in(self.options), *_secrets_in(_cloud_variables())]
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text


def _cloud_variables() -> dict[str, str]:
    prefixes = ("AWS_", "AZURE_", "GOOGLE_", "HF_", "FSSPEC_")
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def _secrets_in(options: Mapping[str, Any], *, all_secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        is_secret = all_secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets_in(value, all_secret=is_secret)
        elif is_secret and isinstance(value, str):
            yield from (value, value.rpartition(" ")[2])  # as in "Bearer TOKEN"
            yield from re.findall(r"(?:Key|sig)=([^;&]+)", value)  # of Azure's connection strings


def require_local(location: str | os.PathLike[str], what: str) -> None:
    """Or s3://bucket/name would be taken for a folder named `s3:`, and written without a word."""
    if is_url(location):
        raise InputError(f"{what} must be a local path, and {Url(str(location))} is a URL.")
