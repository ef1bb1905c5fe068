"""A real MinIO on 127.0.0.1, and the settings that keep every storage client on this machine."""

import os
import shutil
import ssl
import urllib.request
import uuid
from pathlib import Path

from .server import Server

KEY, SECRET, REGION = "dummykey", "dummysecret", "us-east-1"
AZURE_KEY = "ZHVtbXlzZWNyZXQh"
INHERITED = ("AWS_", "GOOGLE_", "GCE_", "AZURE_", "HF_", "HUGGING_FACE_", "FSSPEC_", "MINIO_")


def environment(endpoint):
    """Variables that send a client to `endpoint` with dummy keys, so that it searches for no others."""
    host = endpoint.removeprefix("http://")
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AZURE_STORAGE_CONNECTION_STRING": azure_connection(endpoint),
        "STORAGE_EMULATOR_HOST": endpoint,
        "FSSPEC_GS_TOKEN": "anon",
        "FETCH_RAW_TOKEN_EXPIRY": "false",  # or gcsfs would ask Google about a token
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": host,
        "GCE_METADATA_IP": host,
        "HF_ENDPOINT": endpoint,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_TOKEN": "hf_dummytoken",
    }


def azure_connection(endpoint):
    return f"BlobEndpoint={endpoint}/account;AccountName=account;AccountKey={AZURE_KEY}"


def storage_options(endpoint):
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "client_kwargs": {"region_name": REGION}}


def isolate(endpoint):
    """Replace the cloud settings that this process inherited, for its children too."""
    for name in list(os.environ):
        if name.startswith(INHERITED):
            del os.environ[name]
    os.environ.update(environment(endpoint))


def program():
    """MinIO's path, or None. `make .minio` puts it into the checkout."""
    return shutil.which(Path(__file__).parents[2] / ".minio" / "bin" / "minio") or shutil.which("minio")


class Minio(Server):
    """`client` is botocore's. `tls` is a Certificates."""

    def __init__(self, folder, region=REGION, tls=None):
        super().__init__(folder)
        self.region, self.tls = region, tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.set_secret(SECRET)

    def set_secret(self, secret):
        """From its next start on."""
        import botocore.config
        import botocore.session

        self.secret = secret
        self.client = botocore.session.get_session().create_client(
            "s3",
            self.region,
            endpoint_url=self.url,
            aws_access_key_id=KEY,
            aws_secret_access_key=secret,
            verify=self.tls and str(self.tls.authority),
            config=botocore.config.Config(proxies={}),
        )

    def command(self):
        certificates = self.tls.certificate.parent if self.tls else self.folder / "certs"
        arguments = [program(), "server", self.folder / "objects", "--address", f"127.0.0.1:{self.port}"]
        variables = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": self.secret, "HOME": self.folder}
        variables |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        variables["MINIO_SITE_REGION"] = self.region
        return [*arguments, "--certs-dir", certificates, "--quiet"], variables

    def is_ready(self):
        context = self.tls and ssl.create_default_context(cafile=self.tls.authority)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        try:
            opener.open(f"{self.url}/minio/health/cluster", timeout=5).close()
        except OSError:
            return False
        return True

    def new_bucket(self):
        """The URL of an empty bucket."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def upload(self, folder, url):
        """Put each file below `folder` at its place below `url`, and return `url`."""
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            with path.open("rb") as file:
                self.client.put_object(Bucket=bucket, Key=str(prefix / path.relative_to(folder)), Body=file)
        return url

    def keys(self, url):
        """The objects below `url`, by their names from there on."""
        bucket, _, prefix = f"{url}/".removeprefix("s3://").partition("/")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [found["Key"].removeprefix(prefix) for page in pages for found in page.get("Contents", [])]
