import io
import multiprocessing
import os
import signal
import socket

import pytest
import torch
from hypothesis import HealthCheck, settings

from lmdbvid import pack
from lmdbvid.format.spool import Spool
from lmdbvid.media import core
from tools.support import minio
from tools.support.media import CORPUS, encode, plain_decode
from tools.support.work import Work, watch

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """A client that a test forgets to direct finds dummy keys, and a port of ours that refuses it.

    This is no fixture, since some clients read their variables when they are imported.
    """
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / "build" / "cache")  # for tone maps
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    config.add_cleanup(closed.close)
    minio.isolate(f"http://127.0.0.1:{closed.getsockname()[1]}")


def pytest_sessionstart():
    # A shell starts background jobs with Ctrl-C ignored, and the tests' own children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Workers must see what a test has patched or set. The tests of other start methods name them.
    multiprocessing.set_start_method("fork", force=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("core") and not (core.BUILT or os.environ.get("LMDBVID_REQUIRE_CORE")):
        pytest.skip("needs the compiled core")


@pytest.fixture
def work(monkeypatch):
    return watch(monkeypatch, Work())


@pytest.fixture
def sent(work):
    """The numbers of the packets that either decoding loop is sent from now on."""
    return work.sent


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("set LMDBVID_CORPUS to a folder of real media")
    return CORPUS


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Ten videos of 40 to 49 frames, in two classes."""
    root = tmp_path_factory.mktemp("videos")
    for n in range(10):
        encode(root / ("run", "swim")[n // 5] / f"{n}.mp4", frames=40 + n, seed=n, options={"g": "16"})
    return root


@pytest.fixture(scope="session")
def packed(folder, tmp_path_factory):
    return pack(folder, tmp_path_factory.mktemp("packs") / "small.lmdb").path


@pytest.fixture(scope="session")
def truth(folder):
    """The plain decode of each video of `folder`, by key."""
    return {path.relative_to(folder).as_posix(): plain_decode(path) for path in sorted(folder.rglob("*.mp4"))}


@pytest.fixture
def spool():
    return Spool(io.BytesIO())


def require(program, what):
    """CI installs all that the tests need, so there a missing program fails the test."""
    if not program:
        give_up = pytest.fail if os.environ.get("LMDBVID_REQUIRE_SERVERS") else pytest.skip
        give_up(f"needs {what}")
