"""Each kind of store, behind a relay, and with a service that hands out its credentials.

They are set up by the clouds' own variables, as users do it, so that every function and worker finds them.
"""

import contextlib
import dataclasses
import datetime
import json
import time
import urllib.parse
import uuid
from collections.abc import Callable

import aiohttp.connector
import fsspec.config
import huggingface_hub.constants
import huggingface_hub.file_download
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from lmdbvid.io import services
from tests.remote.conftest import require
from tools.support import azurite, minio
from tools.support.commands import free_port
from tools.support.gcs import Gcs
from tools.support.hub import TOKEN, Hub
from tools.support.relay import Relay, relaying
from tools.support.web import serving

KINDS = ["s3", "s3_by_tls_and_proxy", "azure_by_key", "azure_by_token", "gcs", "hub"]


@dataclasses.dataclass
class Cloud:
    url: str  # of an empty folder
    relay: Relay
    # A client that first logs in within this has credentials that the store no longer takes afterwards.
    expiring: Callable[[], contextlib.AbstractContextManager]
    mock: object = None


@pytest.fixture(params=KINDS)
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def tokens():
    """It gives `answer()` to whoever asks, unless it is `down_until` later."""

    def answer(handler):
        if time.time() < server.down_until:
            server.refusals += 1
            return handler.reply_json({"error": "internal_failure"}, 500)
        return handler.reply_json(server.answer())

    with serving(None) as server:
        server.interfere, server.down_until, server.refusals = answer, 0, 0
        yield server


@pytest.fixture
def configure(monkeypatch):
    """Set a file system's arguments. fsspec reads its variables only when it is imported."""

    def configure(protocol, **arguments):
        monkeypatch.setitem(fsspec.config.conf, protocol, arguments)
        for name, value in arguments.items():
            monkeypatch.setenv(f"FSSPEC_{protocol}_{name}".upper(), value)

    return configure


def port_of(relay):
    return int(relay.url.rpartition(":")[2])


def on_minio(server, relay, tokens, monkeypatch):
    """botocore renews keys whenever they have less than ten minutes left."""
    soon = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=9)).isoformat()
    keys = {"AccessKeyId": minio.KEY, "Token": None, "Expiration": soon}
    tokens.answer = lambda: keys | {"SecretAccessKey": server.secret}
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", tokens.url)

    @contextlib.contextmanager
    def expiring():
        yield
        server.set_secret(uuid.uuid4().hex)
        server.restart()

    return Cloud(server.new_bucket(), relay, expiring)


@pytest.fixture(scope="module")
def own_minio(tmp_path_factory):
    require(minio.program(), "MinIO: run `make .minio`")
    with minio.Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module")
def minio_with_tls(tmp_path_factory, tls):
    require(minio.program(), "MinIO: run `make .minio`")
    with minio.Minio(tmp_path_factory.mktemp("minio"), tls=tls) as server:
        yield server


@pytest.fixture
def s3(own_minio, tokens, monkeypatch):
    with relaying(own_minio.port) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield on_minio(own_minio, relay, tokens, monkeypatch)


@pytest.fixture
def s3_by_tls_and_proxy(minio_with_tls, tls, tokens, tmp_path, monkeypatch):
    """Nothing listens at its endpoint, so only the proxy leads there. The profile names the authority."""
    (tmp_path / "aws.config").write_text(f"[default]\nca_bundle = {tls.authority}\n")
    with relaying(minio_with_tls.port) as relay:
        for name in ("AWS_CA_BUNDLE", "no_proxy", "NO_PROXY", "https_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws.config"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{free_port()}")
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port_of(relay)}")
        yield on_minio(minio_with_tls, relay, tokens, monkeypatch)


@pytest.fixture(scope="module")
def azurite_server(tmp_path_factory, tls):
    require(azurite.program(), "Azurite: run `make .azurite`")
    aiohttp.connector._SSL_CONTEXT_VERIFIED.load_verify_locations(tls.authority)  # noqa: SLF001 (made at import)
    with azurite.Azurite(tmp_path_factory.mktemp("azurite"), tls) as server:
        yield server


@pytest.fixture
def azure_relay(azurite_server, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.authority))
    with relaying(azurite_server.port) as relay:
        yield relay


@pytest.fixture
def azure_by_key(azurite_server, azure_relay, monkeypatch):
    connection = minio.azure_connection(f"https://127.0.0.1:{port_of(azure_relay)}")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)

    @contextlib.contextmanager
    def expiring():
        with monkeypatch.context() as patch:
            patch.setattr(services, "_SAS_LIFE", datetime.timedelta(seconds=5))
            yield
        time.sleep(5)

    return Cloud(azurite_server.new_container(), azure_relay, expiring)


@pytest.fixture
def azure_by_token(azurite_server, azure_relay, tokens, configure, monkeypatch):
    """Azure's default credential, as a managed identity that has an endpoint of its own."""
    seconds = 3600

    def answer():
        expiry = int(time.time()) + min(seconds - 4, 3000)
        return {"access_token": azurite.token(seconds), "expires_on": expiry, "resource": "storage"}

    @contextlib.contextmanager
    def expiring():
        nonlocal seconds
        seconds = 6
        yield
        seconds = 3600
        time.sleep(6)

    tokens.answer = answer
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ANON", "false")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
    monkeypatch.setenv("IDENTITY_ENDPOINT", tokens.url)
    monkeypatch.setenv("IDENTITY_HEADER", "dummy")
    configure("abfs", account_name="account", account_host=f"127.0.0.1:{port_of(azure_relay)}/account")
    return Cloud(azurite_server.new_container(), azure_relay, expiring)


@pytest.fixture(scope="module")
def private_key():
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


@pytest.fixture
def gcs(tokens, private_key, configure, tmp_path, monkeypatch):
    """Google's default login, as a service account. gcsfs renews a token that has under five minutes left."""
    mock = Gcs("first-s3cr3t")
    tokens.answer = lambda: {"access_token": mock.token, "expires_in": 280}
    account = {"type": "service_account", "project_id": "theirs", "client_email": "dummy@example.com"}
    account |= {"private_key": private_key, "token_uri": tokens.url}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.delenv("FSSPEC_GS_TOKEN")
    configure("gs")

    @contextlib.contextmanager
    def expiring():
        yield
        mock.token = "second-s3cr3t"

    with serving(None) as server, relaying(server.server_port) as relay:
        server.interfere = mock
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", relay.url)
        yield Cloud("gs://b", relay, expiring, mock)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    @contextlib.contextmanager
    def expiring():
        yield
        mock.signature += 1

    (tmp_path / "hub").mkdir()
    with (
        serving(tmp_path / "hub") as files,
        serving(None) as server,
        relaying(server.server_port) as relay,
    ):
        server.interfere = mock = Hub(files)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("HF_ENDPOINT", relay.url)
        for name in ("ENDPOINT", "HUGGINGFACE_CO_URL_TEMPLATE"):  # which were made from it at import
            path = urllib.parse.urlsplit(getattr(huggingface_hub.constants, name)).path
            monkeypatch.setattr(huggingface_hub.constants, name, relay.url + path)
            monkeypatch.setattr(huggingface_hub.file_download, name, relay.url + path, raising=False)
        yield Cloud("hf://datasets/me/clips", relay, expiring, mock)
