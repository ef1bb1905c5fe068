"""What differs between the kinds of store: how each one's client is made, and where a file's GETs go.

The client finds the endpoint, the credentials, the certificates and the proxy. Only `clients` calls it.
"""

from __future__ import annotations

import base64
import datetime
import inspect
import os
import time
import urllib.parse
from collections.abc import Callable
from typing import Any

from lmdbvid.errors import InputError, StorageError

from .connections import Route
from .http import Address, RefusedError
from .urls import AZURE, GOOGLE, S3, WEB, Url

_AZURE_SCOPE = "https://storage.azure.com/.default"
_TOKEN_MARGIN_SECONDS = 300
_SAS_LIFE = datetime.timedelta(hours=1)


class Service:
    """Any file system that fsspec knows. It reads by itself, and the classes below only say where to read."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.files = self._connect({"use_listings_cache": False, "skip_instance_cache": True, **url.options})

    def _connect(self, options: dict[str, Any]) -> Any:
        import fsspec

        return fsspec.core.url_to_fs(self.url.without_query(), **options)[0]

    def path(self, url: Url) -> str:
        return str(self.files._strip_protocol(url.without_query()))  # noqa: SLF001 (fsspec's documented way)

    def log_in(self) -> None:
        """Renew the credentials if they need it, so that a failure there is never taken for the store's."""

    def address(self, url: Url) -> Address:
        """With credentials that are fresh."""
        raise NotImplementedError

    def learn(self, refusal: RefusedError, has_answered: bool) -> bool:
        """Whether the next address may fare better than one that was just made."""
        return False

    def info(self, url: Url) -> dict[str, Any]:
        return dict(self.files.info(self.path(url)))

    def entries(self, url: Url) -> list[dict[str, Any]]:
        return list(self.files.ls(self.path(url), detail=True))


class Web(Service):
    def _connect(self, options: dict[str, Any]) -> None:
        return None

    def address(self, url: Url) -> Address:
        headers = dict(url.options.get("headers", {}))
        if url.login:
            login = base64.b64encode(urllib.parse.unquote_to_bytes(url.login)).decode()
            headers["Authorization"] = f"Basic {login}"
        bundle = _first_variable("REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "SSL_CERT_FILE")
        return Address(url.without_login(), headers, Route(bundle or True))


class _Signed(Exception):
    """It carries a request out of botocore, in place of sending it."""

    def __init__(self, request: Any) -> None:
        self.request = request


def _keep_unsent(request: Any, **_: object) -> None:
    raise _Signed(request)


class Amazon(Service):
    """botocore builds and signs the whole GET, and we send it again and again with other ranges.

    Unlike a presigned URL, that has the region's own host, and all that a bucket may ask for: its payer,
    a customer's key, or the session of S3 Express.
    """

    def _connect(self, options: dict[str, Any]) -> Any:
        files = super()._connect(options)
        files.retries = 1  # s3fs would send a part again from where its last try stopped reading
        client = files.connect()
        client.meta.events.register("before-send.s3.GetObject", _keep_unsent)
        self._client = client
        return files

    def log_in(self) -> None:
        self._signed(self._client, self.path(self.url).partition("/")[0], "any")

    def _signed(self, client: Any, bucket: str, key: str) -> Any:
        from fsspec.asyn import sync

        known = client.meta.service_model.operation_model("GetObject").input_shape.members
        given = self.files.s3_additional_kwargs | self.files.req_kw
        arguments = {name: value for name, value in given.items() if name in known}
        try:
            sync(self.files.loop, client.get_object, Bucket=bucket, Key=key, **arguments)
        except _Signed as signed:
            return signed.request

    def address(self, url: Url) -> Address:
        from botocore.httpsession import get_cert_path

        bucket, _, key = self.path(url).partition("/")
        client = self._client  # another thread may replace it
        request, config = self._signed(client, bucket, key), client.meta.config
        verify = self.files.client_kwargs.get("verify")
        if verify is None:
            named = self.files.session.get_config_variable("ca_bundle")
            verify = named or _first_variable("REQUESTS_CA_BUNDLE") or True
        proxies = None if config.proxies is None else tuple(config.proxies.items())
        headers = {name: os.fsdecode(value) for name, value in request.headers.items()}
        route = Route(get_cert_path(verify), proxies, config.client_cert)
        return Address(request.url, headers, route, region=client.meta.region_name)

    def learn(self, refusal: RefusedError, has_answered: bool) -> bool:
        """A signature has to name the bucket's region."""
        if refusal.region and refusal.region != self._client.meta.region_name:
            options = {"skip_instance_cache": True, **self.files.storage_options}
            options["client_kwargs"] = {**self.files.client_kwargs, "region_name": refusal.region}
            self.files = self._connect(options)
        return bool(refusal.region)


class Google(Service):
    def _connect(self, options: dict[str, Any]) -> Any:
        from fsspec.config import apply_config
        from gcsfs.core import GCSFileSystem  # not its default subclass, whose gRPC does not survive a fork

        options = apply_config(GCSFileSystem, options)
        options["session_kwargs"] = {"trust_env": True, **options.get("session_kwargs", {})}
        # Told of a project, gcsfs drops a login that has another. All that we need it for is to name a payer.
        project = options.get("project") or os.environ.get("GCSFS_DEFAULT_PROJECT")
        if project and options.get("requester_pays") is True:
            options["requester_pays"] = project
        return GCSFileSystem(**options | {"project": ""})

    def log_in(self) -> None:
        self.files.credentials.apply({})

    def address(self, url: Url) -> Address:
        """Only a service account could sign, but every login has a token."""
        files, session = self.files, self.files.session_kwargs
        headers: dict[str, str] = {}
        files.credentials.apply(headers)
        payer = files.project if files.requester_pays is True else files.requester_pays
        query = f"&userProject={urllib.parse.quote(payer)}" if payer else ""
        route = Route(_pythons_certificates())
        if proxy := session.get("proxy"):
            route = route._replace(proxies=(("http", proxy), ("https", proxy)))
        elif not session["trust_env"]:
            route = route._replace(proxies=())
        return Address(files.url(self.path(url)) + query, headers, route)

    def learn(self, refusal: RefusedError, has_answered: bool) -> bool:
        """A worker that starts while the token service is down is left without a login, and is not told."""
        login = self.files.credentials
        if has_answered and login.token is None and login.credentials is None:
            login.connect()
            return True
        return False


class Azure(Service):
    _token: Any = None  # some credentials keep none, and would run a program for each

    def _connect(self, options: dict[str, Any]) -> Any:
        return super()._connect({"sas_token": self.url.query} | options if self.url.query else options)

    def log_in(self) -> None:
        self._bearer()

    def _bearer(self) -> str | None:
        from fsspec.asyn import sync

        credential, token = self.files.service_client.credential, self._token
        if not hasattr(credential, "get_token"):
            return None

        async def new_token() -> Any:
            found = credential.get_token(_AZURE_SCOPE)
            return await found if inspect.isawaitable(found) else found

        if token is None or token.expires_on < time.time() + _TOKEN_MARGIN_SECONDS:
            token = self._token = sync(self.files.loop, new_token)
        return f"Bearer {token.token}"

    def address(self, url: Url) -> Address:
        from azure.storage.blob import generate_blob_sas

        container, name, _ = self.files.split_path(self.path(url))
        blob = self.files.service_client.get_blob_client(container, name)
        credential, text, headers = blob.credential, blob.url, {"x-ms-version": blob.api_version}
        if bearer := self._bearer():
            headers["Authorization"] = bearer
        elif key := getattr(credential, "account_key", None):
            expiry = datetime.datetime.now(datetime.UTC) + _SAS_LIFE
            account = credential.account_name
            text += "?" + generate_blob_sas(account, container, name, None, key, None, "r", expiry)
        elif credential:
            text += "?" + credential.signature.lstrip("?")
        return Address(text, headers, Route(_pythons_certificates()))

    def learn(self, refusal: RefusedError, has_answered: bool) -> bool:
        self._token = None
        return False


class Hub(Service):
    """Its file system keeps listings whatever it is told, unless each call says to refresh them."""

    def address(self, url: Url) -> Address:
        """Not by `files.url()`, which lists the folder to learn that this is a file."""
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        files, found = self.files, self._resolved(url)
        if hasattr(found, "repo_id"):
            place = {"repo_type": found.repo_type, "revision": found.revision, "endpoint": files.endpoint}
            text = hf_hub_url(found.repo_id, found.path_in_repo, **place)
        else:
            text = files.url(self.path(url))  # a bucket's
        headers = build_hf_headers(token=files.token)
        return Address(text, headers, Route(_pythons_certificates()), redirects=True)

    def _resolved(self, url: Url) -> Any:
        try:
            return self.files.resolve_path(self.path(url))
        except FileNotFoundError:  # the hub says the same of one that is private
            self.files.invalidate_cache()
            raise StorageError(
                f"{url} was refused: the hub has no such repository or revision, or none for this token. "
                "Check the URL and HF_TOKEN."
            ) from None

    def info(self, url: Url) -> dict[str, Any]:
        return dict(self._afresh(self.files.info, url))

    def entries(self, url: Url) -> list[dict[str, Any]]:
        return list(self._afresh(self.files.ls, url))

    def _afresh(self, method: Callable[..., Any], url: Url) -> Any:
        from huggingface_hub.errors import EntryNotFoundError

        self._resolved(url)
        try:
            return method(self.path(url), refresh=True)
        except EntryNotFoundError:  # of the folder above it
            raise FileNotFoundError(str(url)) from None


# The stores to which we send the GETs ourselves, by their schemes.
DIRECT: dict[str, type[Service]] = {
    **dict.fromkeys(WEB, Web),
    **dict.fromkeys(S3, Amazon),
    **dict.fromkeys(GOOGLE, Google),
    **dict.fromkeys(AZURE, Azure),
    "hf": Hub,
}


def refuse_if_read_only(url: Url) -> None:
    if url.scheme in WEB:
        raise InputError(
            f"{url} is on a web server, which can only be read. Use its store's own URL, such as "
            "s3://bucket/train.lmdb, or make a local copy with `lmdbvid copy`."
        )
    if url.scheme in S3 and url.authority.endswith("--x-s3"):
        raise InputError(
            f"{url} is in S3 Express, which lmdbvid can only read, since it checks no MD5 of an upload. "
            "Write the pack elsewhere, and upload its folder with `aws s3 sync`."
        )


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _pythons_certificates() -> str | bool:
    """Those of the clients that leave it to the module `ssl`."""
    return _first_variable("SSL_CERT_FILE") or True
