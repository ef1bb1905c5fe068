import io

import pytest
import torch
from hypothesis import HealthCheck, settings

from lmdbvid import pack
from lmdbvid.blob import Spool

from .media import CORPUS, encode, plain_decode

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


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
