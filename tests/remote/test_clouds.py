"""What is particular to one store."""

import gzip
import re

import pytest

from lmdbvid import InputError, StorageError, Store, annotate, copy, pack, remove
from lmdbvid.io import clients, retry
from lmdbvid.io.locations import open_folder
from lmdbvid.io.urls import Url
from tests.remote.stores import *  # noqa: F403 (fixtures)
from tests.remote.test_reading import content
from tests.remote.test_s3 import shown
from tests.remote.test_stores import QUIET, uploaded
from tools.support import minio as keys
from tools.support.commands import free_port
from tools.support.gcs import Stored
from tools.support.hub import TOKEN
from tools.support.media import image_bytes
from tools.support.relay import relaying
from tools.support.web import serving


def test_a_web_servers_certificate_is_checked(noisy_pack, tls, monkeypatch):
    names = ["SSL_CERT_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]  # each overrules those before it
    for name in names:
        monkeypatch.delenv(name, raising=False)
    with serving(noisy_pack.parent, tls.for_server()) as server:
        with pytest.raises(StorageError, match=r"cannot be trusted.*REQUESTS_CA_BUNDLE"):
            Store(f"{server.url}/pack")
        for name in names:
            monkeypatch.setenv(name, "no such file")
            with pytest.raises(StorageError, match="certificates in no such file"):
                Store(f"{server.url}/pack")
            monkeypatch.setenv(name, str(tls.authority))
            assert content(Store(f"{server.url}/pack")) == content(Store(noisy_pack))


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_s3_takes_certificates_and_proxies_from_its_options(minio_with_tls, tls, noisy_pack):
    url = minio_with_tls.upload(noisy_pack, f"{minio_with_tls.new_bucket()}/pack")
    options = keys.storage_options(minio_with_tls.url)
    for action in (Store, lambda url, **how: open_folder(url, **how).sizes()):
        with pytest.raises(StorageError, match=r"cannot be trusted.*AWS_CA_BUNDLE"):
            action(url, storage_options=options | {"config_kwargs": {"retries": {"max_attempts": 0}}})
    for verify in (False, str(tls.authority)):
        options["client_kwargs"] = {"verify": verify}
        assert len(Store(url, storage_options=options)) == 6
    with relaying(minio_with_tls.port) as proxy:
        options["endpoint_url"] = f"https://127.0.0.1:{free_port()}"
        options["config_kwargs"] = {"proxies": {"https": proxy.url}}
        assert len(Store(url, storage_options=options)) == 6


@pytest.mark.parametrize("region", ["us-east-2", "ap-southeast-5"])
def test_an_address_at_amazon_has_the_regions_own_host(region, monkeypatch):
    """It is only made, and nothing is sent there."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    options = {"requester_pays": True, "client_kwargs": {"region_name": region}}
    address = clients.Client(Url("s3://clips/a b", options), retry.Link()).address()
    assert address.url == f"https://clips.s3.{region}.amazonaws.com/a%20b"
    assert address.headers["x-amz-request-payer"] == "requester"


def test_s3_express_is_read_with_a_session_and_not_written(web, noisy_pack, monkeypatch):
    name = "clips--use1-az4--x-s3"
    session = "<SessionToken>t</SessionToken><AccessKeyId>a</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
    session += "<Expiration>2999-01-01T00:00:00Z</Expiration>"

    def answer(handler):
        if "/s3express/" not in handler.headers["Authorization"]:
            return handler.reply(403)
        if handler.path.endswith("?session"):
            body = f"<CreateSessionResult><Credentials>{session}</Credentials></CreateSessionResult>"
            return handler.reply(200, {}, body.encode())
        handler.path = handler.path.removeprefix(f"/{name}")
        return handler.headers["x-amz-s3session-token"] != "t" and handler.reply(403)

    web.interfere = answer
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    assert content(Store(f"s3://{name}/pack")) == content(Store(noisy_pack))
    with pytest.raises(InputError, match="S3 Express"):
        copy(noisy_pack, f"s3://{name}/other")


def test_a_missing_file_of_credentials_is_no_missing_object(s3, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "/no/such/file")
    for action in (lambda: Store(f"{s3.url}/pack"), open_folder(s3.url).sizes):
        with pytest.raises(StorageError, match=r"FileNotFoundError.*credentials"):
            action()


def test_gcs_keeps_its_login_for_another_project(gcs, noisy_pack):
    options = {"project": "mine", "requester_pays": True}
    assert content(Store(uploaded(gcs, noisy_pack), storage_options=options)) == content(Store(noisy_pack))


def test_a_worker_that_finds_no_google_login_asks_again(gcs, noisy_pack, monkeypatch, tmp_path, forget):
    store, account = Store(uploaded(gcs, noisy_pack)), tmp_path / "account.json"
    account.rename(tmp_path / "away")
    monkeypatch.setattr(clients, "_services", {})
    with pytest.raises(StorageError, match=r"HTTP 401.*Check the credentials"):
        Store(store.path)
    monkeypatch.setattr(
        retry, "pause_listeners", [lambda _: account.exists() or (tmp_path / "away").rename(account)]
    )
    assert content(store) == content(Store(noisy_pack))


def test_gcs_sources_may_be_stored_gzip_encoded(gcs, noisy_pack):
    for name, data in [("in/a.png", image_bytes()), ("list.csv", b"path,score\na.png,7\n")]:
        gcs.mock.objects[name] = Stored(gzip.compress(data), 1, is_gzip=True)
    pack("gs://b/in", "gs://b/pack", **QUIET)
    annotate("gs://b/pack", "gs://b/list.csv", split="scored")
    assert Store("gs://b/pack").split("scored")[0].meta["score"] == 7
    gcs.mock.objects["zipped/data.mdb"] = Stored(
        gzip.compress((noisy_pack / "data.mdb").read_bytes()), 1, True
    )
    with pytest.raises(StorageError, match="Upload it without that encoding"):
        Store("gs://b/zipped")


def test_azure_takes_a_shared_access_signature(azure_by_key, noisy_pack, monkeypatch):
    from azure.storage.blob import generate_container_sas

    url, container = uploaded(azure_by_key, noisy_pack), azure_by_key.url.removeprefix("az://")
    sas = generate_container_sas(
        "account", container, keys.AZURE_KEY, permission="r", expiry="2999-01-01T00:00:00Z"
    )
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    host = azure_by_key.relay.url.removeprefix("http://")
    options = {"account_name": "account", "account_host": f"{host}/account"}
    assert len(Store(url, storage_options=options | {"sas_token": sas})) == 6
    assert Store(f"{url}?{sas}", storage_options=options).path == url
    wrong = re.sub("sig=.*", "sig=s3cr3t", sas)
    with pytest.raises(StorageError, match="HTTP 403") as caught:
        Store(f"{url}?{wrong}", storage_options=options)
    assert "s3cr3t" not in shown(caught.value)


@pytest.mark.parametrize(
    "place", ["hf://datasets/me/clips", "hf://datasets/me/clips@refs/pr/1", "as a web server"]
)
def test_the_hub_resolves_each_file_once(place, hub, noisy_pack):
    uploaded(hub, noisy_pack)
    hub.mock.resolves, headers, each = 0, None, 1
    if not place.startswith("hf:"):  # it takes a request to learn that it redirects
        place, each = f"{hub.relay.url}/datasets/me/clips/resolve/main", 2
        headers = {"headers": {"Authorization": f"Bearer {TOKEN}"}}
    store = Store(f"{place}/a b+ü/pack", storage_options=headers)
    assert content(store) == content(Store(noisy_pack))
    resolves = hub.mock.resolves
    assert (content(store), hub.mock.resolves, store.stats()["retries"]) == (content(store), resolves, 0)
    assert resolves <= 6 * each
    assert not [one for one in hub.mock.files.requests if TOKEN in f"{one.path} {one.headers}"]


def test_the_hub_shows_what_others_have_added(hub, tmp_path):
    (tmp_path / "hub/in").mkdir()
    for number in (1, 2):
        (tmp_path / f"hub/in/{number}.png").write_bytes(image_bytes())
        assert pack(f"{hub.url}/in", tmp_path / f"pack{number}", **QUIET).images == number


def test_what_the_hub_refuses(hub, noisy_pack):
    with pytest.raises(StorageError, match="no conditional write"):
        remove(uploaded(hub, noisy_pack), ["3.mp4"])
    wrong = {"token": "hf_wrong"}
    with pytest.raises(StorageError, match="none for this token") as caught:
        Store(f"{hub.url}/pack", storage_options=wrong)
    assert "hf_wrong" not in shown(caught.value)
    with pytest.raises(StorageError, match="no such repository or revision"):
        Store(f"{hub.url}@v9/pack")


def test_a_busy_hub_is_waited_for(hub, noisy_pack, monkeypatch):
    url = uploaded(hub, noisy_pack)
    monkeypatch.setattr(clients, "_services", {})
    hub.relay.failure_rate = 0.4
    assert content(Store(url)) == content(Store(noisy_pack))
    assert hub.relay.failures
