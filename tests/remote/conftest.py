import shutil

import numpy as np
import pytest

from lmdbvid import Item, annotate, pack
from lmdbvid.io import clients, memory
from tests.conftest import require
from tools.sample_media import write_video
from tools.support.minio import Minio, environment, program
from tools.support.relay import relaying
from tools.support.tls import Certificates
from tools.support.web import serving


@pytest.fixture(scope="session")
def noisy_pack(tmp_path_factory):
    """Six videos that are each too large to be fetched whole, and a split with captions and latents."""
    root, rng = tmp_path_factory.mktemp("noisy"), np.random.default_rng(0)
    videos = [
        write_video(root / f"{n}.mp4", rng.integers(0, 256, (60, 96, 128, 3), np.uint8)) for n in range(6)
    ]
    items = [Item(video.name, video, n % 2) for n, video in enumerate(videos)]
    path = pack(items, root / "pack", workers=1, progress=False).path
    rows = [{"path": f"{n}.mp4", "text": f"clip {n}", "latent": np.full((99, 99), n)} for n in range(6)]
    annotate(path, rows, split="clips")
    return path


@pytest.fixture
def web(noisy_pack, tmp_path):
    """It serves a copy of that pack as /pack."""
    shutil.copytree(noisy_pack, tmp_path / "served" / "pack")
    with serving(tmp_path / "served") as server:
        yield server


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    require(program(), "MinIO: run `make .minio`")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def relay(minio, monkeypatch):
    """The variables send every s3:// URL through it to MinIO, in child processes too."""
    with relaying(minio.port) as relay:
        for name, value in environment(relay.url).items():
            monkeypatch.setenv(name, value)
        yield relay


@pytest.fixture
def bucket(minio, relay):
    """The URL of an empty bucket."""
    return minio.new_bucket()


@pytest.fixture
def s3_pack(noisy_pack, minio, bucket):
    """The URL of a copy of `noisy_pack`."""
    return minio.upload(noisy_pack, f"{bucket}/pack")


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Call it to empty the memory of this process, as if it were a new one."""

    def forget():
        monkeypatch.setattr(memory, "_memory", memory.Memory())

    for name in ("LMDBVID_CACHE_DIR", "LMDBVID_CACHE_BYTES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(clients, "_services", {})  # earlier ones have other servers' addresses
    forget()
    return forget
