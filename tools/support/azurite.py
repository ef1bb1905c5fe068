"""Microsoft's emulator of Azure's blobs, over TLS. It takes the account's key, and tokens."""

import base64
import json
import os
import shutil
import time
import uuid
from pathlib import Path

from .minio import AZURE_KEY, azure_connection
from .server import Server


def program():
    """Its path, or None. `make .azurite` puts it into the checkout."""
    own = Path(__file__).parents[2] / ".azurite" / "node_modules" / ".bin" / "azurite-blob"
    return shutil.which(own) or shutil.which("azurite-blob")


def token(seconds):
    """Azurite checks its issuer, audience and times, and not its signature."""
    now = int(time.time())
    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/dummy/"}
    claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + seconds}
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256", "typ": "JWT"}, claims, "signature")]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Azurite(Server):
    def __init__(self, folder, tls):
        super().__init__(folder)
        self.tls = tls

    def command(self):
        arguments = [program(), "--blobHost", "127.0.0.1", "--blobPort", str(self.port), "--oauth", "basic"]
        arguments += ["--cert", self.tls.certificate, "--key", self.tls.key]
        arguments += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        return arguments, {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"account:{AZURE_KEY}"}

    def new_container(self):
        """The URL of an empty one."""
        from azure.storage.blob import BlobServiceClient

        name, connection = f"c{uuid.uuid4().hex[:12]}", azure_connection(f"https://127.0.0.1:{self.port}")
        verify = str(self.tls.authority)
        with BlobServiceClient.from_connection_string(connection, connection_verify=verify) as service:
            service.create_container(name)
        return f"az://{name}"
