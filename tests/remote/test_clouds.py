"""TLS, the hub, GCS and Azure: their real clients, with dummy keys, against mocks of their servers."""

import multiprocessing
import re
import ssl
import subprocess
import urllib.parse

import pytest

from lmdbvid import PackError, StorageError, Store
from tests.remote.test_reading import content, send_content
from tests.remote.test_s3 import shown
from tools.support.minio import azure_connection
from tools.support.web import serving

pytestmark = pytest.mark.filterwarnings("error:.*is read through fsspec")
TOKEN = "hf_s3cr3t"


def test_tls_checks_the_certificate(noisy_pack, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(noisy_pack.parent, tls) as unknown, serving(noisy_pack.parent, tls) as trusted:
        with pytest.raises(StorageError, match="CERTIFICATE_VERIFY_FAILED") as caught:
            Store(f"{unknown.url}/pack?token={TOKEN}")
        assert TOKEN not in shown(caught.value)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert content(Store(f"{trusted.url}/pack")) == content(Store(noisy_pack))


@pytest.fixture
def hub(web):
    """The private dataset me/clips. Its files redirect to `web`, with a signature."""

    def answer(handler):
        path = urllib.parse.unquote(handler.path)
        if handler.headers.get("Authorization") != f"Bearer {TOKEN}":
            return handler.reply(401, {"X-Error-Code": "RepoNotFound"})
        if re.fullmatch(r"/api/datasets/me/clips(/revision/(main|refs/pr/1))?", path):
            return handler.reply(200, {}, b'{"id": "me/clips"}')
        if not (found := re.fullmatch(r"/datasets/me/clips/resolve/(?:main|refs/pr/1)(/.*)", path)):
            return handler.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if not (web.root / found[1][1:]).is_file():
            return handler.reply(404, {"X-Error-Code": "EntryNotFound"})
        return handler.reply(302, {"Location": f"{web.url}{found[1]}?{server.signature}"})

    web.interfere = lambda handler: not handler.path.endswith(f"?{server.signature}") and handler.reply(403)
    with serving(None) as server:
        server.interfere, server.signature = answer, 1
        server.options = {"endpoint": server.url, "token": TOKEN}
        yield server


@pytest.mark.parametrize("revision", ["", "@main", "@refs/pr/1"])
def test_the_hub_is_asked_only_when_a_signature_expires(revision, hub, web, noisy_pack):
    store = Store(f"hf://datasets/me/clips{revision}/pack", storage_options=hub.options)
    expected = content(store)
    asked = len(hub.requests)
    assert (content(store), len(hub.requests)) == (content(Store(noisy_pack)), asked)
    hub.signature = 2
    assert content(store) == expected
    assert not [one.path for one in hub.requests if re.search("/tree/|/paths-info/", one.path)]
    assert not [one for one in web.requests if TOKEN in str(one)]


def test_what_the_hub_refuses(hub):
    wrong = hub.options | {"token": "hf_wrong"}
    with pytest.raises(StorageError, match="none for this token") as caught:
        Store("hf://datasets/me/clips/pack", storage_options=wrong)
    assert "hf_wrong" not in shown(caught.value)
    with pytest.raises(StorageError, match="no such repository or revision"):
        Store("hf://datasets/me/clips@v9/pack", storage_options=hub.options)
    with pytest.raises(PackError, match="no pack at hf://datasets/me/clips/other"):
        Store("hf://datasets/me/clips/other", storage_options=hub.options)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_waited_for(status, hub, noisy_pack):
    answer = hub.interfere
    hub.interfere = lambda handler: handler.reply(status) if len(hub.requests) % 2 else answer(handler)
    store = Store("hf://datasets/me/clips/pack", storage_options=hub.options)
    assert content(store) == content(Store(noisy_pack))


def like_gcs(web, token):
    """It serves downloads from the bucket "b". Returns storage_options with `token`."""

    def answer(handler):
        if handler.headers.get("Authorization") != web.expected_authorization:
            return handler.reply(401, {}, b'{"error": {"code": 401, "message": "Login required"}}')
        handler.path = handler.path.removeprefix("/download/storage/v1/b/b/o")
        return False

    web.interfere, web.expected_authorization = answer, None
    return {"endpoint_url": web.url, "project": "dummy", "token": token}


def test_gcs_with_a_token_that_is_renewed(web, noisy_pack):
    from google.oauth2.credentials import Credentials

    login = Credentials("s3cr3t-1")
    options = like_gcs(web, login)
    web.expected_authorization = "Bearer s3cr3t-1"
    store = Store("gs://b/pack", storage_options=options)
    expected = content(store)
    assert expected == content(Store(noisy_pack))
    assert store.stats()["requests"] == len(web.requests)
    login.token, web.expected_authorization = "s3cr3t-2", "Bearer s3cr3t-2"
    assert content(store) == expected
    with pytest.raises(PackError, match="no pack at gs://b/other"):
        Store("gs://b/other", storage_options=options)
    web.expected_authorization = "Bearer another"
    with pytest.raises(StorageError, match="HTTP 401") as caught:
        content(store)
    assert "s3cr3t" not in shown(caught.value)


def like_azure(web):
    """It serves the container "c" to whoever has a signature, which it does not check."""

    def answer(handler):
        if "sig=" not in handler.path:
            return handler.reply(403, {}, b"<Error><Code>AuthenticationFailed</Code></Error>")
        handler.path = handler.path.removeprefix("/account/c")
        return False

    web.interfere = answer
    return {"connection_string": azure_connection(web.url)}


def test_azure_with_an_account_key(web, noisy_pack):
    options = like_azure(web)
    store = Store("az://c/pack", storage_options=options)
    assert content(store) == content(Store(noisy_pack))
    assert store.stats()["requests"] == len(web.requests)
    with pytest.raises(PackError, match="no pack at az://c/other"):
        Store("az://c/other", storage_options=options)


def test_azure_with_a_shared_access_signature(web, noisy_pack):
    like_azure(web)
    connection = f"BlobEndpoint={web.url}/account;SharedAccessSignature=sv=2024-05-04&sig=s3cr3t"
    store = Store("az://c/pack", storage_options={"connection_string": connection})
    assert content(store) == content(Store(noisy_pack))


@pytest.mark.parametrize("scheme", ["hf", "gs", "az"])
def test_a_forked_child_reads_after_its_parent(scheme, web, request):
    if scheme == "hf":
        store = Store("hf://datasets/me/clips/pack", storage_options=request.getfixturevalue("hub").options)
    elif scheme == "gs":
        store = Store("gs://b/pack", storage_options=like_gcs(web, "anon"))
    else:
        store = Store("az://c/pack", storage_options=like_azure(web))
    store[0].read([0])
    context = multiprocessing.get_context("fork")
    child = context.Process(target=send_content, args=(store, queue := context.Queue()), daemon=True)
    child.start()
    assert queue.get(timeout=60) == content(store)
    child.join(60)
    assert child.exitcode == 0
